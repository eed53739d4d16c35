"""The support function of a box, and of a box within an ℓp ball: the closed-form proof.

The `closed_form` oracle and the certificate checker both take their bounds from here. A move is
written as t = |δ|, since the sign of c says which way each feature should go. `limits` are the
longest moves that the box allows that way, of shape (rows, features), or one row for them all.

Each bound holds up to the relative rounding of its sums, which `BoxBallSupport.rounding_error`
then allows for. Callers silence NumPy's warnings, and read a NaN as no bound.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import dual_exponent, norm
from rerm.numerics.rounding import EXTRA_ROUNDINGS, TINY, gamma

# What a set with no ball passes.
NO_RADII: Floats = np.array([np.inf])
NO_MULTIPLIERS: Floats = np.zeros((1, 2))


@dataclass(frozen=True)
class WeightedNorm:
    """The norm ‖weights · δ‖_p of a ball. The ball does not limit a feature with weight 0."""

    weights: Floats
    p: float


def move_limits(X: Floats, step: Floats, edge: Floats, slope: Floats) -> Floats:
    """Return min(step, edge + slope · x), to one rounding. A slope is 1 to fall and −1 to rise."""
    limits = X * slope
    limits += edge
    return np.minimum(limits, step, out=limits)


def box_support(limits: Floats, rates: Floats) -> Floats:
    """Return max ⟨r, t⟩ over 0 <= t <= limits, for a vector r >= 0 or for each row of `rates`."""
    if not rates.any():
        return np.zeros((len(limits), *rates.shape[:-1]))
    if np.isfinite(total := limits @ rates.T).all():
        return np.asarray(total)
    infinite = np.isinf(limits)  # an infinite limit with a rate of 0 must add 0, and not NaN
    return np.where(infinite @ rates.T > 0, np.inf, np.where(infinite, 0.0, limits) @ rates.T)


def support_bound(
    rates: Floats, caps: Floats, radii: Floats, p: float, multipliers: Floats
) -> Floats:
    """Bound max ⟨r, t⟩ over 0 <= t <= caps and ‖t‖_p <= radius, for `rates` r >= 0 and each row.

    For any vector a with 0 <= a <= r, Hölder's inequality with 1/p + 1/q = 1 gives

        ⟨r, t⟩  =  ⟨a, t⟩ + ⟨r − a, t⟩  <=  radius ‖a‖_q + ⟨r − a, caps⟩.

    A row's two `multipliers` (λ, s) choose a = min(r, λ (caps / s)^(p−1)). The optimal a has this
    form, and wrong multipliers can only loosen the bound.
    """
    level, scale = np.abs(multipliers[:, :1]), np.abs(multipliers[:, 1:])
    a = np.fmin(rates, level if p == 1 else level * (caps / scale) ** (p - 1))
    by_box = np.fmax((rates - a) * caps, 0.0).sum(axis=1)  # fmax turns 0 × ∞ into 0
    underflow = TINY * (rates.sum() + len(rates) * radii)
    return np.asarray(by_box + radii * norm(a, dual_exponent(p)) + underflow)


def relaxed_support(
    sides: Sequence[tuple[Floats, Floats]], ball: WeightedNorm | None, radii: Floats
) -> Floats:
    """Bound the support with no multipliers, given the `limits` and `rates` of one way or both.

    The features B that the ball limits are held to the box alone or to the ball alone, so the
    bound is tight unless the two bind together:

        ⟨r, t⟩  <=  Σ outside B of r limits  +  min(Σ in B of r limits,  radius ‖r_B / weights‖_q).
    """
    if ball is None:
        return reduce(np.add, (box_support(limits, rates) for limits, rates in sides))
    in_ball = (ball.weights > 0) & reduce(np.logical_or, (t.any(axis=0) for t, _ in sides))
    outside, inside = (
        reduce(np.add, (box_support(t, np.where(features, r, 0.0)) for t, r in sides))
        for features in (~in_ball, in_ball)
    )
    rates = reduce(np.add, (r for _, r in sides))[..., in_ball] / ball.weights[in_ball]
    dual_norm = norm(rates, dual_exponent(ball.p)) + TINY * len(in_ball)
    return np.asarray(outside + np.fmin(inside, np.multiply.outer(radii + TINY, dual_norm)))


@final
class BoxBallSupport:
    """Bounds on how far ⟨c, z⟩ can fall within a box and at most one ball, for one direction c.

        min ⟨c, z⟩  >=  ⟨c, x⟩ − decrease − rounding_error(⟨|c|, |x|⟩, decrease)

    Attributes
    ----------
    upward : (features,)
        Whether a feature must rise to lower ⟨c, z⟩.
    sign_error : (features,)
        The `direction_error` where it is large enough to overturn the sign of c, and otherwise 0.
    order, rates
        The features that the ball limits and c uses, and their |c| / weight, largest first.
    """

    def __init__(self, c: Floats, direction_error: Floats, ball: WeightedNorm | None) -> None:
        self.direction_error, self._ball = direction_error, ball
        self.abs_c, self.upward = np.abs(c), c < 0
        self.sign_error = np.where(direction_error >= self.abs_c, direction_error, 0.0)
        weights = np.zeros_like(c) if ball is None else ball.weights
        self.in_ball = weights > 0
        self._free_rates = np.where(self.in_ball, 0.0, self.abs_c)
        used = np.flatnonzero(self.in_ball & (c != 0))
        self.order = used[np.argsort(-self.abs_c[used] / weights[used], kind="stable")]
        self.weights = weights[self.order]
        self.rates = self.abs_c[self.order] / self.weights

    def caps(self, limits: Floats) -> Floats:
        """Return the limits of the features in `order`, in the units of the ball's radius."""
        return np.asarray(np.take(limits, self.order, axis=1) * self.weights)

    def decrease(self, limits: Floats, caps: Floats, radii: Floats, multipliers: Floats) -> Floats:
        """Bound max −⟨c, δ⟩ from above, given the box as `limits` and as their `caps`."""
        by_box = box_support(limits, self._free_rates)
        if self._ball is None or not len(self.order):
            return by_box
        return by_box + support_bound(self.rates, caps, radii, self._ball.p, multipliers)

    def move_error(self, limits: Floats, opposite: Callable[[], Floats], radii: Floats) -> Floats:
        """Bound how much further a direction within `direction_error` of c can fall.

        That is ⟨direction_error, t⟩ for the moves within `limits`, plus ⟨sign_error, t⟩ for those
        the other way, whose limits are computed by `opposite` only if they matter.
        """

        def support(side: Floats, error: Floats) -> Floats:
            finite = np.minimum(side, np.finfo(float).max)
            return relaxed_support([(finite, error)], self._ball, radii)

        total = support(limits, self.direction_error) if self.direction_error.any() else np.zeros(1)
        return total + support(opposite(), self.sign_error) if self.sign_error.any() else total

    def rounding_error(self, size: Floats, decrease: Floats) -> Floats:
        """Bound the error in computing ⟨c, x⟩ − decrease, where `size` is ⟨|c|, |x|⟩."""
        width = len(self.abs_c)
        underflow = TINY * width * self.abs_c.any()
        return np.asarray(gamma(width + 2 * EXTRA_ROUNDINGS) * (size + decrease) + underflow)
