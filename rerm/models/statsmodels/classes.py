"""The labels that a statsmodels classifier's probabilities stand for."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rerm.errors import InputError


def binary_classes(model: Any) -> tuple[NDArray[Any], int]:
    """Return the two classes, and the position of the one whose probability is predicted.

    Of a response with two columns, as a formula makes of text or booleans, that is the first.
    """
    response = model.data.orig_endog
    if np.ndim(response) < 2 or np.shape(response)[1] == 1:
        return np.array([0, 1]), 1
    names = list(getattr(response, "columns", ()))
    if not hasattr(model, "formula"):
        are_labels = set(names) == {0, 1} and not isinstance(response.columns, pd.RangeIndex)
        return np.array(names if are_labels else [1, 0]), 0
    levels = [re.fullmatch(r"(?:C\()?(.+?)\)?\[(?:T\.)?(.*)\]", name, re.DOTALL) for name in names]
    if not any(levels):
        return np.array([1, 0]), 0  # counts of successes and failures
    return np.array([_level(model.data.frame, level, names) for level in levels]), 0


def _level(frame: Any, column: re.Match[str] | None, names: list[str]) -> Any:
    if column is not None and column[1] in frame and len(names) == 2:
        for level in pd.Series(frame[column[1]]).unique().tolist():
            if str(level) == column[2]:
                return level
    raise InputError(
        f"The formula's response has the columns {names}, whose labels cannot be told. Make it "
        "one column of 0 and 1, and fit again."
    )


def multinomial_classes(model: Any) -> NDArray[Any]:
    """Return an MNLogit's classes in its own order. The first is its reference class."""
    if (response := model.data.orig_endog) is None:
        raise InputError(
            "This MNLogit has lost its labels to remove_data(). Pass a result that has its data, "
            "or share one without them by rerm.AdditiveModel(result).save(path)."
        )
    if np.ndim(response) == 2 and np.shape(response)[1] > 1:
        return np.array(list(getattr(response, "columns", range(np.shape(response)[1]))))
    column = response.iloc[:, 0] if isinstance(response, pd.DataFrame) else response
    column = column if isinstance(column, pd.Series) else np.ravel(column)
    return np.array(pd.Categorical(column).categories.tolist())
