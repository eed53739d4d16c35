"""What the worst move does to ⟨c, z⟩, where that is a matrix product away or less.

These are shortcuts for `BoxBallSupport.effect`. Unlike it, they take sparse rows as they are.
"""

from abc import ABC, abstractmethod
from functools import partial
from typing import final

import numpy as np
from scipy import sparse

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Matrix
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.oracles.canonical.ball import LpBall
from rerm.oracles.canonical.box import Box
from rerm.oracles.canonical.step_limits import StepLimits
from rerm.oracles.closed_form.support import BoxBallSupport, Effect


class Shortcut(ABC):
    @abstractmethod
    def effect(self, X: Matrix) -> Effect: ...

    @abstractmethod
    def total(self, table: Table, weights: Floats) -> Floats:
        """Return the weighted sum of the worst points, to rounding."""


def shortcut(
    box: Box, budget: LpBall | None, support: BoxBallSupport, c: Floats
) -> Shortcut | None:
    if box.moves_with_x and (budget is None or not budget.radius.varies().any()):
        shared = Shared(box, support, np.zeros((1, len(c))))
        # An endless move is cut to a length that depends on the row.
        return shared if np.isfinite(shared.same.gain).all() else None
    if budget is None and box.is_finite and not box.outer.varying:
        return _Clipped(box, support, c)
    return None


@final
class Shared(Shortcut):
    """Every row makes the move that the origin does."""

    def __init__(self, box: Box, support: BoxBallSupport, origin: Floats) -> None:
        self.same = support.effect(box, origin)
        self._move = partial(support.points, box, origin, np.zeros(1, dtype=bool))

    def effect(self, X: Matrix) -> Effect:
        return self.same

    def total(self, table: Table, weights: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(table.mixed(weights) + weights.sum() * self._move()[0])


@final
class _Clipped(Shortcut):
    """Each feature goes as far as its step, or as the edge of its range."""

    def __init__(self, box: Box, support: BoxBallSupport, c: Floats) -> None:
        pull, direction_error, doubtful, upward = (
            support.pull,
            support.direction_error,
            support.doubtful,
            c < 0,
        )
        self._signs, self._rooms = -np.sign(c), box.inner.rooms(upward)
        self._share = support.blurred_share
        weights = np.stack([pull, direction_error] if self._share is None else [pull])
        self._outer = _Totals(box.outer.rooms(upward), weights)
        self._inner = None if box.inner is box.outer else _Totals(self._rooms, pull[None])
        self._back = _Totals(box.outer.rooms(~upward), doubtful[None]) if doubtful.any() else None

    def effect(self, X: Matrix) -> Effect:
        least, most = self._outer(X)
        reached = least[0] if self._inner is None else self._inner(X)[0][0]
        exposure = most[1] if self._share is None else self._share * most[0]
        if self._back is not None:
            exposure = exposure + self._back(X)[1][0]
        return Effect(most[0], reached, exposure, None)

    def total(self, table: Table, weights: Floats) -> Floats:
        rows, total = np.flatnonzero(weights), np.zeros(table.features.count)
        for span in table.stored_blocks(len(rows)):
            X, own = table.block(rows[span]), weights[rows[span]]
            total += own @ X + self._signs * (own @ self._rooms.of(X))
        if table.storage.is_sparse:
            total += weights.sum() * self._signs * self._rooms.at_zero
        return total


@final
class _Totals:
    """Sums of each row's rooms under nonnegative weights, of shape (sums, features)."""

    def __init__(self, rooms: StepLimits, weights: Floats) -> None:
        self._rooms, self._weights = rooms, weights
        self._at_zero = (weights @ rooms.at_zero)[:, None]

    def __call__(self, X: Matrix) -> tuple[list[Floats], list[Floats]]:
        """Return bounds from below and above, up to the relative rounding of a plain sum."""
        rooms = self._rooms.of(X)
        totals = [rooms @ weights for weights in self._weights]
        if not sparse.issparse(X):
            return totals, totals
        # The stored entries take back part of the room at 0, and that cancels.
        error = 3 * gamma(X.shape[1] + EXTRA_ROUNDINGS) * self._at_zero
        whole = totals + self._at_zero
        return list(np.maximum(whole - error, 0.0)), list(whole + error)
