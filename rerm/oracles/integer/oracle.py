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
from rerm.oracles.canonical.feasibility import FeasibilityChecks
from rerm.oracles.hull import ConvexHullOracle
from rerm.oracles.integer.incumbents import IntegerIncumbents
from rerm.oracles.integer.mixed_set import MixedIntegerSet, is_whole
from rerm.oracles.integer.programme import MixedIntegerProgramme
from rerm.oracles.integer.search import IntegerSearch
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
    """Return the route, given that of the same constraints on real variables."""
    form = compile_conic(checks.structure.declaration, checks.structure.rest)
    oracle_for = partial(IntegerOracle, relaxation, MixedIntegerSet(checks, form))
    return Route("integer", oracle_for, shard_size=ShardSize(256, _BLOCK_ROWS))


@final
class IntegerOracle(ConvexHullOracle):
    """Bounds each row by its relaxation, and runs an `IntegerSearch` on those that stay open."""

    def __init__(self, relaxation: Route, mixed: MixedIntegerSet, table: Table) -> None:
        super().__init__(table)
        self._mixed, width = mixed, sum(mixed.system.A.shape)
        self._spans = list(row_blocks(len(table), _BLOCK_ROWS, width=width, cells=_BLOCK_CELLS))
        self._blocks: dict[int, MixedIntegerProgramme] = {}
        for span in self._spans:
            self._require_whole(span)
        self._relaxed = relaxation.oracle_for(table)
        self._is_witnessed = not mixed.has_integer_auxiliaries
        if len(table) == 1:  # the others are checked when their turn comes, on the job's clock
            self._require_witnesses(Clock())

    def minimize(self, query: Query) -> OracleResult:
        query = replace(query, accuracy=0.0)
        relaxed = self._relaxed.minimize(replace(query, clock=query.clock.silent()))
        self._require_witnesses(query.clock)
        search, results = IntegerSearch(self._mixed, query), []
        for span in self._spans:
            best = IntegerIncumbents(self._mixed, query, self.table.dense(span), relaxed[span])
            with np.errstate(all="ignore"):  # an overflow fails every check, and so proves nothing
                search.run(best, partial(self._block, span, query.clock))
            results.append(best.result())
            query.clock.advance(span.stop - span.start)
        result = concatenate(results, self.table.features.count)
        return replace(result, proof=relaxed.proof, calls=relaxed.calls + search.calls)

    def contains(self, z: Floats) -> bool:
        if not (is_whole(z[self._mixed.whole]).all() and self._relaxed.contains(z)):
            return False
        X, checks = self.table.dense(slice(0, 1)), self._mixed.checks
        if (z == X).all():
            return True
        if not checks.direct.holds(checks.values(X, z[None]), whole=True)[0]:
            return False
        needs_search = self._mixed.has_integer_auxiliaries
        return not needs_search or self._block(self._spans[0], Clock()).contains(z)

    def member_near(self, z: Floats, allowance: Floats) -> Floats | None:
        if (member := super().member_near(z, allowance)) is not None:
            return member
        mixed, rounded = self._mixed, np.where(self._mixed.whole, np.rint(z), z)
        if (np.abs(rounded - z) > allowance).any() or mixed.whole.all():
            return None
        if self._relaxed.member_near(rounded, allowance) is None:
            return None
        return self._block(self._spans[0], Clock()).member_near(rounded, allowance)

    def separate(self, z: Floats) -> Cut | None:
        # The relaxation holds the hull, and its cuts are checked.
        return self._relaxed.separate(z) or super().separate(z)

    def unlimited(self) -> Mask:
        return self._relaxed.unlimited()

    def pieces(self, proofs: Sequence[Proof]) -> list[ExportedPiece]:
        """The relaxation's proofs are the only ones that can be checked."""
        (export,), mixed = self._relaxed.pieces(proofs), self._mixed
        piece, features = replace(export.piece, whole=mixed.whole), len(mixed.whole)
        if piece.constraints is None or not mixed.has_integer_auxiliaries:
            return [replace(export, piece=piece)]

        def find(centre: int, z: Floats) -> Floats | None:
            span = next(span for span in self._spans if centre < span.stop)
            v = self._block(span, Clock()).complete_auxiliaries(centre - span.start, z)
            return None if v is None else v[features:]

        constraints = replace(piece.constraints, whole=mixed.columns[features:])
        return [ExportedPiece(replace(piece, constraints=constraints), (), find)]

    def _block(self, span: slice, clock: Clock) -> MixedIntegerProgramme:
        if span.start not in self._blocks:
            self._blocks[span.start] = MixedIntegerProgramme(
                self._mixed, self.table.dense(span), clock
            )
        return self._blocks[span.start]

    def _require_whole(self, span: slice) -> None:
        X = self.table.dense(span)
        for row, feature in np.argwhere(~is_whole(X) & self._mixed.whole)[:1]:
            raise OutsideSetError(
                f"{self.table.describe(span.start + row)} is outside its own perturbation set: "
                f"{self.table.features.describe(feature)} is {float(X[row, feature])!r}, but it "
                "must be whole. Pass X before any scaling, or declare the feature as real."
            )

    def _require_witnesses(self, clock: Clock) -> None:
        """Check that each row has whole values of the auxiliary variables that admit it."""
        for span in () if self._is_witnessed else self._spans:
            self._find_witnesses(span, clock)
        self._is_witnessed = True

    def _find_witnesses(self, span: slice, clock: Clock) -> None:
        mixed, X = self._mixed, self.table.dense(span)
        v: Floats = np.zeros(len(mixed.columns))
        waiting = np.arange(len(X))
        while len(waiting) and not clock.is_spent():
            waiting = waiting[~mixed.holds(X[waiting], X[waiting], v[None], EQUALITY_TOLERANCE)]
            for row in waiting[:1]:
                found = self._block(span, clock).find_auxiliaries(row, X[row], clock.remaining())
                if found.infeasible:
                    checks = mixed.checks
                    clauses = {
                        str(c): c for c in checks.structure.rest if checks.has_auxiliaries(c)
                    }
                    raise OutsideSetError(
                        f"{self.table.describe(span.start + row)} is outside its own perturbation "
                        f"set: no whole values of the variables satisfy {' and '.join(clauses)} "
                        "at z = x. Widen the set, or check the units of X."
                    )
                v, waiting = (v if found.v is None else found.v), waiting[1:]
