"""The `conic` route: one compilation, then at most a few solver calls a row."""

from dataclasses import replace
from functools import partial
from typing import final

import numpy as np

from rerm.data.blocks import row_blocks
from rerm.data.table import Table
from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.oracles.backends.contract import Backend
from rerm.oracles.canonical.membership import FeasibilityChecks
from rerm.oracles.conic.base import SolverOracle
from rerm.oracles.conic.incumbents import Incumbents
from rerm.oracles.conic.model import ConicModel
from rerm.oracles.conic.programme import RowData, ScaledProgramme
from rerm.oracles.conic.search import ConicSearch, WarmStart
from rerm.oracles.conic.shift import ShiftOracle
from rerm.oracles.interface import Route, ShardSize
from rerm.oracles.query import Query
from rerm.oracles.results import OracleResult, concatenate
from rerm.proofs.kinds import ConicProof
from rerm.runtime.clock import Clock

_BLOCK_CELLS, _BLOCK_ROWS = 2**19, 1024  # at most, in arrays over the variables and constraints
_KEPT_DIRECTIONS = 10  # whose solutions may start training's next round, one for each rival
_LEAST_COSINE = 0.9  # between two directions, for one's solutions to be a good start for the other


def conic_route(checks: FeasibilityChecks, solver: type[Backend] | None) -> Route:
    """Return the route for any convex declaration: `shift` if U(x) = x + B, and else `conic`."""
    model, structure = ConicModel(checks, solver), checks.structure
    if (
        structure.declaration.row is None
        and model.form.is_translation_invariant
        and structure.box.is_translation_invariant
    ):
        oracle_for = partial(ShiftOracle, model)
        return Route("shift", oracle_for, is_convex=True, is_cheap=True, is_shift=True)
    size = ShardSize(128, _BLOCK_ROWS)
    return Route("conic", partial(ConicOracle, model), shard_size=size, is_convex=True)


@final
class ConicOracle(SolverOracle):
    """Runs a `ConicSearch` on each block of rows. A block shares one scaling and one enclosure."""

    def __init__(self, model: ConicModel, table: Table) -> None:
        super().__init__(model, table)
        width = sum(model.form.system.A.shape)
        self._blocks = list(row_blocks(len(table), _BLOCK_ROWS, width=width, cells=_BLOCK_CELLS))
        self._programmes: dict[int, ScaledProgramme] = {}

    def minimize(self, query: Query) -> OracleResult:
        # Only a caller who accepts a gap can gain from the rough solutions that a warm start gives.
        earlier = query.workspace.state_of(self, _WarmStarts) if query.accuracy else _WarmStarts()
        search, starts = ConicSearch(self._model, query), earlier.take(query.c)
        found: list[Incumbents] = []
        for at, block in enumerate(self._blocks):
            rows = self._model.rows(self.table.dense(block))
            programme = self._programme_of(block, rows, query.clock)
            found.append(search.run(rows, programme, starts[at] if starts else None))
        earlier.keep(query.c, [(best.V, best.Y) for best in found])
        result = concatenate([best.result() for best in found], self.table.features.count)
        proof = ConicProof(*map(np.concatenate, zip(*(b.proof() for b in found), strict=True)))
        return replace(result, proof=proof, calls=search.calls)

    def _programme_of(self, block: slice, rows: RowData, clock: Clock) -> ScaledProgramme:
        def make() -> ScaledProgramme:
            self._require_auxiliaries(block.start, rows.X, clock)
            return ScaledProgramme(self._model.form.system, rows, clock)

        return clock.cached(self._programmes, block.start, make)


@final
class _WarmStarts:
    """Each block's points and duals, for the last few directions."""

    def __init__(self) -> None:
        self._known: list[tuple[Floats, list[WarmStart]]] = []

    def keep(self, c: Floats, starts: list[WarmStart]) -> None:
        self._known = [*self._known[1 - _KEPT_DIRECTIONS :], (c / (norm(c) or 1), starts)]

    def take(self, c: Floats) -> list[WarmStart] | None:
        """Remove and return those of the direction that is most like `c`, if any is like it."""
        cosines = [float(direction @ c / (norm(c) or 1)) for direction, _ in self._known]
        if max(cosines, default=0) < _LEAST_COSINE:
            return None
        return self._known.pop(int(np.argmax(cosines)))[1]
