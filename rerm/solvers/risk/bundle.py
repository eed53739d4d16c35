"""The bundle of cuts. Their maximum is below the risk, so minimising it proves a lower bound."""

import math
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.numerics.simplex import minimize_on_simplex
from rerm.solvers.risk.objective import Evaluation, Minorant, Objective

_IDLE_SOLVES = 50  # that a cut may stay slack before it is dropped
_MASTER_TOLERANCE = 0.05  # as a share of the gap
_NORM_SEARCHES = 12


@final
class Bundle:
    """The cuts so far, the lower `bound` that they prove, and the `best` model that was tried."""

    def __init__(self, objective: Objective, first: Evaluation) -> None:
        self._objective, self.best, self.bound = objective, first, 0.0
        # No loss is negative, which is the first cut.
        self._slopes: Floats = np.zeros((1, *first.theta.shape))
        self._weights: Floats = np.ones(1)
        self._heights, self._idle = np.zeros(1), np.zeros(1, dtype=int)
        self._curvature, self.infinite_in_a_row = objective.alpha, 0
        self.add(first.cut)

    @property
    def gap(self) -> float:
        return max(self.best.objective - self.bound, 0.0)

    def offer(self, found: Evaluation) -> bool:
        """Take in an evaluation of the true objective. Say whether it is the best so far."""
        self.add(found.cut)
        self.infinite_in_a_row = (self.infinite_in_a_row + 1) * (found.objective == math.inf)
        better = found.objective < self.best.objective
        self.best = found if better else self.best
        return better

    def add(self, cut: Minorant) -> None:
        if np.isfinite(cut.height) and np.isfinite(cut.slope).all():
            kept = self._idle < _IDLE_SOLVES
            self._slopes = np.concatenate([self._slopes[kept], cut.slope[None]])
            self._heights = np.append(self._heights[kept], cut.height)
            self._weights = np.append(self._weights[kept], 0.0)
            self._idle = np.append(self._idle[kept], 0)

    def minimise(self, near: Floats) -> Floats:
        """Raise `bound`, and return the θ that minimises the cuts plus the penalty."""
        objective, value = self._objective, self.best.objective
        if not 0 < value < math.inf:
            return near
        limit = objective.intercept_limit(value)
        gap = max(self.gap, 1e-13 * value)
        # What is left of the slope in b costs the bound about proximal_weight · limit².
        proximal_weight = gap / 8 / limit / limit
        # `max_norm` acts as extra curvature, as much as brings the weights to its edge.
        least = max(objective.alpha, 1e-3 * gap / objective.max_norm**2)
        start = max(self._curvature, least) if self._curvature else value / objective.max_norm**2
        theta = self._within_norm(start, least, proximal_weight, near[:, -1])
        self._idle = np.where(self._weights > 0, 0, self._idle + 1)
        self.bound = max(self.bound, self._proven_bound(limit))
        return objective.project(theta)

    def _within_norm(
        self, curvature: float, least: float, proximal_weight: float, anchor: Floats
    ) -> Floats:
        """Search for the curvature, at least `least`, at which the weights just fit `max_norm`."""
        low, high, power = 0.0, math.inf, 1.0
        for _ in range(_NORM_SEARCHES):
            self._curvature, theta = curvature, self._solve(curvature, proximal_weight, anchor)
            ratio = float(norm(theta[:, :-1].ravel())) / self._objective.max_norm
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

    def _solve(self, curvature: float, proximal_weight: float, anchor: Floats) -> Floats:
        """Solve the master problem's dual. A proximal term holds the intercepts near `anchor`."""
        roots = np.sqrt(np.append(np.full(self._slopes.shape[2] - 1, curvature), proximal_weight))
        points = (self._slopes / roots).reshape(len(self._slopes), -1)
        gains = self._heights + self._slopes[:, :, -1] @ anchor
        slack = _MASTER_TOLERANCE * self.gap / self.best.objective
        self._weights, mixture = minimize_on_simplex(points, gains, self._weights, slack)
        theta = -mixture.reshape(self._slopes.shape[1:]) / roots
        theta[:, -1] += anchor
        return np.asarray(theta)

    def _proven_bound(self, limit: float) -> float:
        """Minimise the weighted mean of the cuts plus the penalty: a bound, for any convex weights.

        With h that mean's height, (G, g) its slope in (W, b), and |b| <= `limit` at a minimiser,

            minimum  >=  h − ‖g‖₁ limit + min over 0 <= t <= max_norm of  alpha/2 t² − ‖G‖ t.

        Each sum is first moved the safe way by a bound on its rounding error.
        """
        objective, weights, heights = self._objective, self._weights, self._heights
        rounding = gamma(objective.rows + EXTRA_ROUNDINGS + len(weights))
        slopes = self._slopes.reshape(len(weights), -1)
        slope = np.abs(weights @ slopes) + rounding * (weights @ np.abs(slopes))
        slope = slope.reshape(self._slopes.shape[1:])
        norm_G = float(norm(slope[:, :-1].ravel()))
        t = min(norm_G / objective.alpha if objective.alpha else math.inf, objective.max_norm)
        lowest = objective.alpha / 2 * t * t - norm_G * t - slope[:, -1].sum() * limit
        height = weights @ heights - rounding * (weights @ np.abs(heights))
        return float(height + lowest * (1 + rounding))
