"""The compiled inner loop of dual coordinate ascent.

Each margin has a slope β, and a box whose corners times the margin's sign are (low, high). With

    (P, N) = Σ share · β · (low, high) / alpha,    the weights are    w = max(P, 0) + min(N, 0).

`_coordinate_step` improves one β. The two sweeps differ only in how they keep P and N.
"""

import math
from typing import NamedTuple

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.runtime.compiler import compiled

HINGE, SQUARED, LOGISTIC = range(3)

_Affine = tuple[float, float, float, float, float]  # two constants, then a symmetric 2 × 2 matrix


class DualProblem(NamedTuple):
    """Margins min ⟨w, sign · z⟩ + sign · b + constant over a row's box, with their slopes."""

    signs: Floats
    shares: Floats
    constants: Floats
    partners: Indices  # the other end of a regression's range; otherwise the margin itself
    slopes: Floats
    intercept: Floats  # its multiplier, and Σ share · slope · sign / alpha
    loss: int
    kink: float
    alpha: float
    bias: float  # the square of the constant feature that stands for the intercept


@compiled
def eager_sweep(
    dual: DualProblem,
    order: Indices,
    places: Indices,
    corners: tuple[Floats, Floats],
    base: Floats,
    scale: Floats,
    sums: Floats,
) -> Mask:
    """Improve the slopes in `order`, updating all of `sums` = (P, N). Say which of them moved.

    Their rows are at `places` in `corners`, and each corner counts as (corner + base) · scale.
    """
    moved = np.zeros(len(order), dtype=np.bool_)
    P, N, low, high = sums[0], sums[1], np.empty(len(scale)), np.empty(len(scale))
    for position in range(len(order)):
        row, sign = places[position], dual.signs[order[position]]
        if sign > 0:
            below, above, down, up = corners[0][row], corners[1][row], base[0], base[1]
        else:
            below, above, down, up = corners[1][row], corners[0][row], base[1], base[0]
        margin = length = 0.0
        for j in range(len(scale)):
            low[j] = (below[j] + down[j]) * (sign * scale[j])
            high[j] = (above[j] + up[j]) * (sign * scale[j])
            margin += max(P[j], 0.0) * low[j] + min(N[j], 0.0) * high[j]
            length += max(low[j] * low[j], high[j] * high[j])
        change, moved[position] = _coordinate_step(dual, order[position], margin, length)
        if change != 0:
            for j in range(len(scale)):
                P[j] += change * low[j]
                N[j] += change * high[j]
    return moved


class LazySums(NamedTuple):
    """P and N for sparse rows, in a form that a step updates at the cost of the stored entries.

    A box moves the zeros too, so every step changes every weight. But all rows' corners are one
    shared base plus a sparse part. So P and N are worked out when they are read, from their sparse
    sums and the total step on each side. The base's part of a margin is affine in those two totals
    while no weight crosses 0, and it is summed afresh often enough to notice those that did.
    """

    features: Floats  # (features, 4): the sparse parts of P and N, then the base's two corners
    totals: Floats  # of the steps on rows with sign +1 and −1
    active: Mask  # (features, 2): whether P > 0 and N < 0, when they were last read


