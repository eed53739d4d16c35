"""The `shift` route: U(x) = x + B, so one solve serves every row."""

from dataclasses import replace
from typing import final

import numpy as np

from rerm.clock import Clock
from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.rounding import add_down, add_up
from rerm.oracles.answers import Answer, Query
from rerm.oracles.programmes.programme import Programme, Rows
from rerm.oracles.programmes.search import Search
from rerm.oracles.programmes.tally import values_at
from rerm.oracles.routes.solver import SolverRegions

_TOLERANCE = 1e-10  # one solve is cheap, and every row depends on it


@final
class ShiftRegions(SolverRegions):
    _origin: tuple[Rows, Programme] | None = None

    def minimize(self, query: Query) -> Answer:
        table, (row, programme) = self.table, self._origin or self._prepare(query.clock)
        low, high, slack = np.empty(len(table)), np.empty(len(table)), np.zeros(len(table))
        for span in table.stored_spans():
            X = table.block(span)
            low[span], high[span] = values_at(X, query.c)
            if query.blur is not None:
                slack[span] = abs(X) @ query.blur
        # If B is unbounded, one move must take even the highest row below the threshold.
        threshold = (
            None if query.threshold is None else query.threshold - float((high + slack).max())
        )
        shared = replace(
            query,
            threshold=threshold,
            tight=True,
            flat_above=False,
            accuracy=0.0,
            clock=query.clock.silent(),
        )
        search = Search(self._compiled, shared, _TOLERANCE)
        tally = search.run(row, programme)
        query.clock.advance(len(table))
        least, most = tally.bounds()

        def points(rows: Indices) -> Floats:
            Z = table.dense(rows)
            for span in table.spans(len(rows)) if tally.most[0] < 0 else ():
                # x + δ is rounded, so each point is checked afresh.
                shifted = replace(row[np.zeros(len(Z[span]), dtype=np.intp)], X=Z[span])
                admission = self._compiled.admission(programme, shifted, tally.V)
                Z[span] = admission.try_hard(Clock()).Z
            return Z

        return Answer(
            lower=add_down(low, least),
            upper=add_up(high, most),
            slack=slack + tally.slack(),
            checked=np.ones(len(table), dtype=bool),
            reason=np.repeat(tally.reason, len(table)),
            points=points,
            exact_points=False,
            calls=search.calls,
            proof=tally.proof(),
        )

    def _prepare(self, clock: Clock) -> tuple[Rows, Programme]:
        self._require_witnesses(0, self._x[None], clock)
        if made := self._compiled.at_origin:
            self._origin = made[0]
        else:
            row = self._compiled.rows(np.zeros((1, self.table.features.count)))
            self._origin = row, Programme(self._compiled.form.system, row, clock)
            if not clock.is_spent():  # else it may have been cut short
                made.append(self._origin)
        return self._origin
