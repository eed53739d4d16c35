"""Setting up the objective from rows, targets and options, with the ways to evaluate it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, final

import numpy as np

from rerm.data.features import Features
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.intervals import Interval
from rerm.numerics.norms import norm
from rerm.oracles.corners import Corners
from rerm.oracles.interface import Route
from rerm.oracles.query import Workspace
from rerm.runtime.clock import Clock
from rerm.runtime.memory import require_memory
from rerm.solvers.moments import Moments, moments, pooled
from rerm.solvers.risk.adversaries import NoAdversary, OracleAdversary
from rerm.solvers.risk.declared_constraints import read_constraints
from rerm.solvers.risk.feasible_set import UNBOUNDED, ChangeOfUnits, FeasibleSet
from rerm.solvers.risk.objective import Evaluator, MarginBlock, Objective
from rerm.solvers.risk.regulariser import Regulariser
from rerm.solvers.risk.tasks import LearningTask

_MOST_CELLS = 2**24  # of an X whose past points are kept, which takes a few dense copies of it
_MOST_POOLED = 2**28  # numbers, in one past point for each row against each rival
_MODEL_COPIES = 16  # at the least, among the minorants, the iterates and the features' moments
_POOL_CELLS = 2**12  # a pair of classes costs as much to keep track of as this many numbers


@final
@dataclass(frozen=True)
class RiskProblem:
    """An objective, with the ways to evaluate it on rows that may be here or on a cluster.

    Attributes
    ----------
    clean, oracle
        Evaluate the objective with no adversary, and against the set's own oracle.
    blocks, corners
        The rows, for the faster methods that need them in this process. Each block is a run of
        the corners' rows.
    pools_points
        Whether to keep the oracle's earlier points.
    """

    objective: Objective
    clean: Evaluator
    oracle: Callable[[Clock], Evaluator]
    blocks: Sequence[MarginBlock] = ()
    corners: Callable[[], Corners | None] = lambda: None
    pools_points: bool = False


@final
@dataclass(frozen=True)
class Penalty:
    """The options that shape the objective, as `RobustClassifier` describes them."""

    alpha: float
    max_norm: float
    standardize: bool
    fit_intercept: bool
    needs_spread: bool  # the features' deviations, which take longer than their means
    l1_ratio: float = 0.0
    constraints: Callable[[Any, Any], Any] | None = None


@final
@dataclass(frozen=True)
class BlockStatistics:
    """All that the objective needs to know about a block."""

    position: int
    moments: Moments  # under the sample weights
    share: float
    constant: float  # the mean size of its constants
    unbounded: Mask
    unlimited: Mask  # (2, features): which may fall, and which may rise, without limit
    features: Features

    @classmethod
    def of(cls, block: MarginBlock, weights: Floats, penalty: Penalty) -> "BlockStatistics":
        share = float(block.shares.sum())
        constant = float(block.shares @ np.abs(block.constants).max(axis=1)) / share
        found = moments(block.oracle.table, weights[block.rows], spread=penalty.needs_spread)
        endless = block.oracle.unbounded(), block.oracle.unlimited()
        return cls(block.position, found, share, constant, *endless, block.oracle.table.features)

    @classmethod
    def pooled(cls, parts: Sequence["BlockStatistics"]) -> "BlockStatistics":
        """Return the statistics of several blocks of one class."""
        share, found = sum(part.share for part in parts), pooled([part.moments for part in parts])
        constant = sum(part.share * part.constant for part in parts) / share
        unbounded = np.logical_and.reduce([part.unbounded for part in parts])
        endless = unbounded, np.logical_and.reduce([part.unlimited for part in parts])
        return cls(parts[0].position, found, share, constant, *endless, parts[0].features)


def local_problem(
    table: Table, route: Route, targets: Any, weights: Floats, task: LearningTask, penalty: Penalty
) -> RiskProblem:
    """Set up the problem for rows that this process can read."""
    _require_training_memory(len(table), table.features.count, task.outputs)
    rows, weights = _training_rows(table, targets, weights)
    table, targets = table.take(rows), targets[rows]
    blocks = task.blocks(table, targets, task.shares(targets, weights), route)
    statistics = [BlockStatistics.of(block, weights, penalty) for block in blocks]
    objective = objective_of(statistics, len(table), task, penalty)
    cells, rivals = len(table) * table.features.count, blocks[0].rivals
    fits = rivals * (cells + _POOL_CELLS * len(blocks)) <= _MOST_POOLED
    # A closed form or one solve is as quick as a large pool, and takes no room.
    pays, workspace = table.is_small or (not route.is_cheap and cells <= _MOST_CELLS), Workspace()
    return RiskProblem(
        objective,
        clean=lambda theta: objective.evaluator(
            blocks, [NoAdversary(block.oracle.table) for block in blocks]
        )(theta),
        oracle=lambda clock: objective.evaluator(
            blocks, [OracleAdversary(block.oracle, clock, workspace) for block in blocks]
        ),
        blocks=blocks,
        corners=partial(route.corners, table),
        pools_points=fits and pays,
    )


def _require_training_memory(rows: int, features: int, outputs: int) -> None:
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
    statistics: Sequence[BlockStatistics], rows: int, task: LearningTask, penalty: Penalty
) -> Objective:
    """Set up the objective from the statistics of each class."""
    _, mean, deviation = pooled([each.moments for each in statistics])
    # Any weight on a feature that moves without limit makes some row's loss infinite.
    unlimited = np.logical_and.reduce([each.unbounded for each in statistics])
    if unlimited.all():
        raise InputError(
            "The threat lets every feature move without limit, so only a constant model has a "
            "finite loss. Limit the move, as with `& Ball(radius, p)` or `& Bounds(lower, upper)`."
        )
    centre = mean * penalty.fit_intercept
    units = np.where(penalty.standardize & (deviation > 0), deviation, 1.0)
    units[unlimited] = np.inf
    spreads = np.ravel([each.moments.deviation / units for each in statistics])
    lasso = penalty.alpha * penalty.l1_ratio
    signs = _forced_signs(statistics, unlimited) if task.outputs == 1 else UNBOUNDED
    regulariser = Regulariser(penalty.alpha - lasso, lasso, penalty.max_norm, signs)
    feasible = FeasibleSet(regulariser, np.zeros((task.outputs, len(units) + 1)))
    if penalty.constraints is not None:
        declared = read_constraints(penalty.constraints, statistics[0].features, task.outputs)
        change = ChangeOfUnits(centre, units, task.level, penalty.fit_intercept)
        feasible = FeasibleSet.of(declared, change, regulariser)
    return Objective(
        loss=task.loss,
        regulariser=feasible.regulariser,
        feasible=feasible,
        fit_intercept=penalty.fit_intercept,
        centre=centre,
        units=units,
        rows=rows,
        outputs=task.outputs,
        spread=float(norm(spreads) / np.sqrt(len(spreads))) or 1.0,
        statistics=np.array(
            [(s.share, norm((s.moments.mean - centre) / units), s.constant) for s in statistics]
        ).T,
    )


def _forced_signs(statistics: Sequence[BlockStatistics], is_held: Mask) -> Interval:
    """Bound the weights of features that only one of two classes can move without limit.

    If the second class can raise a feature for ever, say, its weight cannot be negative.
    """
    if len(statistics) < 2:
        return UNBOUNDED
    never_positive, never_negative = (
        statistics[0].unlimited[::-1] | statistics[1].unlimited
    ) & ~is_held
    return Interval(np.where(never_negative, 0.0, -np.inf), np.where(never_positive, 0.0, np.inf))


def _training_rows(table: Table, targets: Any, weights: Floats) -> tuple[Indices, Floats]:
    """Return the rows with any weight, so that each class is one run of them, and their weights."""
    with_sets = table if table.preimage is None else table.preimage
    if with_sets.is_small:
        return _distinct_rows(with_sets, targets, weights)
    # A large X is best read in the order in which it lies, which may be on a disk.
    rows = np.flatnonzero(weights)
    if targets.dtype.kind == "i":  # classes
        rows = rows[np.argsort(targets[rows], kind="stable")]
    return rows, weights[rows]


def _distinct_rows(table: Table, targets: Any, weights: Floats) -> tuple[Indices, Floats]:
    """Return the distinct rows with any weight, and their total weights.

    A fit stops within `tol` of the optimum, at a place that depends on the order of its sums. In
    this order, shuffling the rows, or repeating one in place of a weight, gives the same model.
    """
    rows, keys = np.flatnonzero(weights), []
    projection = np.random.default_rng(0).random(table.features.count)
    for span in table.dense_blocks(len(rows)):
        with np.errstate(all="ignore"):
            # A matrix product would round equal rows differently in different places.
            keys.append((table.dense(rows[span]) * projection).sum(axis=1))
    order = np.lexsort((np.concatenate(keys), targets[rows]))
    rows, key = rows[order], np.concatenate(keys)[order]
    alike = np.flatnonzero((key[1:] == key[:-1]) & (targets[rows[1:]] == targets[rows[:-1]]))
    is_first = np.ones(len(rows), dtype=bool)
    for span in table.dense_blocks(len(alike)):
        at = alike[span]
        is_first[at + 1] = (table.dense(rows[at]) != table.dense(rows[at + 1])).any(axis=1)
    return rows[is_first], np.add.reduceat(weights[rows], np.flatnonzero(is_first))