@compiled
def lazy_sweep(
    dual: DualProblem,
    order: Indices,
    places: Indices,
    corners: tuple[Indices, Indices, Floats, Floats],
    sums: LazySums,
) -> Mask:
    """Do as `eager_sweep`, for scaled corners in CSR form that share their pattern."""
    moved = np.zeros(len(order), dtype=np.bool_)
    (starts, columns, lows, highs), (features, totals, active) = corners, sums
    affine, work = _base_margins(sums), 0
    for position in range(len(order)):
        first, last = starts[places[position]], starts[places[position] + 1]
        sign = dual.signs[order[position]]
        below, above = (lows, highs) if sign > 0 else (highs, lows)
        plus, minus = totals[0], totals[1]
        if sign > 0:
            margin, length = affine[0] + affine[2] * plus + affine[3] * minus, affine[2]
        else:
            margin, length = affine[1] + affine[3] * plus + affine[4] * minus, affine[4]
        for entry in range(first, last):
            j, down, up = columns[entry], sign * below[entry], sign * above[entry]
            low, high = features[j, 2], features[j, 3]
            margin += max(features[j, 0] + plus * low - minus * high, 0.0) * down
            margin += min(features[j, 1] + plus * high - minus * low, 0.0) * up
            if sign < 0:
                low, high = -high, -low
            length += max(down * (down + 2 * low), up * (up + 2 * high), 0.0)
        change, moved[position] = _coordinate_step(dual, order[position], margin, length)
        if change == 0:
            continue
        totals[0 if sign > 0 else 1] += change
        plus, minus = totals[0], totals[1]
        for entry in range(first, last):
            j = columns[entry]
            old_P, old_N, low, high = features[j, 0], features[j, 1], features[j, 2], features[j, 3]
            features[j, 0] = P = old_P + change * sign * below[entry]
            features[j, 1] = N = old_N + change * sign * above[entry]
            is_up, is_down = P + plus * low - minus * high > 0, N + plus * high - minus * low < 0
            up, was_up = 1.0 * is_up, 1.0 * active[j, 0]
            down, was_down = 1.0 * is_down, 1.0 * active[j, 1]
            affine = _add_weight(affine, up * P - was_up * old_P, up - was_up, low, -high)
            affine = _add_weight(affine, down * N - was_down * old_N, down - was_down, high, -low)
            active[j, 0], active[j, 1] = is_up, is_down
        work += last - first + 1
        if work > len(features):
            affine, work = _base_margins(sums), 0
    return moved


@compiled
def _base_margins(sums: LazySums) -> _Affine:
    """Return the base's part of a margin on each side, as an affine function of the totals."""
    features, active, plus, minus = sums.features, sums.active, sums.totals[0], sums.totals[1]
    affine = 0.0, 0.0, 0.0, 0.0, 0.0
    for j in range(len(features)):
        low, high = features[j, 2], features[j, 3]
        active[j, 0] = features[j, 0] + plus * low - minus * high > 0
        active[j, 1] = features[j, 1] + plus * high - minus * low < 0
        up, down = 1.0 * active[j, 0], 1.0 * active[j, 1]
        affine = _add_weight(affine, up * features[j, 0], up, low, -high)
        affine = _add_weight(affine, down * features[j, 1], down, high, -low)
    return affine


@compiled
def _add_weight(affine: _Affine, level: float, count: float, plus: float, minus: float) -> _Affine:
    """Add a weight's sparse sum, and `count` times its dependence on the totals."""
    return (
        affine[0] + level * plus,
        affine[1] + level * minus,
        affine[2] + count * plus * plus,
        affine[3] + count * plus * minus,
        affine[4] + count * minus * minus,
    )


@compiled
def _coordinate_step(dual: DualProblem, i: int, score: float, length: float) -> tuple[float, bool]:
    """Improve slope i. Return how much of its corners to add, and whether it counts as moved."""
    slopes, intercept, sign, partner = dual.slopes, dual.intercept, dual.signs[i], dual.partners[i]
    margin = score + sign * (intercept[0] + dual.bias * intercept[1]) + dual.constants[i]
    rate, old = dual.shares[i] / dual.alpha, slopes[i]
    other, curvature = slopes[partner] if partner != i else 0.0, rate * (length + dual.bias)
    slopes[i] = new = _best_slope(dual.loss, dual.kink, margin, old, other, curvature)
    intercept[1] += rate * (new - old) * sign
    return rate * (new - old), abs(new - old) > (1e-6 if dual.loss == LOGISTIC else 0.0)


@compiled
def _best_slope(
    loss: int, kink: float, margin: float, old: float, other: float, curvature: float
) -> float:
    """Maximise dual_value(β) − margin · β − curvature / 2 · (β − old)²."""
    if loss == HINGE:
        return min(max(old + (1 - margin) / max(curvature, 1e-300), 0.0), 1.0)
    if loss == SQUARED:
        return max(old + (kink - margin - (old + other) / 2) / (curvature + 0.5), 0.0)
    # Newton's method on t = logit(β), kept within a bracket.
    low, high = -margin - curvature * (1 - old), -margin + curvature * old
    t = -margin
    for _ in range(60):
        slope = 0.5 + 0.5 * math.tanh(t / 2)
        excess = t + margin + curvature * (slope - old)
        if abs(excess) < 1e-12:
            break
        low, high = (low, t) if excess > 0 else (t, high)
        t -= excess / (1 + curvature * slope * (1 - slope))
        t = t if low < t < high else (low + high) / 2
    return 0.5 + 0.5 * math.tanh(t / 2)
