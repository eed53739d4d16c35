"""Searching one row's set for a point at which a rival wins the vote.

A rival gains on the true class by winning its own duels, and by that class losing any. So a *goal*
is a rival with enough of those duels, and its least margin in them is maximised by column
generation: a small LP mixes the points found so far, and its duals weigh the duels into the
oracle's next direction. If that shows that some duels cannot all go the rival's way, the search
branches on which to give up. A point counts only if it is in the set and `Vote` confirms it.
"""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import NamedTuple, final

import numpy as np
from scipy.optimize import linprog

from rerm.data.table import Table
from rerm.errors import SolverError
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.interface import Route
from rerm.oracles.query import Query, Workspace
from rerm.proofs.pairwise_margin import PairwiseMargin, Weights
from rerm.proofs.voting import FIRST, Vote
from rerm.runtime.clock import Clock

_MOST_ROUNDS, _MOST_ROUNDS_A_GOAL = 60, 12  # of column generation, for one row
_RESOLUTION = 1e-6  # of a margin, as a share of how far the set can move it


@final
class Attack(NamedTuple):
    point: Floats
    checked: bool


@final
class _Goal(NamedTuple):
    """Margins `C @ z + offsets`. The vote changes if the `gains` of the positive reach `needed`."""

    C: Floats
    offsets: Floats
    gains: Indices
    needed: int


