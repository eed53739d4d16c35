"""Training on the blocks of a Dask array. Only θ goes out, and only their sums come back."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.oracles.query import Workspace
from rerm.oracles.remote import RemoteRoute
from rerm.runtime.clock import Clock
from rerm.runtime.cluster import DaskBlocks
from rerm.solvers.risk.adversaries import NoAdversary, OracleAdversary
from rerm.solvers.risk.objective import Evaluation, MarginBlock, Objective, PartialRisk
from rerm.solvers.risk.problem import BlockStatistics, Penalty, RiskProblem, objective_of
from rerm.solvers.risk.tasks import LearningTask


def distributed_problem(
    X: DaskBlocks,
    sets: RemoteRoute,
    targets: Any,
    weights: Floats,
    task: LearningTask,
    penalty: Penalty,
) -> RiskProblem:
    """Set up the problem for rows that lie with the workers of a cluster."""
    per_row = X.split(targets, weights, task.shares(targets, weights))

    def on_workers(job: Callable[..., list[Any]]) -> Iterator[Any]:
        # The results keep the order of X, so a sum does not depend on which worker did what.
        return chain.from_iterable(X.map(partial(_run, job, sets, task), per_row))

    def evaluate(clock: Clock | None, theta: Floats) -> Evaluation:
        return objective.evaluation(theta, on_workers(partial(_risks, objective, theta, clock)))

    by_class = defaultdict(list)
    for statistics in on_workers(partial(_statistics, penalty)):
        by_class[statistics.position].append(statistics)
    merged = [BlockStatistics.pooled(by_class[position]) for position in sorted(by_class)]
    objective = objective_of(merged, int(np.count_nonzero(weights)), task, penalty)
    return RiskProblem(objective, partial(evaluate, None), lambda clock: partial(evaluate, clock))


def _run(job: Any, sets: RemoteRoute, task: LearningTask, X: Any, first: int, per_row: Any) -> Any:
    """On a worker, call `job` with the margin blocks of one piece of X, and its rows' weights."""
    targets, weights, shares = per_row
    table, rows = sets.table(X, first), np.flatnonzero(weights)
    if not len(rows):
        return []
    blocks = task.blocks(table.take(rows), targets[rows], shares[rows], sets.route())
    return job(blocks, weights[rows])


def _statistics(
    penalty: Penalty, blocks: list[MarginBlock], weights: Floats
) -> list[BlockStatistics]:
    return [BlockStatistics.of(block, weights, penalty) for block in blocks]


def _risks(
    objective: Objective, theta: Floats, clock: Clock | None, blocks: list[MarginBlock], _: Floats
) -> list[PartialRisk]:
    """With no clock, there is no adversary."""
    risk = partial(objective.risk, objective.in_raw_units(theta), loss=objective.loss)
    if clock is None:
        return [risk(block, NoAdversary(block.oracle.table)) for block in blocks]
    adversary = partial(OracleAdversary, clock=clock, workspace=Workspace())
    return [risk(block, adversary(block.oracle)) for block in blocks]
