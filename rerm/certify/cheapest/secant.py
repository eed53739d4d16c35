"""Finding the budget r at which g(r), the worst-case margin over one rival, reaches zero."""

from typing import final

import numpy as np

from rerm.certify.cheapest.budgets import LARGEST_BUDGET
from rerm.certify.cheapest.trials import MOST_ROUNDS, BudgetTrials
from rerm.numerics.arrays import Floats, Indices

# For a closed form, and for a solver: the relative error of the bounds on the margin, and the
# relative precision to which a jump in the margin is located.
_EXACT_TOLERANCES, _SOLVER_TOLERANCES = (0.0, 1e-13), (1e-7, 1e-5)


@final
class SecantSearch:
    """A safeguarded secant method for g(r) = 0.

    For a convex cost on a convex set g is convex, so secants through budgets below the root stay
    below it, and converge fast. Bisection takes over where they fail.
    """

    def __init__(self, trials: BudgetTrials) -> None:
        self._trials, pairwise = trials, trials.pairwise
        margin_error, self._resolution = (
            _EXACT_TOLERANCES if trials.route.is_tight_to_rounding else _SOLVER_TOLERANCES
        )
        # The last budget that is known to be below the root, with g and −g' there.
        self._margin, guess = trials.first_guesses()
        self._left, self._slope = trials.proven.copy(), self._margin / guess
        # A first guess at the margin that a verdict needs. The move is taken to add as much as x.
        sizes = np.abs(trials.table.dense(slice(None)))
        rounding = 2 * (sizes @ pairwise.direction_error[:-1] + pairwise.threshold_error)
        self._noise = rounding + margin_error * np.abs(self._margin)

    def run(self) -> None:
        self._approach(1)
        self._approach(-1)

    def _approach(self, side: int) -> None:
        """Aim for a margin that is just clear of the noise: above it for side 1, else below."""
        right = self._trials.spent
        at = np.flatnonzero((side < 0) | (self._margin > 3 * self._noise))
        for round_ in range(MOST_ROUNDS):
            right = np.minimum(right, self._trials.spent)
            end = np.minimum(right[at] * (1 - self._resolution), LARGEST_BUDGET)
            if not len(at := at[self._left[at] < end]) or self._trials.clock.is_spent():
                return
            budgets = self._propose(at, right[at], side, tries_jump=round_ % 2 == 1)
            found = self._trials.certify(at, budgets, tight=True)
            is_decided = found.robust if side > 0 else found.attacked
            margin, below = (found.lower, is_decided) if side > 0 else (found.upper, ~is_decided)
            self._move_left_end(at[below], budgets[below], margin[below])
            right[at[~below]] = budgets[~below]
            # A margin of the right sign that earned no verdict shows the noise to be larger.
            short = ~is_decided & (side * margin > 0) & np.isfinite(margin)
            self._noise[at[short]] = np.maximum(self._noise[at[short]], np.abs(margin[short]))
            at = at[~(is_decided & (np.abs(margin) <= 3 * self._noise[at]))]

    def _propose(self, at: Indices, right: Floats, side: int, *, tries_jump: bool) -> Floats:
        left, margin, slope = self._left[at], self._margin[at], self._slope[at]
        secant = left + (margin - 2 * side * self._noise[at]) / slope
        # With whole numbers the margin jumps, most likely at the cheapest attack so far.
        at_jump = tries_jump & (right == self._trials.spent[at])
        inside = np.where(at_jump, right * (1 - self._resolution / 2), (left + right) / 2)
        fallback = np.where(np.isfinite(right), inside, np.where(left > 0, 4 * left, 1.0))
        budgets = np.where((left < secant) & (secant < right), secant, fallback)
        return np.minimum(budgets, LARGEST_BUDGET)

    def _move_left_end(self, at: Indices, budgets: Floats, margin: Floats) -> None:
        fall, step = self._margin[at] - margin, budgets - self._left[at]
        # A fall that is lost in the noise says nothing of the slope, except over a long way.
        is_noise = (step < 1e-6 * budgets) & (np.abs(fall) < self._noise[at] / 4)
        self._slope[at] = np.where(is_noise, self._slope[at] / 4, np.maximum(fall, 0.0) / step)
        self._left[at], self._margin[at] = budgets, margin
