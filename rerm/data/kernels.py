"""Compiled passes over one dense float64 block, which is in the cache. See `Storage.is_huge`."""

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.runtime.compiler import compiled


@compiled
def products(c: Floats, X: Floats, value: Floats, size: Floats) -> None:
    """Write X @ c to `value`, and |X| @ |c| to `size`."""
    for i in range(len(X)):
        total = magnitude = 0.0
        for j in range(len(c)):
            total += X[i, j] * c[j]
            magnitude += abs(X[i, j] * c[j])
        value[i], size[i] = total, magnitude


@compiled
def widen_ranges(X: Floats, first: int, ends: Floats, blocks: Indices) -> None:
    """Widen each column's `ends` to hold X, and write `first` to the `blocks` of those that move.

    A NaN anywhere in X makes every end NaN, for good.
    """
    low, high, last, has_nan = ends[0].copy(), ends[1].copy(), len(X) - 1, False
    for i in range(0, len(X), 4):  # four rows share one load and store of the ends
        second, third, fourth = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        for j in range(len(low)):
            p, q, r, s = X[i, j], X[second, j], X[third, j], X[fourth, j]
            low[j] = min(low[j], min(p, q), min(r, s))
            high[j] = max(high[j], max(p, q), max(r, s))
            has_nan |= np.isnan(p) | np.isnan(q) | np.isnan(r) | np.isnan(s)
    for j in range(len(low)):
        if has_nan:
            ends[0, j] = ends[1, j] = np.nan
        if low[j] < ends[0, j]:
            ends[0, j], blocks[0, j] = low[j], first
        if high[j] > ends[1, j]:
            ends[1, j], blocks[1, j] = high[j], first
