"""Things that are passed for numbers by mistake, and the call that does the job for each."""

import os
from typing import Any

import numpy as np

from rerm.errors import InputError

TRAINING_ADVICE = (
    "To choose weights that withstand a threat, use rerm.RobustClassifier, rerm.RobustRegressor or "
    "rerm.find_separator."
)


def require_no_cvxpy(name: str, given: Any, advice: str = "") -> None:
    """Refuse a CVXPY variable, parameter, expression or objective, alone or in a list."""
    is_list = isinstance(given, list | tuple) or (
        isinstance(given, np.ndarray) and given.dtype == object and given.ndim > 0
    )
    # Importing CVXPY takes a second, so its objects are known by a method that they all have.
    if any(hasattr(kind, "is_dcp") for kind in set(map(type, given if is_list else [given]))):
        raise InputError(
            f"{name} must be numbers, and not a CVXPY expression. If it has a value, as after a "
            f"solve, pass its `.value`. {advice}".strip()
        )


def require_no_model(name: str, given: Any, advice: str) -> None:
    """Refuse an estimator or a model of any library, and the name of a model's file."""
    if isinstance(given, str | os.PathLike):
        raise InputError(
            f"{name} must be numbers, and not {given!r:.60}. To read a model from a file, use "
            "rerm.load_model(path)."
        )
    if callable(getattr(given, "predict", None)) or callable(getattr(given, "fit", None)):
        kind = given if isinstance(given, type) else type(given)
        raise InputError(f"{name} must be numbers, and not a model ({kind.__name__}). {advice}")


def is_weights_and_intercept(given: Any) -> bool:
    """Say whether this is a model as a tuple, which no array can be."""
    if not isinstance(given, tuple) or len(given) != 2:
        return False
    try:
        return np.ndim(given[0]) > np.ndim(given[1])
    except ValueError:  # a part is ragged
        return False
