"""The Lagrangian bound of one leaf, with every rounding error accounted for.

On a piece a <= v <= b, the Lagrangian L = fⱼ + Σ λₖ gₖⱼ is convex, or is replaced by its chord. So
for any point t there, with ε for the errors of its value and slope,

    L(v)  >=  L(t) − ε(t) + min(0, (L′(t) + ε′)(a − t), (L′(t) − ε′)(b − t)).

This holds wherever t is, and is tight at the minimiser. A whole variable takes the lesser of two
such bounds, from the whole numbers on either side of the minimiser. Where L is concave or linear,
and a and b are finite, its least value is simply at one of them.
"""

import math

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.proofs.separable.atoms import LARGEST, divergence, divergence_minimizer
from rerm.proofs.separable.form import KL, Terms
from rerm.proofs.separable.pieces import Pieces
from rerm.proofs.separable.problem import Problem
from rerm.runtime.compiler import span, subroutine_as_written

# Smaller multipliers count as 0, so that their products with the weights cannot underflow.
_LEAST_MULTIPLIER = 1e-150
_UNDERFLOW = 1e-200  # for each variable, and each unit of the multipliers
_FLAT = 0.0, 0.0


@subroutine_as_written
def add_up_lagrangian(pieces: Pieces, y: Floats, first: int, stop: int) -> None:
    """Fill in rows `first` up to `stop` of `pieces.lagrangian`, for y = (1, λ)."""
    table, total, count = pieces.coefficients, pieces.lagrangian, pieces.starts[-1]
    for power in span(first, stop):
        for piece in range(count):
            total[power, piece] = table[0, power, piece]
        for k in range(1, len(y)):
            factor = y[k] if power < 3 else abs(y[k])
            if factor:
                for piece in range(count):
                    total[power, piece] += factor * table[k, power, piece]


@subroutine_as_written
def quadratic_minimizer(slope: float, curvature: float, low: float, high: float) -> float:
    """Minimise  slope · v + curvature · v²  over an interval, for a curvature of at least 0."""
    if curvature > 0:
        return min(max(-slope / (2 * curvature), low), high)
    return low if slope > 0 else (high if slope < 0 else min(max(0.0, low), high))


@subroutine_as_written
def lagrangian_bound(
    terms: Terms, problem: Problem, pieces: Pieces, domains: Floats, y: Floats
) -> float:
    """Bound the objective on the part of the set within `domains`, for any y = (1, λ).

    Entries of y that prove nothing, such as negative ones on inequalities, are set to 0.
    """
    numbers, count, L = problem.numbers, len(terms.sums), pieces.lagrangian
    total, size, weight = 0.0, 0.0, 1.0
    for k in range(1, len(y)):
        if not _LEAST_MULTIPLIER <= (abs(y[k]) if terms.is_equality[k] else y[k]) < math.inf:
            y[k] = 0.0
            continue
        part = y[k] * numbers[0, 3 * count + k] + abs(y[k]) * numbers[1, 3 * count + k]
        total, size, weight = total - part, size + abs(part), weight + abs(y[k])
        size += abs(y[k]) * numbers[1, 3 * count + k]
    add_up_lagrangian(pieces, y, 0, 6)
    for j in range(len(terms.whole)):
        t, least, is_empty, is_whole = pieces.divergences[j], math.inf, True, terms.whole[j]
        has_divergence = t >= 0 and y[terms.sums[t]] * numbers[0, t] > 0
        is_unbounded = max(-problem.domains[0, j], problem.domains[1, j]) == math.inf
        extra = problem.direction_error[j] if is_unbounded else 0.0
        for piece in span(pieces.starts[j], pieces.starts[j + 1]):
            low = max(pieces.ends[0, piece], domains[0, j])
            high = min(pieces.ends[1, piece], domains[1, j])
            if is_whole:
                low, high = np.ceil(low), np.floor(high)
            if low > high:
                continue
            A, B, C = L[0, piece] - L[3, piece], L[1, piece], L[2, piece] - L[5, piece]
            B_error, is_empty = L[4, piece] + extra, False
            if (C <= 0 or low == high) and high - low < math.inf and not has_divergence:
                least = min(least, _least_at_ends((A, B, C, B_error), low, high))
                continue
            if C < 0:
                widest = max(-low, high)
                A -= C * low * high - pieces.rounding * C * widest * widest
                B, B_error, C = (
                    B + C * (low + high),
                    B_error - 2 * pieces.rounding * C * widest,
                    0.0,
                )
            polynomial = A, B, C, B_error
            if has_divergence:
                value = _with_divergence(
                    polynomial, low, high, terms.kinds[t], y[terms.sums[t]], numbers, count, t,
                    pieces.rounding,
                )  # fmt: skip
            else:
                v = quadratic_minimizer(B, C, low, high)
                if is_whole and v != np.floor(v):
                    below = _tangent_bound(polynomial, np.floor(v), low, np.floor(v), _FLAT)
                    value = min(
                        below, _tangent_bound(polynomial, np.ceil(v), np.ceil(v), high, _FLAT)
                    )
                else:
                    value = _tangent_bound(polynomial, v, low, high, _FLAT)
            least = min(least, value)
        if is_empty:
            return math.inf
        total, size = total + least, size + abs(least)
    bound = total - problem.rounding * size - _UNDERFLOW * weight * len(terms.whole)
    return bound if math.isfinite(bound) else -math.inf


