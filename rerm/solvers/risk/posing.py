"""From rows and a goal to the objective."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, final

import numpy as np

from rerm.data.table import Table
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.norms import norm
from rerm.oracles.interface import Route
from rerm.oracles.query import Workspace
from rerm.runtime.memory import require_memory
from rerm.solvers.moments import Moments, moments, pooled
from rerm.solvers.risk.adversaries import NoAdversary, OracleAdversary
from rerm.solvers.risk.goals import Goal
from rerm.solvers.risk.objective import Block, Objective
from rerm.solvers.risk.rows import training_rows
from rerm.solvers.risk.task import Task

_MOST_CELLS = 2**24  # of an X whose past points are kept, which takes a few dense copies of it
_MOST_REMEMBERED = 2**28  # numbers, in one past point for each row against each rival
_MODEL_COPIES = 16  # at the least, among the cuts, the iterates and the features' moments
_POOL_CELLS = 2**12  # a pair of classes costs as much to keep track of as this many numbers


@final
@dataclass(frozen=True)
class Penalty:
    alpha: float
    max_norm: float
    standardize: bool
    fit_intercept: bool
    needs_spread: bool  # the features' deviations, which take longer than their means


@final
@dataclass(frozen=True)
class Summary:
    """All that the objective needs to know about a block."""

    position: int
    moments: Moments  # under the sample weights
    share: float
    constant: float  # the mean size of its constants
    unbounded: Mask

    @classmethod
    def of(cls, block: Block, weights: Floats, penalty: Penalty) -> "Summary":
        share = float(block.shares.sum())
        constant = float(block.shares @ np.abs(block.constants).max(axis=1)) / share
        found = moments(block.oracle.table, weights[block.rows], spread=penalty.needs_spread)
        return cls(block.position, found, share, constant, block.oracle.unbounded())

    @classmethod
    def pooled(cls, parts: Sequence["Summary"]) -> "Summary":
        """Return the summary of several blocks of one class."""
        share, found = sum(part.share for part in parts), pooled([part.moments for part in parts])
        constant = sum(part.share * part.constant for part in parts) / share
        unbounded = np.logical_and.reduce([part.unbounded for part in parts])
        return cls(parts[0].position, found, share, constant, unbounded)


def pose(
    table: Table, route: Route, targets: Any, weights: Floats, goal: Goal, penalty: Penalty
) -> Task:
    require_room(len(table), table.features.count, goal.outputs)
    rows, weights = training_rows(table, targets, weights)
    table, targets = table.take(rows), targets[rows]
    blocks = goal.blocks(table, targets, goal.shares(targets, weights), route)
    summaries = [Summary.of(block, weights, penalty) for block in blocks]
    objective = objective_of(summaries, len(table), goal, penalty)
    # A closed form or one solve is as quick as a large memory, and takes no room.
    is_dear, workspace = not route.is_cheap, Workspace()
    cells, rivals = len(table) * table.features.count, blocks[0].rivals
    fits = rivals * (cells + _POOL_CELLS * len(blocks)) <= _MOST_REMEMBERED
    return Task(
        objective,
        clean=objective.against(blocks, [NoAdversary(block.oracle) for block in blocks]),
        oracle=lambda clock: objective.against(
            blocks, [OracleAdversary(block.oracle, clock, workspace) for block in blocks]
        ),
        blocks=blocks,
        corners=partial(route.corners, table),
        remembers=fits and (table.is_small or (is_dear and cells <= _MOST_CELLS)),
    )


def require_room(rows: int, features: int, outputs: int) -> None:
    """Refuse a fit that cannot be held in memory, and say which of its sizes is to blame."""
    require_memory(
        f"Training a model of {features:,} features and {outputs:,} score(s)",
        (_MODEL_COPIES, outputs, features),
        "The weights are dense however few or sparse the rows are. Drop the features that are "
        "always 0, or use fewer classes.",
    )
    if outputs > 1:
        require_memory(
            f"The margins of {rows:,} rows against each of {outputs:,} classes",
            (rows, outputs),
            "Check that the labels are classes, and merge the rare ones.",
        )


def objective_of(
    summaries: Sequence[Summary], rows: int, goal: Goal, penalty: Penalty
) -> Objective:
    """Set up the objective from a summary for each class."""
    _, mean, deviation = pooled([summary.moments for summary in summaries])
    # Any weight on a feature that moves without limit makes some row's loss infinite.
    unlimited = np.logical_and.reduce([summary.unbounded for summary in summaries])
    if unlimited.all():
        raise InputError(
            "The threat lets every feature move without limit, so only a constant model has a "
            "finite loss. Limit the move, as with `& Ball(radius, p)` or `& Bounds(lower, upper)`."
        )
    centre = mean * penalty.fit_intercept
    units = np.where(penalty.standardize & (deviation > 0), deviation, 1.0)
    units[unlimited] = np.inf
    spreads = np.ravel([summary.moments.deviation / units for summary in summaries])
    return Objective(
        loss=goal.loss,
        alpha=penalty.alpha,
        max_norm=penalty.max_norm,
        fit_intercept=penalty.fit_intercept,
        centre=centre,
        units=units,
        rows=rows,
        outputs=goal.outputs,
        spread=float(norm(spreads) / np.sqrt(len(spreads))) or 1.0,
        summaries=np.array(
            [(s.share, norm((s.moments.mean - centre) / units), s.constant) for s in summaries]
        ).T,
    )
