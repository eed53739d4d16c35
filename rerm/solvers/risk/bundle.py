"""The bundle of minorants. Their maximum is below the risk, so minimising it proves a bound."""

import math
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.solvers.risk.conic_master import solve_conic_master
from rerm.solvers.risk.master import MasterProblem, solve_master
from rerm.solvers.risk.objective import Evaluation, Minorant, Objective
from rerm.solvers.risk.regulariser import share_of_room

_IDLE_SOLVES = 50  # that a minorant may stay slack before it is dropped
_MASTER_TOLERANCE = 0.05  # as a share of the gap
_NORM_SEARCHES = 12
_STEP_GAINS = 0.15, 0.5  # the shares of the gap between which a proximal step should promise


@final
class Bundle:
    """The minorants so far, the lower `bound` that they prove, and the `best` model so far."""

    def __init__(self, objective: Objective, first: Evaluation) -> None:
        self._objective, self.best, self.bound = objective, first, 0.0
        # No loss is negative, which is the first minorant.
        self._slopes: Floats = np.zeros((1, *first.theta.shape))
        self._weights: Floats = np.ones(1)
        self._heights, self._idle = np.zeros(1), np.zeros(1, dtype=int)
        self._curvature, self._proximity = objective.regulariser.ridge, 0.0
        self._for_constraints = Minorant(0.0, np.zeros_like(first.theta))
        self.latest, self.infinite_in_a_row = first, 0
        self.add(first.minorant)

    @property
    def gap(self) -> float:
        return max(self.best.objective - self.bound, 0.0)

    def record(self, found: Evaluation) -> bool:
        """Take note of an evaluation of the true objective. Say whether it is the best so far."""
        self.infinite_in_a_row = (self.infinite_in_a_row + 1) * (found.objective == math.inf)
        better = found.objective < self.best.objective
        self.best, self.latest = found if better else self.best, found
        return better

    def offer(self, found: Evaluation) -> bool:
        """`record` an evaluation, and `add` its minorant."""
        self.add(found.minorant)
        return self.record(found)

    def add(self, *minorants: Minorant) -> None:
        finite = [m for m in minorants if np.isfinite(m.height) and np.isfinite(m.slope).all()]
        if finite:
            kept, (heights, slopes) = self._idle < _IDLE_SOLVES, zip(*finite, strict=True)
            self._slopes = np.concatenate([self._slopes[kept], slopes])
            self._heights = np.append(self._heights[kept], heights)
            self._weights = np.append(self._weights[kept], np.zeros(len(finite)))
            self._idle = np.append(self._idle[kept], np.zeros(len(finite), dtype=int))

    def prove(self, minorant: Minorant) -> None:
        """`add` a minorant, and raise `bound` to what it proves by itself."""
        self.add(minorant)
        alone = 1.0 * (np.arange(len(self._heights)) == len(self._heights) - 1)
        self.bound = max(self.bound, self._proven_bound(alone))

    def drop_slack(self) -> None:
        """Keep only the minorants that the bound rests on, at the next `add`."""
        self._idle[self._idle > 0] = _IDLE_SOLVES

    def minimise(self, near: Floats, *, proximal: bool = False) -> Floats:
        """Raise `bound`, and return the θ that minimises the minorants plus the regulariser.

        A `proximal` step stays closer to `near`, and goes for only a share of what can be gained.
        """
        objective, value = self._objective, self.best.objective
        if not 0 < value < math.inf:
            return near
        regulariser, limit = objective.regulariser, objective.intercept_limit(value)
        gap, radius = max(self.gap, 1e-13 * value), regulariser.radius(value)
        # `max_norm` acts as extra curvature, as much as brings the weights to its edge.
        least = max(regulariser.ridge, (0.2 if regulariser.lasso else 1e-3) * gap / radius**2)
        start = max(self._curvature or value / radius**2, least)
        start = start if regulariser.max_norm < math.inf else least
        self._proximity = self._proximity or value / radius**2
        # What is left of the slope in b costs the bound about its proximity · limit².
        proximities = self._proximity * proximal, gap / 8 / limit / limit
        problem = MasterProblem(self._heights, self._slopes, regulariser, start, near, *proximities)
        theta = objective.feasible.within_norm(self._within_norm(problem, least))
        self._idle = np.where(self._weights > 0, 0, self._idle + 1)
        self.bound = max(self.bound, self._proven_bound(self._weights))
        if proximal:
            self._adapt_proximity(problem, theta)
        return theta

    def _adapt_proximity(self, problem: MasterProblem, theta: Floats) -> None:
        """Aim for a share of the gap. A step that loses much was too long to be solved for."""
        before = problem.model(problem.anchor)
        gain, gap = before - problem.model(theta), before - self.bound
        if abs(gain) < _STEP_GAINS[0] * gap:
            self._proximity = max(self._proximity / 1.5, 1e-6 * problem.curvature)
        elif not 0 <= gain <= _STEP_GAINS[1] * gap:
            self._proximity *= 1.5

    def _within_norm(self, problem: MasterProblem, least: float) -> Floats:
        """Search for the curvature, at least `least`, at which the weights just fit `max_norm`."""
        low, high, power, curvature = 0.0, math.inf, 1.0, problem.curvature
        shortest = self._objective.feasible.start[:, :-1]
        for _ in range(_NORM_SEARCHES):
            self._curvature, theta = curvature, self._solve(problem._replace(curvature=curvature))
            ratio = share_of_room(theta[:, :-1], shortest, problem.regulariser.max_norm)
            near_edge = abs(ratio - 1) < 0.1 * self.gap / self.best.objective
            if near_edge or (ratio < 1 and curvature <= least):
                break
            low, high = (curvature, high) if ratio > 1 else (low, curvature)
            # The weights shrink as 1 / curvature at the fastest, so the first step falls short.
            step = math.exp(min(power * math.log(max(ratio, 1e-6)), 14.0))
            curvature, power = max(curvature * step, least), 2 * power
            if not low < curvature < high:
                curvature = math.sqrt(low * high)
        return theta

    def _solve(self, problem: MasterProblem) -> Floats:
        if (constraints := self._objective.feasible.coupled) is None:
            slack = _MASTER_TOLERANCE * self.gap / self.best.objective
            self._weights, theta = solve_master(problem, self._weights, slack)
            return theta
        value = self.best.objective
        self._weights, found, multipliers = solve_conic_master(problem, constraints, value)
        limits = problem.regulariser.radius(value), self._objective.intercept_limit(value)
        self._for_constraints = Minorant(*constraints.inequality(multipliers, *limits))
        return problem.anchor if found is None else found

    def _proven_bound(self, weights: Floats) -> float:
        """Minimise a weighted mean of the minorants plus the regulariser: a bound, for any weights.

        To that mean is added a linear function that is at most 0 under the user's constraints. With
        h the sum's height, (G, g) its slope in (W, b), and |b| <= limit at a minimiser,

            minimum  >=  h − ‖g‖₁ limit + min over W of  ⟨G, W⟩ + the regulariser.

        Each sum is first moved the safe way by a bound on its rounding error.
        """
        objective, (height, slope) = self._objective, self._for_constraints
        limit = objective.intercept_limit(self.best.objective)
        rounding = gamma(objective.rows + EXTRA_ROUNDINGS + len(weights))
        heights, slopes = self._heights[weights > 0], self._slopes[weights > 0]
        weights = weights[weights > 0]
        error = rounding * (np.tensordot(weights, np.abs(slopes), 1) + np.abs(slope))
        slope = np.tensordot(weights, slopes, 1) + slope
        lowest = objective.regulariser.lowest(slope[:, :-1], error[:, :-1], self.best.objective)
        lowest -= (np.abs(slope[:, -1]) + error[:, -1]).sum() * limit
        sizes = weights @ np.abs(heights) + abs(height) + abs(lowest)
        return float(weights @ heights + height + lowest - rounding * sizes)
