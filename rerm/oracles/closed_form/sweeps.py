"""The sums of one class's rows, read off passes over all of a large X that serve both classes."""

from collections.abc import Callable
from functools import partial
from typing import final

import numpy as np

from rerm.data.sweep import Sweep
from rerm.data.table import Table
from rerm.numerics.arrays import Floats
from rerm.oracles.canonical.box import RoundedLimits
from rerm.oracles.corners import CornerDistances
from rerm.oracles.query import Query

_LEAST_SHARE = 1 / 3  # of the stored rows; fewer are quicker to pick out


@final
class SweptSums:
    """The sums for one query, from a `Sweep` for the products and one for each of some boxes."""

    def __init__(self, table: Table, c: Floats, sweeps: list[Sweep]) -> None:
        self._table, self._sweeps = table, [(sweep, sweep.sign_of(c)) for sweep in sweeps]

    @classmethod
    def of(cls, table: Table, query: Query, boxes: list[RoundedLimits]) -> "SweptSums | None":
        """Return the sums, unless it is quicker to read the table's own rows."""
        storage, c = table.storage, query.c
        if not (storage.is_huge if boxes else storage.is_borrowed):
            return None
        latest: dict[RoundedLimits | None, Sweep] = query.workspace.state_of(storage, dict)
        makers: dict[RoundedLimits | None, Callable[[Floats], Sweep]] = {None: storage.products}
        makers |= {limits: partial(_corner_sweep, table, limits) for limits in boxes}
        if (surveyed := storage.take_surveyed_products()) is not None:
            latest[None] = surveyed
        missing = [key for key in makers if key not in latest or not latest[key].sign_of(c)]
        if missing and len(table) < _LEAST_SHARE * storage.rows:
            return None
        if None in missing:
            latest.clear()  # the old direction's sums go before the new ones take room
        latest |= {key: makers[key](c) for key in makers if key in missing or key not in latest}
        return cls(table, c, [latest[key] for key in makers])

    def __call__(self, span: slice) -> list[Floats]:
        """Return ⟨c, x⟩, ⟨|c|, |x|⟩, and the most that each box lets ⟨c, z⟩ fall."""
        read, rows = self._table.storage.read, self._table.stored(span)
        (products, sign), *corners = self._sweeps
        value, size = products.sums(read, rows)
        falls = [sweep.sums(read, rows)[way < 0][rows] for sweep, way in corners]
        return [value[rows] if sign > 0 else -value[rows], size[rows], *falls]


def _corner_sweep(table: Table, limits: RoundedLimits, c: Floats) -> Sweep:
    from rerm.oracles.closed_form.kernels import corner_supports  # Numba is slow to import

    corners = CornerDistances.of(limits, c < 0), CornerDistances.of(limits, c > 0)
    vectors = np.stack([np.abs(c), *(v for to in corners for v in (to.step, to.edge, to.slope))])
    return Sweep(c, partial(corner_supports, vectors), table.storage.rows, table.storage.block_rows)
