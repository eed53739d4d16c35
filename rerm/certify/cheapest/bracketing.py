"""Finding a budget where the margin is not convex in it, as it is not along a model's curves.

A secant may then lead anywhere, and a large budget costs far more to certify than a small one. So
the budget grows from a small one until the verdict changes, and stays in that bracket afterwards.
"""

from typing import final

import numpy as np

from rerm.certify.cheapest.budgets import LARGEST_BUDGET
from rerm.certify.cheapest.costs import Cost
from rerm.certify.cheapest.trials import MOST_ROUNDS, BudgetTrials
from rerm.numerics.arrays import Floats, Indices, Mask

_RESOLUTION = 4e-6  # of the budget
_GROWTH = 4.0
_STEADY_ROUNDS = 4  # after which each step of growth is the square of the one before


@final
class Brackets:
    """For each row, budgets `ends[0]` < `ends[1]` with other verdicts, and the `margins` there.

    An end of 0 or inf has not been found yet. A narrow bracket shrinks by the Illinois variant of
    regula falsi, and by bisection where that is slow or the margin is flat.
    """

    def __init__(self, left: Floats, right: Floats, start: Floats) -> None:
        self.ends, self._start = np.stack([left, right]), start
        self._margins = np.full(self.ends.shape, np.nan)
        self._last_side, self._is_flat = np.full(len(left), -1), np.zeros(len(left), dtype=bool)
        self._widths = np.full((3, len(left)), np.inf)  # in the last rounds, the oldest first

    def open_rows(self) -> Indices:
        left, right = self.ends
        is_open = left < np.minimum(right * (1 - _RESOLUTION), LARGEST_BUDGET)
        return np.flatnonzero(is_open & (right > 1 / LARGEST_BUDGET))

    def propose(self, at: Indices, round_: int) -> Floats:
        (left, right), (above, below) = self.ends[:, at], self._margins[:, at]
        secant, middle = left + (right - left) * above / (above - below), (left + right) / 2
        is_slow = self._is_flat[at] | (right - left > self._widths[0, at] / 2)
        narrow = np.where((above > 0) & (below <= 0) & ~is_slow & (secant > 0), secant, middle)
        # A step of less than the resolution would not close the bracket from the other side.
        narrow = np.clip(narrow, left * (1 + _RESOLUTION / 2), right * (1 - _RESOLUTION / 2))
        growth = _GROWTH ** (2.0 ** np.clip(round_ - _STEADY_ROUNDS, 0, 8))
        grown = np.minimum(left * growth, np.sqrt(left) * np.sqrt(right))
        wide = np.where(left > 0, grown, np.minimum(self._start[at], right / growth))
        budgets = np.where(right <= _GROWTH * left, narrow, wide)
        self._widths[:, at] = np.vstack([self._widths[1:, at], right - left])
        return np.asarray(np.clip(budgets, 1 / LARGEST_BUDGET, LARGEST_BUDGET))

    def record(self, at: Indices, budgets: Floats, is_short: Mask, margins: Floats) -> None:
        sides = np.where(is_short, 0, 1)
        self._is_flat[at] = np.isclose(margins, self._margins[sides, at], rtol=1e-6, atol=0)
        self._margins[1 - sides, at] /= np.where(sides == self._last_side[at], 2, 1)
        self.ends[sides, at], self._margins[sides, at] = budgets, margins
        self._last_side[at] = sides


def search_brackets(trials: BudgetTrials) -> None:
    """Find where each row stops being robust, and if that is no attack, where attacks start."""
    start = _first_budgets(trials.table.dense(slice(None)), trials.bounds.cost)
    first = Brackets(trials.proven.copy(), trials.spent, start)
    _narrow(trials, first, until_attacked=False)
    # Most often the verdict is unknown only within rounding of the root.
    beyond = np.minimum(first.ends[1] * (1 + _RESOLUTION), LARGEST_BUDGET)
    if len(at := np.flatnonzero((beyond < trials.spent) & (beyond < LARGEST_BUDGET))):
        trials.certify(at, beyond[at], tight=False)
    _narrow(trials, Brackets(beyond, trials.spent, start), until_attacked=True)


def _narrow(trials: BudgetTrials, brackets: Brackets, *, until_attacked: bool) -> None:
    for round_ in range(MOST_ROUNDS):
        brackets.ends[1] = np.minimum(brackets.ends[1], trials.spent)
        if not len(at := brackets.open_rows()) or trials.clock.is_spent():
            return
        budgets, (left, right) = brackets.propose(at, round_), brackets.ends[:, at]
        # Only interpolation has a use for the margins themselves.
        found = trials.certify(at, budgets, tight=bool((right <= _GROWTH * left).any()))
        is_short = ~found.attacked if until_attacked else found.robust
        brackets.record(at, budgets, is_short, np.where(is_short, found.lower, found.upper))


def _first_budgets(X: Floats, cost: Cost) -> Floats:
    """Return budgets for which no source of a curve rises by more than half its usual size."""
    layout = cost.features.layout
    assert layout is not None and layout.feature_map is not None  # noqa: PT018
    sources = np.unique(layout.feature_map.sources)
    rows = np.tile(X[0], (len(sources), 1))
    points = rows.copy()
    points[np.arange(len(sources)), sources] += np.abs(X[:, sources]).mean(axis=0) / 2
    costs, _ = cost.between(rows, points)
    usable = costs[np.isfinite(costs) & (costs > 0)]
    return np.full(len(X), usable.min() if len(usable) else 1.0)
