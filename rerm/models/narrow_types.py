"""Columns of types in which a pipeline computes with less than float64."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rerm.data.cells import Cells
from rerm.data.reading import coarsest, precision_of
from rerm.errors import InputError
from rerm.models.additive import AdditiveForm
from rerm.models.basis import with_error_curve
from rerm.models.linear import rounding_of
from rerm.models.statsmodels.integers import largest_safe
from rerm.models.statsmodels.original import Original
from rerm.numerics.curves import BOX_COX
from rerm.numerics.piecewise import Piecewise, constant

_WRAPPED = 1e250  # its rounding error outweighs any margin, and sums of it are still finite


def precision_of_cells(model: AdditiveForm, cells: Cells) -> np.dtype[Any]:
    """Return the coarsest type that the rows can make a model compute in."""
    takes_logs = (model.curves.links == BOX_COX).any(axis=1)
    # NumPy takes the logarithm of 8-bit integers in float16, and of 16-bit ones in float32.
    logged = {cells.types[j] for j in model.sources[model.curves.owners[takes_logs]].tolist()}
    promoted = [np.result_type(kind, np.float16) for kind in logged if kind.kind in "biu"]
    return coarsest(*map(precision_of, {*cells.types, *promoted}))


def safe_integers(model: AdditiveForm, cells: Cells) -> dict[int, float]:
    """Return the size past which a formula may wrap each column around. Refuse cells beyond it."""
    if not isinstance(model.estimator, Original):
        return {}
    sizes = {}
    for name, curves in model.estimator.integer_steps.items():
        position = (model.feature_names or ()).index(name)
        if (kind := cells.types[position]).kind in "biu":
            sizes[position] = min(largest_safe(steps, kind) for steps in curves)
            cause = (
                f", and the formula computes with it in {kind}, where it may wrap around. Convert "
                "the column to float64, for the model and for rerm."
            )
            cells.require(np.abs(cells.column(position)) < sizes[position], position, cause)
    return sizes


def with_wrap_errors(model: AdditiveForm, sizes: Mapping[int, float]) -> AdditiveForm:
    """Return the model, with an error that no margin clears where a column passes its size."""
    for position, size in sorted(sizes.items()):
        pieces = (-np.inf, constant(_WRAPPED)), (-size, constant(0)), (size, constant(_WRAPPED))
        model = with_error_curve(model, position, Piecewise.of(pieces).curve)
    return model


def require_same_jumps(model: AdditiveForm, cells: Cells) -> None:
    """Refuse rows in whose types the model may jump elsewhere than it does in float64."""
    if model.estimator is not None:
        from rerm.models.tracing.trials import require_same_at_breaks  # it imports scikit-learn

        require_same_at_breaks(model, cells.stored)
    elif rounding_of(model.linear).follows_input:
        for position in np.unique(model.sources[np.diff(model.curves.starts) > 1]).tolist():
            if precision_of(kind := cells.types[position]).itemsize < 8:
                raise InputError(
                    f"X holds {cells.features.describe(position)} as {kind}, in which the model's "
                    "pieces may end elsewhere than its file says. Convert the column to float64."
                )
