"""The `integer` route: the convex relaxation first, then MILPs for the rows that it leaves open."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import final

import numpy as np

from rerm.clock import Clock
from rerm.errors import OutsideSetError
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.answers import Answer, Cut, Query, Route
from rerm.oracles.export import Export
from rerm.oracles.hull import HullRegions
from rerm.oracles.integer.block import Block
from rerm.oracles.integer.lattice import Lattice, is_whole
from rerm.oracles.integer.ledger import Ledger
from rerm.oracles.integer.search import IntegerSearch
from rerm.oracles.routes.merging import inner_answers
from rerm.oracles.table import Table
from rerm.proofs.conic import EQUALITY_TOLERANCE

_CELLS = 2**17
_MOST_ROWS = 512  # in a block; every MILP's move is tried on all of them


@final
class IntegerRegions(HullRegions):
    def __init__(self, relaxation: Route, lattice: Lattice, table: Table) -> None:
        super().__init__(table)
        self._lattice = lattice
        rows = min(max(_CELLS // sum(lattice.system.A.shape), 1), _MOST_ROWS)
        self._spans = list(table.spans(cells=rows * table.features.count))
        self._blocks: dict[int, Block] = {}
        for span in self._spans:
            self._require_whole(span)
        self._relaxed = relaxation.around(table)
        self._is_witnessed = not lattice.has_integer_auxiliaries
        if len(table) == 1:  # the others are checked when their turn comes, on the job's clock
            self._require_witnesses(Clock())

    def minimize(self, query: Query) -> Answer:
        relaxed = self._relaxed.minimize(replace(query, accuracy=0.0, clock=query.clock.silent()))
        self._require_witnesses(query.clock)
        search, parts = IntegerSearch(self._lattice, query), []
        for span in self._spans:
            ledger = Ledger(self._lattice, query, self.table.dense(span), relaxed, span)
            block = partial(self._block, span, query.clock)
            with np.errstate(all="ignore"):  # an overflow fails every check, and so proves nothing
                search.run(ledger, partial(_points_from, relaxed, span.start), block)
            parts.append((ledger.lower, ledger.upper, ledger.reason, ledger.Z))
            query.clock.advance(span.stop - span.start)
        lower, upper, reason, Z = map(np.concatenate, zip(*parts, strict=True))
        return Answer(
            *(np.minimum(lower, upper), upper, relaxed.slack, lower <= relaxed.lower, reason),
            points=Z.__getitem__,
            exact_points=self._lattice.is_exact,
            calls=relaxed.calls + search.calls,
            proof=relaxed,
            proven=np.minimum(relaxed.lower, upper),
            admitted=np.ones(len(lower), dtype=bool),
        )

    def contains(self, z: Floats) -> bool:
        if not (is_whole(z[self._lattice.whole]).all() and self._relaxed.contains(z)):
            return False
        X, checks = self.table.dense(slice(0, 1)), self._lattice.checks
        if (z == X).all():
            return True
        if not checks.direct.holds(checks.values(X, z[None]), whole=True)[0]:
            return False
        needs_search = self._lattice.has_integer_auxiliaries
        return not needs_search or self._block(self._spans[0], Clock()).contains(z)

    def member_near(self, z: Floats, allowance: Floats) -> Floats | None:
        if (member := super().member_near(z, allowance)) is not None:
            return member
        lattice, rounded = self._lattice, np.where(self._lattice.whole, np.rint(z), z)
        if (np.abs(rounded - z) > allowance).any() or lattice.whole.all():
            return None
        if self._relaxed.member_near(rounded, allowance) is None:
            return None
        return self._block(self._spans[0], Clock()).member_near(rounded, allowance)

    def separate(self, z: Floats) -> Cut | None:
        # The relaxation holds the hull, and its cuts are checked.
        return self._relaxed.separate(z) or super().separate(z)

    def unlimited(self) -> Mask:
        return self._relaxed.unlimited()

    def pieces(self, answers: Sequence[Answer | None]) -> list[Export]:
        """The relaxation's proofs are the only ones that can be checked."""
        (export,), lattice = self._relaxed.pieces(inner_answers(answers)), self._lattice
        piece, features = replace(export.piece, whole=lattice.whole), len(lattice.whole)
        if piece.constraints is None or not lattice.has_integer_auxiliaries:
            return [replace(export, piece=piece)]

        def find(centre: int, z: Floats) -> Floats | None:
            span = next(span for span in self._spans if centre < span.stop)
            v = self._block(span, Clock()).complete_auxiliaries(centre - span.start, z)
            return None if v is None else v[features:]

        constraints = replace(piece.constraints, whole=lattice.columns[features:])
        return [Export(replace(piece, constraints=constraints), (), find)]

    def _block(self, span: slice, clock: Clock) -> Block:
        if span.start not in self._blocks:
            self._blocks[span.start] = Block(self._lattice, self.table.dense(span), clock)
        return self._blocks[span.start]

    def _require_whole(self, span: slice) -> None:
        X = self.table.dense(span)
        for row, feature in np.argwhere(~is_whole(X) & self._lattice.whole)[:1]:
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
        lattice, X = self._lattice, self.table.dense(span)
        v: Floats = np.zeros(len(lattice.columns))
        waiting = np.arange(len(X))
        while len(waiting) and not clock.is_spent():
            waiting = waiting[~lattice.holds(X[waiting], X[waiting], v[None], EQUALITY_TOLERANCE)]
            for row in waiting[:1]:
                found = self._block(span, clock).find_auxiliaries(row, X[row], clock.remaining())
                if found.infeasible:
                    checks = lattice.checks
                    clauses = {
                        str(c): c for c in checks.structure.rest if checks.has_auxiliaries(c)
                    }
                    raise OutsideSetError(
                        f"{self.table.describe(span.start + row)} is outside its own perturbation "
                        f"set: no whole values of the variables satisfy {' and '.join(clauses)} "
                        "at z = x. Widen the set, or check the units of X."
                    )
                v, waiting = (v if found.v is None else found.v), waiting[1:]


def _points_from(answer: Answer, start: int, rows: Indices) -> Floats:
    return answer.points(start + rows)
