"""Saving lower bounds on costs, as a certificate that each row is robust within its own budget."""

import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from rerm.certify.certificate import write_file
from rerm.certify.cheapest.bounds import CostBounds
from rerm.certify.cheapest.budgets import with_budget, with_budgets
from rerm.certify.cheapest.costs import Cost, Distance
from rerm.certify.sample import ClassRows, Sample
from rerm.certify.verdicts import certify_sample
from rerm.data.table import Table
from rerm.models.job import Job
from rerm.numerics.arrays import Floats, Indices
from rerm.oracles.interface import Route
from rerm.oracles.routing import compiled_route, probed
from rerm.proofs.costs import NO_LIMIT, CostClaims, budgets_of
from rerm.runtime.clock import Clock
from rerm.runtime.npz import create_npz
from rerm.sets.algebra import simplify
from rerm.sets.base import DeclaredSet, PerturbationSet, Union, parts_of
from rerm.sets.budgets import ListedWithinBudget
from rerm.sets.by_class import Labels, class_threats
from rerm.sets.finite import ListedSet
from rerm.sets.standard import Bounds

# A bound may lie within rounding of what a second search, or the checker, can prove. It then gives
# up each of these shares of itself in turn.
_CONCESSIONS = 1e-10, 1e-7, 1e-5, 1e-2


def save_lower_bounds(
    path: str | os.PathLike[str],
    bounds: CostBounds,
    job: Job,
    positions: Indices,
    within: PerturbationSet,
    solver: str | None,
    n_jobs: int | None,
    progress: bool | None,
) -> None:
    table, cost, lower = job.table, bounds.cost, bounds.lower.copy()
    table.require_unchanged()
    labels = Labels(positions, job.scores.classes, job.scores.weight_rows)
    sample_for = budgeted_samples(cost, within, table, labels, solver, n_jobs)
    with Clock(None, progress, "Saving", len(table)) as clock:
        for share in (*_CONCESSIONS, None):
            sample = sample_for(budgets_of(lower, cost.counts))
            scores = job.scores.padded(sample.table.features)
            proof = certify_sample(scores, sample, tight=False, clock=clock.silent())
            contents = replace(proof, attacked=np.zeros(len(table), dtype=bool))._contents()
            is_unproven = (lower > 0) & ~contents["robust"]
            may_shrink = is_unproven & (lower < np.inf) & (not cost.counts)
            if share is None or not may_shrink.any():
                break
            lower[may_shrink] *= 1 - share
        lower[is_unproven] = 0.0
        clock.advance(len(table))
    # The header describes the user's own rows, to which the budget is added.
    header = contents["header"] | {"feature_names": table.features.names}
    if table.features.layout is None:
        del header["layout"]
    with create_npz(path) as file:
        write_file(contents | {"header": header} | CostClaims(lower, cost.counts).arrays(), file)
    if len(weakened := np.flatnonzero(lower < bounds.lower * (1 - 2e-5))):
        warnings.warn(
            f"The file has smaller bounds for {len(weakened):,} rows, from row {weakened[0]}. The "
            "checker cannot confirm all of theirs.",
            stacklevel=3,
        )


def budgeted_samples(
    cost: Cost,
    within: PerturbationSet,
    table: Table,
    labels: Labels,
    solver: str | None,
    n_jobs: int | None = 1,
) -> Callable[[Floats], Sample]:
    """Return a function from budgets to rows whose sets hold all the points that those pay for."""
    split, name = class_threats(within, labels), f"{cost!r}"
    name += "" if repr(within) == repr(Bounds()) else f", within {within!r}"
    features = with_budget(table.features)

    @cache
    def checked(at: int) -> PerturbationSet:
        if split is None:
            return probed(within, table.features, table)
        rows = table.take(np.flatnonzero(split.of_rows(labels) == at))
        return probed(split.threats[at], table.features, rows)

    @cache
    def route(at: int, kind: float) -> Route:
        return compiled_route(_limited(cost, checked(at), kind), features, solver, n_jobs, name)

    def sample(budgets: Floats) -> Sample:
        rows = with_budgets(table, budgets, features)
        # One route serves every finite budget, unless the budget is a count.
        kinds = budgets if cost.counts else np.minimum(budgets, 0.0)
        groups, last = [], None
        for position, kind in np.unique(np.column_stack([labels.positions, kinds]), axis=0):
            members = np.flatnonzero((labels.positions == position) & (kinds == kind))
            last = route(0 if split is None else int(split.of_class[int(position)]), kind)
            groups.append(ClassRows(int(position), members, last.oracle_for(rows.take(members))))
        assert last is not None
        return Sample(rows, labels.positions, tuple(groups), last)

    return sample


def _limited(cost: Cost, within: PerturbationSet, kind: float) -> PerturbationSet:
    """Return a set that holds all the points of `within` that a budget of this kind pays for."""
    if isinstance(within := simplify(within), Union):
        return Union(tuple(_limited(cost, option, kind) for option in within.options))
    is_declared = all(isinstance(part, DeclaredSet) for part in parts_of(within))
    if kind == NO_LIMIT:
        if isinstance(within, ListedSet):
            return ListedWithinBudget(within, _affords(cost, np.inf))
        return cost.finite(within) if is_declared else within
    if isinstance(within, ListedSet):
        return ListedWithinBudget(within, _affords(cost, None))
    declared = within if is_declared else Bounds()  # a black box cannot be intersected
    if isinstance(cost, Distance) and cost.counts:
        return cost.at_most(int(kind), declared)
    return cost.affordable(declared)


def _affords(cost: Cost, limit: float | None) -> Callable[[Floats, Floats], Any]:
    def affords(X: Floats, Z: Floats) -> Any:
        least, _ = cost.between(X[:, :-1], Z[:, :-1])
        return least < (X[:, -1] + cost.counts if limit is None else limit)

    return affords
