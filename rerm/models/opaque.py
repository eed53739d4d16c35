"""The outputs of a model's opaque steps, folded to a few frozen features a row.

With W the weights on the outputs o, the features are each class's W o, then a bound on the sizes of
its terms, and then a bound on the values between the later steps. Only the first have weights.
"""

from typing import Any

import numpy as np
from scipy import sparse

from rerm.data.cells import Cells
from rerm.data.reading import coarsest, precision_of
from rerm.errors import InputError
from rerm.models.additive import AdditiveForm
from rerm.models.linear import rounding_of
from rerm.models.pipeline import Pipeline
from rerm.numerics.arrays import Floats


def folded_width(model: AdditiveForm) -> int:
    return len(np.atleast_2d(model.linear.coef)) + 2 if model.opaque_steps else 0


def opaque_outputs(model: AdditiveForm) -> int:
    return sum(step.outputs for step in model.opaque_steps)


def folded_outputs(model: AdditiveForm, cells: Cells) -> tuple[Floats, np.dtype[Any]]:
    """Call the steps on some rows. Also return their outputs' precision."""
    coef, rounding = np.atleast_2d(model.linear.coef), rounding_of(model.linear)
    between = rounding.intermediate
    sizes = np.vstack(
        [rounding.coef_size.max(axis=0), 0 * coef[0] if between is None else between.weights]
    )
    folded, precision = np.zeros((len(cells), folded_width(model))), np.dtype(float)
    start = coef.shape[1] - opaque_outputs(model)
    for step in model.opaque_steps:
        outputs = Pipeline(model).call(
            step.transform, cells.stored, np.arange(len(cells)), cells.first
        )
        outputs = outputs if sparse.issparse(outputs) else np.asarray(outputs)
        precision = coarsest(precision, precision_of(outputs.dtype))
        outputs, own = outputs.astype(float), slice(start, start := start + step.outputs)
        with np.errstate(all="ignore"):
            folded += np.hstack([outputs @ coef[:, own].T, abs(outputs) @ sizes[:, own].T])
        for row in np.flatnonzero(~np.isfinite(folded).all(axis=1))[:1]:
            raise InputError(
                f"The step {step.name} gives NaN or inf for row {cells.first + row}. Correct the "
                "cells that it reads, or drop the row."
            )
    return folded, precision
