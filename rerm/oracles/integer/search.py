"""Closing the rows that the relaxation leaves open: by rounding, and then by MILPs."""

from collections.abc import Callable
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.rounding import SPARE, gamma, times
from rerm.oracles.answers import OUT_OF_TIME, Query
from rerm.oracles.backends.milp import MixedOutcome
from rerm.oracles.integer.block import Block
from rerm.oracles.integer.lattice import Lattice
from rerm.oracles.integer.ledger import Ledger
from rerm.proofs.conic import Interval

_REMEMBERED = 32
_WORTH_SHARING = 3  # rows
_GREEDY_FEATURES = 64
_ON_THE_EDGE = (
    "the MILP's point misses a constraint by rounding, as 3 × 0.1 misses 0.3; move that limit a "
    "little, to the side that you mean"
)
_CURVED = (
    "a MILP cannot express this set's curved constraints, and neither the relaxation nor rounding "
    "closed the gap"
)


@final
class IntegerSearch:
    """The work on one query, over one block of rows after another."""

    def __init__(self, lattice: Lattice, query: Query) -> None:
        self._lattice, self._clock, self._features = lattice, query.clock, len(query.c)
        self._c = np.append(query.c, np.zeros(len(lattice.columns) - len(query.c)))
        self._moves: list[Floats] = []
        self._solved: dict[bytes, MixedOutcome] = {}
        self._shared: dict[bytes, MixedOutcome] = {}  # those that the present block has been given
        self.calls = 0

    def run(
        self, ledger: Ledger, relaxed: Callable[[Indices], Floats], block: Callable[[], Block]
    ) -> None:
        """Improve the ledger, given the relaxation's points. The block is built only if needed."""
        if len(at := ledger.open_rows()) and not self._clock.is_spent():
            V = np.zeros((len(ledger.X), len(self._c)))
            V[at, : self._features] = relaxed(at) - ledger.X[at]
            self._round(ledger, V)
            if len(ledger.open_rows()):
                method = self._solve_exactly if self._lattice.is_linear else self._search_curved
                method(ledger, block(), V)
        still_open = np.isin(np.arange(len(ledger.X)), ledger.open_rows())
        if self._clock.is_spent():
            ledger.reason[still_open] = OUT_OF_TIME
        ledger.reason[~still_open] = ""

    def _round(self, ledger: Ledger, V: Floats) -> None:
        """Try the nearest whole moves, then shorter ones, then longer ones."""
        for lean in (0.5, 1e-6, 1 - 1e-6):
            at = ledger.open_rows()
            rounded = np.trunc(V[at] + lean * np.sign(V[at]))
            ledger.offer_moves(at, np.where(self._lattice.columns, rounded, V[at]))

    def _solve_exactly(self, ledger: Ledger, block: Block, V: Floats) -> None:
        bounded = self._try_corners(ledger, block) | np.isfinite(ledger.lower)
        for v in self._moves:
            self._lend(ledger, block, v)
        self._shared.clear()
        # A row with no minimum needs only one point below the threshold.
        waiting = np.setdiff1d(ledger.open_rows(), np.flatnonzero(~bounded & ledger.sides()[0]))
        while len(waiting) and not self._clock.is_spent():
            row = int(waiting[0])
            if bounded[row]:
                self._share(ledger, block, row, bounded)
            if row in ledger.open_rows():
                self._solve_alone(ledger, block, row, None if bounded[row] else V[row])
            waiting = np.intersect1d(waiting[1:], ledger.open_rows())

    def _share(self, ledger: Ledger, block: Block, row: int, bounded: Mask) -> None:
        """Solve over boxes that hold other rows' as well, since one bound then serves them all.

        The box starts as the loosest, and takes on the row's own limits as solutions break them.
        """
        rows = block.rows
        b, own, box = rows.b[row], rows.box[row], rows.box[bounded].hull()
        while row in (at := ledger.open_rows()) and not self._clock.is_spent():
            if (key := _key(b, box)) not in self._shared:
                at = at[bounded[at] & _within(rows.b[at], b) & _within(rows.box[at], box)]
                if len(at) < _WORTH_SHARING:
                    return
                self._shared[key] = found = self._milp(block, b, box)
                ledger.offer_bound(at, found.bound, found.guard)
                self._lend(ledger, block, found.v)
            if (v := self._shared[key].v) is None:
                return
            lower = np.where(v < own.lower, own.lower, box.lower)
            box = Interval(lower, np.where(v > own.upper, own.upper, box.upper))
            if _key(b, box) == key:
                return

    def _solve_alone(self, ledger: Ledger, block: Block, row: int, far: Floats | None) -> None:
        """If the relaxation has no minimum but a point `far` away, ask only for a point."""
        at, box = np.array([row]), block.rows.box[row]
        box = box if far is None else _near(box, far)
        found = self._milp(block, block.rows.b[row], box)
        if far is None:
            ledger.offer_bound(at, found.bound, found.guard)
            ledger.reason[row] = (
                f"the MILP ended with status {found.status!r}, and its tolerances left a gap"
            )
        if found.v is not None and ledger.offer_moves(at, found.v)[0]:
            self._complete(ledger, block, at, found.v)
            if row in ledger.open_rows():
                ledger.reason[row] = _ON_THE_EDGE
                found = self._milp(block, self._lattice.inside(block.rows.b[row]), box)
        self._lend(ledger, block, found.v)

    def _try_corners(self, ledger: Ledger, block: Block) -> Mask:
        """Use the best corner of each box, which is the answer if nothing else binds.

        Return which rows have one.
        """
        at, c, box = ledger.open_rows(), self._c, block.rows.box
        corners = np.where(c > 0, box.lower, np.where(c < 0, box.upper, 0.0))
        finite = np.asarray(np.isfinite(corners).all(axis=1))
        at, terms = at[finite[at]], times(corners, c)
        error = gamma(len(c) + SPARE) * np.abs(terms[at]).sum(axis=1)
        ledger.offer_bound(at, terms[at].sum(axis=1) - error)
        ledger.offer_moves(at, corners[at])
        return finite

    def _lend(self, ledger: Ledger, block: Block, v: Floats | None) -> None:
        """Try one row's move on the others, if it is new or they are."""
        if v is None or not len(at := ledger.open_rows()):
            return
        box = block.rows.box[at]
        ledger.offer_moves(at, np.clip(v, box.lower, box.upper))
        if not any(np.array_equal(v, known) for known in self._moves):
            self._moves = [*self._moves[1 - _REMEMBERED :], v]

    def _search_curved(self, ledger: Ledger, block: Block, V: Floats) -> None:
        """Look for attacks only: nothing but the relaxation bounds such a set."""
        self._step_greedily(ledger)
        ledger.reason[np.isfinite(ledger.lower)] = _CURVED
        for rounding in (np.ceil, np.floor):
            for row in np.setdiff1d(ledger.open_rows(), np.flatnonzero(np.any(ledger.sides(), 0))):
                if self._clock.is_spent():
                    return
                box = block.rows.box[row] & self._on_the_way(V[row], rounding)
                if (v := self._milp(block, block.rows.b[row], box).v) is not None:
                    self._complete(ledger, block, np.array([row]), v)

    def _step_greedily(self, ledger: Ledger) -> None:
        """Spend what rounding left of the budget on single steps, weightiest feature first."""
        pull = np.abs(self._c[: self._features]) * self._lattice.whole
        for feature in np.argsort(-pull)[: min(np.count_nonzero(pull), _GREEDY_FEATURES)]:
            at = ledger.open_rows()
            V = np.zeros((len(at), len(self._c)))
            V[:, : self._features] = ledger.Z[at] - ledger.X[at]
            V[:, feature] -= np.sign(self._c[feature])
            ledger.offer_moves(at, V)

    def _on_the_way(self, v: Floats, rounding: Callable[[Floats], Floats]) -> Interval:
        """Return the moves between none and v's, which tend to meet the curved constraints too."""
        nearest = np.rint(v)
        sizes = np.abs(np.where(np.abs(v - nearest) < 1e-6, nearest, v))
        end = np.sign(v) * np.where(self._lattice.columns, rounding(sizes), np.abs(v))
        free = np.where(np.arange(len(v)) < self._features, 0.0, np.inf)
        return Interval(np.minimum(end, -free), np.maximum(end, free))

    def _complete(self, ledger: Ledger, block: Block, at: Indices, v: Floats) -> None:
        self.calls += 1
        if (Z := block.complete(block.rows[at], v, self._c, self._clock)) is not None:
            ledger.offer_points(at, Z)

    def _milp(self, block: Block, b: Interval, box: Interval) -> MixedOutcome:
        if (key := _key(b, box)) not in self._solved:
            if len(self._solved) > 8 * _REMEMBERED:
                self._solved.clear()
            self.calls += 1
            self._solved[key] = block.milp.solve(self._c, b, box, self._clock.remaining())
        return self._solved[key]


def _near(box: Interval, v: Floats) -> Interval:
    """Close the open ends of a box, some way beyond the relaxation's point."""
    reach = np.where(box.bounded(), np.inf, np.ceil(4 * np.abs(v).max() + 4))
    return box & Interval(-reach, reach)


def _within(rows: Interval, outer: Interval) -> Mask:
    return np.asarray(((rows.lower >= outer.lower) & (rows.upper <= outer.upper)).all(axis=1))


def _key(b: Interval, box: Interval) -> bytes:
    return np.concatenate([b.lower, b.upper, box.lower, box.upper]).tobytes()
