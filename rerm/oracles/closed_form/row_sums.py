"""Every sum over a row's features that the closed form needs, from one reading of the row.

`WorstMove.effect` serves any set, on dense rows. For the two commonest kinds of set, `_SameMove`
and `_CornerMove` take a matrix product or less, and leave sparse rows sparse. On a large X they
read `SweptSums`, where those are quicker.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, final

import numpy as np
from scipy import sparse

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices, Mask, Matrix
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.oracles.canonical.box import Box, RoundedLimits
from rerm.oracles.closed_form.sweeps import SweptSums
from rerm.oracles.closed_form.worst_move import MoveEffect, WorstMove
from rerm.oracles.corners import CornerDistances
from rerm.proofs.box_ball import NO_MULTIPLIERS, BoxBallSupport


@final
class RowSums(NamedTuple):
    value: Floats  # ⟨c, x⟩
    size: Floats  # ⟨|c|, |x|⟩
    error: Floats  # ⟨direction_error, |x|⟩
    effect: MoveEffect


@final
class RowSummation:
    """Sums the rows of a table for one query, in the quickest way that the set allows."""

    def __init__(
        self, table: Table, box: Box, box_of: Callable[[Indices | slice], Box], move: WorstMove
    ) -> None:
        self._table, self._box_of, self._move = table, box_of, move
        self._ratio = _error_ratio(move.support)
        self.shortcut = _shortcut(box, move, self._ratio)
        self.blocks = list(table.dense_blocks() if self.shortcut is None else table.stored_blocks())
        boxes = None if self.shortcut is None or self._ratio is None else self.shortcut.swept_boxes
        self._swept = None if boxes is None else SweptSums.of(table, move.query, boxes)

    def __call__(self, spans: list[slice]) -> RowSums:
        """Sum a run of consecutive `blocks`."""
        rows, ratio = slice(spans[0].start, spans[-1].stop), self._ratio or 0.0
        if self._swept is not None:
            assert self.shortcut is not None
            value, size, *falls = self._swept(rows)
            return RowSums(value, size, ratio * size, self.shortcut.swept_effect(falls))
        count = rows.stop - rows.start
        columns, multipliers = np.empty((6, count)), np.empty((count, 2))
        for span in spans:
            at = slice(span.start - rows.start, span.stop - rows.start)
            multipliers[at] = self._fill(span, columns[:, at])
        value, size, error, decrease, attained, move_error = columns
        error = error if self._ratio is None else ratio * size
        return RowSums(value, size, error, MoveEffect(decrease, attained, move_error, multipliers))

    def _fill(self, span: slice, columns: Floats) -> Floats:
        """Write one block's sums to `columns`, and return its multipliers."""
        table, move, shortcut = self._table, self._move, self.shortcut
        X: Matrix = table.dense(span) if shortcut is None else table.block(span)
        effect = move.effect(self._box_of(span), X) if shortcut is None else shortcut.effect(X)
        columns[3], columns[4], columns[5], multipliers = effect
        columns[0] = X @ move.query.c
        magnitudes = abs(X) if table.storage.extremes[0] < 0 else X
        columns[1] = magnitudes @ move.support.abs_c
        if self._ratio is None:
            columns[2] = magnitudes @ move.support.direction_error
        return multipliers


def _error_ratio(support: BoxBallSupport) -> float | None:
    """Return direction_error / |c|, if that is one number to rounding. It saves a product."""
    error, abs_c = support.direction_error, support.abs_c
    ratio = float((error / abs_c).max(where=abs_c > 0, initial=0.0))
    # Equal ratios differ here by up to four roundings. The greatest is the safe one to take.
    return ratio if (np.abs(ratio * abs_c - error) <= gamma(5) * error).all() else None


@final
class _SameMove:
    """The set is x + B for one B, so every row makes the move that the origin does."""

    def __init__(self, box: Box, move: WorstMove) -> None:
        origin = np.zeros((1, len(move.query.c)))
        self.common = move.effect(box, origin)
        self._move = partial(move.points, box, origin, np.zeros(1, dtype=bool))
        self.multipliers = self.common.multipliers
        self.swept_boxes: list[RoundedLimits] = []

    def effect(self, X: Matrix) -> MoveEffect:
        return self.common

    def swept_effect(self, falls: list[Floats]) -> MoveEffect:
        return self.common

    def weighted_sum(self, table: Table, weights: Floats) -> Floats:
        """Return `weights @ points`, to rounding."""
        with np.errstate(all="ignore"):
            return np.asarray(table.weighted_sum(weights) + weights.sum() * self._move()[0])


