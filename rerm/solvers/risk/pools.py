"""The oracle's earlier points, as an adversary that is cheaper than asking the oracle again."""

from typing import final

import numpy as np
from scipy import sparse

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices, Mask, Matrix
from rerm.solvers.risk.adversaries import Adversary, NoAdversary, WorstCase
from rerm.solvers.risk.smoothing import COLD, SmoothedMinima

_MOST_IDLE_QUERIES = 5  # to the oracle, before a point that is never worst is dropped
_MOST_IDLE_ALONE = 100  # the same for a lone row, whose points take little room


@final
class PoolAdversary(Adversary):
    """Chooses among x and the points that it was given, smoothly once it has a temperature.

    Its minima are too high, so they give valid minorants but not the objective.
    """

    def __init__(self, clean: NoAdversary, directions: int) -> None:
        self._clean = clean
        self._pools = [_PointPool(clean.table) for _ in range(directions)]

    def add(self, direction: int, c: Floats, rows: Indices, points: Floats) -> Floats:
        """Take in the points that are lower along c than their rows have. Return by how much."""
        return self._pools[direction].add(c, self._clean.values(c), rows, points)

    def listed(self) -> tuple[Indices, Indices, Floats]:
        """Return the direction and the row of every point, each x included, and the points."""
        X = self._clean.table.dense(slice(None))
        rows = [np.append(np.arange(len(X)), pool.rows) for pool in self._pools]
        Z = np.vstack([part for pool in self._pools for part in (X, pool.dense())])
        return np.repeat(np.arange(len(rows)), [*map(len, rows)]), np.concatenate(rows), Z

    def mark_used(self, is_used: Mask) -> None:
        """Keep some of the points that are `listed`."""
        stop = 0
        for pool in self._pools:
            start = stop + len(self._clean.table)
            stop = start + len(pool.rows)
            pool.idle[is_used[start:stop]] = 0

    def recentre(self, temperature: float) -> None:
        for pool in self._pools:
            pool.minima.recentre(temperature)

    def minimize(self, directions: Floats, thresholds: Floats, flat_above: bool) -> WorstCase:
        least = self._clean.values(directions)
        for pool, c, values in zip(self._pools, directions, least.T, strict=True):
            values[:] = pool.minima(pool.values(c, values))

        def sums(weights: Floats) -> Floats:
            parts = [
                pool.weighted_sum(own) for pool, own in zip(self._pools, weights.T, strict=True)
            ]
            moved, on_x = map(np.array, zip(*parts, strict=True))
            return np.asarray(moved + self._clean.sums(on_x.T))

        return WorstCase(least, least, sums)


@final
class _PointPool:
    """The points against one rival, sorted by row. Each row's run in `minima` starts with x."""

    def __init__(self, table: Table) -> None:
        empty = np.empty((0, table.features.count))
        self._points: Matrix = sparse.csr_array(empty) if table.storage.is_sparse else empty
        self._columns = self._points.T
        self.rows = self._slots = self.idle = np.empty(0, dtype=np.intp)
        self._most_idle = _MOST_IDLE_ALONE if len(table) == 1 else _MOST_IDLE_QUERIES
        self.minima = SmoothedMinima(np.arange(len(table) + 1), np.ones(len(table)), COLD)

    def dense(self) -> Floats:
        return np.asarray(self._points.toarray() if sparse.issparse(self._points) else self._points)

    def values(self, c: Floats, at_x: Floats) -> Floats:
        values = np.empty(len(at_x) + len(self.rows))
        values[self.minima.starts[:-1]], values[self._slots] = at_x, self._points @ c
        return values

    def weighted_sum(self, weights: Floats) -> tuple[Floats, Floats]:
        """Spread the rows' weights as the mixture does. Return the points' sum, and what x gets."""
        shares = weights[self.rows] * self.minima.mixture[self._slots]
        self.idle[shares > 0] = 0
        return self._columns @ shares, weights * self.minima.mixture[self.minima.starts[:-1]]

    def add(self, c: Floats, at_x: Floats, rows: Indices, points: Floats) -> Floats:
        old, kept = self.minima, np.flatnonzero(self.idle < self._most_idle)
        values = self.values(c, at_x)
        values[self._slots[self.idle >= self._most_idle]] = np.inf
        known = np.minimum.reduceat(values, old.starts[:-1])[rows]
        is_new = (gains := known - points @ c) > 1e-14 * np.abs(known)
        owners, fresh = np.append(self.rows[kept], rows[is_new]), np.zeros(is_new.sum(), np.intp)
        order = np.argsort(owners, kind="stable")
        if sparse.issparse(self._points):
            joined = sparse.vstack([self._points[kept], sparse.csr_array(points[is_new])], "csr")
        else:
            joined = np.vstack([self._points[kept], points[is_new]])
        starts = np.append(0, np.cumsum(np.bincount(owners, minlength=len(at_x)) + 1))
        slots, centre = np.arange(len(owners)) + owners[order] + 1, np.empty(starts[-1])
        centre[starts[:-1]] = old.centre[old.starts[:-1]]
        centre[slots] = np.append(old.centre[self._slots[kept]], fresh)[order]
        self.idle = np.append(self.idle[kept] + 1, fresh)[order]
        self._points, self.rows, self._slots = joined[order], owners[order], slots
        self._columns, self.minima = self._points.T, SmoothedMinima(starts, centre, old.temperature)
        return np.asarray(gains)
