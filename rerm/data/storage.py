"""The numbers behind a table: a copy of a small X, or a large X where it lies."""

import math
from functools import cached_property, partial
from types import ModuleType
from typing import Any, final

import numpy as np
import xxhash
from numpy.typing import NDArray
from scipy import sparse

from rerm.data.blocks import SMALL_CELLS, row_blocks
from rerm.data.sweep import Sweep
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices, Matrix, Sparse

# Blocks that are read as they are stored need room for one array or two. SciPy takes longer to set
# one up than NumPy does.
_DENSE_CELLS, _SPARSE_CELLS = 2**16, 2**18
_VECTOR_LENGTH = 2**10  # NumPy compares this many numbers about as quickly as it can read them
_HUGE_CELLS = 2**26  # compiled passes save a few ns a cell, and Numba takes half a second to load


def column_ranges(block: Matrix) -> Floats:
    """Return each column's least value (row 0) and its greatest (row 1)."""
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

    Attributes
    ----------
    is_huge
        Whether the values are dense, borrowed and so many that compiled code should read them.
    """

    def __init__(self, values: Matrix, *, is_borrowed: bool = False) -> None:
        self._values, self.is_borrowed = values, is_borrowed
        self.is_sparse, self.rows = sparse.issparse(values), int(values.shape[0])
        self.width = -(-values.size // max(self.rows, 1))  # stored numbers in an average row
        fitting = (_SPARSE_CELLS if self.is_sparse else _DENSE_CELLS) // (self.width or 1)
        self.block_rows = 1 << max(fitting * 4 // 3, 1).bit_length() - 1  # a power of two near it
        self.is_huge = is_borrowed and not self.is_sparse and values.size >= _HUGE_CELLS
        self._digests: list[int] = []
        self._surveyed_products: Sweep | None = None

    @classmethod
    def of_user(cls, values: Matrix, direction: Floats | None = None) -> "Storage":
        """Copy the user's values if they are few, and else borrow them.

        `direction` is one whose `products` will probably be wanted. If the values are huge, those
        are taken in the pass that finds the `extremes`, while each block is in the cache.
        """
        if values.size > SMALL_CELLS:
            storage = cls(values, is_borrowed=True)
            if storage.is_huge and direction is not None and direction.shape == values.shape[1:]:
                storage._surveyed_products = storage.products(direction)
            return storage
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
        """Return `X @ columns`, without a float64 copy of all of X."""
        if self._values.dtype == float:
            return np.asarray(self._values @ columns)
        spans = row_blocks(self.rows, self.block_rows)
        return np.concatenate([self.read(span) @ columns for span in spans])

    def products(self, c: Floats) -> Sweep:
        """Return a sweep for X @ c and |X| @ |c|."""
        if self.is_huge:
            fill = partial(_kernels().products, np.array(c, float))
        else:
            fill = partial(_products, c.copy(), np.abs(c), self.extremes[0] < 0)
        return Sweep(c, fill, self.rows, self.block_rows)

    def take_surveyed_products(self) -> Sweep | None:
        """Hand over the `products` for the direction given to `of_user`, and keep them no more."""
        products, self._surveyed_products = self._surveyed_products, None
        return products

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The least and the greatest value, or NaN."""
        ends = self._survey.ends
        return float(ends[0].min()), float(ends[1].max())

    @cached_property
    def extreme_rows(self) -> Indices:
        """The rows that hold each feature's least and greatest value."""
        if self.is_sparse:
            return _sparse_extreme_rows(self._values)
        return self._survey.rows(np.asarray(self._values), min(self.block_rows, self.rows))

    @cached_property
    def _survey(self) -> "_RunningExtremes":
        """Take the extremes, the digests and any products that were asked for, in one pass.

        Sparse values count as one column.
        """
        width = 1 if self.is_sparse else self._values.shape[1]
        found = _RunningExtremes(width, is_compiled=self.is_huge)
        with np.errstate(all="ignore"):
            for span in row_blocks(self.rows, self.block_rows):
                parts = self._buffers(span)
                if self.is_borrowed:
                    self._digests.append(_digest(parts))
                block = parts[0]
                if self.is_sparse:
                    block = np.array([[block.min(initial=0)], [block.max(initial=0)]])
                elif self.is_huge:
                    block = np.asarray(block, float)
                found.add(block, span.start)
                if self._surveyed_products is not None:
                    self._surveyed_products.add(span, block)
        return found

    def digest(self) -> int:
        """Return one digest of all the values, as they were when `extremes` read them."""
        parts = (np.array(self._digests, np.uint64),) if self.is_borrowed else None
        return _digest(parts or self._buffers(slice(0, self.rows)))

    def require_unchanged(self, rows: Indices | None = None) -> None:
        if not self.is_borrowed:
            return
        blocks = range(len(self._digests)) if rows is None else np.unique(rows // self.block_rows)
        for block in blocks:
            span = slice(block * self.block_rows, min((block + 1) * self.block_rows, self.rows))
            if _digest(self._buffers(span)) != self._digests[block]:
                raise InputError(
                    f"X has changed since this result was computed, between rows {span.start:,} "
                    f"and {span.stop - 1:,}. It was too large to be copied. Ask for the points, or "
                    "save the result, before you write to X."
                )

    def _buffers(self, span: slice) -> tuple[Floats, ...]:
        values = self._values
        if not self.is_sparse:
            return (np.ascontiguousarray(values[span]),)
        starts = values.indptr[span.start : span.stop + 1]
        entries = slice(starts[0], starts[-1])
        parts = values.data[entries], values.indices[entries], starts
        return tuple(map(np.ascontiguousarray, parts))


def _kernels() -> ModuleType:
    from rerm.data import kernels  # Numba is slow to import

    return kernels


def _widen_ranges(X: Floats, first: int, ends: Floats, blocks: Indices) -> None:
    """Widen each column's `ends` to hold X. Write `first` to the `blocks` of those that move."""
    width = X.shape[1]
    side_by_side = math.gcd(len(X), 1 << (_VECTOR_LENGTH // width).bit_length())
    wide = X.reshape(-1, side_by_side * width)
    for side, (end, beats) in enumerate(((np.minimum, np.less), (np.maximum, np.greater))):
        found = end.reduce(end.reduce(wide).reshape(side_by_side, width))
        blocks[side, beats(found, ends[side])] = first
        end(ends[side], found, out=ends[side])


def _products(
    c: Floats, abs_c: Floats, is_signed: bool, X: Matrix, value: Floats, size: Floats
) -> None:
    value[:], size[:] = X @ c, (abs(X) if is_signed else X) @ abs_c


def _digest(parts: tuple[NDArray[Any], ...]) -> int:
    digest = 0
    for part in parts:
        digest = xxhash.xxh3_64_intdigest(part.reshape(-1).view(np.uint8).data, digest)
    return digest


@final
class _RunningExtremes:
    """Each column's least and greatest value in the dense blocks so far, and where they lie."""

    def __init__(self, width: int, *, is_compiled: bool) -> None:
        self.ends = np.full((2, width), [[np.inf], [-np.inf]])
        self._blocks = np.zeros((2, width), dtype=np.intp)  # by their first rows
        self._widen = _kernels().widen_ranges if is_compiled else _widen_ranges

    def add(self, block: Floats, first: int) -> None:
        self._widen(block, first, self.ends, self._blocks)

    def rows(self, X: Floats, block_rows: int) -> Indices:
        """Return the rows of X that hold the extremes, reading one block of a column for each."""
        rows = np.minimum(self._blocks[..., None] + np.arange(block_rows), len(X) - 1)
        values = X[rows, np.arange(X.shape[1])[:, None]]
        return np.unique(self._blocks + np.stack([values[0].argmin(1), values[1].argmax(1)]))


def _sparse_extreme_rows(X: Sparse) -> Indices:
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
