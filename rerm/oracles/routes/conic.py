"""The `conic` route: one compilation, then direct solver calls."""

from typing import final

import numpy as np

from rerm.oracles.answers import Answer, Query
from rerm.oracles.programmes.programme import Programme
from rerm.oracles.programmes.proof import ConicProof
from rerm.oracles.programmes.search import Compiled, Search
from rerm.oracles.routes.solver import SolverRegions
from rerm.oracles.table import Table

_CELLS = 2**19  # in a block's arrays over variables and constraints
_MOST_ROWS = 1024


@final
class ConicRegions(SolverRegions):
    def __init__(self, compiled: Compiled, table: Table) -> None:
        super().__init__(compiled, table)
        rows = min(_CELLS // sum(compiled.form.system.A.shape), _MOST_ROWS)
        self._spans = list(table.spans(cells=rows * table.features.count))
        self._programmes: dict[int, Programme] = {}

    def minimize(self, query: Query) -> Answer:
        search, system, parts = Search(self._compiled, query), self._compiled.form.system, []
        for span in self._spans:
            rows = self._compiled.rows(self.table.dense(span))
            if span.start not in self._programmes:
                self._require_witnesses(span.start, rows.X, query.clock)
                self._programmes[span.start] = Programme(system, rows, query.clock)
            tally = search.run(rows, self._programmes[span.start])
            parts.append((*tally.bounds(), tally.slack(), tally.reason, tally.Z, *tally.proof()))
        lower, upper, slack, reason, Z, *proof = map(np.concatenate, zip(*parts, strict=True))
        return Answer(
            *(lower, upper, slack, np.ones(len(lower), dtype=bool), reason),
            points=Z.__getitem__,
            exact_points=False,
            calls=search.calls,
            proof=ConicProof(*proof),
        )
