"""Saving lower bounds on costs, as a certificate that each row is robust within its own budget."""

import os
import warnings
from dataclasses import replace

import numpy as np

from rerm.certify.certificate import write_file
from rerm.certify.cheapest.bounds import CostBounds
from rerm.certify.cheapest.samples import BudgetedSamples
from rerm.certify.verdicts import certify_sample
from rerm.models.job import Job
from rerm.proofs.costs import CostClaims, budgets_of
from rerm.runtime.clock import Clock
from rerm.runtime.npz import create_npz

# A bound may lie within rounding of what a second search, or the checker, can prove. It then gives
# up each of these shares of itself in turn.
_CONCESSIONS = 1e-10, 1e-7, 1e-5, 1e-2


def save_lower_bounds(
    path: str | os.PathLike[str],
    bounds: CostBounds,
    job: Job,
    samples: BudgetedSamples,
    progress: bool | None,
) -> None:
    table, cost, lower = job.table, bounds.cost, bounds.lower.copy()
    table.require_unchanged()
    scores = job.scores.padded(samples.features)
    with Clock(None, progress, "Saving", len(table)) as clock:
        for share in (*_CONCESSIONS, None):
            sample = samples.of(np.arange(len(table)), budgets_of(lower, cost.counts))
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