@subroutine_as_written
def _least_at_ends(polynomial: tuple[float, float, float, float], low: float, high: float) -> float:
    """Return the lesser of  A + B u − ε |u| + C u²  at two points. `polynomial` is (A, B, C, ε)."""
    A, B, C, error = polynomial
    left = A + low * (B + C * low) - error * abs(low)
    right = A + high * (B + C * high) - error * abs(high)
    return min(left, right) if abs(left + right) < math.inf else -math.inf


@subroutine_as_written
def _tangent_bound(
    polynomial: tuple[float, float, float, float],
    v: float,
    low: float,
    high: float,
    tilt: tuple[float, float],
) -> float:
    """Bound  A + B u − ε |u| + C u² + D (u − v) − η |u − v|  over an interval that holds v.

    `polynomial` is (A, B, C, ε), and `tilt` is (D, η).
    """
    A, B, C, error = polynomial
    value, slope = A + v * (B + C * v) - error * abs(v), tilt[0] + (B + 2 * C * v)
    error += tilt[1] + 2.0**-50 * (abs(slope) + 2 * C * abs(v))
    # `min` passes over a NaN after its first argument, so 0 · ∞ counts as 0.
    fall = min(min(0.0, (slope + error) * (low - v)), (slope - error) * (high - v))
    bound = value + fall * (1 + 2.0**-50)
    return bound if math.isfinite(bound + slope + error) else -math.inf


@subroutine_as_written
def _with_divergence(
    polynomial: tuple[float, float, float, float],
    low: float,
    high: float,
    kind: int,
    multiplier: float,
    numbers: Floats,
    count: int,
    t: int,
    rounding: float,
) -> float:
    """Bound a piece with the divergence φ replaced by its tangent at some s, which lies below it.

    The tangent is  φ(s) + φ′(s)(u − v) + φ′(s)(v − centre − s),  and the last term is an error.
    """
    A, B, C, B_error = polynomial
    m, p = numbers[0, count + t], numbers[0, 2 * count + t]
    w, w_error = multiplier * numbers[0, t], multiplier * (numbers[1, t] + rounding * numbers[0, t])
    s = divergence_minimizer(kind, w, p, B + 2 * C * m, C, low - m, high - m)
    if not p / LARGEST / 2 <= s <= 2 * p * LARGEST:
        return -math.inf
    v, (value, slope, log) = min(max(m + s, low), high), divergence(kind, s, p)
    share = 2 * numbers[1, 2 * count + t] / p  # of p, that it may be off by
    size = abs(s - p) + abs(log) * (s if kind == KL else p)
    value_error = w_error * size + (w + w_error) * share * (size + share * max(s, p))
    slope_error = w_error * abs(slope) + (w + w_error) * share * (1.0 if kind == KL else p / s)
    offset = abs(v - m - s) + 2.0**-51 * (abs(v) + abs(m)) + numbers[1, count + t]
    value_error += (w * abs(slope) + slope_error) * offset + rounding * abs(A)
    raised = A + w * value - value_error, B, C, B_error
    return _tangent_bound(raised, v, low, high, (w * slope, slope_error))
