"""The `integer` route: the convex relaxation first, then MILPs for the rows that it leaves open."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import final

import numpy as np

from rerm.data.blocks import row_blocks
from rerm.data.table import Table
from rerm.errors import OutsideSetError
from rerm.numerics.arrays import Floats, Mask
from rerm.oracles.canonical.conic_form import compile_conic
from rerm.oracles.canonical.membership import FeasibilityChecks
from rerm.oracles.declared import require_auxiliaries
from rerm.oracles.distance import Nearest
from rerm.oracles.hull import ConvexHullOracle
from rerm.oracles.integer.cardinality import few_enough
from rerm.oracles.integer.distance import nearest_whole
from rerm.oracles.integer.incumbents import IntegerIncumbents
from rerm.oracles.integer.mixed_set import MixedIntegerSet, is_whole
from rerm.oracles.integer.programme import MixedIntegerProgramme
from rerm.oracles.integer.search import IntegerSearch, MilpPool
from rerm.oracles.interface import Cut, ExportedPiece, Route, ShardSize
from rerm.oracles.query import Query
from rerm.oracles.results import OracleResult, concatenate
from rerm.proofs.duality import EQUALITY_TOLERANCE
from rerm.proofs.kinds import Proof
from rerm.runtime.clock import Clock

# At most, in a block's arrays over the variables and constraints. Every MILP's move is tried on all
# the rows of its block.
_BLOCK_CELLS, _BLOCK_ROWS = 2**17, 512


def integer_route(checks: FeasibilityChecks, relaxation: Route) -> Route:
    """Return the route, given that of the same constraints on real variables, with no counts."""
    form = compile_conic(checks.structure.declaration, checks.structure.other_clauses)
    oracle_for = partial(IntegerOracle, relaxation, MixedIntegerSet(checks, form))
    return Route("integer", oracle_for, shard_size=ShardSize(256, _BLOCK_ROWS))


@final
class IntegerOracle(ConvexHullOracle):
    """Bounds each row by its relaxation, and runs an `IntegerSearch` on those that stay open."""

    def __init__(self, relaxation: Route, mixed: MixedIntegerSet, table: Table) -> None:
        super().__init__(table)
        self._mixed, width = mixed, sum(mixed.system.A.shape)
        self._blocks = list(row_blocks(len(table), _BLOCK_ROWS, width=width, cells=_BLOCK_CELLS))
        self._programmes: dict[int, MixedIntegerProgramme] = {}
        self._relaxed = relaxation.oracle_for(table)  # which checks that the rows are whole too
        self._has_auxiliaries = not mixed.has_integer_auxiliaries
        if len(table) == 1:  # the others are checked when their turn comes, on the job's clock
            self._require_auxiliaries(Clock())

    def minimize(self, query: Query) -> OracleResult:
        query = replace(query, accuracy=0.0)
        relaxed = self._relaxed.minimize(replace(query, clock=query.clock.silent()))
        self._require_auxiliaries(query.clock)
        pool, results, calls = MilpPool(), [], relaxed.calls
        for block in self._blocks:
            best = IntegerIncumbents(self._mixed, query, self.table.dense(block), relaxed[block])
            programme = partial(self._programme, block, query.clock)
            (search := IntegerSearch(self._mixed, query, best, programme, pool)).run()
            results.append(best.result())
            calls += search.calls
            query.clock.advance(block.stop - block.start)
        result = concatenate(results, self.table.features.count)
        return replace(result, proof=relaxed.proof, calls=calls)

    def contains(self, z: Floats) -> bool:
        X, mixed, checks = self.table.dense(slice(0, 1)), self._mixed, self._mixed.checks
        if not (is_whole(z[mixed.whole]).all() and few_enough(mixed.cardinalities, z - X)[0]):
            return False
        if not self._relaxed.contains(z):
            return False
        if (z == X).all():
            return True
        values = checks.values(X, z[None])
        if not checks.without_auxiliaries.holds(values, whole=mixed.has_whole)[0]:
            return False
        needs_search = mixed.has_integer_auxiliaries
        return not needs_search or self._programme(self._blocks[0], Clock()).contains(z)

    def member_near(self, z: Floats, allowance: Floats) -> Floats | None:
        if (member := super().member_near(z, allowance)) is not None:
            return member
        mixed, rounded = self._mixed, np.where(self._mixed.whole, np.rint(z), z)
        if (np.abs(rounded - z) > allowance).any() or mixed.whole.all():
            return None
        move = z - self.table.dense(slice(0, 1))
        if not few_enough(mixed.cardinalities, np.where(np.abs(move) > allowance, move, 0.0))[0]:
            return None
        if self._relaxed.member_near(rounded, allowance) is None:
            return None
        return self._programme(self._blocks[0], Clock()).member_near(rounded, allowance)

    def nearest(self, z: Floats) -> Nearest:
        programme = partial(self._programme, self._blocks[0], Clock())
        return nearest_whole(self.contains, self._mixed, self._relaxed, programme, z)

    def separate(self, z: Floats) -> Cut | None:
        # The relaxation holds the hull, and its cuts are checked.
        return self._relaxed.separate(z) or super().separate(z)

    def unlimited(self) -> Mask:
        # Moving one feature alone is within any limit on the number of changes.
        return self._relaxed.unlimited()

    def pieces(self, proofs: Sequence[Proof]) -> list[ExportedPiece]:
        """The relaxation's proofs are the only ones that can be checked."""
        if self._mixed.cardinalities:
            # A piece cannot state a count, so the relaxation's would admit too many changes.
            box = self._mixed.checks.structure.box.piece(self.table)
            return [ExportedPiece(replace(box, whole=self._mixed.whole, is_opaque=True))]
        (export,), mixed = self._relaxed.pieces(proofs), self._mixed
        piece, features = replace(export.piece, whole=mixed.whole), len(mixed.whole)
        if piece.constraints is None or not mixed.has_integer_auxiliaries:
            return [replace(export, piece=piece)]

        def find(centre: int, z: Floats) -> Floats | None:
            block = next(block for block in self._blocks if centre < block.stop)
            v = self._programme(block, Clock()).complete_auxiliaries(centre - block.start, z)
            return None if v is None else v[features:]

        constraints = replace(piece.constraints, whole=mixed.columns[features:])
        return [ExportedPiece(replace(piece, constraints=constraints), (), find)]

    def _programme(self, block: slice, clock: Clock) -> MixedIntegerProgramme:
        def make() -> MixedIntegerProgramme:
            return MixedIntegerProgramme(self._mixed, self.table.dense(block), clock)

        return clock.cached(self._programmes, block.start, make)

    def _require_auxiliaries(self, clock: Clock) -> None:
        """Check that each row has whole values of the auxiliary variables that admit it."""
        for block in () if self._has_auxiliaries else self._blocks:
            X, zeros = self.table.dense(block), np.zeros(len(self._mixed.columns))
            require_auxiliaries(X, zeros, self._admits_x, partial(self._find, block, clock), clock)
        self._has_auxiliaries |= not clock.is_spent()

    def _admits_x(self, X: Floats, V: Floats) -> Mask:
        return self._mixed.holds(X, X, V, EQUALITY_TOLERANCE)

    def _find(self, block: slice, clock: Clock, row: int) -> Floats | None:
        programme, checks = self._programme(block, clock), self._mixed.checks
        found = programme.find_auxiliaries(row, programme.rows.X[row], clock.remaining())
        if found.infeasible:
            clauses = {
                str(c): c for c in checks.structure.other_clauses if checks.has_auxiliaries(c)
            }
            raise OutsideSetError(
                f"{self.table.describe(block.start + row)} is outside its own perturbation set: "
                f"no whole values of the variables satisfy {' and '.join(clauses)} at z = x. "
                "Widen the set, or check the units of X."
            )
        return found.v
