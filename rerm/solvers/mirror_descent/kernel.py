"""The compiled inner loop."""

import math

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.solvers.compiler import compiled
from rerm.solvers.mirror_descent.geometry import Geometry
from rerm.solvers.mirror_descent.maps import mirror_step
from rerm.solvers.mirror_descent.projection import vector_norm
from rerm.solvers.mirror_descent.state import (
    AVERAGE_BIAS,
    BIAS,
    GRADIENT_ROOT,
    ROWS_VISITED,
    SLOPE_ROOT,
    Iterate,
    Rows,
    Settings,
)

# The average weighs the iterate at time t by t², so that it forgets the first, wild steps.
_AVERAGING_POWER = 2

# The theory's steps allow for the farthest optimum; these shares of them converge sooner.
_WEIGHT_STEP = 0.5
_BIAS_STEP = 0.25


@compiled
def descend(
    rows: Rows, order: Indices, settings: Settings, geometry: Geometry, iterate: Iterate
) -> None:
    """Visit the rows in `order`, a batch to a step, and update `iterate` in place."""
    gradient = np.empty(len(iterate.w))
    for start in range(0, len(order), settings.batch_size):
        batch = order[start : start + settings.batch_size]
        slope_sum, slope_norm = batch_gradient(rows, batch, settings, iterate, gradient)
        _step(gradient, slope_sum, slope_norm, settings, geometry, iterate)
        _average(iterate, len(batch))


@compiled
def batch_gradient(
    rows: Rows, batch: Indices, settings: Settings, iterate: Iterate, gradient: Floats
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
    settings: Settings,
    geometry: Geometry,
    iterate: Iterate,
) -> None:
    """Step by the theory's rule, with the gradients seen so far in place of their bound."""
    scalars = iterate.scalars
    root = math.hypot(scalars[GRADIENT_ROOT], vector_norm(gradient, geometry.gradient_exponent))
    scalars[GRADIENT_ROOT] = root
    scalars[SLOPE_ROOT] = math.hypot(scalars[SLOPE_ROOT], slope_norm)
    if root > 0:
        for index in range(len(gradient)):
            gradient[index] = _WEIGHT_STEP * geometry.stride * (gradient[index] / root)
        mirror_step(geometry, iterate.dual, iterate.w, gradient)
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
def _products(rows: Rows, batch: Indices, w: Floats) -> Floats:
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
def _add_rows(rows: Rows, batch: Indices, factors: Floats, total: Floats) -> None:
    dense, values, columns, starts, _ = rows
    for place in range(len(batch)):
        row, factor = batch[place], factors[place]
        if len(starts) == 0:
            for index in range(len(total)):
                total[index] += factor * dense[row, index]
        else:
            for entry in range(starts[row], starts[row + 1]):
                total[columns[entry]] += factor * values[entry]
