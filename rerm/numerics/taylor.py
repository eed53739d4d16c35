"""Enclosing curves on intervals, by Taylor models of order two.

On an interval with midpoint m and radius h, a model says that for every t = z − m

    | curve(z) − (a + b t + q t²) |  <=  remainder,      and      low <= curve(z) <= high.

It is carried through a curve's stages. A function g is expanded about a, and where its argument
strays from a by at most W, what is left out is at most  sup |g‴| W³ / 6.  So halving an interval
divides the remainder by eight. NaN anywhere means that nothing is known.
"""

import math
from typing import NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.curves import (
    BOX_COX,
    PROBIT,
    STAGE_ROUNDINGS,
    Curves,
    apply_link,
    horner,
    link_error,
)
from rerm.numerics.rounding import UNIT_ROUNDOFF
from rerm.numerics.rounding import extended_product as times

_ROUNDING = 2.0**-46  # of a stage's arithmetic here, relative to the sizes of its terms
_LINK_ROUNDING = 2.0**-36  # of a link's derivatives, which magnify the error of its value


@final
class TaylorModels(NamedTuple):
    """One model for each interval. `error` is the greatest that `Curves.at` can report there."""

    a: Floats
    b: Floats
    q: Floats
    remainder: Floats
    low: Floats
    high: Floats
    error: Floats

    def spread(self, radius: Floats) -> Floats:
        """Bound |curve(z) − a|."""
        return np.asarray(
            times(np.abs(self.b) + times(np.abs(self.q), radius), radius) + self.remainder
        )


def midpoints(lows: Floats, highs: Floats) -> tuple[Floats, Floats]:
    """Return the midpoints of finite intervals, and radii that are rounded up."""
    middle = np.where(lows == highs, lows, lows / 2 + highs / 2)
    return middle, np.maximum(highs - middle, middle - lows) * (1 + 4 * UNIT_ROUNDOFF)


@np.errstate(all="ignore")
def enclose(curves: Curves, intervals: Indices, lows: Floats, highs: Floats) -> TaylorModels:
    """Enclose the curves on finite parts [low, high] of some of their `intervals`."""
    (middle, radius), zero = midpoints(lows, highs), np.zeros(len(lows))
    found = TaylorModels(middle, zero + 1, zero, zero, lows, highs, zero)
    for stage in range(curves.links.shape[1]):
        at = intervals, stage
        found = _through_polynomial(
            found, radius, curves.centres[at], curves.coefficients[at].T, curves.sizes[at].T
        )
        for link in (BOX_COX, PROBIT):
            if len(chosen := np.flatnonzero(curves.links[at] == link)):
                inner = TaylorModels._make(part[chosen] for part in found)
                outer = _through_link(inner, radius[chosen], link, curves.exponents[at][chosen])
                for part, values in zip(found, outer, strict=True):
                    part[chosen] = values
    return found


def _through_polynomial(
    inner: TaylorModels, radius: Floats, centres: Floats, coefficients: Floats, sizes: Floats
) -> TaylorModels:
    t, ends = inner.a - centres, np.stack([inner.low, inner.high]) - centres
    spread, powers = inner.spread(radius), len(coefficients)
    shifted = [  # the coefficients about t
        horner(np.array([math.comb(i, k) * coefficients[i] for i in range(k, powers)]), t)
        if k < powers
        else np.zeros(len(t))
        for k in range(max(powers, 3))
    ]
    absolute, widest = np.abs(shifted), np.abs(ends).max(axis=0)
    left_out = times(_series(absolute[3:], spread), spread**3)
    rounding = _ROUNDING * _series(np.abs(coefficients), np.abs(t) + spread)
    # A line is least and greatest at the ends. Where it is exact, so is a root's domain after it.
    own, swing = _series(sizes, widest), times(_series(absolute[1:], spread), spread) + rounding
    at_ends = coefficients[0] + times(coefficients[1:2].sum(axis=0), ends)
    slack = np.where(own > 0, 4 * UNIT_ROUNDOFF * _series(np.abs(coefficients), widest), 0.0)
    is_line = ~coefficients[2:].any(axis=0)
    low = np.where(is_line, at_ends.min(axis=0) - slack, shifted[0] - swing)
    high = np.where(is_line, at_ends.max(axis=0) + slack, shifted[0] + swing)
    slope = _series(np.abs(coefficients[1:]) * np.arange(1, powers)[:, None], widest)
    error = times(slope, inner.error) + STAGE_ROUNDINGS * own
    return _composed(inner, radius, shifted[:3], left_out + rounding, (low, high, error))


