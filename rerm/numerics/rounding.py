"""Bounds on rounding error, and the few operations that must round one way."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from rerm.numerics.arrays import Floats, Mask, Matrix

UNIT_ROUNDOFF = 2.0**-53
TINY = float(np.finfo(float).tiny)  # the least normal float; it bounds the error of an underflow

# Roundings allowed for in each coefficient of a set, on its way from the declaration to numbers,
# together with the handful spent on adding up an error bound itself.
EXTRA_ROUNDINGS = 24


def gamma(roundings: float, precision: Any = np.float64) -> float:
    """Return γₙ = nu / (1 − nu), where u is the unit roundoff of `precision`.

    It bounds the relative error of n roundings. A sum of n terms, computed in any order, is within
    γₙ times the sum of their absolute values.
    """
    total = roundings * float(np.finfo(precision).eps) / 2
    return total / (1 - total) if total < 0.5 else math.inf


def sum_error(left: Floats, right: Floats, total: Floats) -> Floats:
    """Return the exact rounding error of `total = left + right` (Knuth's two-sum)."""
    kept = total - left
    return (left - (total - kept)) + (right - kept)


def add_down(left: Floats, right: Floats | float) -> Floats:
    """Add, rounding towards minus infinity. NaN becomes minus infinity, which bounds anything."""
    with np.errstate(invalid="ignore", over="ignore"):
        total = np.asarray(left + right, dtype=float)
        too_high = (sum_error(left, np.asarray(right), total) < 0) | (total == np.inf)
    return np.asarray(np.fmax(_next_float(total, too_high, total < 0), -np.inf))


def add_up(left: Floats, right: Floats | float) -> Floats:
    """Add, rounding towards plus infinity."""
    return 0.0 - add_down(-left, -right)


def add_towards(start: Floats, step: Floats) -> Floats:
    """Add, rounding towards `start`, so that the step really taken is never longer than asked."""
    total = start + step
    overshot = sum_error(start, step, total) * np.sign(step) < 0
    return _next_float(total, overshot, np.signbit(total) != np.signbit(step))


def _next_float(values: Floats, chosen: Mask, outwards: Mask) -> Floats:
    """Move the chosen values to the next float, away from 0 or towards it, in place."""
    # Adjacent floats have adjacent bit patterns; this is several times faster than `nextafter`.
    bits = values.view(np.int64)
    bits += chosen & outwards
    bits -= chosen & ~outwards
    return values


def exact_dot(left: Floats, right: Floats) -> Fraction:
    """Return the inner product of two finite vectors, with no rounding at all."""
    used = (left != 0) & (right != 0)
    pairs = zip(left[used].tolist(), right[used].tolist(), strict=True)
    return sum((Fraction(a) * Fraction(b) for a, b in pairs), Fraction(0))


def round_up(value: Fraction) -> float:
    """Return the least float that is at least `value`."""
    largest = Fraction(np.finfo(float).max)
    if value > largest:
        return math.inf
    nearest = float(max(value, -largest))
    return nearest if nearest >= value else math.nextafter(nearest, math.inf)


def extended_product(left: Floats, right: Floats) -> Floats:
    """Multiply, taking 0 × ∞ as 0: an unlimited move in a feature with no weight gains nothing."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where((left == 0) | (right == 0), 0.0, left * right)


def power_of_two(sizes: Floats) -> Floats:
    """Return powers of two near `sizes`, to rescale without rounding; 1 for 0, ∞ and NaN."""
    usable = np.isfinite(sizes) & (sizes > 0)
    exponents = np.rint(np.log2(np.where(usable, sizes, 1.0)))
    return np.asarray(np.exp2(np.clip(exponents, -1000, 1000)))


def values_at(X: Matrix, c: Floats) -> tuple[Floats, Floats]:
    """Return lower and upper bounds on X @ c, which is computed to within γ |X| @ |c|."""
    with np.errstate(all="ignore"):
        return around_products(X @ c, abs(X) @ np.abs(c), c)


def around_products(values: Floats, sizes: Floats, c: Floats) -> tuple[Floats, Floats]:
    """Return the bounds of `values_at`, given X @ c and |X| @ |c| as they were computed."""
    error = gamma(len(c) + EXTRA_ROUNDINGS) * sizes + TINY * len(c) * c.any()
    return add_down(values, -error), add_up(values, error)
