"""A model's scores in the units of X, with what rounding may do to them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from rerm.certify.model import LinearModel, coarsest, features_of, rounding_of
from rerm.numerics.arrays import Floats
from rerm.numerics.rounding import SPARE, TINY, add_up, exact_dot, gamma, round_up
from rerm.oracles.features import Features


@final
@dataclass(frozen=True)
class Scores:
    """The scores `coef @ z + intercept`, a row for each class; one row of weights gets a 0 row.

    Attributes
    ----------
    coef_size, intercept_size
        The sums of the absolute values of the terms that the model really adds up.
    roundings
        How many of those went into `coef` and `intercept`. With none, they are the model's own.
    precision
        The arithmetic that the model is evaluated in.
    """

    coef: Floats
    intercept: Floats
    coef_size: Floats
    intercept_size: Floats
    roundings: int
    precision: np.dtype[Any]
    features: Features
    classes: NDArray[Any] | None
    weight_rows: int

    @classmethod
    def of(cls, model: LinearModel, input_precision: Any = np.float64) -> "Scores":
        """Return a model's scores, for rows that come in `input_precision`."""
        rounding = rounding_of(model)
        coef, intercept = np.atleast_2d(model.coef), np.atleast_1d(model.intercept)
        arrays = (coef, intercept, rounding.coef_size, rounding.intercept_size)
        precision = rounding.precision
        if rounding.follows_input:
            precision = coarsest(precision, np.dtype(input_precision))
        return cls(
            **(_after_zeros(arrays, 0) if len(coef) == 1 else _named(arrays)),
            roundings=rounding.roundings,
            precision=precision,
            features=features_of(model),
            classes=model.classes,
            weight_rows=len(coef),
        )

    def outputs(self) -> list["Scores"]:
        """Return each row of weights by itself, as a regressor's outputs are."""
        if self.weight_rows == 1:
            return [self]
        return [
            replace(self, weight_rows=1, classes=None, **_after_zeros(self._arrays(), row))
            for row in range(self.weight_rows)
        ]

    def between(self, own: int, rival: int, extra_features: int = 0) -> "Scores":
        """Keep two classes, `own` second, and add features that have no weight."""
        coef, intercept, coef_size, intercept_size = (a[[rival, own]] for a in self._arrays())
        coef, coef_size = (np.pad(a, ((0, 0), (0, extra_features))) for a in (coef, coef_size))
        arrays = _named((coef, intercept, coef_size, intercept_size))
        return replace(self, features=Features(coef.shape[1]), classes=None, **arrays)

    def _arrays(self) -> tuple[Floats, ...]:
        return self.coef, self.intercept, self.coef_size, self.intercept_size


def _named(arrays: Iterable[Floats]) -> dict[str, Any]:
    names = ("coef", "intercept", "coef_size", "intercept_size")
    return {name: array.astype(float) for name, array in zip(names, arrays, strict=True)}


def _after_zeros(arrays: Iterable[Floats], row: int) -> dict[str, Any]:
    return _named(np.stack([np.zeros_like(array[row]), array[row]]) for array in arrays)


@final
class Contest:
    """The margin of one class over one rival: ⟨c, z⟩ + offset."""

    def __init__(self, scores: Scores, own: int, rival: int) -> None:
        self._scores, self._pair = scores, [own, rival]
        with np.errstate(over="ignore"):
            self.c = scores.coef[own] - scores.coef[rival]
            self.offset = float(scores.intercept[own] - scores.intercept[rival])
            self._coef_size = scores.coef_size[self._pair].sum(axis=0)
            self._offset_size = float(scores.intercept_size[self._pair].sum())
        # How far c and offset are from the model's, and then its arithmetic from exact.
        roundings = scores.roundings + 2 * (scores.weight_rows > 1)
        self._fold = gamma(roundings)
        self._total = self._fold + gamma(len(self.c) + roundings + SPARE, scores.precision)

    @cached_property
    def blur(self) -> Floats:
        with np.errstate(all="ignore"):
            # A weight too small to be scaled must still not count as free of error.
            return np.where(self._coef_size > 0, np.maximum(self._total * self._coef_size, TINY), 0)

    @cached_property
    def cushion(self) -> float:
        smallest = float(np.finfo(self._scores.precision).smallest_subnormal)
        with np.errstate(all="ignore"):
            underflow = (smallest * self._coef_size).sum() + smallest * (len(self.c) + SPARE)
        return float(self._total * self._offset_size + underflow)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.c).all() and np.isfinite(self.offset))

    def errors(self, slack: Floats) -> tuple[Floats, Floats]:
        """Split an oracle's `slack` into the error of c and offset, and that of evaluation."""
        with np.errstate(all="ignore"):
            error = slack + self.cushion
            fits = error / self._total < np.finfo(self._scores.precision).max / 2
            folding = error * (self._fold / self._total) if self._fold else np.zeros_like(error)
        return np.nan_to_num(folding, nan=np.inf), np.where(fits, error, np.inf)

    def upper_at(self, Z: Floats) -> Floats:
        """Bound the margin at each point from above; exactly, where rounding hides its sign."""
        with np.errstate(all="ignore"):
            value = Z @ self.c + self.offset
            size = np.abs(Z) @ self._coef_size + self._offset_size
            error = (gamma(len(self.c) + SPARE) + self._fold) * size + TINY * len(self.c)
            upper = add_up(value, error)
            doubtful = np.flatnonzero(~(np.abs(value) > error))
        if not self._scores.roundings:
            own, rival = np.column_stack([self._scores.coef, self._scores.intercept])[self._pair]
            for row in doubtful:
                z = np.append(Z[row], 1.0)
                upper[row] = round_up(exact_dot(own, z) - exact_dot(rival, z))
        return upper
