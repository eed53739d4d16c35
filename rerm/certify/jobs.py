"""Certifying a `Job`, whose attacks count only if the model's original confirms them."""

from dataclasses import replace

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.export import StoredResults
from rerm.certify.sample import Sample
from rerm.certify.verdicts import certify_sample
from rerm.models.job import UNCONFIRMED, Job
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
    doubted = rows[~job.confirms(rows, points, sample.positions[rows], clock)]
    attacked, reason = found.attacked.copy(), found.reason.copy()
    attacked[doubted], reason[doubted] = False, UNCONFIRMED
    return replace(found, attacked=attacked, reason=reason, _evidence=replace(results, job=job))
