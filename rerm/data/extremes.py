"""The rows in which each feature takes its least and its greatest value."""

import math
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Sparse

_VECTOR = 2**10  # numbers; NumPy compares this many about as quickly as it can read them


@final
class RunningExtremes:
    """Each column's least and greatest value in the dense blocks so far, and where they lie."""

    def __init__(self, width: int) -> None:
        self.ends = np.full((2, width), [[np.inf], [-np.inf]])
        self._blocks = np.zeros((2, width), dtype=np.intp)  # by their first rows

    def add(self, block: Floats, first: int) -> None:
        width = block.shape[1]
        abreast = math.gcd(len(block), 1 << (_VECTOR // width).bit_length())
        wide = block.reshape(-1, abreast * width)
        for side, (end, beats) in enumerate(((np.minimum, np.less), (np.maximum, np.greater))):
            found = end.reduce(end.reduce(wide).reshape(abreast, width))
            self._blocks[side, beats(found, self.ends[side])] = first
            end(self.ends[side], found, out=self.ends[side])

    def rows(self, X: Floats, block_rows: int) -> Indices:
        """Return the rows of X that hold the extremes, reading one block of a column for each."""
        rows = np.minimum(self._blocks[..., None] + np.arange(block_rows), len(X) - 1)
        values = X[rows, np.arange(X.shape[1])[:, None]]
        return np.unique(self._blocks + np.stack([values[0].argmin(1), values[1].argmax(1)]))


def sparse_extreme_rows(X: Sparse) -> Indices:
    """Return the rows that hold the extremes. One that does not store a feature holds its 0."""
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
