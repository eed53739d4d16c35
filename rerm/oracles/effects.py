"""What the worst move does to ⟨c, z⟩, where that is a matrix product away or less.

These are shortcuts for `Descent.effect`. Unlike it, they take sparse rows as they are.
"""

from collections.abc import Callable
from typing import final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Mask, Matrix
from rerm.numerics.rounding import SPARE, gamma
from rerm.oracles.answers import Query
from rerm.oracles.box import Box
from rerm.oracles.budget import Budget
from rerm.oracles.descent import Descent, Effect
from rerm.oracles.rooms import Rooms


def shortcut(
    box: Box, budget: Budget | None, descent: Descent, query: Query
) -> Callable[[Matrix], Effect] | None:
    if box.moves_with_x and (budget is None or not budget.radius.varies().any()):
        shared = descent.effect(box, np.zeros((1, len(query.c))))
        # An endless move is cut to a length that depends on the row.
        return (lambda X: shared) if np.isfinite(shared.gain).all() else None
    if budget is None and box.is_finite and not box.outer.varying:
        return _Clipped(box, descent, query.c < 0)
    return None


@final
class _Clipped:
    """Each feature goes as far as its step, or as the edge of its range."""

    def __init__(self, box: Box, descent: Descent, upward: Mask) -> None:
        pull, blur, doubtful = descent.pull, descent.blur, descent.doubtful
        self._outer = _Totals(box.outer.rooms(upward), np.stack([pull, blur]))
        exact = box.inner is box.outer
        self._inner = None if exact else _Totals(box.inner.rooms(upward), pull[None])
        self._back = _Totals(box.outer.rooms(~upward), doubtful[None]) if doubtful.any() else None

    def __call__(self, X: Matrix) -> Effect:
        least, (gain, exposure) = self._outer(X)
        reached = least[0] if self._inner is None else self._inner(X)[0][0]
        if self._back is not None:
            exposure = exposure + self._back(X)[1][0]
        return Effect(gain, reached, exposure, None)


@final
class _Totals:
    """Sums of each row's rooms under nonnegative weights, of shape (sums, features)."""

    def __init__(self, rooms: Rooms, weights: Floats) -> None:
        self._rooms, self._weights = rooms, weights
        self._at_zero = (weights @ rooms.at_zero)[:, None]

    def __call__(self, X: Matrix) -> tuple[list[Floats], list[Floats]]:
        """Return bounds from below and above, up to the relative rounding of a plain sum."""
        rooms = self._rooms.of(X)
        totals = [rooms @ weights for weights in self._weights]
        if not sparse.issparse(X):
            return totals, totals
        # The stored entries take back part of the room at 0, and that cancels.
        error = 3 * gamma(X.shape[1] + SPARE) * self._at_zero
        whole = totals + self._at_zero
        return list(np.maximum(whole - error, 0.0)), list(whole + error)
