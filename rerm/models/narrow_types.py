"""Columns of types in which a pipeline computes with less than float64."""

from typing import Any

import numpy as np

from rerm.data.cells import Cells
from rerm.data.reading import coarsest, precision_of
from rerm.errors import InputError
from rerm.models.additive import AdditiveForm
from rerm.models.linear import rounding_of
from rerm.numerics.curves import BOX_COX


def precision_of_cells(model: AdditiveForm, cells: Cells) -> np.dtype[Any]:
    """Return the coarsest type that the rows can make a model compute in."""
    takes_logs = (model.curves.links == BOX_COX).any(axis=1)
    # NumPy takes the logarithm of 8-bit integers in float16, and of 16-bit ones in float32.
    logged = {cells.types[j] for j in model.sources[model.curves.owners[takes_logs]].tolist()}
    promoted = [np.result_type(kind, np.float16) for kind in logged if kind.kind in "biu"]
    return coarsest(*map(precision_of, {*cells.types, *promoted}))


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
