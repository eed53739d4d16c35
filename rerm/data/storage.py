"""The numbers behind a table: a copy of a small X, or a large X where it lies."""

from functools import cached_property
from typing import Any, final

import numpy as np
import xxhash
from numpy.typing import NDArray
from scipy import sparse

from rerm.data.blocks import SMALL_CELLS, row_blocks
from rerm.data.extremes import RunningExtremes, sparse_extreme_rows
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices, Matrix

# Blocks that are read as they are stored need room for one array or two. SciPy takes longer to set
# one up than NumPy does.
_DENSE_BLOCK, _SPARSE_BLOCK = 2**16, 2**18


def column_ranges(block: Matrix) -> Floats:
    """Return each column's least value, over its greatest."""
    ends = block.min(axis=0), block.max(axis=0)
    return np.vstack([end.toarray() if sparse.issparse(end) else end for end in ends])


@final
class Storage:
    """An array of any real type and layout, or a CSR array with no duplicate entries.

    Parameters
    ----------
    is_borrowed
        The user still holds the values, and may write to them. A digest of each block then tells
        whether they did.
    """

    def __init__(self, values: Matrix, *, is_borrowed: bool = False) -> None:
        self._values, self.is_borrowed = values, is_borrowed
        self.is_sparse, self.rows = sparse.issparse(values), int(values.shape[0])
        self.width = -(-values.size // max(self.rows, 1))  # stored numbers in an average row
        fitting = (_SPARSE_BLOCK if self.is_sparse else _DENSE_BLOCK) // (self.width or 1)
        self.block_rows = 1 << max(fitting * 4 // 3, 1).bit_length() - 1  # a power of two near it
        self._digests: list[int] = []

    @classmethod
    def of_user(cls, values: Matrix) -> "Storage":
        if values.size > SMALL_CELLS:
            return cls(values, is_borrowed=True)
        return cls(cls(values).read(np.arange(values.shape[0])))

    def read(self, rows: Indices | slice) -> Matrix:
        """Return rows in float64, as dense or as sparse as they are. A slice may give a view."""
        values = self._values
        if self.is_sparse:
            return values[rows].astype(float, copy=False)
        # `take` is twice as fast as indexing, but would first copy an array of any other layout.
        fast = values.flags.c_contiguous and values.flags.aligned and not isinstance(rows, slice)
        return np.ascontiguousarray(values.take(rows, axis=0) if fast else values[rows], float)

    def times(self, columns: Floats) -> Floats:
        if self._values.dtype == float:
            return np.asarray(self._values @ columns)
        spans = row_blocks(self.rows, self.block_rows)
        return np.concatenate([self.read(span) @ columns for span in spans])

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The least and the greatest value, or NaN."""
        ends = self._survey.ends
        return float(ends[0].min()), float(ends[1].max())

    @cached_property
    def extreme_rows(self) -> Indices:
        """The rows that hold each feature's least and greatest value."""
        if self.is_sparse:
            return sparse_extreme_rows(self._values)
        return self._survey.rows(np.asarray(self._values), min(self.block_rows, self.rows))

    @cached_property
    def _survey(self) -> RunningExtremes:
        """One pass takes the extremes and the digests. Sparse values count as one column."""
        found = RunningExtremes(1 if self.is_sparse else self._values.shape[1])
        with np.errstate(all="ignore"):
            for span in row_blocks(self.rows, self.block_rows):
                parts = self._parts(span)
                if self.is_borrowed:
                    self._digests.append(_digest(parts))
                block = parts[0]
                if self.is_sparse:
                    block = np.array([[block.min(initial=0)], [block.max(initial=0)]])
                found.add(block, span.start)
        return found

    def digest(self) -> int:
        """Return one digest of all the values, as they were when `extremes` read them."""
        parts = (np.array(self._digests, np.uint64),) if self.is_borrowed else None
        return _digest(parts or self._parts(slice(0, self.rows)))

    def require_unchanged(self, rows: Indices | None = None) -> None:
        if not self.is_borrowed:
            return
        blocks = range(len(self._digests)) if rows is None else np.unique(rows // self.block_rows)
        for block in blocks:
            span = slice(block * self.block_rows, min((block + 1) * self.block_rows, self.rows))
            if _digest(self._parts(span)) != self._digests[block]:
                raise InputError(
                    f"X has changed since this result was computed, between rows {span.start:,} "
                    f"and {span.stop - 1:,}. It was too large to be copied. Ask for the points, or "
                    "save the result, before you write to X."
                )

    def _parts(self, span: slice) -> tuple[Floats, ...]:
        values = self._values
        if not self.is_sparse:
            return (np.ascontiguousarray(values[span]),)
        starts = values.indptr[span.start : span.stop + 1]
        entries = slice(starts[0], starts[-1])
        parts = values.data[entries], values.indices[entries], starts
        return tuple(map(np.ascontiguousarray, parts))


def _digest(parts: tuple[NDArray[Any], ...]) -> int:
    digest = 0
    for part in parts:
        digest = xxhash.xxh3_64_intdigest(part.reshape(-1).view(np.uint8).data, digest)
    return digest
