"""The rows in which each feature takes its least and its greatest value."""

from collections.abc import Iterable

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Sparse


def dense_extreme_rows(blocks: Iterable[Floats], width: int) -> Indices:
    """Return the positions of those rows, given consecutive blocks of them."""
    least, holders, first = np.full((2, width), np.inf), np.zeros((2, width), dtype=np.intp), 0
    for block in blocks:
        for side, (sign, end) in enumerate(((1, block.min(axis=0)), (-1, -block.max(axis=0)))):
            # Few blocks improve on those before, and only there is the slower argmin needed.
            if len(improved := np.flatnonzero(end < least[side])):
                least[side, improved] = end[improved]
                holders[side, improved] = first + (sign * block[:, improved]).argmin(axis=0)
        first += len(block)
    return np.unique(holders)


def sparse_extreme_rows(X: Sparse) -> Indices:
    """The same for a sparse array, where a row that does not store a feature holds a 0 of it."""
    columns = X.tocsc()
    rows, values, counts = columns.indices, columns.data, np.diff(columns.indptr)
    starts, counts = columns.indptr[:-1][counts > 0], counts[counts > 0]
    # A column's entries are in order, so its first 0 follows those that are in their own place.
    in_place = rows == np.arange(len(rows)) - np.repeat(starts, counts)
    found = [np.add.reduceat(in_place, starts, dtype=np.intp) % X.shape[0]]
    for end in (np.minimum, np.maximum):
        hits = np.flatnonzero(values == np.repeat(end.reduceat(values, starts), counts))
        found.append(rows[hits[np.searchsorted(hits, starts)]])
    return np.unique(np.concatenate(found))
