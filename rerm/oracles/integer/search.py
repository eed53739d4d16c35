"""Closing the rows that the relaxation leaves open: by rounding, and then by MILPs."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import EXTRA_ROUNDINGS, extended_product, gamma
from rerm.oracles.backends.milp import MilpSolution
from rerm.oracles.integer.cardinality import best_changes
from rerm.oracles.integer.incumbents import IntegerIncumbents
from rerm.oracles.integer.mixed_set import MixedIntegerSet
from rerm.oracles.integer.programme import MixedIntegerProgramme
from rerm.oracles.query import Query
from rerm.oracles.results import OUT_OF_TIME

_POOL_SIZE = 32
_LEAST_SHARING_ROWS = 3
_GREEDY_FEATURES = 64
_MISSED_BY_ROUNDING = (
    "the MILP's point misses a constraint by rounding, as 3 × 0.1 misses 0.3; move that limit a "
    "little, to the side that you mean"
)
_UNLIMITED = (
    "a feature that Ball(k, 0) counts has no known limit, so a MILP cannot count it, and no attack "
    "was found; limit it, as with Bounds"
)
_REACHES = (1.0, 2.0**8, 2.0**16)  # in multiples of the relaxation's move
_CURVED = (
    "a MILP cannot express this set's curved constraints, and neither the relaxation nor rounding "
    "closed the gap"
)


@final
@dataclass(frozen=True)
class MilpPool:
    """What the blocks of one query share: the latest whole moves, and the MILPs solved so far."""

    moves: deque[Floats] = field(default_factory=lambda: deque(maxlen=_POOL_SIZE))
    solutions: dict[bytes, MilpSolution] = field(default_factory=dict)


@final
class IntegerSearch:
    """Improves the incumbents of one block of rows. `calls` counts the solves.

    It rounds the relaxation's points first. Then a polyhedral set gets MILPs, shared between rows
    where that can be done. A set with curved constraints gets a search for attacks.
    """

    def __init__(
        self,
        mixed: MixedIntegerSet,
        query: Query,
        best: IntegerIncumbents,
        programme: Callable[[], MixedIntegerProgramme],
        pool: MilpPool,
    ) -> None:
        self._mixed, self._best, self._build, self._pool = mixed, best, programme, pool
        self._clock, self._features, self.calls = query.clock, len(query.c), 0
        self._c = np.append(query.c, np.zeros(len(mixed.columns) - len(query.c)))
        self._shared: dict[bytes, MilpSolution] = {}  # those whose bounds have been offered

    @cached_property
    def _programme(self) -> MixedIntegerProgramme:
        """Built on first use, since rounding often leaves no row open."""
        return self._build()

    @np.errstate(all="ignore")  # an overflow fails every check, and so proves nothing
    def run(self) -> None:
        best = self._best
        if len(at := best.open_rows()) and not self._clock.is_spent():
            V: Floats = np.zeros((len(best.X), len(self._c)))
            V[at, : self._features] = best.relaxed.points(at) - best.X[at]
            V = best_changes(self._mixed.cardinalities, V, self._c)
            self._round(V)
            if len(best.open_rows()):
                (self._solve_exactly if self._mixed.is_linear else self._search_curved)(V)
        is_open = np.isin(np.arange(len(best.X)), best.open_rows())
        if self._clock.is_spent():
            best.reason[is_open] = OUT_OF_TIME
        best.reason[~is_open] = ""

    def _round(self, V: Floats) -> None:
        """Try the nearest whole moves, then shorter ones, then longer ones."""
        for bias in (0.5, 1e-6, 1 - 1e-6) if self._mixed.has_whole else (0.5,):
            at = self._best.open_rows()
            rounded = np.trunc(V[at] + bias * np.sign(V[at]))
            self._best.offer_moves(at, np.where(self._mixed.columns, rounded, V[at]))

    def _solve_exactly(self, V: Floats) -> None:
        bounded = self._try_corners() | np.isfinite(self._best.lower)
        for v in list(self._pool.moves):
            self._offer_to_all(v)
        # A row with no minimum needs only one point below the threshold.
        waiting = np.setdiff1d(
            self._best.open_rows(), np.flatnonzero(~bounded & self._best.is_decided())
        )
        while len(waiting) and not self._clock.is_spent():
            row = int(waiting[0])
            if bounded[row]:
                self._solve_for_many(row, bounded)
            if row in self._best.open_rows():
                self._solve_alone(row, None if bounded[row] else V[row])
            if not self._programme.rows.box[row].bounded()[self._mixed.counted].all():
                self._reach_farther(row, V[row], is_bounded=bounded[row])
            waiting = np.intersect1d(waiting[1:], self._best.open_rows())

    def _solve_for_many(self, row: int, bounded: Mask) -> None:
        """Solve over boxes that hold other rows' as well, since one bound then serves them all.

        The box starts as the loosest, and takes on the row's own limits as solutions break them.
        """
        rows = self._programme.rows
        b, own, box = rows.b[row], rows.box[row], rows.box[bounded].hull()
        while row in (at := self._best.open_rows()) and not self._clock.is_spent():
            if (key := _key(b, box)) not in self._shared:
                at = at[bounded[at] & _within(rows.b[at], b) & _within(rows.box[at], box)]
                if len(at) < _LEAST_SHARING_ROWS:
                    return
                self._shared[key] = found = self._milp(b, box)
                self._best.offer_bound(at, found.bound, found.safety_margin)
                self._offer_to_all(found.v)
            if (v := self._shared[key].v) is None:
                return
            lower = np.where(v < own.lower, own.lower, box.lower)
            box = Interval(lower, np.where(v > own.upper, own.upper, box.upper))
            if _key(b, box) == key:
                return

    def _solve_alone(self, row: int, far: Floats | None) -> None:
        """If the relaxation has no minimum but a point `far` away, ask only for a point."""
        at, box = np.array([row]), self._programme.rows.box[row]
        box = box if far is None else _closed_around(box, far, self._programme.units)
        found = self._milp(self._programme.rows.b[row], box)
        if far is None:
            self._best.offer_bound(at, found.bound, found.safety_margin)
            self._best.reason[row] = (
                f"the MILP ended with status {found.status!r}, and its tolerances left a gap"
            )
        if found.v is not None and self._best.offer_moves(at, found.v)[0]:
            self._complete(at, found.v)
            if row in self._best.open_rows():
                self._best.reason[row] = _MISSED_BY_ROUNDING
                found = self._milp(self._mixed.tightened_sides(self._programme.rows.b[row]), box)
        self._offer_to_all(found.v)

    def _reach_farther(self, row: int, v: Floats, *, is_bounded: bool) -> None:
        """Look for points in wider and wider boxes. Their ends are guesses, so prove no bound."""
        for reach in _REACHES:
            is_done = not is_bounded and self._best.is_decided()[row]
            if is_done or row not in self._best.open_rows() or self._clock.is_spent():
                return
            self._solve_alone(row, reach * v)
            self._best.reason[row] = _UNLIMITED

    def _try_corners(self) -> Mask:
        """Use the best corner of each box, which is the answer if nothing else binds.

        If k features may change, it is the best k of its moves. Return which rows have one.
        """
        at, c, box = self._best.open_rows(), self._c, self._programme.rows.box
        # Meeting a second count as well would give a point, but no longer a bound.
        corners = best_changes(self._mixed.cardinalities[:1], box.minimizer(c), c)
        finite = np.asarray(np.isfinite(corners).all(axis=1))
        at, terms = at[finite[at]], extended_product(corners, c)
        error = gamma(len(c) + EXTRA_ROUNDINGS) * np.abs(terms[at]).sum(axis=1)
        self._best.offer_bound(at, terms[at].sum(axis=1) - error)
        self._best.offer_moves(at, corners[at])
        return finite

    def _offer_to_all(self, v: Floats | None) -> None:
        """Try one row's move on all that are open, and keep it for later blocks."""
        if v is None or not len(at := self._best.open_rows()):
            return
        box = self._programme.rows.box[at]
        self._best.offer_moves(at, np.clip(v, box.lower, box.upper))
        if not any(np.array_equal(v, known) for known in self._pool.moves):
            self._pool.moves.append(v)

    def _search_curved(self, V: Floats) -> None:
        """Look for attacks. Only the relaxation, and a count within the box, bound such a set."""
        if self._mixed.cardinalities:
            self._try_corners()
        self._step_greedily()
        self._best.reason[np.isfinite(self._best.lower)] = _CURVED
        for rounding in (np.ceil, np.floor):
            for row in np.setdiff1d(
                self._best.open_rows(), np.flatnonzero(self._best.is_decided())
            ):
                if self._clock.is_spent():
                    return
                box = self._programme.rows.box[row] & self._box_up_to(V[row], rounding)
                if (v := self._milp(self._programme.rows.b[row], box).v) is not None:
                    self._complete(np.array([row]), v)

    def _step_greedily(self) -> None:
        """Spend what rounding left of the budget on single steps, weightiest feature first."""
        weights = np.abs(self._c[: self._features]) * self._mixed.whole
        for feature in np.argsort(-weights)[: min(np.count_nonzero(weights), _GREEDY_FEATURES)]:
            at = self._best.open_rows()
            V = np.zeros((len(at), len(self._c)))
            V[:, : self._features] = self._best.Z[at] - self._best.X[at]
            V[:, feature] -= np.sign(self._c[feature])
            self._best.offer_moves(at, V)

    def _box_up_to(self, v: Floats, rounding: Callable[[Floats], Floats]) -> Interval:
        """Return the moves between none and v's, which tend to meet the curved constraints too."""
        nearest = np.rint(v)
        sizes = np.abs(np.where(np.abs(v - nearest) < 1e-6, nearest, v))
        end = np.sign(v) * np.where(self._mixed.columns, rounding(sizes), np.abs(v))
        free = np.where(np.arange(len(v)) < self._features, 0.0, np.inf)
        return Interval(np.minimum(end, -free), np.maximum(end, free))

    def _complete(self, at: Indices, v: Floats) -> None:
        self.calls += 1
        if (
            Z := self._programme.complete(self._programme.rows[at], v, self._c, self._clock)
        ) is not None:
            self._best.offer_points(at, Z)

    def _milp(self, b: Interval, box: Interval) -> MilpSolution:
        if (key := _key(b, box)) not in self._pool.solutions:
            if len(self._pool.solutions) > 8 * _POOL_SIZE:
                self._pool.solutions.clear()
            self.calls += 1
            self._pool.solutions[key] = self._programme.milp.solve(
                self._c, b, box, self._clock.remaining()
            )
        return self._pool.solutions[key]


def _closed_around(box: Interval, v: Floats, units: Floats) -> Interval:
    """Close the open ends of a box, some way beyond the relaxation's point."""
    extent = np.where(box.bounded(), np.inf, units * np.ceil(4 * np.abs(v / units).max() + 4))
    return box & Interval(-extent, extent)


def _within(rows: Interval, outer: Interval) -> Mask:
    return np.asarray(((rows.lower >= outer.lower) & (rows.upper <= outer.upper)).all(axis=1))


def _key(b: Interval, box: Interval) -> bytes:
    return np.concatenate([b.lower, b.upper, box.lower, box.upper]).tobytes()
