"""The margin of one class over another, and what it must exceed for a row to be robust."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Matrix
from rerm.numerics.feature_map import FeatureMap
from rerm.numerics.rounding import (
    EXTRA_ROUNDINGS,
    TINY,
    add_down,
    add_up,
    exact_dot,
    gamma,
    round_up,
)


@final
@dataclass(frozen=True)
class OverflowGuard:
    """A test that no value between two steps of a model overflows.

    None does at a point z where ⟨coef_size, |z|⟩ + intercept_size < `ceiling`.
    """

    coef_size: Floats
    intercept_size: float
    ceiling: float
    limits_scores: bool = False  # as a softmax does, whose exponentials overflow


@dataclass(frozen=True)
class Weights:
    """The scores `coef @ z + intercept`, a row for each class; one row of weights gets a 0 row.

    A model that votes has a 0 row too, and then a row for each duel. So find two classes' rows with
    `rows_of`, and count the classes with `class_count`.

    Attributes
    ----------
    coef_size, intercept_size
        The sums of the absolute values of the terms that the model really adds up.
    roundings
        How many of those went into `coef` and `intercept`. With none, they are the model's own.
    precision
        The arithmetic that the model is evaluated in.
    guard
        Present if the model has several steps, and some compute in a narrow type.
    feature_map
        Present in a certificate if some features are curves of others.
    voting
        Present if the model votes one against one: its rule for equal votes, as in `voting`.
    """

    coef: Floats
    intercept: Floats
    coef_size: Floats
    intercept_size: Floats
    roundings: int
    precision: np.dtype[Any]
    weight_rows: int
    guard: OverflowGuard | None = field(default=None, kw_only=True)
    feature_map: FeatureMap | None = field(default=None, kw_only=True)
    voting: str | None = field(default=None, kw_only=True)

    @property
    def class_count(self) -> int:
        return len(self.coef) if self.voting is None else classes_with(len(self.coef) - 1)

    def rivals_of(self, own: int) -> Indices:
        return np.delete(np.arange(self.class_count), own)

    def rows_of(self, own: Any, rival: Any) -> tuple[Any, Any]:
        """Return the two rows whose difference is the margin of a class over a rival, or arrays."""
        if self.voting is None:
            return own, rival
        return self._duel_rows[own, rival], self._duel_rows[rival, own]

    @cached_property
    def _duel_rows(self) -> Indices:
        """The row of each pair's duel above the diagonal, and the 0 row elsewhere."""
        rows = np.zeros((self.class_count,) * 2, dtype=np.intp)
        rows[np.triu_indices(len(rows), 1)] = np.arange(1, len(self.coef))
        return rows


def classes_with(duels: int) -> int:
    """Return the most classes K whose K (K − 1) / 2 pairs are no more than these duels."""
    return (1 + math.isqrt(1 + 8 * duels)) // 2