@final
class _CornerMove:
    """The set is a finite box with constant limits, so each row moves to one of its corners.

    Attributes
    ----------
    swept_boxes
        The limits whose supports are all that `swept_effect` needs; None if it would need more.
    """

    multipliers = NO_MULTIPLIERS

    def __init__(self, box: Box, move: WorstMove, error_ratio: float | None) -> None:
        support, self._ratio = move.support, error_ratio
        self._signs, upward, abs_c = -np.sign(move.query.c), support.upward, support.abs_c
        rates = [abs_c, support.direction_error] if error_ratio is None else [abs_c]
        self._outer = _CornerSupport(box.outer, upward, rates)
        self._inner, self._opposite = self._outer, None
        if box.inner is not box.outer:
            self._inner = _CornerSupport(box.inner, upward, [abs_c])
        if support.sign_error.any():
            self._opposite = _CornerSupport(box.outer, ~upward, [support.sign_error])
        boxes = [box.outer] if box.inner is box.outer else [box.outer, box.inner]
        self.swept_boxes = boxes if error_ratio is not None and self._opposite is None else None

    def effect(self, X: Matrix) -> MoveEffect:
        low, high = self._outer.bounds(X)
        attained = low[0] if self._inner is self._outer else self._inner.bounds(X)[0][0]
        error = high[1] if self._ratio is None else self._ratio * high[0]
        if self._opposite is not None:
            error = error + self._opposite.bounds(X)[1][0]
        return MoveEffect(high[0], attained, error, self.multipliers)

    def swept_effect(self, falls: list[Floats]) -> MoveEffect:
        """Return the `effect`, given the support of each of the `swept_boxes`."""
        assert self._ratio is not None
        return MoveEffect(falls[0], falls[-1], self._ratio * falls[0], self.multipliers)

    def weighted_sum(self, table: Table, weights: Floats) -> Floats:
        """Return `weights @ points`, to rounding."""
        rows, total = np.flatnonzero(weights), np.zeros(table.features.count)
        for span in table.stored_blocks(len(rows)):
            X, own = table.block(rows[span]), weights[rows[span]]
            total += own @ X + self._signs * (own @ self._inner.distances(X))
        if table.storage.is_sparse:
            total += weights.sum() * self._signs * self._inner.distances.at_zero
        return total


@final
class _CornerSupport:
    """`box_support` for finite, constant limits and a few vectors of rates, on any kind of rows."""

    def __init__(self, limits: RoundedLimits, upward: Mask, rates: list[Floats]) -> None:
        self.distances, self._rates = CornerDistances.of(limits, upward), rates
        self._at_zero = (np.stack(rates) @ self.distances.at_zero)[:, None]

    def bounds(self, X: Matrix) -> tuple[list[Floats], list[Floats]]:
        """Bound each support from below and above, up to the relative rounding of a plain sum."""
        distances = self.distances(X)
        totals = [distances @ rates for rates in self._rates]
        if not sparse.issparse(X):
            return totals, totals
        # The stored entries correct the support at x = 0, and the two can cancel.
        error = 3 * gamma(X.shape[1] + EXTRA_ROUNDINGS) * self._at_zero
        corrected = totals + self._at_zero
        return list(np.maximum(corrected - error, 0.0)), list(corrected + error)


def _shortcut(box: Box, move: WorstMove, ratio: float | None) -> _SameMove | _CornerMove | None:
    if box.is_translation_invariant and (move.ball is None or not move.ball.radius.varies().any()):
        same = _SameMove(box, move)
        # An infinite move is cut to a length that depends on the row.
        return same if np.isfinite(same.common.decrease).all() else None
    if move.ball is None and box.is_finite and not box.outer.varying:
        return _CornerMove(box, move, ratio)
    return None
