"""Replacing the points that have no margin left, but that the model itself still gets right.

A pipeline may round the other way so near the boundary, and a class that loses a duel may still win
the vote. Such a row keeps its lower bound, and looks for an attack with greater budgets.
"""

import numpy as np

from rerm.certify.cheapest.bounds import CostBounds
from rerm.certify.cheapest.samples import BudgetedSamples
from rerm.certify.verdicts import certify_sample
from rerm.models.job import Job
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.proofs.costs import NO_LIMIT
from rerm.runtime.clock import Clock

_FIRST_STEP = 1e-5  # the share of its cost that takes a point clear of the boundary
_RESOLUTION = 1e-2  # of a cost. No lower bound comes of this search, so it need not be fine
_MOST_ROUNDS = 24


def confirm_points(
    job: Job, positions: Indices, bounds: CostBounds, samples: BudgetedSamples, clock: Clock
) -> None:
    if job.pipeline is None and job.scores.voting is None:
        return
    rows = np.flatnonzero(bounds.upper < np.inf)
    rows = rows[~job.confirms(rows, bounds.points[rows], positions[rows], clock)]
    counts, too_little = bounds.cost.counts, bounds.upper[rows]
    bounds.forget_points(rows)

    def attack(at: Indices, budgets: Floats) -> Mask:
        """Say which of the `rows[at]` have a confirmed attack within their budgets."""
        chosen, is_confirmed = rows[at], np.zeros(len(at), dtype=bool)
        if len(at) and not clock.is_spent():
            scores, sample = job.scores.padded(samples.features), samples.of(chosen, budgets)
            found = certify_sample(scores, sample, tight=False, clock=clock.silent())
            hit = np.flatnonzero(found.attacked)
            Z = found.adversarial_at(hit)[:, :-1]
            is_confirmed[hit] = job.confirms(chosen[hit], Z, positions[chosen[hit]], clock)
            bounds.offer_points(chosen[is_confirmed], Z[is_confirmed[hit]])
            bounds.checked[chosen] &= found.checked | ~is_confirmed
        return is_confirmed

    at = np.arange(len(rows))
    if samples.are_exact:
        at = at[~attack(at, too_little if counts else too_little * (1 + _FIRST_STEP))]
    at = at[attack(at, np.full(len(at), NO_LIMIT))]
    for _ in range(_MOST_ROUNDS if samples.are_exact else 0):
        low, high = too_little[at], bounds.spent[rows[at]]
        is_open = (low + counts < high * (1 - _RESOLUTION * (not counts))) & (high < np.inf)
        at, low, high = at[is_open], low[is_open], high[is_open]
        budgets = np.where(low > 0, np.sqrt(low * high), high / 4)
        budgets = np.maximum(np.floor(budgets), low + 1) if counts else budgets
        fails = ~attack(at, budgets)
        too_little[at[fails]] = budgets[fails]
