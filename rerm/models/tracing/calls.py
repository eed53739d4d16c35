"""Calling a fitted step on values of our own choosing."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from rerm.numerics.arrays import Sparse

REFUSALS = (LookupError, TypeError, ValueError)  # what a step raises for a cell that it rejects


def as_frame(columns: Sequence[Any], names: Any) -> Any:
    """Put arrays side by side, each in its own type."""
    frame = pd.DataFrame({j: pd.Series(part, dtype=part.dtype) for j, part in enumerate(columns)})
    return frame if names is None else frame.set_axis(list(names), axis=1)


def quietly(method: Any, rows: Any) -> Any:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return method(rows)


def call_step(step: Any, columns: Sequence[Any]) -> Sparse:
    """Return a step's outputs for these columns of inputs."""
    found = quietly(step.transform, as_frame(columns, getattr(step, "feature_names_in_", None)))
    return sparse.csc_array(found if sparse.issparse(found) else np.asarray(found, dtype=float))
