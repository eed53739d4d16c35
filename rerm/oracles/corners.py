"""The corners of each row's box, for dense or sparse rows, without a copy of a large X."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, final

import numpy as np
from scipy import sparse

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices, Mask, Matrix
from rerm.oracles.canonical.box import Box, RoundedLimits
from rerm.proofs.box_ball import move_limits

_LONG_ROW = 2048  # numbers; NumPy is slow to broadcast along rows that are much shorter
_MOST_TABULATED = 2**24  # cells, for limits that depend on x and so are dear to work out


@final
@dataclass(frozen=True)
class CornerDistances:
    """How far each feature is from one corner of a box whose limits do not vary with x."""

    step: Floats
    edge: Floats
    slope: Floats

    @classmethod
    def of(cls, limits: RoundedLimits, upward: Mask) -> "CornerDistances":
        step, edge = (np.where(upward, both[1], both[0]) for both in (limits.steps, limits.edges))
        return cls(step, edge, np.where(upward, -1.0, 1.0))

    @cached_property
    def at_zero(self) -> Floats:
        return np.asarray(np.maximum(np.minimum(self.step, self.edge), 0.0))

    def __call__(self, X: Matrix) -> Matrix:
        """Return the distances. Sparse rows get them less `at_zero`, which keeps them sparse."""
        if sparse.issparse(X):
            step, edge, slope, at_zero = (v.take(X.indices) if v.ndim else v for v in self._compact)
            distances = move_limits(X.data, step, edge, slope)
            distances -= at_zero
            return sparse.csr_array((distances, X.indices, X.indptr), shape=X.shape)
        if X.size % len(self._tiled[0]):
            return move_limits(X, self.step, self.edge, self.slope)
        return move_limits(X.reshape(-1, len(self._tiled[0])), *self._tiled).reshape(X.shape)

    @cached_property
    def _compact(self) -> tuple[Floats, ...]:
        """The vectors, or one number for those that are the same throughout."""
        vectors = self.step, self.edge, self.slope, self.at_zero
        return tuple(vector[0] if (vector == vector[0]).all() else vector for vector in vectors)

    @cached_property
    def _tiled(self) -> tuple[Floats, ...]:
        """The three vectors, repeated for a power of two of rows."""
        rows = 1 << max((_LONG_ROW // len(self.step)).bit_length() - 1, 0)
        return tuple(np.tile(vector, rows) for vector in (self.step, self.edge, self.slope))


@final
class CornerRows(NamedTuple):
    """Some rows' corners, less the `base` that all rows share. Sparse ones have one pattern."""

    low: Matrix
    high: Matrix


@final
@dataclass(frozen=True)
class Corners:
    """The lowest and the highest point of each row's box. Unlimited features stay at x."""

    table: Table
    base: Floats  # (2, features)
    _compute: Callable[[Matrix], CornerRows]
    _known: CornerRows | None = None

    @property
    def is_sparse(self) -> bool:
        return self._known is None and self.table.storage.is_sparse

    def blocks(self, rows: slice) -> Iterator[tuple[slice, CornerRows]]:
        """Yield the corners of a run of rows, with their places in that run."""
        if self._known is not None:
            yield slice(None), CornerRows(self._known.low[rows], self._known.high[rows])
            return
        for at in self.table.stored_blocks(rows.stop - rows.start):
            own = slice(rows.start + at.start, rows.start + at.stop)
            yield at, self._compute(self.table.block(own))

    def gather(self, rows: Indices) -> Iterator[tuple[slice, CornerRows, Indices]]:
        """Yield a span of `rows`, corners that include those rows, and their positions there."""
        if self._known is not None:
            yield slice(None), self._known, rows
            return
        for at in self.table.stored_blocks(len(rows)):
            yield at, self._compute(self.table.block(rows[at])), np.arange(at.stop - at.start)


def corners_of(box: Box, table: Table) -> Corners | None:
    """Return the corners for a table; None if they vary with x and are too many to tabulate."""
    inner, count = box.inner, table.features.count
    limited, base = np.asarray(~box.unlimited().any(axis=0)), np.zeros((2, count))
    if inner.varying:
        if len(table) * count > _MOST_TABULATED:
            return None
        return _tabulated(Corners(table, base, partial(_placed, box, limited)))
    both = [CornerDistances.of(inner, way) for way in inner.directions]
    down, up = (replace(side, step=np.where(limited, side.step, 0.0)) for side in both)
    if box.is_translation_invariant or (table.storage.is_sparse and not table.is_small):
        base = np.stack([-down.at_zero, up.at_zero])
    corners = Corners(
        table, base, _same if box.is_translation_invariant else partial(_clipped, down, up)
    )
    return _tabulated(corners) if table.is_small else corners


def _tabulated(corners: Corners) -> Corners:
    table = corners.table
    known = CornerRows(*np.empty((2, len(table), table.features.count)))
    for span in table.dense_blocks():
        known.low[span], known.high[span] = corners._compute(table.dense(span))
    return replace(corners, _known=known)


def _same(X: Matrix) -> CornerRows:
    return CornerRows(X, X)


def _clipped(down: CornerDistances, up: CornerDistances, X: Matrix) -> CornerRows:
    low, high = down(X), up(X)
    if not sparse.issparse(X):
        return CornerRows(X - low, X + high)
    low.data, high.data = X.data - low.data, X.data + high.data
    return CornerRows(low, high)


def _placed(box: Box, limited: Mask, X: Floats) -> CornerRows:
    return CornerRows(*(box.place(X, np.where(limited, way, 0.0)) for way in (-np.inf, np.inf)))
