"""The oracle of a separable set. The rows that it cannot settle go on to a solver's route."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import final

import numpy as np

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.canonical.row_checks import require_inside
from rerm.oracles.distance import Nearest
from rerm.oracles.hull import ConvexHullOracle
from rerm.oracles.interface import BatchOracle, Cut, ExportedPiece
from rerm.oracles.query import Query
from rerm.oracles.results import OUT_OF_TIME, OracleResult
from rerm.oracles.separable.bounds import Bounded, bound_all_at_once, bound_each, unsearched
from rerm.oracles.separable.cheapest import budget_sum, cheapest_points
from rerm.oracles.separable.curves import CurvedSearch
from rerm.oracles.separable.declared_set import SeparableSet
from rerm.oracles.separable.export import export_piece
from rerm.oracles.separable.merging import merged
from rerm.oracles.separable.route import Fallback
from rerm.oracles.separable.search import search_rows
from rerm.proofs.kinds import Proof, SeparableProof
from rerm.proofs.separable.membership import OUTSIDE
from rerm.runtime.clock import Clock
from rerm.runtime.compiler import is_compiled

_COMPILING_SECONDS = 120.0  # with less time left, the search must have been compiled already


@final
class SeparableOracle(ConvexHullOracle):
    """Minimises by multipliers and trees, and leaves the questions about one point to a solver."""

    def __init__(self, declared: SeparableSet, fallback: Fallback, jobs: int, table: Table) -> None:
        super().__init__(table)
        self._declared, self._fallback, self._jobs = declared, fallback, jobs
        self._is_convex = declared.checks.structure.declaration.is_convex
        require_inside(declared.checks, table)
        self._has_auxiliaries = not declared.form.has_auxiliaries
        if len(table) == 1:  # the others are checked when their turn comes, on the job's clock
            self._require_auxiliaries(Clock())

    def minimize(self, query: Query) -> OracleResult:
        declared = self._declared
        if declared.feature_map is not None:
            self._require_auxiliaries(query.clock)
            return self._curves.minimize(query, self._jobs)
        found = self._search(query)
        result, rows = found.result, np.flatnonzero(~found.is_settled)
        proof = SeparableProof(found.trees, found.auxiliaries, rows[:0], rows[:0], None)
        if query.clock.is_spent():
            result.reason[rows] = OUT_OF_TIME
        elif len(rows):
            result, improved = merged(result, rows, added := self._solve(rows, query))
            proof = proof._replace(unsettled=rows, improved=improved, fallback=added.proof)
            if len(improved) and declared.form.has_auxiliaries and not self._is_convex:
                proof = proof._replace(points=added.points(np.searchsorted(rows, improved)))
        return replace(result, proof=proof)

    def _search(self, query: Query) -> Bounded:
        """Search the rows, unless there is no time to, or to compile the search first."""
        declared, table, found = self._declared, self.table, None
        if not _has_time(query.clock):
            return unsearched(declared, table)
        self._require_auxiliaries(query.clock)

        def rescue(rows: Indices) -> Floats:
            return self._solve(rows, replace(query, clock=Clock())).points(np.arange(len(rows)))

        if declared.form.is_shift and not query.clock.is_spent():
            found = bound_all_at_once(declared, table, query, rescue)
        return found or bound_each(declared, table, query, None, self._jobs)

    def cheapest(self, query: Query) -> Floats:
        declared = self._declared
        if not (_has_time(query.clock) and (cost_sum := budget_sum(declared, self.table))):
            return super().cheapest(query)
        self._require_auxiliaries(query.clock)
        minorants = None if declared.feature_map is None else self._curves.minorants(query)[1]
        return cheapest_points(declared, self.table, query, minorants, cost_sum, self._jobs)

    def contains(self, z: Floats) -> bool:
        # A solver's route does not allow for an equality in two halves.
        x = self.table.dense(slice(0, 1))
        extent = self._declared.box.extent(x[0])
        is_whole = (z == np.rint(z))[self._declared.checks.structure.declaration.whole].all()
        is_in_box = is_whole and ((extent.lower <= z) & (z <= extent.upper)).all()
        is_inside = is_in_box and self._declared.admits(x, z[None])[0]
        return bool(is_inside) or self._solver.contains(z)

    def member_near(self, z: Floats, allowance: Floats) -> Floats | None:
        return z if self.contains(z) else self._solver.member_near(z, allowance)

    def nearest(self, z: Floats) -> Nearest:
        return self._solver.nearest(z)

    def project(self, z: Floats) -> Floats:
        if not self._is_convex:
            return super().project(z)
        return z if self.contains(z) else self._solver.project(z)

    def separate(self, z: Floats) -> Cut | None:
        if not self._is_convex:
            return super().separate(z)
        return None if self.contains(z) else self._solver.separate(z)

    def unlimited(self) -> Mask:
        is_boxed = not self._declared.box.unlimited().any()
        return super().unlimited() if is_boxed else self._solver.unlimited()

    def pieces(self, proofs: Sequence[Proof]) -> list[ExportedPiece]:
        return [export_piece(self._declared, self.table, proofs, self._solver_for)]

    @cached_property
    def _curves(self) -> CurvedSearch:
        return CurvedSearch(self._declared, self.table)

    @cached_property
    def _solver(self) -> BatchOracle:
        return self._fallback.whole().oracle_for(self.table)

    def _solver_for(self, rows: Indices) -> BatchOracle:
        return self._fallback.in_shards().oracle_for(self.table.take(rows))

    def _solve(self, rows: Indices, query: Query) -> OracleResult:
        return self._solver_for(rows).minimize(query)

    def _require_auxiliaries(self, clock: Clock) -> None:
        """Have a solver look for auxiliary values that admit x, on the rows where 0 does not."""
        if self._has_auxiliaries or clock.is_spent():
            return
        blocks = (self.table.dense(span) for span in self.table.dense_blocks())
        places = np.concatenate([self._declared.block(X).places(np.zeros_like(X)) for X in blocks])
        if len(rows := np.flatnonzero(places == OUTSIDE)):
            nothing = np.zeros(self.table.features.count)
            self._solve(rows, Query(nothing, 1.0, tight=False, clock=clock.silent()))
        self._has_auxiliaries = not clock.is_spent()


def _has_time(clock: Clock) -> bool:
    seconds = clock.remaining()
    return seconds > _COMPILING_SECONDS or (seconds > 0 and is_compiled(search_rows))
