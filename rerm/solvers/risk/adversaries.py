"""Ways to find the worst points of one class's rows, all with one interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.oracles.corners import Corners
from rerm.oracles.interface import BatchOracle
from rerm.oracles.query import Query, Workspace
from rerm.runtime.clock import Clock

_IDLE_PLAYS = 5  # of the real adversary, before a remembered point that is never worst is dropped


@final
@dataclass(frozen=True)
class Play:
    """The minima of ⟨c, z⟩ for several directions c, as arrays of shape (rows, directions).

    `upper` is attained by allowed points, and `sums(weights)` adds those up for each direction.
    """

    lower: Floats
    upper: Floats
    sums: Callable[[Floats], Floats]


class Adversary(ABC):
    @abstractmethod
    def play(self, directions: Floats, thresholds: Floats, flat_above: bool) -> Play:
        """Minimise along each row of `directions`. The other arguments are as in `Query`."""


@final
class NoAdversary(Adversary):
    """Leaves every row where it is."""

    def __init__(self, oracle: BatchOracle) -> None:
        self._table = oracle.table

    def play(self, directions: Floats, thresholds: Floats, flat_above: bool) -> Play:
        values = self._table.times(directions.T)
        return Play(values, values, lambda weights: np.asarray(self._table.mixed(weights.T)))


@final
class CornerAdversary(Adversary):
    """For boxes: the worst point is a corner, so all minima are two matrix products."""

    def __init__(self, corners: Corners, rows: Indices) -> None:
        self._corners, self._rows = corners, slice(int(rows[0]), int(rows[-1]) + 1)

    def play(self, directions: Floats, thresholds: Floats, flat_above: bool) -> Play:
        rising, falling = np.maximum(directions, 0).T, np.minimum(directions, 0).T
        least = np.empty((self._rows.stop - self._rows.start, len(directions)))
        for at, (low, high) in self._corners.blocks(self._rows):
            least[at] = low @ directions.T if low is high else low @ rising + high @ falling
        least += self._corners.base[0] @ rising + self._corners.base[1] @ falling

        def sums(weights: Floats) -> Floats:
            low, high = self.sums(weights)
            return np.asarray(np.where(directions >= 0, low, high))

        return Play(least, least, sums)

    def sums(self, weights: Floats) -> Floats:
        """Add up the lowest and the highest corners, under each column of weights."""
        totals = weights.sum(axis=0)[:, None] * self._corners.base[:, None]
        for at, (low, high) in self._corners.blocks(self._rows):
            lows = weights[at].T @ low
            totals[0] += lows
            totals[1] += lows if low is high else weights[at].T @ high
        return np.asarray(totals)


@final
class Memory(Adversary):
    """Plays only points that the oracle has played before: a cheap stand-in for a dear oracle.

    Its minima are too high, so they give valid cuts but not the objective.
    """

    def __init__(self, oracle: BatchOracle, directions: int) -> None:
        self._table = oracle.table
        self._pools = [_PointPool(self._table.features.count) for _ in range(directions)]

    def remember(self, direction: int, rows: Indices, points: Floats) -> None:
        self._pools[direction].add(rows, points)

    def play(self, directions: Floats, thresholds: Floats, flat_above: bool) -> Play:
        least = self._table.times(directions.T)
        chosen = [
            pool.improve(c, values)
            for pool, c, values in zip(self._pools, directions, least.T, strict=True)
        ]

        def sums(weights: Floats) -> Floats:
            weights, totals = weights.copy(), np.zeros(directions.shape)
            for pool, at, shares, total in zip(self._pools, chosen, weights.T, totals, strict=True):
                total += pool.use(at, shares[pool.rows[at]])
                shares[pool.rows[at]] = 0.0
            return np.asarray(totals + self._table.mixed(weights.T))

        return Play(least, least, sums)


@final
class _PointPool:
    """The points remembered against one rival."""

    def __init__(self, features: int) -> None:
        self.rows: Indices = np.empty(0, dtype=np.intp)
        self._points, self._idle = np.empty((0, features)), np.empty(0, dtype=int)

    def add(self, rows: Indices, points: Floats) -> None:
        kept = self._idle < _IDLE_PLAYS
        self.rows, self._points = (
            np.append(self.rows[kept], rows),
            np.vstack([self._points[kept], points]),
        )
        self._idle = np.append(self._idle[kept] + 1, np.zeros(len(rows), dtype=int))

    def improve(self, c: Floats, least: Floats) -> Indices:
        """Lower `least` in place, and return one point for each row that attains it."""
        values = self._points @ c
        np.minimum.at(least, self.rows, values)
        best = np.full(len(least), -1)
        attaining = np.flatnonzero(values == least[self.rows])
        best[self.rows[attaining]] = attaining
        return best[best >= 0]

    def use(self, at: Indices, weights: Floats) -> Floats:
        at, weights = at[weights > 0], weights[weights > 0]
        self._idle[at] = 0
        return np.asarray(weights @ self._points[at])


@final
class OracleAdversary(Adversary):
    """Asks the set's own oracle, so its lower bounds are proven."""

    def __init__(
        self,
        oracle: BatchOracle,
        clock: Clock,
        workspace: Workspace,
        memory: Memory | None = None,
        accuracy: Callable[[], float] = lambda: 0.0,
    ) -> None:
        self._oracle, self._memory, self._accuracy = oracle, memory, accuracy
        self._query = partial(Query, clock=clock, workspace=workspace)

    def play(self, directions: Floats, thresholds: Floats, flat_above: bool) -> Play:
        ask = partial(self._query, flat_above=flat_above, accuracy=self._accuracy())
        results = [
            self._oracle.minimize(ask(c, float(threshold)))
            for c, threshold in zip(directions, thresholds, strict=True)
        ]

        def total(direction: int, weights: Floats) -> Floats:
            if self._memory is None:
                return self._oracle.weighted_sum(results[direction], weights)
            rows = np.flatnonzero(weights)
            points = results[direction].points(rows)
            self._memory.remember(direction, rows, points)
            return np.asarray(weights[rows] @ points)

        return Play(
            np.column_stack([result.lower for result in results]),
            np.column_stack([result.upper for result in results]),
            lambda weights: np.array([total(*pair) for pair in enumerate(weights.T)]),
        )


@final
class OracleBounds(Adversary):
    """The oracle's lower bounds alone, which give the objective. It plays no points."""

    def __init__(self, oracle: BatchOracle) -> None:
        self._oracle = OracleAdversary(oracle, Clock(), Workspace())

    def play(self, directions: Floats, thresholds: Floats, flat_above: bool) -> Play:
        lower = self._oracle.play(directions, thresholds, flat_above).lower
        return Play(lower, np.full(lower.shape, np.inf), lambda _: np.zeros(directions.shape))
