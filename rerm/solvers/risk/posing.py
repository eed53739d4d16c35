"""Classification and regression, posed as one kind of objective."""

from dataclasses import dataclass
from typing import final

import numpy as np

from rerm.certify.sample import Sample
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices
from rerm.oracles.answers import Route
from rerm.oracles.table import Table
from rerm.solvers.moments import moments
from rerm.solvers.risk.losses import SQUARED_ERROR, Loss
from rerm.solvers.risk.objective import Block, Objective
from rerm.solvers.risk.rows import distinct_rows


@final
@dataclass(frozen=True)
class Penalty:
    alpha: float
    max_norm: float
    standardize: bool
    fit_intercept: bool


def pose_classification(
    table: Table,
    positions: Indices,
    weights: Floats,
    class_weights: Floats,
    route: Route,
    loss: Loss,
    penalty: Penalty,
) -> Objective:
    rows, weights = distinct_rows(table, positions.astype(float), weights)
    sample = Sample.gather(table.take(rows), positions[rows], route)
    shares = weights * class_weights[sample.positions]
    # Two classes share one output, which is as if the first class's were fixed at 0.
    outputs = np.eye(len(class_weights))[:, int(len(class_weights) == 2) :]
    blocks = tuple(
        Block(
            group.regions,
            shares[group.rows] / shares.sum(),
            outputs[group.position] - np.delete(outputs, group.position, axis=0),
            np.zeros((len(group.rows), len(outputs) - 1)),
        )
        for group in sample.groups
    )
    return _pose(sample.table, weights, blocks, loss, penalty)


def pose_regression(
    table: Table, targets: Floats, weights: Floats, route: Route, penalty: Penalty
) -> tuple[Objective, float]:
    """Return the objective for the targets less a constant, and that constant."""
    rows, weights = distinct_rows(table, targets, weights)
    table, shares, mixes = table.take(rows), weights / weights.sum(), np.array([[1.0], [-1.0]])
    level = targets[rows[0]] + shares @ (targets[rows] - targets[rows[0]])
    level *= penalty.fit_intercept
    block = Block(route.around(table), shares, mixes, np.outer(level - targets[rows], mixes))
    return _pose(table, weights, (block,), SQUARED_ERROR, penalty), float(level)


def _pose(
    table: Table, weights: Floats, blocks: tuple[Block, ...], loss: Loss, penalty: Penalty
) -> Objective:
    mean, deviation = moments(table, weights)
    units = np.where(penalty.standardize & (deviation > 0), deviation, 1.0)
    # Any weight on a feature that moves without limit makes some row's loss infinite.
    unlimited = np.logical_and.reduce([block.regions.unbounded() for block in blocks])
    if unlimited.all():
        raise InputError(
            "The threat lets every feature move without limit, so only a constant model has a "
            "finite loss. Limit the move, as with `& Ball(radius, p)` or `& Bounds(lower, upper)`."
        )
    return Objective(
        blocks=blocks,
        loss=loss,
        alpha=penalty.alpha,
        max_norm=penalty.max_norm,
        fit_intercept=penalty.fit_intercept,
        centre=mean * penalty.fit_intercept,
        units=np.where(unlimited, np.inf, units),
    )
