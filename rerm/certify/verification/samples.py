"""Compiling the sets that a certificate should be about, as they were compiled to make it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from rerm.certify.cheapest.costs import Cost, DeclaredCost, Distance
from rerm.certify.cheapest.samples import BudgetedSamples
from rerm.certify.sample import Sample
from rerm.certify.verification.sets import Question
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.oracles.routing import route_of
from rerm.proofs.certificate_file import CertificateData
from rerm.sets.base import as_set
from rerm.sets.by_class import Labels, members_of
from rerm.sets.row_data import require_row_data
from rerm.sets.standard import Bounds


def sample_maker(document: CertificateData, question: Question) -> Callable[[Table], Sample]:
    """Refuse a question that is not whole. The function fails where it does not fit the file."""
    threat, cost, p, scale = question
    if (cost is not None and p is not None) or (scale is not None and p is None):
        raise InputError("Pass either cost, or p with or without scale.")
    if document.costs is not None and cost is None and p is None:
        raise InputError(
            f"The file bounds {document.threat}. To compare its set, pass cost or p as well."
        )
    if document.costs is None and (cost is not None or p is not None):
        raise InputError(
            "The file holds verdicts, and no cheapest changes or radii. Leave out the cost, or "
            "give the ball its radius."
        )
    labels = Labels(document.y, document.classes, document.weights.weight_rows)
    question = question._replace(threat=Bounds() if threat is None else as_set(threat))
    return partial(_plain if document.costs is None else _budgeted, document, question, labels)


def _plain(document: CertificateData, question: Question, labels: Labels, table: Table) -> Sample:
    solver, uses_separable = document.solver, document.version > 1
    route = route_of(question.threat, table, solver, labels=labels, uses_separable=uses_separable)
    return Sample.by_class(table, document.y, route)


def _budgeted(
    document: CertificateData, question: Question, labels: Labels, table: Table
) -> Sample:
    within, function, p, scale = question
    cost: Cost = DeclaredCost(function, table) if p is None else Distance(p, scale, table.features)
    if document.costs is None or cost.counts != document.costs.counts:
        raise InputError("only one of the two costs is a number of changes.")
    require_row_data([*members_of(within), *cost.functions], table.features)
    samples = BudgetedSamples(cost, within, table, labels, document.solver)
    return samples.of(np.arange(len(table)), document.budgets)
