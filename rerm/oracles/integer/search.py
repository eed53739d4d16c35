"""Closing the rows that the relaxation leaves open: by rounding, and then by MILPs."""

from collections.abc import Callable
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import EXTRA_ROUNDINGS, extended_product, gamma
from rerm.oracles.backends.milp import MilpSolution
from rerm.oracles.integer.incumbents import IntegerIncumbents
from rerm.oracles.integer.mixed_set import MixedIntegerSet
from rerm.oracles.integer.programme import MixedIntegerProgramme
from rerm.oracles.query import Query
from rerm.oracles.results import OUT_OF_TIME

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

    def __init__(self, mixed: MixedIntegerSet, query: Query) -> None:
        self._mixed, self._clock, self._features = mixed, query.clock, len(query.c)
        self._c = np.append(query.c, np.zeros(len(mixed.columns) - len(query.c)))
        self._moves: list[Floats] = []
        self._solved: dict[bytes, MilpSolution] = {}
        self._shared: dict[bytes, MilpSolution] = {}  # those that the present block has been given
        self.calls = 0

    def run(self, best: IntegerIncumbents, block: Callable[[], MixedIntegerProgramme]) -> None:
        """Improve the incumbents of a block of rows. Its programme is built only if needed."""
        if len(at := best.open_rows()) and not self._clock.is_spent():
            V = np.zeros((len(best.X), len(self._c)))
            V[at, : self._features] = best.relaxed.points(at) - best.X[at]
            self._round(best, V)
            if len(best.open_rows()):
                method = self._solve_exactly if self._mixed.is_linear else self._search_curved
                method(best, block(), V)
        still_open = np.isin(np.arange(len(best.X)), best.open_rows())
        if self._clock.is_spent():
            best.reason[still_open] = OUT_OF_TIME
        best.reason[~still_open] = ""

    def _round(self, best: IntegerIncumbents, V: Floats) -> None:
        """Try the nearest whole moves, then shorter ones, then longer ones."""
        for lean in (0.5, 1e-6, 1 - 1e-6):
            at = best.open_rows()
            rounded = np.trunc(V[at] + lean * np.sign(V[at]))
            best.offer_moves(at, np.where(self._mixed.columns, rounded, V[at]))

    def _solve_exactly(
        self, best: IntegerIncumbents, block: MixedIntegerProgramme, V: Floats
    ) -> None:
        bounded = self._try_corners(best, block) | np.isfinite(best.lower)
        for v in self._moves:
            self._lend(best, block, v)
        self._shared.clear()
        # A row with no minimum needs only one point below the threshold.
        waiting = np.setdiff1d(best.open_rows(), np.flatnonzero(~bounded & best.is_decided()))
        while len(waiting) and not self._clock.is_spent():
            row = int(waiting[0])
            if bounded[row]:
                self._share(best, block, row, bounded)
            if row in best.open_rows():
                self._solve_alone(best, block, row, None if bounded[row] else V[row])
            waiting = np.intersect1d(waiting[1:], best.open_rows())

    def _share(
        self, best: IntegerIncumbents, block: MixedIntegerProgramme, row: int, bounded: Mask
    ) -> None:
        """Solve over boxes that hold other rows' as well, since one bound then serves them all.

        The box starts as the loosest, and takes on the row's own limits as solutions break them.
        """
        rows = block.rows
        b, own, box = rows.b[row], rows.box[row], rows.box[bounded].hull()
        while row in (at := best.open_rows()) and not self._clock.is_spent():
            if (key := _key(b, box)) not in self._shared:
                at = at[bounded[at] & _within(rows.b[at], b) & _within(rows.box[at], box)]
                if len(at) < _WORTH_SHARING:
                    return
                self._shared[key] = found = self._milp(block, b, box)
                best.offer_bound(at, found.bound, found.guard)
                self._lend(best, block, found.v)
            if (v := self._shared[key].v) is None:
                return
            lower = np.where(v < own.lower, own.lower, box.lower)
            box = Interval(lower, np.where(v > own.upper, own.upper, box.upper))
            if _key(b, box) == key:
                return

    def _solve_alone(
        self, best: IntegerIncumbents, block: MixedIntegerProgramme, row: int, far: Floats | None
    ) -> None:
        """If the relaxation has no minimum but a point `far` away, ask only for a point."""
        at, box = np.array([row]), block.rows.box[row]
        box = box if far is None else _near(box, far)
        found = self._milp(block, block.rows.b[row], box)
        if far is None:
            best.offer_bound(at, found.bound, found.guard)
            best.reason[row] = (
                f"the MILP ended with status {found.status!r}, and its tolerances left a gap"
            )
        if found.v is not None and best.offer_moves(at, found.v)[0]:
            self._complete(best, block, at, found.v)
            if row in best.open_rows():
                best.reason[row] = _ON_THE_EDGE
                found = self._milp(block, self._mixed.inside(block.rows.b[row]), box)
        self._lend(best, block, found.v)

    def _try_corners(self, best: IntegerIncumbents, block: MixedIntegerProgramme) -> Mask:
        """Use the best corner of each box, which is the answer if nothing else binds.

        Return which rows have one.
        """
        at, c, box = best.open_rows(), self._c, block.rows.box
        corners = box.minimizer(c)
        finite = np.asarray(np.isfinite(corners).all(axis=1))
        at, terms = at[finite[at]], extended_product(corners, c)
        error = gamma(len(c) + EXTRA_ROUNDINGS) * np.abs(terms[at]).sum(axis=1)
        best.offer_bound(at, terms[at].sum(axis=1) - error)
        best.offer_moves(at, corners[at])
        return finite

    def _lend(
        self, best: IntegerIncumbents, block: MixedIntegerProgramme, v: Floats | None
    ) -> None:
        """Try one row's move on the others, if it is new or they are."""
        if v is None or not len(at := best.open_rows()):
            return
        box = block.rows.box[at]
        best.offer_moves(at, np.clip(v, box.lower, box.upper))
        if not any(np.array_equal(v, known) for known in self._moves):
            self._moves = [*self._moves[1 - _REMEMBERED :], v]

    def _search_curved(
        self, best: IntegerIncumbents, block: MixedIntegerProgramme, V: Floats
    ) -> None:
        """Look for attacks only: nothing but the relaxation bounds such a set."""
        self._step_greedily(best)
        best.reason[np.isfinite(best.lower)] = _CURVED
        for rounding in (np.ceil, np.floor):
            for row in np.setdiff1d(best.open_rows(), np.flatnonzero(best.is_decided())):
                if self._clock.is_spent():
                    return
                box = block.rows.box[row] & self._on_the_way(V[row], rounding)
                if (v := self._milp(block, block.rows.b[row], box).v) is not None:
                    self._complete(best, block, np.array([row]), v)

    def _step_greedily(self, best: IntegerIncumbents) -> None:
        """Spend what rounding left of the budget on single steps, weightiest feature first."""
        pull = np.abs(self._c[: self._features]) * self._mixed.whole
        for feature in np.argsort(-pull)[: min(np.count_nonzero(pull), _GREEDY_FEATURES)]:
            at = best.open_rows()
            V = np.zeros((len(at), len(self._c)))
            V[:, : self._features] = best.Z[at] - best.X[at]
            V[:, feature] -= np.sign(self._c[feature])
            best.offer_moves(at, V)

    def _on_the_way(self, v: Floats, rounding: Callable[[Floats], Floats]) -> Interval:
        """Return the moves between none and v's, which tend to meet the curved constraints too."""
        nearest = np.rint(v)
        sizes = np.abs(np.where(np.abs(v - nearest) < 1e-6, nearest, v))
        end = np.sign(v) * np.where(self._mixed.columns, rounding(sizes), np.abs(v))
        free = np.where(np.arange(len(v)) < self._features, 0.0, np.inf)
        return Interval(np.minimum(end, -free), np.maximum(end, free))

    def _complete(
        self, best: IntegerIncumbents, block: MixedIntegerProgramme, at: Indices, v: Floats
    ) -> None:
        self.calls += 1
        if (Z := block.complete(block.rows[at], v, self._c, self._clock)) is not None:
            best.offer_points(at, Z)

    def _milp(self, block: MixedIntegerProgramme, b: Interval, box: Interval) -> MilpSolution:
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
