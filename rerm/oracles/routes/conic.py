"""The `conic` route: one compilation, then direct solver calls."""

from typing import final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.oracles.answers import Answer, Query
from rerm.oracles.programmes.programme import Programme
from rerm.oracles.programmes.proof import ConicProof
from rerm.oracles.programmes.search import Compiled, Search, Start
from rerm.oracles.routes.solver import SolverRegions
from rerm.oracles.table import Table

_CELLS = 2**19  # in a block's arrays over variables and constraints
_MOST_ROWS = 1024
_DIRECTIONS = 10  # whose solutions are kept for training's next round, one for each rival
_ALIKE = 0.9  # the cosine above which they make a better start than another row's


@final
class ConicRegions(SolverRegions):
    def __init__(self, compiled: Compiled, table: Table) -> None:
        super().__init__(compiled, table)
        rows = min(_CELLS // sum(compiled.form.system.A.shape), _MOST_ROWS)
        self._spans = list(table.spans(cells=rows * table.features.count))
        self._programmes: dict[int, Programme] = {}
        self._former: list[tuple[Floats, list[Start]]] = []  # directions, with each block's start

    def minimize(self, query: Query) -> Answer:
        search, system, parts = Search(self._compiled, query), self._compiled.form.system, []
        former = self._recall(query.c) if query.accuracy else None
        latest: list[Start] = []
        for at, span in enumerate(self._spans):
            rows = self._compiled.rows(self.table.dense(span))
            if span.start not in self._programmes:
                self._require_witnesses(span.start, rows.X, query.clock)
                self._programmes[span.start] = Programme(system, rows, query.clock)
            tally = search.run(rows, self._programmes[span.start], former[at] if former else None)
            latest.append((tally.V, tally.Y))
            parts.append((*tally.bounds(), tally.slack(), tally.reason, tally.Z, *tally.proof()))
        if query.accuracy:
            self._former = self._former[1 - _DIRECTIONS :]
            self._former.append((query.c / (norm(query.c) or 1), latest))
        lower, upper, slack, reason, Z, *proof = map(np.concatenate, zip(*parts, strict=True))
        return Answer(
            *(lower, upper, slack, np.ones(len(lower), dtype=bool), reason),
            points=Z.__getitem__,
            exact_points=False,
            calls=search.calls,
            proof=ConicProof(*proof),
        )

    def _recall(self, c: Floats) -> list[Start] | None:
        """Take out the solutions for the direction that is most like `c`, if any is."""
        cosines = [float(direction @ c / (norm(c) or 1)) for direction, _ in self._former]
        if max(cosines, default=0) < _ALIKE:
            return None
        return self._former.pop(int(np.argmax(cosines)))[1]
