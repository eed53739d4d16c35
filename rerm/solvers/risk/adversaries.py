"""Ways to solve the inner problem: to find the worst points of the rows of one class."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, final

import numpy as np

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices
from rerm.oracles.corners import Corners
from rerm.oracles.interface import BatchOracle
from rerm.oracles.query import Query, Workspace
from rerm.runtime.clock import Clock

_MOST_IDLE_QUERIES = 5  # to the oracle, before a pooled point that is never worst is dropped


class WorstCase(NamedTuple):
    """The minima of ⟨c, z⟩ for several directions c, as arrays of shape (rows, directions).

    `upper` is attained by allowed points, and `sums(weights)` adds those up for each direction.
    """

    lower: Floats
    upper: Floats
    sums: Callable[[Floats], Floats]


class Adversary(ABC):
    @abstractmethod
    def minimize(self, directions: Floats, thresholds: Floats, flat_above: bool) -> WorstCase:
        """Minimise along each row of `directions`. The other arguments are as in `Query`."""


@final
class NoAdversary(Adversary):
    """Leaves every row where it is."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def minimize(self, directions: Floats, thresholds: Floats, flat_above: bool) -> WorstCase:
        values = self._table.times(directions.T)
        return WorstCase(
            values, values, lambda weights: np.asarray(self._table.weighted_sum(weights.T))
        )


@final
class CornerAdversary(Adversary):
    """For boxes: the worst point is a corner, so all minima are two matrix products."""

    def __init__(self, corners: Corners, rows: Indices) -> None:
        self._corners, self._rows = corners, slice(int(rows[0]), int(rows[-1]) + 1)

    def minimize(self, directions: Floats, thresholds: Floats, flat_above: bool) -> WorstCase:
        rising, falling = np.maximum(directions, 0).T, np.minimum(directions, 0).T
        least = np.empty((self._rows.stop - self._rows.start, len(directions)))
        for at, (low, high) in self._corners.blocks(self._rows):
            least[at] = low @ directions.T if low is high else low @ rising + high @ falling
        least += self._corners.base[0] @ rising + self._corners.base[1] @ falling

        def sums(weights: Floats) -> Floats:
            low, high = self.sums(weights)
            return np.asarray(np.where(directions >= 0, low, high))

        return WorstCase(least, least, sums)

    def sums(self, weights: Floats) -> Floats:
        """Add up the lowest and the highest corners, under each column of weights."""
        totals = weights.sum(axis=0)[:, None] * self._corners.base[:, None]
        for at, (low, high) in self._corners.blocks(self._rows):
            lows = weights[at].T @ low
            totals[0] += lows
            totals[1] += lows if low is high else weights[at].T @ high
        return np.asarray(totals)


@final
class PoolAdversary(Adversary):
    """Chooses among x and the oracle's earlier points, which is cheaper than asking it again.

    Its minima are too high, so they give valid cuts but not the objective.
    """

    def __init__(self, table: Table, directions: int) -> None:
        self._table = table
        self.pools = [_PointPool(table.features.count) for _ in range(directions)]

    def minimize(self, directions: Floats, thresholds: Floats, flat_above: bool) -> WorstCase:
        least = self._table.times(directions.T)
        chosen = [
            pool.improve(c, values)
            for pool, c, values in zip(self.pools, directions, least.T, strict=True)
        ]

        def sums(weights: Floats) -> Floats:
            weights, totals = weights.copy(), np.zeros(directions.shape)
            for pool, at, shares, total in zip(self.pools, chosen, weights.T, totals, strict=True):
                total += pool.weighted_sum(at, shares[pool.rows[at]])
                shares[pool.rows[at]] = 0.0
            return np.asarray(totals + self._table.weighted_sum(weights.T))

        return WorstCase(least, least, sums)


@final
class _PointPool:
    """The oracle's earlier points against one rival, with the rows that they belong to."""

    def __init__(self, features: int) -> None:
        self.rows: Indices = np.empty(0, dtype=np.intp)
        self._points, self._idle = np.empty((0, features)), np.empty(0, dtype=int)

    def add(self, rows: Indices, points: Floats) -> None:
        kept = self._idle < _MOST_IDLE_QUERIES
        self.rows = np.append(self.rows[kept], rows)
        self._points = np.vstack([self._points[kept], points])
        self._idle = np.append(self._idle[kept] + 1, np.zeros(len(rows), dtype=int))

    def improve(self, c: Floats, least: Floats) -> Indices:
        """Lower `least` in place, and return one point for each row that attains it."""
        values = self._points @ c
        np.minimum.at(least, self.rows, values)
        best = np.full(len(least), -1)
        attaining = np.flatnonzero(values == least[self.rows])
        best[self.rows[attaining]] = attaining
        return best[best >= 0]

    def weighted_sum(self, at: Indices, weights: Floats) -> Floats:
        at, weights = at[weights > 0], weights[weights > 0]
        self._idle[at] = 0
        return np.asarray(weights @ self._points[at])


@final
@dataclass(frozen=True)
class OracleAdversary(Adversary):
    """Asks the set's own oracle, and takes its lower bounds as given, checked or not.

    The points that it uses go to `pool`, and `accuracy` gives that of each `Query`.
    """

    oracle: BatchOracle
    clock: Clock
    workspace: Workspace
    pool: PoolAdversary | None = None
    accuracy: Callable[[], float] = lambda: 0.0

    def minimize(self, directions: Floats, thresholds: Floats, flat_above: bool) -> WorstCase:
        query = partial(Query, clock=self.clock, workspace=self.workspace, accuracy=self.accuracy())
        results = [
            self.oracle.minimize(query(c, float(threshold), flat_above=flat_above))
            for c, threshold in zip(directions, thresholds, strict=True)
        ]

        def total(direction: int, weights: Floats) -> Floats:
            if self.pool is None:
                return self.oracle.weighted_sum(results[direction], weights)
            rows = np.flatnonzero(weights)
            points = results[direction].points(rows)
            self.pool.pools[direction].add(rows, points)
            return np.asarray(weights[rows] @ points)

        return WorstCase(
            np.column_stack([result.lower for result in results]),
            np.column_stack([result.upper for result in results]),
            lambda weights: np.array([total(*pair) for pair in enumerate(weights.T)]),
        )
