"""The compiled inner loop: a minibatch gradient, a mirror step, and the running average."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rerm.numerics.arrays import Floats, Indices, Matrix
from rerm.runtime.compiler import compiled
from rerm.solvers.mirror_descent.mirror_maps import (
    AVERAGE_BIAS,
    BIAS,
    GRADIENT_ROOT,
    ROWS_VISITED,
    SLOPE_ROOT,
    Iterate,
    MirrorMap,
)
from rerm.solvers.mirror_descent.step_kernel import mirror_step, vector_norm

# The average weighs the iterate at time t by t², so that it forgets the large early steps.
_AVERAGING_POWER = 2

# The theory's steps allow for the farthest optimum; these shares of them converge sooner.
_WEIGHT_STEP = 0.5
_BIAS_STEP = 0.25


class PackedRows(NamedTuple):
    """Rows with labels ±1. Either `dense` is empty, or the three arrays of the CSR form are."""

    dense: Floats
    values: Floats
    columns: Indices
    starts: Indices
    signs: Floats

    @classmethod
    def of(cls, X: Matrix, signs: Floats) -> Self:
        """Give every input the same types, so that the loop is compiled only once."""
        is_dense = isinstance(X, np.ndarray)
        parts = (X, (), (), ()) if is_dense else (np.empty((0, 0)), X.data, X.indices, X.indptr)
        types = (np.float64, np.float64, np.intp, np.intp, np.float64)
        return cls(*map(read_only, (*parts, signs), types))


class BatchSettings(NamedTuple):
    """What stays fixed during a call of the loop. Lengths are in the units of X."""

    margin: float
    leak: float
    is_smooth: bool
    centre: Floats
    bias_limit: float
    batch_size: int


def read_only(values: ArrayLike, dtype: type) -> NDArray[Any]:
    """Return a C-ordered, read-only view, since Numba compiles anew for each layout and flag."""
    view: NDArray[Any] = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view


@compiled
def descend(
    rows: PackedRows,
    order: Indices,
    settings: BatchSettings,
    mirror_map: MirrorMap,
    iterate: Iterate,
) -> None:
    """Visit the rows in `order`, a batch to a step, and update `iterate` in place."""
    gradient = np.empty(len(iterate.w))
    for start in range(0, len(order), settings.batch_size):
        batch = order[start : start + settings.batch_size]
        slope_sum, slope_norm = batch_gradient(rows, batch, settings, iterate, gradient)
        _step(gradient, slope_sum, slope_norm, settings, mirror_map, iterate)
        _average(iterate, len(batch))


@compiled
def batch_gradient(
    rows: PackedRows, batch: Indices, settings: BatchSettings, iterate: Iterate, gradient: Floats
) -> tuple[float, float]:
    """Write the gradient in w of margin · Σ loss; return the slopes' sum and their ℓ2 norm.

    The sum is the gradient in the bias. Rows are centred implicitly, which keeps them sparse.
    """
    w, centre, signs = iterate.w, settings.centre, rows.signs
    intercept = iterate.scalars[BIAS]
    for index in range(len(w)):
        intercept -= w[index] * centre[index]
    slopes = _products(rows, batch, w)
    for place in range(len(batch)):
        sign = signs[batch[place]]
        t = sign * (slopes[place] + intercept) / settings.margin
        rise = min(max(t, -1.0), 1.0) if settings.is_smooth else (1.0 if t > 1 else -1.0)
        slopes[place] = sign * ((0.5 - settings.leak) * rise - 0.5)
    slope_sum = slopes.sum()
    for index in range(len(w)):
        gradient[index] = -slope_sum * centre[index]
    _add_rows(rows, batch, slopes, gradient)
    return slope_sum, vector_norm(slopes, 2.0)


@compiled
def _step(
    gradient: Floats,
    slope_sum: float,
    slope_norm: float,
    settings: BatchSettings,
    mirror_map: MirrorMap,
    iterate: Iterate,
) -> None:
    """Step by the theory's rule, with the gradients seen so far in place of their bound."""
    scalars = iterate.scalars
    root = math.hypot(scalars[GRADIENT_ROOT], vector_norm(gradient, mirror_map.gradient_exponent))
    scalars[GRADIENT_ROOT] = root
    scalars[SLOPE_ROOT] = math.hypot(scalars[SLOPE_ROOT], slope_norm)
    if root > 0:
        for index in range(len(gradient)):
            gradient[index] = _WEIGHT_STEP * mirror_map.step_scale * (gradient[index] / root)
        mirror_step(mirror_map, iterate.dual, iterate.w, gradient)
    if slope_sum != 0:
        # The bias moves like the weight of a feature as large as a typical row. Its limit would
        # be the textbook's choice, but a single outlier inflates that.
        typical_norm = max(root / scalars[SLOPE_ROOT], settings.margin)
        bias = scalars[BIAS] - _BIAS_STEP * typical_norm * slope_sum / scalars[SLOPE_ROOT]
        scalars[BIAS] = min(max(bias, -settings.bias_limit), settings.bias_limit)


@compiled
def _average(iterate: Iterate, n_rows: int) -> None:
    scalars = iterate.scalars
    scalars[ROWS_VISITED] += n_rows
    share = 1 - (1 - n_rows / scalars[ROWS_VISITED]) ** (_AVERAGING_POWER + 1)
    scalars[AVERAGE_BIAS] += share * (scalars[BIAS] - scalars[AVERAGE_BIAS])
    for index in range(len(iterate.w)):
        iterate.average_w[index] += share * (iterate.w[index] - iterate.average_w[index])


# These two take whole batches, because a call counts references to every array in `rows`, which
# costs more than the arithmetic on one row.


@compiled
def _products(rows: PackedRows, batch: Indices, w: Floats) -> Floats:
    dense, values, columns, starts, _ = rows
    products = np.empty(len(batch))
    for place in range(len(batch)):
        row, total = batch[place], 0.0
        if len(starts) == 0:
            for index in range(len(w)):
                total += dense[row, index] * w[index]
        else:
            for entry in range(starts[row], starts[row + 1]):
                total += values[entry] * w[columns[entry]]
        products[place] = total
    return products


@compiled
def _add_rows(rows: PackedRows, batch: Indices, factors: Floats, total: Floats) -> None:
    dense, values, columns, starts, _ = rows
    for place in range(len(batch)):
        row, factor = batch[place], factors[place]
        if len(starts) == 0:
            for index in range(len(total)):
                total[index] += factor * dense[row, index]
        else:
            for entry in range(starts[row], starts[row + 1]):
                total[columns[entry]] += factor * values[entry]


@compiled
def summarize_columns(X: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the sums, minima and maxima. NumPy's three passes cost more than a pass of descent."""
    total, lowest, highest = np.zeros(X.shape[1]), X[0].copy(), X[0].copy()
    for row in range(X.shape[0]):
        for column in range(X.shape[1]):
            value = X[row, column]
            total[column] += value
            lowest[column] = min(lowest[column], value)
            highest[column] = max(highest[column], value)
    return total, lowest, highest
