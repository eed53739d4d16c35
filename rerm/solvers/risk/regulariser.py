"""The part of the objective that is known in closed form: the penalty, and the bounds on θ."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.intervals import Interval
from rerm.numerics.norms import norm

_MULTIPLIER_UPDATES = 30  # of the one on ‖W‖ <= radius; with no bounds but signs, one is exact


@final
@dataclass(frozen=True)
class Regulariser:
    """ridge/2 ‖W‖² + lasso ‖W‖₁, on θ = [W | b] within `bounds` and with ‖W‖ <= max_norm.

    A *kink* is a value where a weight's term has a corner: a bound, or 0 if there is a lasso.
    A weight that is best at a kink is put exactly there, which gives exact zeros and signs.

    Attributes
    ----------
    bounds
        They broadcast against W. The intercepts have none.
    """

    ridge: float
    lasso: float
    max_norm: float
    bounds: Interval

    @cached_property
    def has_kinks(self) -> bool:
        return bool(self.lasso or np.isfinite([self.bounds.lower, self.bounds.upper]).any())

    def value(self, theta: Floats) -> float:
        W = theta[:, :-1]
        absolute = self.lasso * float(np.abs(W).sum()) if self.lasso else 0.0
        return self.ridge / 2 * float(norm(W.ravel())) ** 2 + absolute

    def radius(self, value: float) -> float:
        """Bound ‖W‖ wherever the penalty is at most `value`."""
        by_ridge = math.sqrt(2 * value / self.ridge) if self.ridge else math.inf
        return min(self.max_norm, by_ridge, value / self.lasso if self.lasso else math.inf)

    def minimiser(self, slope: Floats, curvature: float) -> Floats:
        """Minimise ⟨slope, W⟩ + curvature/2 ‖W‖² + lasso ‖W‖₁ within the bounds."""
        shrunk = np.clip(slope, -self.lasso, self.lasso) - slope
        return np.clip(shrunk / curvature, self.bounds.lower, self.bounds.upper)

    def at_kink(self, W: Floats) -> Mask:
        at_bound = (self.bounds.lower >= W) | (self.bounds.upper <= W)
        return np.asarray(at_bound | ((W == 0) & (self.lasso > 0)))

    def lowest(self, slope: Floats, error: Floats | float, value: float) -> float:
        """Bound ⟨G, W⟩ + the penalty from below, for |G − slope| <= error and ‖W‖ <= R.

        R is `radius(value)`. With a multiplier μ >= 0 on that limit, the minimum splits by weight:

            Σⱼ min over the bounds of [Gⱼ Wⱼ + lasso |Wⱼ| + (ridge + μ)/2 Wⱼ²]  −  μ R² / 2.
        """
        radius = self.radius(value)
        curvature = max(self.ridge, 1e-14 * value / radius / radius)
        shortest = np.clip(np.zeros_like(slope), self.bounds.lower, self.bounds.upper)
        for _ in range(_MULTIPLIER_UPDATES):
            ratio = share_of_room(self.minimiser(slope, curvature), shortest, radius)
            if ratio <= 1 + 1e-6:
                break
            curvature *= ratio
        terms = np.minimum(*(self._terms(G, curvature) for G in (slope - error, slope + error)))
        return float(terms.sum()) - (curvature - self.ridge) / 2 * radius * radius

    def _terms(self, slope: Floats, curvature: float) -> Floats:
        W = self.minimiser(slope, curvature)
        return np.asarray(W * (slope + self.lasso * np.sign(W) + curvature / 2 * W))

    def subgradient(self, theta: Floats, slope: Floats) -> Floats:
        """Return the shortest subgradient of ⟨slope, θ⟩ + the regulariser, `max_norm` aside."""
        W, gradient = theta[:, :-1], slope.copy()
        gradient[:, :-1] += self.ridge * W
        if self.has_kinks:
            rising = gradient[:, :-1] + self.lasso * np.where(W < 0, -1, 1)
            falling = gradient[:, :-1] + self.lasso * np.where(W > 0, 1, -1)
            up = np.minimum(rising, 0.0) * (self.bounds.upper > W)
            gradient[:, :-1] = up + np.maximum(falling, 0.0) * (self.bounds.lower < W)
        return gradient

    def stepped(self, theta: Floats, step: Floats) -> Floats:
        """Return θ + step, with each weight stopped at the first kink on its way."""
        moved = theta + step
        if self.has_kinks:
            W = moved[:, :-1]
            W[(W * theta[:, :-1] < 0) & (self.lasso > 0)] = 0.0
            np.clip(W, self.bounds.lower, self.bounds.upper, out=W)
        return moved


def share_of_room(W: Floats, shortest: Floats, radius: float) -> float:
    """Return how far W is from the `shortest` allowed weights (0) to a norm of `radius` (1)."""
    length, least = (float(norm(own.ravel())) / radius for own in (W, shortest))
    if not least:
        return length
    return math.sqrt(max((length - least) * (length + least), 0.0) / max(1 - least * least, 1e-12))
