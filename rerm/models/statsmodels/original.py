"""A statsmodels result behind the methods by which an imported model is checked."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, final

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from rerm.data.containers import columns_of, names_of
from rerm.models.affine import Affine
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
    names
        The columns that its formula reads, if it has one.
    constant
        Without a formula, the position and value of the column that the rows lack, if any.
    """

    original: Any
    head: Affine
    classes: NDArray[Any] | None
    success: int = 1
    names: tuple[Hashable, ...] | None = None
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
            return np.asarray(self.classes[chances.argmax(axis=1)])
        if np.isnan(chances).any():
            raise ValueError("it predicts NaN")
        succeeds = chances[:, 0] > 0.5
        return np.asarray(self.classes[np.where(succeeds, self.success, 1 - self.success)])

    def _predicted(self, X: Any, **options: str) -> Floats:
        if self.names is not None:
            rows = as_frame(X, self.names)
        elif self.constant is not None:
            rows = np.insert(np.asarray(X), *self.constant, axis=1)
        else:
            rows = np.asarray(X)
        with np.errstate(all="ignore"):
            found = called(self.original.predict, rows, **options)
        return np.asarray(found, dtype=float).reshape(len(rows), -1)


def as_frame(X: Any, names: tuple[Hashable, ...]) -> Any:
    """Return the columns of X that have these `names`, or all of them if it has no names."""
    if (own := names_of(X)) is None:
        return pd.DataFrame(X.toarray() if sparse.issparse(X) else X, columns=list(names))
    columns = dict(zip(own, (column for column, _ in columns_of(X)), strict=True))
    return pd.DataFrame({name: columns[name] for name in names})


def called(function: Any, *arguments: Any, **options: Any) -> Any:
    """Call statsmodels or its formula engine, and raise any refusal as a `ValueError`."""
    try:
        return function(*arguments, **options)
    except MemoryError:
        raise
    except Exception as error:  # each engine has its own classes, and a formula may hold any code
        raise ValueError(" ".join(str(error).split())) from error
