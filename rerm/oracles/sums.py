"""Every sum over a row's features that the closed form needs, from one reading of the row."""

from collections.abc import Callable
from typing import NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Matrix
from rerm.oracles.answers import Query
from rerm.oracles.box import Box
from rerm.oracles.descent import Descent, Effect
from rerm.oracles.effects import Shared, Shortcut
from rerm.oracles.table import Table


@final
class Sums(NamedTuple):
    value: Floats  # ⟨c, x⟩
    size: Floats  # ⟨|c|, |x|⟩
    blurred: Floats  # ⟨blur, |x|⟩
    effect: Effect


@final
class Summer:
    """Sums the rows of a table for one query, by the quickest way that the set allows."""

    def __init__(
        self,
        table: Table,
        query: Query,
        descent: Descent,
        quick: Shortcut | None,
        box_of: Callable[[Indices | slice], Box],
    ) -> None:
        self._table, self._c, self._descent = table, query.c, descent
        self._quick, self._box_of, self._share = quick, box_of, descent.blurred_share
        self.spans = list(table.spans() if quick is None else table.stored_spans())
        is_plain = isinstance(quick, Shared) and self._share is not None
        self._products = table.storage.products(query.c, len(table)) if is_plain else None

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
        table, descent, quick = self._table, self._descent, self._quick
        X = table.dense(span) if quick is None else table.block(span)
        effect = descent.effect(self._box_of(span), X) if quick is None else quick.effect(X)
        columns[3], columns[4], columns[5], prices = effect
        columns[0] = X @ self._c
        magnitudes: Matrix = abs(X) if table.storage.extremes[0] < 0 else X
        columns[1] = magnitudes @ descent.pull
        if self._share is None:
            columns[2] = magnitudes @ descent.blur
        return prices
