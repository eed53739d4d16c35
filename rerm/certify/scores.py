"""A model's scores in the units of X."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from rerm.certify.model import LinearModel, coarsest, features_of, rounding_of
from rerm.numerics.arrays import Floats
from rerm.oracles.features import Features
from rerm.proofs.margins import Weights


@final
@dataclass(frozen=True)
class Scores(Weights):
    """Weights, with the features that they apply to and the classes that they stand for."""

    features: Features
    classes: NDArray[Any] | None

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
