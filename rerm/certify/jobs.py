"""Certifying a `Job`, whose attacks count only if the model's original confirms them."""

from dataclasses import replace

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.export import StoredResults
from rerm.certify.sample import Sample
from rerm.certify.verdicts import RivalMargins, certify_sample
from rerm.models.job import Job
from rerm.numerics.arrays import Floats, Indices
from rerm.proofs.sparse_rows import ComputedRows
from rerm.runtime.clock import Clock


def certify_job(job: Job, sample: Sample, *, tight: bool, clock: Clock) -> Certificate:
    """Certify the job's rows, which `sample` groups. The certificate's points stay encoded."""
    found = certify_sample(job.scores, sample, tight=tight, clock=clock)
    if job.pipeline is None:
        return found
    rows, results = np.flatnonzero(found.attacked), found._evidence
    assert isinstance(results, StoredResults)
    points = ComputedRows((len(rows), results.shape[1]), lambda at: found.adversarial_at(rows[at]))
    doubts = job.doubts(rows, points, sample.positions[rows], clock)
    doubted = rows[doubts != ""]
    own = {name: getattr(found, name).copy() for name in ("attacked", "reason", "upper", "checked")}
    wrong, margins = _misclassified(job, doubted, sample.positions[doubted], clock)
    own["upper"][wrong], own["checked"][wrong] = margins, True
    doubted = np.setdiff1d(doubted, wrong)
    own["attacked"][doubted], own["reason"][doubted] = False, doubts[np.searchsorted(rows, doubted)]
    by_class = [each.attacked_by_x(wrong) for each in results.by_class]
    return replace(found, **own, _evidence=replace(results, by_class=by_class, job=job))


def _misclassified(
    job: Job, rows: Indices, positions: Indices, clock: Clock
) -> tuple[Indices, Floats]:
    """Return those of some rows that are attacks themselves, and bounds on their margins."""
    margins = np.empty(len(rows))
    for own in np.unique(positions).tolist():
        rivals, members = RivalMargins(job.scores, own), np.flatnonzero(positions == own)
        for at in (members[span] for span in job.table.dense_blocks(len(members))):
            margins[at] = np.fmin.reduce(rivals.upper_at(job.table.dense(rows[at])), axis=1)
    at = np.flatnonzero(margins <= 0)
    X = ComputedRows((len(at), job.table.features.count), lambda i: job.table.dense(rows[at[i]]))
    at = at[job.confirms(rows[at], X, positions[at], clock)]
    return rows[at], margins[at]
