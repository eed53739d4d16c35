"""The warning for a classifier that gives every training row the same class."""

import math
from typing import Any

from numpy.typing import NDArray
from scipy import special

from rerm.compatibility import public
from rerm.numerics.arrays import Floats, Indices


@public
class ConstantModelWarning(UserWarning):
    """The fitted classifier predicts one class for every training row, or does no better."""


def constant_symptom(predicted: Indices, classes: NDArray[Any]) -> str:
    """Return a sentence that says so if all the predictions are alike, and else nothing."""
    if not len(predicted) or (predicted != predicted[0]).any():
        return ""
    label = classes.tolist()[predicted[0]]
    return f"The fitted model is constant: it predicts {label!r} for every training row."


def least_constant_risk(loss: str, shares: Floats, fit_intercept: bool) -> float:
    """Return the least mean loss of a model with no weights, given each class's share of the rows.

    The logistic loss is least at the classes' entropy. The hinges favour a class only if its share
    p is above a half, and then give it the margin 1, or 2p − 1 if they are squared.
    """
    if not fit_intercept:
        return math.log(len(shares)) if loss == "logistic" else 1.0
    if loss == "logistic":
        return float(special.entr(shares).sum())
    most = max(float(shares.max()), 0.5)
    return 2 * (1 - most) if loss == "hinge" else 4 * most * (1 - most)
