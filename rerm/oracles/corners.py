"""The lowest and the highest point of each row's box, without a copy of a large X."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, final

import numpy as np
from scipy import sparse

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices, Mask, Matrix
from rerm.oracles.canonical.box import Box
from rerm.oracles.canonical.step_limits import StepLimits

_MOST_TABULATED = 2**24  # cells, for limits that depend on x and so are dear to work out


@final
class CornerRows(NamedTuple):
    """Some rows' corners, less the `base` that all rows share. Sparse ones have one pattern."""

    low: Matrix
    high: Matrix


@final
@dataclass(frozen=True)
class Corners:
    """A feature that moves without limit has no corners, and gets finite stand-ins."""

    table: Table
    base: Floats  # (2, features)
    _ends_of: Callable[[Matrix], CornerRows]
    _known: CornerRows | None = None

    @property
    def is_sparse(self) -> bool:
        return self._known is None and self.table.storage.is_sparse

    def blocks(self, rows: slice) -> Iterator[tuple[slice, CornerRows]]:
        """Yield the ends of a run of rows, with their places in that run."""
        if self._known is not None:
            yield slice(None), CornerRows(self._known.low[rows], self._known.high[rows])
            return
        for at in self.table.stored_blocks(rows.stop - rows.start):
            own = slice(rows.start + at.start, rows.start + at.stop)
            yield at, self._ends_of(self.table.block(own))

    def gather(self, rows: Indices) -> Iterator[tuple[slice, CornerRows, Indices]]:
        """Yield a span of `rows`, ends that hold those rows, and where they do."""
        if self._known is not None:
            yield slice(None), self._known, rows
            return
        for at in self.table.stored_blocks(len(rows)):
            yield at, self._ends_of(self.table.block(rows[at])), np.arange(at.stop - at.start)


def corners_of(box: Box, table: Table) -> Corners | None:
    walls, count = box.inner, table.features.count
    limited, base = np.asarray(~box.unlimited().any(axis=0)), np.zeros((2, count))
    if walls.varying:
        if len(table) * count > _MOST_TABULATED:
            return None
        return _tabulated(Corners(table, base, partial(_placed, box, limited)))
    both = [walls.rooms(way) for way in walls.ways]
    down, up = (replace(rooms, step=np.where(limited, rooms.step, 0.0)) for rooms in both)
    if box.moves_with_x or (table.storage.is_sparse and not table.is_small):
        base = np.stack([-down.at_zero, up.at_zero])
    corners = Corners(table, base, _same if box.moves_with_x else partial(_clipped, down, up))
    return _tabulated(corners) if table.is_small else corners


def _tabulated(corners: Corners) -> Corners:
    table = corners.table
    known = CornerRows(*np.empty((2, len(table), table.features.count)))
    for span in table.dense_blocks():
        known.low[span], known.high[span] = corners._ends_of(table.dense(span))
    return replace(corners, _known=known)


def _same(X: Matrix) -> CornerRows:
    return CornerRows(X, X)


def _clipped(down: StepLimits, up: StepLimits, X: Matrix) -> CornerRows:
    if not sparse.issparse(X):
        return CornerRows(X - down.of(X), X + up.of(X))
    ends = X.data - down.of(X).data, X.data + up.of(X).data
    return CornerRows(
        *(sparse.csr_array((end, X.indices, X.indptr), shape=X.shape) for end in ends)
    )


def _placed(box: Box, limited: Mask, X: Floats) -> CornerRows:
    return CornerRows(*(box.place(X, np.where(limited, way, 0.0)) for way in (-np.inf, np.inf)))
