"""The compiled inner loop of dual coordinate ascent."""

import math
from typing import NamedTuple

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.solvers.compiler import compiled

HINGE, SQUARED, LOGISTIC = range(3)


class Items(NamedTuple):
    """Margins min ⟨w, v⟩ + sign · b + constant, over lows <= v <= highs."""

    lows: Floats
    highs: Floats
    signs: Floats
    shares: Floats
    constants: Floats
    partners: Indices  # the other end of a regression's range; otherwise the item itself


class Settings(NamedTuple):
    loss: int
    kink: float
    alpha: float
    bias: float  # the square of the constant feature that stands for the intercept


class State(NamedTuple):
    slopes: Floats
    sums: Floats  # Σ share · slope · (lows, highs) / alpha
    intercept: Floats  # its multiplier, and Σ share · slope · sign / alpha


def model(settings: Settings, state: State) -> tuple[Floats, float]:
    weights = np.maximum(state.sums[0], 0.0) + np.minimum(state.sums[1], 0.0)
    return weights, float(state.intercept[0] + settings.bias * state.intercept[1])


@compiled
def squared_lengths(items: Items) -> Floats:
    lengths = np.zeros(len(items.signs))
    for item in range(len(lengths)):
        low, high, total = items.lows[item], items.highs[item], 0.0
        for j in range(len(low)):
            total += max(low[j] * low[j], high[j] * high[j])
        lengths[item] = total
    return lengths


@compiled
def sweep(items: Items, lengths: Floats, order: Indices, settings: Settings, state: State) -> Mask:
    """Improve the slope of each item in `order`, and say which of them moved."""
    moved = np.zeros(len(order), dtype=np.bool_)
    lowest, highest = state.sums[0], state.sums[1]
    for position in range(len(order)):
        item = order[position]
        low, high, sign = items.lows[item], items.highs[item], items.signs[item]
        margin = 0.0
        for j in range(len(low)):
            margin += max(lowest[j], 0.0) * low[j] + min(highest[j], 0.0) * high[j]
        margin += sign * (state.intercept[0] + settings.bias * state.intercept[1])
        rate, old, partner = (
            items.shares[item] / settings.alpha,
            state.slopes[item],
            items.partners[item],
        )
        other = state.slopes[partner] if partner != item else 0.0
        curvature = rate * (lengths[item] + settings.bias)
        new = _best_slope(settings, margin + items.constants[item], old, other, curvature)
        if new != old:
            state.slopes[item], step = new, rate * (new - old)
            state.intercept[1] += step * sign
            moved[position] = abs(new - old) > 1e-6 or settings.loss != LOGISTIC
            for j in range(len(low)):
                lowest[j] += step * low[j]
                highest[j] += step * high[j]
    state.intercept[0] += settings.bias * state.intercept[1]
    return moved


@compiled
def _best_slope(
    settings: Settings, margin: float, old: float, other: float, curvature: float
) -> float:
    """Maximise height(β) − margin · β − curvature / 2 · (β − old)²."""
    if settings.loss == HINGE:
        return min(max(old + (1 - margin) / max(curvature, 1e-300), 0.0), 1.0)
    if settings.loss == SQUARED:
        return max(old + (settings.kink - margin - (old + other) / 2) / (curvature + 0.5), 0.0)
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
