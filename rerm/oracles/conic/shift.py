"""The `shift` route: U(x) = x + B, so one solve serves every row.

min over U(x) of ⟨c, z⟩  =  ⟨c, x⟩ + min over B of ⟨c, δ⟩
"""

from dataclasses import replace
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.rounding import add_down, add_up, values_at
from rerm.oracles.conic.base import SolverOracle
from rerm.oracles.conic.search import ConicSearch
from rerm.oracles.query import Query
from rerm.oracles.results import Minimizers, OracleResult
from rerm.runtime.clock import Clock

_TOLERANCE = 1e-10  # one solve is cheap, and every row depends on it


@final
class ShiftOracle(SolverOracle):
    """Solves for the best move at x = 0, and adds it to every row."""

    _has_auxiliaries = False

    def minimize(self, query: Query) -> OracleResult:
        if not self._has_auxiliaries:
            self._require_auxiliaries(0, self._x[None], query.clock)
            self._has_auxiliaries = not query.clock.is_spent()
        table, (origin, programme) = self.table, self._model.at_origin(query.clock)
        low, high, error = np.empty(len(table)), np.empty(len(table)), np.zeros(len(table))
        for block in table.stored_blocks():
            X = table.block(block)
            low[block], high[block] = values_at(X, query.c)
            if query.direction_error is not None:
                error[block] = abs(X) @ query.direction_error
        shared = replace(
            query, tight=True, flat_above=False, accuracy=0, clock=query.clock.silent()
        )
        if query.threshold is not None:
            # If B is unbounded, one move must take even the highest row below the threshold.
            shared = replace(shared, threshold=query.threshold - float((high + error).max()))
        search = ConicSearch(self._model, shared, _TOLERANCE)
        best = search.run(origin, programme)
        query.clock.advance(len(table))

        def points(rows: Indices) -> Floats:
            Z = table.dense(rows)
            for block in table.dense_blocks(len(rows)) if best.upper[0] < 0 else ():
                # x + δ is rounded, so each point is checked afresh.
                shifted = replace(origin[np.zeros(len(Z[block]), dtype=np.intp)], X=Z[block])
                Z[block] = self._model.repair(programme, shifted, best.V).thoroughly(Clock()).Z
            return Z

        move = best.result()
        return OracleResult(
            lower=add_down(low, move.lower),
            upper=add_up(high, move.upper),
            objective_error=error + move.objective_error,
            reason=np.repeat(move.reason, len(table)),
            points=Minimizers(points, are_exact=False),
            proof=best.proof(),
            calls=search.calls,
            checked_lower=None,
        )
