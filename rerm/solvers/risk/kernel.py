"""The compiled inner loop of dual coordinate ascent."""

import math
from typing import NamedTuple

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.corners import CornerRows
from rerm.solvers.compiler import compiled

HINGE, SQUARED, LOGISTIC = range(3)


class Frame(NamedTuple):
    """A corner counts as (its end + base) · scale."""

    base: Floats  # (2, features)
    scale: Floats


class Items(NamedTuple):
    """Margins min ⟨w, v⟩ + sign · b + constant, over the box of a row's points times the sign."""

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
    intercept: Floats  # its multiplier, and Σ share · slope · sign / alpha


class Job(NamedTuple):
    """Improve the items in `order`, whose rows are at `places` among some ends."""

    order: Indices
    places: Indices
    items: Items
    settings: Settings
    state: State


def start(frame: Frame) -> Floats:
    """Return Σ share · slope · (lows, highs) / alpha, for slopes of 0."""
    return np.zeros(frame.base.shape)


def weights(sums: Floats) -> Floats:
    return np.asarray(np.maximum(sums[0], 0.0) + np.minimum(sums[1], 0.0))


def squared_lengths(ends: CornerRows, places: Indices, frame: Frame) -> Floats:
    low, high = (
        (end[places] + base) * frame.scale for end, base in zip(ends, frame.base, strict=True)
    )
    with np.errstate(over="ignore"):
        return np.asarray(np.maximum(low * low, high * high).sum(axis=1))


@compiled
def sweep(ends: CornerRows, frame: Frame, sums: Floats, job: Job) -> Mask:
    """Improve the slope of each item in turn, and say which of them moved."""
    moved = np.zeros(len(job.order), dtype=np.bool_)
    lowest, highest, scale = sums[0], sums[1], frame.scale
    low, high = np.empty(len(scale)), np.empty(len(scale))
    for position in range(len(job.order)):
        row, sign = job.places[position], job.items.signs[job.order[position]]
        if sign > 0:
            below, above, down, up = ends.low[row], ends.high[row], frame.base[0], frame.base[1]
        else:
            below, above, down, up = ends.high[row], ends.low[row], frame.base[1], frame.base[0]
        margin = length = 0.0
        for j in range(len(scale)):
            low[j] = (below[j] + down[j]) * (sign * scale[j])
            high[j] = (above[j] + up[j]) * (sign * scale[j])
            margin += max(lowest[j], 0.0) * low[j] + min(highest[j], 0.0) * high[j]
            length += max(low[j] * low[j], high[j] * high[j])
        change, moved[position] = step(job, job.order[position], margin, length)
        if change != 0:
            for j in range(len(scale)):
                lowest[j] += change * low[j]
                highest[j] += change * high[j]
    return moved


@compiled
def step(job: Job, item: int, score: float, length: float) -> tuple[float, bool]:
    """Improve one slope. Return how much of its corners to add, and whether it counts as moved."""
    items, settings, (slopes, intercept) = job.items, job.settings, job.state
    sign, partner = items.signs[item], items.partners[item]
    margin = score + sign * (intercept[0] + settings.bias * intercept[1]) + items.constants[item]
    rate, old = items.shares[item] / settings.alpha, slopes[item]
    other = slopes[partner] if partner != item else 0.0
    slopes[item] = new = _best_slope(settings, margin, old, other, rate * (length + settings.bias))
    intercept[1] += rate * (new - old) * sign
    return rate * (new - old), abs(new - old) > (1e-6 if settings.loss == LOGISTIC else 0.0)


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
