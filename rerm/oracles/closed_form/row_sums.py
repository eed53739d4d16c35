"""Every sum over a row's features that the closed form needs, from one reading of the row."""

from collections.abc import Callable
from typing import NamedTuple, final

import numpy as np

from rerm.data.blocks import row_blocks
from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices, Matrix
from rerm.oracles.canonical.box import Box
from rerm.oracles.closed_form.shortcuts import Shared, Shortcut
from rerm.oracles.closed_form.support import BoxBallSupport, Effect
from rerm.oracles.query import Query


@final
class Sums(NamedTuple):
    value: Floats  # ⟨c, x⟩
    size: Floats  # ⟨|c|, |x|⟩
    blurred: Floats  # ⟨blur, |x|⟩
    effect: Effect


@final
class RowSummation:
    """Sums the rows of a table for one query, by the quickest way that the set allows."""

    def __init__(
        self,
        table: Table,
        query: Query,
        support: BoxBallSupport,
        quick: Shortcut | None,
        box_of: Callable[[Indices | slice], Box],
    ) -> None:
        self._table, self._c, self._support = table, query.c, support
        self._quick, self._box_of, self._share = quick, box_of, support.blurred_share
        self.dense_blocks = list(table.dense_blocks() if quick is None else table.stored_blocks())
        is_plain = isinstance(quick, Shared) and self._share is not None
        self._products = _products(table, query) if is_plain else None

    def __call__(self, spans: list[slice]) -> Sums:
        """Sum a run of consecutive spans."""
        rows, share = slice(spans[0].start, spans[-1].stop), self._share or 0.0
        if self._products is not None:
            assert isinstance(self._quick, Shared)
            sign, *products = self._products
            value, size = (column[self._table.stored(rows)] for column in products)
            return Sums(sign * value, size, share * size, self._quick.same)
        columns, prices = np.empty((6, rows.stop - rows.start)), None
        for span in spans:
            at = slice(span.start - rows.start, span.stop - rows.start)
            if (priced := self._fill(span, columns[:, at])) is not None:
                prices = np.zeros((columns.shape[1], 2)) if prices is None else prices
                prices[at] = priced
        value, size, blurred, gain, reached, exposure = columns
        blurred = blurred if self._share is None else share * size
        return Sums(value, size, blurred, Effect(gain, reached, exposure, prices))

    def _fill(self, span: slice, columns: Floats) -> Floats | None:
        table, support, quick = self._table, self._support, self._quick
        X = table.dense(span) if quick is None else table.block(span)
        effect = support.effect(self._box_of(span), X) if quick is None else quick.effect(X)
        columns[3], columns[4], columns[5], prices = effect
        columns[0] = X @ self._c
        magnitudes: Matrix = abs(X) if table.storage.extremes[0] < 0 else X
        columns[1] = magnitudes @ support.pull
        if self._share is None:
            columns[2] = magnitudes @ support.direction_error
        return prices


def _products(table: Table, query: Query) -> tuple[float, Floats, Floats] | None:
    """Return a sign, X @ c times that sign, and |X| @ |c|, for all of a large X; or None.

    Two classes ask about opposite directions, and their rows lie mixed. One pass in order then
    serves both, where picking out each class would read all the memory twice.
    """
    storage, c = table.storage, query.c
    if not storage.is_borrowed:
        return None
    latest: list[Floats] = query.workspace.state_of(storage, list)
    for sign in (1.0, -1.0) if latest else ():
        if np.array_equal(latest[0], sign * c):
            return sign, latest[1], latest[2]
    if 3 * len(table) < storage.rows:
        return None
    (value, size), pull = np.empty((2, storage.rows)), np.abs(c)
    for span in row_blocks(storage.rows, storage.block_rows):
        block = storage.read(span)
        value[span] = block @ c
        size[span] = (abs(block) if storage.extremes[0] < 0 else block) @ pull
    latest[:] = c.copy(), value, size
    return 1.0, value, size
