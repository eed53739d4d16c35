"""Ways to solve the inner problem: to find the worst points of the rows of one class."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias, final

import numpy as np

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.norms import norm
from rerm.oracles.corners import Corners
from rerm.oracles.interface import BatchOracle
from rerm.oracles.query import Query, Workspace
from rerm.runtime.clock import Clock

# Gives the lengths of some rows, or the sizes of their entries, and the slopes; maybe smoothed.
Magnitude: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]
# Is told a direction's number, the direction, some rows, and their worst points along it.
PointListener: TypeAlias = Callable[[int, Floats, Indices, Floats], object]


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
    """Leaves every row where it is. Other adversaries build on its `values` and `sums`.

    Rows that are few enough are read once, so that each product need not gather them again.
    """

    def __init__(self, table: Table) -> None:
        self.table, self._rows = table, None
        if table.is_small or len(table) <= table.storage.block_rows:
            self._rows = (table.dense if len(table) == 1 else table.block)(slice(None))
            self._columns = self._rows.T

    def values(self, directions: Floats) -> Floats:
        rows = self._rows
        return np.asarray(self.table.times(directions.T) if rows is None else rows @ directions.T)

    def sums(self, weights: Floats) -> Floats:
        if self._rows is None:
            return self.table.weighted_sum(weights.T)
        is_dense = isinstance(self._rows, np.ndarray)
        return np.asarray(weights.T @ self._rows if is_dense else (self._columns @ weights).T)

    def minimize(self, directions: Floats, thresholds: Floats, flat_above: bool) -> WorstCase:
        values = self.values(directions)
        return WorstCase(values, values, self.sums)


@final
class ShiftAdversary(Adversary):
    """For sets x + B: every row makes the move that another adversary finds for the first row."""

    def __init__(self, clean: NoAdversary, of_first_row: Adversary) -> None:
        self._clean, self._of_first_row = clean, of_first_row
        self._first = clean.table.dense(np.zeros(1, dtype=np.intp))[0]

    def minimize(self, directions: Floats, thresholds: Floats, flat_above: bool) -> WorstCase:
        values = self._clean.values(directions)
        values = values - values[0]
        # If B is unbounded, the one move must take even the highest row below the threshold.
        first = self._of_first_row.minimize(directions, thresholds - values.max(axis=0), False)

        def sums(weights: Floats) -> Floats:
            totals = weights.sum(axis=0, keepdims=True)
            moves = first.sums(totals) - totals.T * self._first
            return np.asarray(self._clean.sums(weights) + moves)

        return WorstCase(values + first.lower, values + first.upper, sums)


def _length(vectors: Floats) -> tuple[Floats, Floats]:
    lengths = norm(vectors)[:, None]
    return lengths, vectors / np.where(lengths > 0, lengths, 1.0)


@final
class EllipsoidAdversary(Adversary):
    """For the sets {x + axes · u : ‖u‖₂ <= 1}: the minimum is ⟨c, x⟩ − ‖axes · c‖₂."""

    def __init__(self, clean: NoAdversary, axes: Floats, length: Magnitude = _length) -> None:
        self._clean, self._axes, self._length = clean, axes, length

    def minimize(self, directions: Floats, thresholds: Floats, flat_above: bool) -> WorstCase:
        lengths, slopes = self._length(directions * self._axes)
        least = self._clean.values(directions) - lengths.T

        def sums(weights: Floats) -> Floats:
            moves = weights.sum(axis=0)[:, None] * self._axes * slopes
            return np.asarray(self._clean.sums(weights) - moves)

        return WorstCase(least, least, sums)


def _absolute_value(directions: Floats) -> tuple[Floats, Floats]:
    return np.abs(directions), np.where(directions >= 0, 1.0, -1.0)


@final
class CornerAdversary(Adversary):
    """For boxes: the minimum is ⟨low, c + |c|⟩/2 + ⟨high, c − |c|⟩/2, two matrix products."""

    def __init__(
        self, corners: Corners, rows: slice, absolute_value: Magnitude = _absolute_value
    ) -> None:
        self._corners, self._rows, self._absolute_value = corners, rows, absolute_value

    def minimize(self, directions: Floats, thresholds: Floats, flat_above: bool) -> WorstCase:
        sizes, signs = self._absolute_value(directions)
        rising, falling = (directions + sizes).T / 2, (directions - sizes).T / 2
        least = np.empty((self._rows.stop - self._rows.start, len(directions)))
        for at, (low, high) in self._corners.blocks(self._rows):
            least[at] = low @ directions.T if low is high else low @ rising + high @ falling
        least += self._corners.base[0] @ rising + self._corners.base[1] @ falling

        def sums(weights: Floats) -> Floats:
            low, high = self.sums(weights)
            return np.asarray((low * (1 + signs) + high * (1 - signs)) / 2)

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
@dataclass(frozen=True)
class OracleAdversary(Adversary):
    """Asks the set's own oracle, and takes its lower bounds as given, checked or not.

    The points that it uses go to the `listener`, and `accuracy` gives that of each `Query`.
    """

    oracle: BatchOracle
    clock: Clock
    workspace: Workspace
    listener: PointListener | None = None
    accuracy: Callable[[], float] = lambda: 0.0

    def minimize(self, directions: Floats, thresholds: Floats, flat_above: bool) -> WorstCase:
        query = partial(Query, clock=self.clock, workspace=self.workspace, accuracy=self.accuracy())
        results = [
            self.oracle.minimize(query(c, float(threshold), flat_above=flat_above))
            for c, threshold in zip(directions, thresholds, strict=True)
        ]

        def total(direction: int, weights: Floats) -> Floats:
            if self.listener is None:
                return self.oracle.weighted_sum(results[direction], weights)
            rows = np.flatnonzero(weights)
            points = results[direction].points(rows)
            self.listener(direction, directions[direction], rows, points)
            return np.asarray(weights[rows] @ points)

        return WorstCase(
            np.column_stack([result.lower for result in results]),
            np.column_stack([result.upper for result in results]),
            lambda weights: np.array([total(*pair) for pair in enumerate(weights.T)]),
        )