@final
class VoteSearch:
    """The search around the one row of a table, whose class is at the position `own`."""

    def __init__(
        self, scores: Weights, vote: Vote, own: int, route: Route, row: Table, clock: Clock
    ) -> None:
        self._scores, self._vote, self._own, self._route = scores, vote, own, route
        self._oracle, self._clock, self._workspace = route.oracle_for(row), clock, Workspace()
        self._points, self._rounds, self.calls = row.dense(slice(None)), 0, 0

    @np.errstate(all="ignore")
    def run(self, known: Floats, safe: list[int]) -> Attack | None:
        """Start from `known` points of the set. The true class always beats the `safe` rivals."""
        self._points = np.vstack([self._points, known[np.isfinite(known).all(axis=1)]])
        waiting: list[tuple[float, int, _Goal, Indices]] = []
        order, seen = count(), set()

        def add(goal: _Goal) -> None:
            if goal.gains.sum() >= goal.needed:
                distance, chosen = self._nearest(goal)
                heapq.heappush(waiting, (distance, next(order), goal, chosen))

        for goal in self._goals(safe):
            add(goal)
        while waiting and self._rounds < _MOST_ROUNDS and not self._clock.is_spent():
            *_, goal, chosen = heapq.heappop(waiting)
            attack, conflict = self._maximise(goal.C[chosen], goal.offsets[chosen])
            if attack is not None:
                return attack
            for given_up in chosen[conflict]:
                gains = np.where(np.arange(len(goal.gains)) == given_up, 0, goal.gains)
                if (key := (id(goal.C), gains.tobytes())) not in seen:
                    seen.add(key)
                    add(goal._replace(gains=gains))
        return None

    def _goals(self, safe: list[int]) -> Iterator[_Goal]:
        """Yield the ways for each rival to pass the true class, which leads by K − 1 at most."""
        own, classes, may_beat = self._own, self._scores.class_count, self._may_beat()
        may_beat[safe, own] = False
        for rival in self._scores.rivals_of(own).tolist():
            helps = np.zeros((classes, classes), dtype=np.intp)
            helps[rival] += may_beat[rival]
            helps[:, own] += may_beat[:, own]
            if helps.sum() < classes - 1:
                continue
            margins, gains = PairwiseMargin(self._scores, *np.nonzero(helps)), helps[helps > 0]
            by_order = self._scores.voting == FIRST
            needed = classes - (by_order and rival < own)
            yield self._scaled(_Goal(margins.c, margins.offset, gains, needed))
            if not by_order:
                # Equal votes do with a greater confidence, which is worth more than all the duels.
                c, offset = self._confidence(rival) - self._confidence(own), gains.sum() + 1
                C, offsets = np.vstack([margins.c, c[:-1]]), np.append(margins.offset, c[-1])
                yield self._scaled(_Goal(C, offsets, np.append(gains, offset), offset + needed - 1))

    def _may_beat(self) -> Mask:
        """Say which classes (rows) may beat which, as far as the oracle has quick bounds."""
        may_beat = ~np.eye(self._scores.class_count, dtype=bool)
        winners, losers = np.nonzero(may_beat)
        margins = PairwiseMargin(self._scores, losers, winners)
        if (bounds := self._oracle.lower_bounds(margins.c, margins.direction_error)) is not None:
            may_beat[winners, losers] = ~(bounds[0][0] + margins.offset > 0)
        return may_beat

    def _confidence(self, position: int) -> Floats:
        """Return the weights, and then the constant, of the sum of a class's margins."""
        margins = PairwiseMargin(self._scores, position, self._scores.rivals_of(position))
        return np.append(margins.c.sum(axis=0), margins.offset.sum())

    def _scaled(self, goal: _Goal) -> _Goal:
        """Count each margin in units of about how far the set can move it."""
        reach = np.abs(self._points - self._points[0]).max(axis=0)
        units = np.abs(goal.C) @ reach
        units = np.where(units > 0, units, np.abs(goal.C @ self._points[0] + goal.offsets))
        units = np.where(np.isfinite(1 / units) & np.isfinite(units), units, 1.0)
        return goal._replace(C=goal.C / units[:, None], offsets=goal.offsets / units)

    def _nearest(self, goal: _Goal) -> tuple[float, Indices]:
        """Choose enough of the margins, the nearest to positive at any one point. Say how near."""
        usable = np.flatnonzero(goal.gains)
        margins = self._points @ goal.C[usable].T + goal.offsets[usable]
        order = np.argsort(-margins, axis=1, kind="stable")
        last = (goal.gains[usable][order].cumsum(axis=1) >= goal.needed).argmax(axis=1)
        weakest = np.take_along_axis(margins, order, 1)[np.arange(len(last)), last]
        best = int(weakest.argmax())
        return -float(weakest[best]), usable[order[best, : last[best] + 1]]

    def _maximise(self, C: Floats, offsets: Floats) -> tuple[Attack | None, Mask]:
        """Raise the least of some margins. Return an attack, or those that stand in its way."""
        conflict = np.zeros(len(C), dtype=bool)
        for _ in range(_MOST_ROUNDS_A_GOAL):
            self._rounds += 1
            if (game := _solve_game(self._points @ C.T + offsets)) is None:
                break
            value, shares, duals = game
            if value > 0 and (attack := self._mixture(shares)) is not None:
                return attack, conflict
            conflict, attack = duals > _RESOLUTION, self._query(duals @ C, float(duals @ offsets))
            if attack is not None:
                return attack, conflict
            if not duals @ (C @ self._points[-1] + offsets) > max(value, 0) + _RESOLUTION:
                break
        return None, conflict

    def _query(self, c: Floats, offset: float) -> Attack | None:
        """Add the point with the greatest ⟨c, z⟩ + offset, or with at least 1 if there is none."""
        query = Query(-c, offset - 1, clock=self._clock, workspace=self._workspace)
        result = self._oracle.minimize(query)
        self.calls += result.calls
        self._points = np.vstack([self._points, result.points(np.zeros(1, dtype=np.intp))])
        z, checked = self._points[-1], bool(np.all(result.points.checked))
        return Attack(z.copy(), checked) if self._changes_vote(z) else None

    def _mixture(self, shares: Floats) -> Attack | None:
        """Try a mean of the points, a little inside them, and with its whole numbers restored."""
        points, x, layout = self._points, self._points[0], self._oracle.table.features.layout
        z = x + (1 - _RESOLUTION) * (shares @ (points - x))
        z = np.clip(z, points.min(axis=0), points.max(axis=0))
        is_whole = (points == np.rint(points)).all(axis=0)
        for candidate in (z, np.where(is_whole, np.rint(z), z))[: 2 - self._route.is_convex]:
            if layout is not None and layout.feature_map is not None:
                layout.feature_map.update(candidate[None], x[None])
            with suppress(SolverError):
                if self._changes_vote(candidate) and self._oracle.contains(candidate):
                    return Attack(candidate, self._route.checks_membership)
        return None

    def _changes_vote(self, z: Floats) -> bool:
        return bool(self._vote.outcomes(np.array([self._own]), z[None])[0][0])


def _solve_game(margins: Floats) -> tuple[float, Floats, Floats] | None:
    """Mix the rows of a matrix so that its least column is greatest.

    Return that value, the rows' shares, and the columns' duals.
    """
    points, duels = margins.shape
    if not np.isfinite(margins).all():
        return None
    found = linprog(
        np.append(np.zeros(points), -1.0),
        np.column_stack([-margins.T, np.ones(duels)]),
        np.zeros(duels),
        np.append(np.ones(points), 0.0)[None],
        [1.0],
        [*[(0, None)] * points, (None, None)],
    )
    return (-found.fun, found.x[:-1], -found.ineqlin.marginals) if found.success else None
