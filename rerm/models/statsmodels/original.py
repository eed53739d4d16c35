"""A statsmodels result behind the methods by which an imported model is checked."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from rerm.models.affine import Affine
from rerm.models.statsmodels.frames import FormulaColumns
from rerm.models.statsmodels.integers import IntegerSteps
from rerm.numerics.arrays import Floats

REGRESSIONS = ("OLS", "WLS", "GLS", "GLSAR", "QuantReg", "RLM")  # which have no link


@final
@dataclass(frozen=True, eq=False)
class Original:
    """Takes rows with the imported model's columns, and gives what the result itself predicts.

    Attributes
    ----------
    head
        The map from its linear predictors to the scores.
    classes
        None for a regressor, whose predictions here are its linear predictors.
    success
        With two classes, the position of the one whose probability it predicts.
    columns
        Those that its formula reads, if it has one.
    integer_steps
        For some of them, what each curve of the formula computes in the column's integer type.
    constant
        Without a formula, the position and value of the column that the rows lack, if any.
    """

    original: Any
    head: Affine
    classes: NDArray[Any] | None
    success: int = 1
    columns: FormulaColumns | None = None
    integer_steps: Mapping[Hashable, list[IntegerSteps]] = field(default_factory=dict)
    constant: tuple[int, float] | None = None

    def decision_function(self, X: Any) -> Floats:
        is_plain = type(self.original.model).__name__ in REGRESSIONS
        linear = self._predicted(X, **({} if is_plain else {"which": "linear"}))
        return np.asarray(linear @ self.head.matrix.T + self.head.offset)

    def predict(self, X: Any) -> NDArray[Any]:
        if self.classes is None:
            return self.decision_function(X)
        chances = self._predicted(X)
        if chances.shape[1] > 1:
            if (overflows := np.isnan(chances.sum(axis=1, keepdims=True))).any():  # exp, past 709
                chances = np.where(overflows, self.decision_function(X), chances)
            return np.asarray(self.classes[chances.argmax(axis=1)])
        if np.isnan(chances).any():
            raise ValueError("it predicts NaN")
        succeeds = chances[:, 0] > 0.5
        return np.asarray(self.classes[np.where(succeeds, self.success, 1 - self.success)])

    def _predicted(self, X: Any, **options: str) -> Floats:
        if self.columns is not None:
            return self.columns.evaluate(partial(self._own_predictions, **options), X)
        rows = np.asarray(X)
        if self.constant is not None:
            rows = np.insert(rows, *self.constant, axis=1)
        return self._own_predictions(rows, **options)

    def _own_predictions(self, rows: Any, **options: str) -> Floats:
        with np.errstate(all="ignore"):
            found = called(self.original.predict, rows, **options)
        return np.asarray(found, dtype=float).reshape(len(rows), -1)


def called(function: Any, *arguments: Any, **options: Any) -> Any:
    """Call statsmodels or its formula engine, and raise any refusal as a `ValueError`."""
    try:
        return function(*arguments, **options)
    except MemoryError:
        raise
    except Exception as error:  # each engine has its own classes, and a formula may hold any code
        raise ValueError(" ".join(str(error).split())) from error
