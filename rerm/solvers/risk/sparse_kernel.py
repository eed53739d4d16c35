"""The loop of `kernel`, at the cost of a row's stored entries.

A box moves the zeros too, so every step changes every weight. But all rows' corners are one shared
base plus a sparse part. So a weight is worked out when it is read, from its sparse sum and the
total step on each side. The base's part of a margin is linear in those two totals while no weight
crosses 0, and it is summed afresh often enough to notice those that did.
"""

from typing import NamedTuple

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.corners import CornerRows
from rerm.solvers.compiler import compiled
from rerm.solvers.risk.kernel import Frame, Job, step

_Model = tuple[float, float, float, float, float]  # two levels, then a symmetric 2 × 2 matrix


class Sums(NamedTuple):
    features: Floats  # (features, 4): the sparse sums of lows and highs, then the base's two ends
    totals: Floats  # of the steps on rows with sign +1 and −1
    active: Mask  # (features, 2): whether w⁺ and w⁻ were last seen to be other than 0


def start(frame: Frame) -> Sums:
    features = np.zeros((len(frame.scale), 4))
    features[:, 2:] = (frame.base * frame.scale).T
    return Sums(features, np.zeros(2), np.zeros((len(features), 2), dtype=bool))


def weights(sums: Sums) -> Floats:
    (lows, highs, low, high), (plus, minus) = sums.features.T, sums.totals
    rising, falling = lows + plus * low - minus * high, highs + plus * high - minus * low
    return np.asarray(np.maximum(rising, 0.0) + np.minimum(falling, 0.0))


def squared_lengths(ends: CornerRows, places: Indices, frame: Frame) -> Floats:
    stored = np.maximum(*(end.power(2) @ frame.scale**2 for end in ends))[places]
    return np.asarray(stored + ((frame.base * frame.scale) ** 2).max(axis=0).sum())


def sweep(ends: CornerRows, frame: Frame, sums: Sums, job: Job) -> Mask:
    columns, lows, highs = ends.low.indices, ends.low.data, ends.high.data
    if (frame.scale != 1).any():
        lows, highs = lows * frame.scale[columns], highs * frame.scale[columns]
    return _sweep(ends.low.indptr, columns, lows, highs, sums, job)


@compiled
def _sweep(
    starts: Indices, columns: Indices, lows: Floats, highs: Floats, sums: Sums, job: Job
) -> Mask:
    moved = np.zeros(len(job.order), dtype=np.bool_)
    features, totals, active = sums
    model, work = _survey(sums), 0
    for position in range(len(job.order)):
        first, last = starts[job.places[position]], starts[job.places[position] + 1]
        sign = job.items.signs[job.order[position]]
        below, above = (lows, highs) if sign > 0 else (highs, lows)
        plus, minus = totals[0], totals[1]
        if sign > 0:
            margin, shared = model[0] + model[2] * plus + model[3] * minus, model[2]
        else:
            margin, shared = model[1] + model[3] * plus + model[4] * minus, model[4]
        length = shared
        for entry in range(first, last):
            j, down, up = columns[entry], sign * below[entry], sign * above[entry]
            low, high = features[j, 2], features[j, 3]
            margin += max(features[j, 0] + plus * low - minus * high, 0.0) * down
            margin += min(features[j, 1] + plus * high - minus * low, 0.0) * up
            if sign < 0:
                low, high = -high, -low
            length += max(down * (down + 2 * low), up * (up + 2 * high), 0.0)
        change, moved[position] = step(job, job.order[position], margin, length)
        if change == 0:
            continue
        totals[0 if sign > 0 else 1] += change
        plus, minus = totals[0], totals[1]
        for entry in range(first, last):
            j = columns[entry]
            low, high, rising, falling = (
                features[j, 2],
                features[j, 3],
                features[j, 0],
                features[j, 1],
            )
            features[j, 0] = risen = rising + change * sign * below[entry]
            features[j, 1] = fallen = falling + change * sign * above[entry]
            is_up = risen + plus * low - minus * high > 0
            is_down = fallen + plus * high - minus * low < 0
            up, was_up, down, was_down = (
                1.0 * is_up,
                1.0 * active[j, 0],
                1.0 * is_down,
                1.0 * active[j, 1],
            )
            model = _joined(model, up * risen - was_up * rising, up - was_up, low, -high)
            model = _joined(model, down * fallen - was_down * falling, down - was_down, high, -low)
            active[j, 0], active[j, 1] = is_up, is_down
        work += last - first + 1
        if work > len(features):
            model, work = _survey(sums), 0
    return moved


@compiled
def _survey(sums: Sums) -> _Model:
    """Return the base's part of a margin on each side, as a linear function of the totals."""
    features, active, plus, minus = sums.features, sums.active, sums.totals[0], sums.totals[1]
    model = 0.0, 0.0, 0.0, 0.0, 0.0
    for j in range(len(features)):
        low, high = features[j, 2], features[j, 3]
        active[j, 0] = features[j, 0] + plus * low - minus * high > 0
        active[j, 1] = features[j, 1] + plus * high - minus * low < 0
        up, down = 1.0 * active[j, 0], 1.0 * active[j, 1]
        model = _joined(model, up * features[j, 0], up, low, -high)
        model = _joined(model, down * features[j, 1], down, high, -low)
    return model


@compiled
def _joined(model: _Model, level: float, count: float, plus: float, minus: float) -> _Model:
    """Add a weight's sparse sum, and `count` times its dependence on the totals."""
    return (
        model[0] + level * plus,
        model[1] + level * minus,
        model[2] + count * plus * plus,
        model[3] + count * plus * minus,
        model[4] + count * minus * minus,
    )