def _through_link(inner: TaylorModels, radius: Floats, link: int, p: Floats) -> TaylorModels:
    """Both links rise, and |g‴| is greatest at an end of the range, which holds a."""
    ends, spread = np.stack([inner.low, inner.high]), inner.spread(radius)
    value, at_ends = apply_link(link, inner.a, p), apply_link(link, ends, p)
    hull = np.stack([np.minimum(inner.low, inner.a), np.maximum(inner.high, inner.a)])
    first: Floats
    if link == BOX_COX:
        first, second = inner.a ** (p - 1), (p - 1) * inner.a ** (p - 2)
        third = np.abs((p - 1) * (p - 2)) * hull ** (p - 3)
    else:
        first, there = _probit_slope(value), apply_link(link, hull, p)
        second, third = value * first**2, (1 + 2 * there**2) * _probit_slope(there) ** 3
    rounding = UNIT_ROUNDOFF * link_error(link, hull[0], hull[1], p, np.zeros(len(p)))
    left_out = times(third.max(axis=0), spread**3) / 6 * (1 + _LINK_ROUNDING) + rounding
    left_out += _LINK_ROUNDING * times(np.abs(first) + times(np.abs(second), spread), spread)
    error = link_error(link, inner.low, inner.high, p, inner.error)
    bounds = at_ends[0] - rounding, at_ends[1] + rounding, error
    return _composed(inner, radius, [value, first, second / 2], left_out, bounds)


def _probit_slope(value: Floats) -> Floats:
    return np.asarray(math.sqrt(2 * math.pi) * np.exp(value**2 / 2))


def _composed(
    inner: TaylorModels,
    radius: Floats,
    expansion: list[Floats],
    left_out: Floats,
    bounds: tuple[Floats, Floats, Floats],
) -> TaylorModels:
    """Apply g₀ + g₁ w + g₂ w² to w = inner − a. If the range says more, keep only its middle."""
    (g0, g1, g2), (low, high, error), spread = expansion, bounds, inner.spread(radius)
    linear = times(np.abs(inner.b), radius)
    remainder = left_out + times(np.abs(g1), inner.remainder + _ROUNDING * spread)
    remainder += times(np.abs(g2), (spread - linear) * (spread + linear) + _ROUNDING * spread**2)
    middle, half = midpoints(low, high)
    is_flat = ~(remainder <= half)
    b, q = g1 * inner.b, g1 * inner.q + g2 * inner.b**2
    is_known = np.isfinite(low) & np.isfinite(high) & np.isfinite(inner.low + inner.high * 0)
    return TaylorModels(
        np.where(is_flat, middle, g0),
        np.where(is_flat, 0.0, b),
        np.where(is_flat, 0.0, q),
        np.where(is_known, np.where(is_flat, half, remainder) * (1 + _ROUNDING), np.nan),
        np.where(is_known, low, np.nan),
        np.where(is_known, high, np.nan),
        error,
    )


def _series(coefficients: Floats, t: Floats) -> Floats:
    """Return `horner` for nonnegative numbers, where a term with no coefficient cannot overflow."""
    total = np.zeros(len(t))
    for coefficient in coefficients[::-1]:
        total = times(total, t) + coefficient
    return total