@final
class PairwiseMargin:
    """The margin of one class over one rival: ⟨c, z⟩ + offset, with its rounding errors.

    Let s and s₀ be the pair's two rows of `coef_size` and `intercept_size` added up, d the number
    of features, n the roundings in c and offset, and η the least positive number of the model's
    type.

        γ_fold  = γ(n)                                     c and offset, against the model's own
        γ_total = γ_fold + γ(d + n + 24) in that type      and the model's arithmetic, against exact
        direction_error = γ_total s,       threshold_error = γ_total s₀ + η (Σs + d + 24)

    An oracle returns `least` <= min ⟨c, z⟩, and an `objective_error` that covers
    ⟨direction_error, |z|⟩ on the set. With E = objective_error + threshold_error, robust means

        least + offset − (γ_fold / γ_total) E  >  E,

    and if E / γ_total, which bounds the terms that the model adds up, is too small to overflow.

    Given an array of rivals, `c` and `direction_error` have a row for each, and the methods that
    turn bounds into margins take a column for each.
    """

    def __init__(self, scores: Weights, own: int | Indices, rival: int | Indices) -> None:
        own, rival = scores.rows_of(own, rival)
        self._scores, self._pair, self._width = scores, (own, rival), scores.coef.shape[1]
        with np.errstate(over="ignore"):
            self.c = scores.coef[own] - scores.coef[rival]
            self.offset: Any = scores.intercept[own] - scores.intercept[rival]
            self._coef_size = scores.coef_size[own] + scores.coef_size[rival]
            self._offset_size = scores.intercept_size[own] + scores.intercept_size[rival]
        self._ceiling = float(np.finfo(scores.precision).max) / 2
        if (guard := scores.guard) is not None:
            # `objective_error` bounds these sizes over the set, and so it bounds the guard's too.
            self._coef_size = np.maximum(self._coef_size, guard.coef_size)
            self._offset_size = np.maximum(self._offset_size, guard.intercept_size)
            self._ceiling = min(self._ceiling, guard.ceiling)
        roundings = scores.roundings + 2 * (scores.weight_rows > 1)
        self._fold = gamma(roundings)
        operations = self._width + roundings + EXTRA_ROUNDINGS
        self._total = self._fold + gamma(operations, scores.precision)

    @cached_property
    def direction_error(self) -> Floats:
        with np.errstate(all="ignore"):
            # A weight too small to be scaled must still not count as free of error.
            return np.where(self._coef_size > 0, np.maximum(self._total * self._coef_size, TINY), 0)

    @cached_property
    def threshold_error(self) -> Any:
        smallest = float(np.finfo(self._scores.precision).smallest_subnormal)
        with np.errstate(all="ignore"):
            underflow = (smallest * self._coef_size).sum(axis=-1)
            underflow += smallest * (self._width + EXTRA_ROUNDINGS)
            return self._total * self._offset_size + underflow

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.c).all() and np.isfinite(self.offset).all())

    def errors(self, objective_error: Floats) -> tuple[Floats, Floats]:
        """Return (γ_fold / γ_total) E, and E itself or ∞ if the model may overflow."""
        with np.errstate(all="ignore"):
            error = objective_error + self.threshold_error
            fits = error / self._total < self._ceiling
        return self._folding_error(objective_error), np.where(fits, error, np.inf)

    def lower_from(self, least: Floats, objective_error: Floats) -> tuple[Floats, Floats]:
        """Return the two sides of the test: a lower bound on the margin, and what it must pass."""
        (folding, evaluation), lower = self.errors(objective_error), add_down(least, self.offset)
        return add_down(lower, -folding) if self._fold else lower, evaluation

    def upper_from(self, most: Floats, objective_error: Floats) -> Floats:
        """Turn a bound on ⟨c, z⟩ from above into one on the margin."""
        upper = add_up(most, self.offset)
        return add_up(upper, self._folding_error(objective_error)) if self._fold else upper

    def upper_if_clear(self, value: Floats, objective_error: Floats) -> Floats:
        """Bound the margin where ⟨c, z⟩ was rounded to `value`; inf if its sign is in doubt."""
        with np.errstate(all="ignore"):
            margin = value + self.offset
            # One share is for the product, and the other for the two sums here.
            error = 2 * (objective_error + self.threshold_error) + TINY * self._width
            return np.where((np.abs(margin) > error) & np.isfinite(margin), margin + error, np.inf)

    def upper_at(self, Z: Matrix) -> Floats:
        """Bound the margin at each point from above; exactly, where rounding hides its sign."""
        with np.errstate(all="ignore"):
            value = Z @ self.c + self.offset
            size = abs(Z) @ self._coef_size + self._offset_size
            error = (gamma(self._width + EXTRA_ROUNDINGS) + self._fold) * size + TINY * self._width
            upper = add_up(value, error)
            ambiguous = np.flatnonzero(~(np.abs(value) > error))
        if len(ambiguous) and not self._scores.roundings:
            scores = self._scores
            own, rival = (np.append(scores.coef[k], scores.intercept[k]) for k in self._pair)
            for row in ambiguous:
                z = np.append(Z[row] if isinstance(Z, np.ndarray) else Z[[row]].toarray(), 1.0)
                upper[row] = round_up(exact_dot(own, z) - exact_dot(rival, z))
        return upper

    def _folding_error(self, objective_error: Floats) -> Floats:
        if not self._fold:
            return np.zeros_like(objective_error)
        with np.errstate(all="ignore"):
            folding: Floats = (objective_error + self.threshold_error) * (self._fold / self._total)
        return np.nan_to_num(folding, nan=np.inf)
