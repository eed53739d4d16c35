"""Finding the exact floats at which a step function changes, by bisection on their bit patterns."""

from collections.abc import Callable

import numpy as np

from rerm.numerics.arrays import Floats, Indices

LARGEST = float(np.finfo(float).max)
# A library's logarithm or interpolation may fail to be monotone in its last bit, so that a step
# function of it changes several times within a few floats. This many are tried on each side.
_NEIGHBOURS = 64


def changes(index: Callable[[Floats], Indices], lows: Floats, highs: Floats) -> Floats:
    """Return each float in (low, high] where `index` differs from its value at the float before.

    It must be monotone on each of those intervals, but for rounding.
    """
    first, last = (_ranks(np.clip(ends, -LARGEST, LARGEST)) for ends in (lows, highs))
    owners, left, right = np.arange(len(first)), first, last
    at_left, at_right = index(_floats(left)), index(_floats(right))
    for _ in range(64):
        kept = np.flatnonzero(at_left != at_right)
        if not len(kept):
            return np.zeros(0)
        middle = (left[kept] >> 1) + (right[kept] >> 1) + (left[kept] & right[kept] & 1)
        at_middle = index(_floats(middle))
        owners = np.tile(owners[kept], 2)
        left, right = np.append(left[kept], middle), np.append(middle, right[kept])
        at_left, at_right = (
            np.append(at_left[kept], at_middle),
            np.append(at_middle, at_right[kept]),
        )
    kept = np.flatnonzero(at_left != at_right)
    ranks = right[kept, None] + np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1)
    near = _floats(np.clip(ranks, first[owners[kept], None], last[owners[kept], None]))
    differs = np.diff(index(near.ravel()).reshape(near.shape), axis=1) != 0
    return np.unique(near[:, 1:][differs])


def _ranks(values: Floats) -> Indices:
    """Number the floats in order, with 0 for both zeros."""
    return np.asarray(np.abs(values).view(np.int64) * np.where(values < 0, -1, 1))


def _floats(ranks: Indices) -> Floats:
    return np.asarray(np.abs(ranks).view(float) * np.where(ranks < 0, -1, 1))
