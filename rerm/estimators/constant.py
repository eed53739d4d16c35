"""The warning for a classifier that gives every training row the same class."""

import warnings
from typing import Any

from numpy.typing import NDArray

from rerm.compatibility import public
from rerm.numerics.arrays import Indices


@public
class ConstantModelWarning(UserWarning):
    """The fitted classifier predicts one class for every training row."""


def warn_if_constant(
    predicted: Indices, classes: NDArray[Any], remedy: str, *, stacklevel: int = 3
) -> None:
    """Warn if `predicted`, the positions in `classes` given to the training rows, are all alike.

    The default `stacklevel` points at the user's line, if `fit` itself calls this.
    """
    if len(predicted) and (predicted == predicted[0]).all():
        warnings.warn(
            f"The fitted model is constant: it predicts {classes.tolist()[predicted[0]]!r} for "
            f"every training row. {remedy}",
            ConstantModelWarning,
            stacklevel=stacklevel,
        )
