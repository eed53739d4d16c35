"""Choosing where to cut a feature's curves, so that their quadratic minorants are close to them."""

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.taylor import midpoints
from rerm.proofs.separable.form import Knots
from rerm.proofs.separable.minorants import CurvedObjective, Intervals

CURVE_TOLERANCE = 1e-8  # of a score's terms, near the rows
_FAR_TOLERANCE = 1e-2  # the same, far beyond them
_MOST_INTERVALS = 2**13  # of one feature
_MOST_ROUNDS = 64
_MOST_LISTED = 256  # whole numbers in a loose interval, for each to get one of its own
_MOST_RATIO = 4.0  # of an interval's ends, for it to be halved in its length


@np.errstate(all="ignore")
def choose_knots(objective: CurvedObjective, reach: Floats, scales: Floats, size: float) -> Knots:
    """Halve the intervals within `reach` until each is within the tolerance of its curves.

    For each feature, `reach` holds its least and greatest value in any row's set, and `scales` its
    greatest size in any row. `size` is the sum of a typical score's terms.
    """
    moving = objective.moving
    ends = np.append(reach[0, moving], np.nextafter(reach[1, moving], np.inf))
    found = [Knots(np.tile(moving, 2)[np.isfinite(ends)], ends[np.isfinite(ends)])]
    every, counts = objective.intervals(found[0]), np.zeros(len(scales), np.intp)
    is_due = (reach[0, every.features] <= every.lows) & (every.highs <= reach[1, every.features])
    due = every.take(is_due)
    for _ in range(_MOST_ROUNDS):
        is_due = (due.lows < due.highs) & (counts[due.features] < _MOST_INTERVALS)
        due = due.take(is_due)
        if not len(due.lows) or not (is_due := _is_loose(objective, due, scales, size)).any():
            break
        due = due.take(is_due)
        is_short = objective.whole[due.features] & (due.highs - due.lows < _MOST_LISTED)
        found.append(listed := _every_number(due.take(is_short)))
        features, lows, highs = due.take(~is_short)
        counts += np.bincount(np.append(features, listed.features), minlength=len(counts))
        found.append(Knots(features, cuts := _cuts(lows, highs)))
        halves = np.append(lows, cuts), np.append(np.nextafter(cuts, -np.inf), highs)
        due = objective.nonempty(Intervals(np.tile(features, 2), *halves))
    return Knots(*map(np.concatenate, zip(*found, strict=True)))


def _is_loose(objective: CurvedObjective, due: Intervals, scales: Floats, size: float) -> Mask:
    """Say which minorants are too low. Where there is none, a part of the interval may have one."""
    _, a, _, _, gaps = objective.polynomials(due)
    distance = np.maximum(np.maximum(due.lows, -due.highs) / np.maximum(scales[due.features], 1), 1)
    is_loose = gaps > np.minimum(CURVE_TOLERANCE * distance, _FAR_TOLERANCE) * (size + np.abs(a))
    # No cut removes the allowance for rounding, which is all that a single point's gap is.
    at = np.flatnonzero(is_loose)
    middle, _ = midpoints(due.lows[at], due.highs[at])
    is_loose[at] = (
        gaps[at] > 4 * objective.polynomials(Intervals(due.features[at], middle, middle))[4]
    )
    at = np.flatnonzero(a == -np.inf)
    for end in (due.lows, due.highs):
        cells, _, values = objective.feature_map.images(due.features[at], end[at])
        is_loose[at] |= np.bincount(cells, np.isnan(values), len(at)) == 0
    return np.asarray(is_loose)


def _every_number(intervals: Intervals) -> Knots:
    """Cut at each whole number, which halving would come to in many more rounds."""
    features, lows, highs = intervals
    counts = (highs - lows).astype(np.intp)
    steps = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts) + 1
    return Knots(np.repeat(features, counts), np.repeat(lows, counts) + steps)


def _cuts(lows: Floats, highs: Floats) -> Floats:
    """Return the first float of each upper half. A huge interval is halved in its logarithm."""
    near, far = np.minimum(np.abs(lows), np.abs(highs)), np.maximum(np.abs(lows), np.abs(highs))
    outwards = np.sign(lows / 2 + highs / 2) * np.sqrt(np.maximum(near, 1.0)) * np.sqrt(far)
    cuts = np.where(far > _MOST_RATIO * np.maximum(near, 1.0), outwards, midpoints(lows, highs)[0])
    return np.asarray(np.clip(cuts, np.nextafter(lows, np.inf), highs))
