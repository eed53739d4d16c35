"""A model's scores in the units of X."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from rerm.data.features import Features
from rerm.data.reading import coarsest
from rerm.models.linear import LinearModel, Rounding, features_of, rounding_of
from rerm.numerics.arrays import Floats
from rerm.proofs.pairwise_margin import OverflowGuard, Weights


@final
@dataclass(frozen=True)
class Scores(Weights):
    """Weights, with the features that they apply to and the classes that they stand for."""

    features: Features
    classes: NDArray[Any] | None

    @classmethod
    def of(
        cls,
        model: LinearModel,
        input_precision: Any = np.float64,
        largest_integer: float = math.inf,
    ) -> "Scores":
        """Return a model's scores, given a `Table`'s `precision` and `largest_integer`."""
        rounding = rounding_of(model)
        coef, intercept = np.atleast_2d(model.coef), np.atleast_1d(model.intercept)
        arrays = (coef, intercept, rounding.coef_size, rounding.intercept_size)
        precision = rounding.precision
        if rounding.follows_input:
            precision = coarsest(precision, np.dtype(input_precision))
        return cls(
            **(_against_zero(arrays, 0) if len(coef) == 1 else _named(arrays)),
            roundings=rounding.roundings,
            precision=precision,
            features=features_of(model),
            classes=model.classes,
            weight_rows=len(coef),
            guard=_overflow_guard(rounding, precision, largest_integer),
        )

    def outputs(self) -> list["Scores"]:
        """Return each row of weights by itself, as a regressor's outputs are."""
        if self.weight_rows == 1:
            return [self]
        return [
            replace(self, weight_rows=1, classes=None, **_against_zero(self._arrays(), row))
            for row in range(self.weight_rows)
        ]

    def between(self, own: int, rival: int) -> "Scores":
        """Keep two classes, `own` second."""
        return replace(self, classes=None, **_named(a[[rival, own]] for a in self._arrays()))

    def padded(self, features: Features) -> "Scores":
        """Return the scores over more features, of which the last have no weight."""
        extra = 0, features.count - self.coef.shape[1]
        coef, coef_size = (np.pad(a, ((0, 0), extra)) for a in (self.coef, self.coef_size))
        if (guard := self.guard) is not None:
            guard = replace(guard, coef_size=np.pad(guard.coef_size, extra))
        return replace(self, coef=coef, coef_size=coef_size, features=features, guard=guard)

    def _arrays(self) -> tuple[Floats, ...]:
        return self.coef, self.intercept, self.coef_size, self.intercept_size


def _overflow_guard(
    rounding: Rounding, precision: np.dtype[Any], largest_integer: float
) -> OverflowGuard | None:
    """Return the test  ⟨weights, |z|⟩ + offset < limit / 2  on the values between the steps."""
    bound, width = rounding.intermediate, rounding.coef_size.shape[1]
    if bound is None:
        # A file does not say how large they get, and float16 overflows at everyday sizes.
        is_unsafe = (rounding.follows_input or rounding.roundings > 0) and precision == np.float16
        return OverflowGuard(np.zeros(width), 0.0, 0.0) if is_unsafe else None
    limit = float(np.finfo(precision).max) if precision.itemsize < 8 else math.inf
    limit = min(limit, largest_integer) if bound.multiplies_integers else limit
    if limit == math.inf:
        return None
    # Any unit is sound. A small one caps the terms of the scores, and a large one widens the
    # allowance for rounding, so this one lies midway.
    unit = math.sqrt(max(limit, 1 / float(np.finfo(precision).eps)))
    return OverflowGuard(bound.weights * (unit / limit), bound.offset * (unit / limit), unit / 2)


def _named(arrays: Iterable[Floats]) -> dict[str, Any]:
    names = ("coef", "intercept", "coef_size", "intercept_size")
    return {name: array.astype(float) for name, array in zip(names, arrays, strict=True)}


def _against_zero(arrays: Iterable[Floats], row: int) -> dict[str, Any]:
    """Turn one row of weights into two classes, the first of which scores 0."""
    return _named(np.stack([np.zeros_like(array[row]), array[row]]) for array in arrays)
