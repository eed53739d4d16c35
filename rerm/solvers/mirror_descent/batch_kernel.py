"""The compiled inner loop: a minibatch gradient, a mirror step, and the running average."""

import math
from typing import NamedTuple

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.runtime.compiler import compiled
from rerm.solvers.mirror_descent.loss_kernel import loss_and_slopes
from rerm.solvers.mirror_descent.mirror_maps import (
    AVERAGE_BIAS,
    BIAS,
    GRADIENT_ROOT,
    ROWS_VISITED,
    SLOPE_ROOT,
    Iterate,
    MirrorMap,
)
from rerm.solvers.mirror_descent.row_kernel import PackedRows, add_products, add_rows
from rerm.solvers.mirror_descent.step_kernel import mirror_step, vector_norm
from rerm.solvers.mirror_descent.surrogates import RowLoss

# The average weighs the iterate at time t by t², so that it forgets the large early steps.
_AVERAGING_POWER = 2

# The theory's steps allow for the farthest optimum; these shares of them converge sooner.
_WEIGHT_STEP = 0.5
_BIAS_STEP = 0.25


class BatchSettings(NamedTuple):
    """What stays fixed during a call of the loop. Lengths are in the units of X."""

    loss: RowLoss
    centre: Floats
    bias_limit: float
    batch_size: int


@compiled
def descend(
    rows: PackedRows,
    order: Indices,
    settings: BatchSettings,
    mirror_map: MirrorMap,
    iterate: Iterate,
) -> None:
    """Visit the rows in `order`, a batch to a step, and update `iterate` in place."""
    dual, w, average_w, scalars = iterate
    gradient, width, bias_limit = np.empty(w.shape), settings.loss.width, settings.bias_limit
    for start in range(0, len(order), settings.batch_size):
        batch = order[start : start + settings.batch_size]
        slopes = batch_gradient(rows, batch, settings, iterate, gradient)
        for k in range(len(w)):
            _step_weights(gradient[k], mirror_map, dual[k], w[k], scalars[k])
            _step_bias(slopes[:, k], width, bias_limit, scalars[k])
            _average(w[k], average_w[k], scalars[k], len(batch))


@compiled
def batch_gradient(
    rows: PackedRows, batch: Indices, settings: BatchSettings, iterate: Iterate, gradient: Floats
) -> Floats:
    """Write the gradient in w of width · Σ loss, and return each row's slopes in its scores.

    Their sums are the gradient in the biases. Rows are centred implicitly, which keeps them sparse.
    """
    w, centre, loss = iterate.w, settings.centre, settings.loss
    # Two classes share one vector of weights: the first class always scores 0.
    first = 1 if len(w) == 1 else 0
    t, labels = np.zeros((len(batch), first + len(w))), np.empty(len(batch), np.intp)
    add_products(rows, batch, w, t[:, first:])
    for k in range(len(w)):
        intercept = iterate.scalars[k, BIAS]
        for index in range(len(centre)):
            intercept -= w[k, index] * centre[index]
        for place in range(len(batch)):
            t[place, first + k] = (t[place, first + k] + intercept) / loss.width
            labels[place] = rows.labels[batch[place]]
    slopes = np.empty(t.shape)
    loss_and_slopes(loss, t, labels, slopes)
    for k in range(len(w)):
        slope_sum = slopes[:, first + k].sum()
        for index in range(len(centre)):
            gradient[k, index] = -slope_sum * centre[index]
    add_rows(rows, batch, slopes[:, first:], gradient)
    return slopes[:, first:]


@compiled
def _step_weights(
    gradient: Floats, mirror_map: MirrorMap, dual: Floats, w: Floats, scalars: Floats
) -> None:
    """Step by the theory's rule, with the gradients seen so far in place of their bound."""
    root = math.hypot(scalars[GRADIENT_ROOT], vector_norm(gradient, mirror_map.gradient_exponent))
    scalars[GRADIENT_ROOT] = root
    if root > 0:
        for index in range(len(gradient)):
            gradient[index] = _WEIGHT_STEP * mirror_map.step_scale * (gradient[index] / root)
        mirror_step(mirror_map, dual, w, gradient)


@compiled
def _step_bias(slopes: Floats, width: float, limit: float, scalars: Floats) -> None:
    """Move the bias like the weight of a feature as large as a typical row.

    Its limit would be the textbook's choice, but a single outlier inflates that.
    """
    slope_sum = squares = 0.0
    for slope in slopes:
        slope_sum, squares = slope_sum + slope, squares + slope**2
    root = scalars[SLOPE_ROOT] = math.sqrt(scalars[SLOPE_ROOT] ** 2 + squares)
    if root > 0 and slope_sum != 0:
        typical_norm = max(scalars[GRADIENT_ROOT] / root, width)
        bias = scalars[BIAS] - _BIAS_STEP * typical_norm * slope_sum / root
        scalars[BIAS] = min(max(bias, -limit), limit)


@compiled
def _average(w: Floats, average_w: Floats, scalars: Floats, n_rows: int) -> None:
    scalars[ROWS_VISITED] += n_rows
    share = 1 - (1 - n_rows / scalars[ROWS_VISITED]) ** (_AVERAGING_POWER + 1)
    scalars[AVERAGE_BIAS] += share * (scalars[BIAS] - scalars[AVERAGE_BIAS])
    for index in range(len(w)):
        average_w[index] += share * (w[index] - average_w[index])
