"""Training on the blocks of a Dask array. Only θ goes out, and only summed cuts come back."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.oracles.query import Workspace
from rerm.oracles.remote import RemoteSets
from rerm.runtime.clock import Clock
from rerm.runtime.cluster import DaskBlocks
from rerm.solvers.risk.adversaries import NoAdversary, OracleAdversary
from rerm.solvers.risk.goals import Goal
from rerm.solvers.risk.objective import Assess, Block, Evaluation, Objective, Risk
from rerm.solvers.risk.posing import Penalty, Summary, objective_of
from rerm.solvers.risk.task import Task

_Own = Sequence[Any]  # a block's targets, weights and shares


def pose_remotely(
    blocks: DaskBlocks,
    sets: RemoteSets,
    targets: Any,
    weights: Floats,
    goal: Goal,
    penalty: Penalty,
) -> Task:
    worker, own = _Worker(sets, goal), blocks.split(targets, weights, goal.shares(targets, weights))
    by_class: dict[int, list[Summary]] = defaultdict(list)
    for summaries in blocks.map(partial(worker.summarise, penalty), own):
        for summary in summaries:
            by_class[summary.position].append(summary)
    merged = [Summary.pooled(by_class[position]) for position in sorted(by_class)]
    objective = objective_of(merged, int(np.count_nonzero(weights)), goal, penalty)

    def against(clock: Clock | None) -> Assess:
        def assess(theta: Floats) -> Evaluation:
            found = blocks.map(partial(worker.risks, objective, theta, clock), own)
            # The order of the sum is fixed, so it does not matter which worker did what.
            return objective.evaluation(theta, [risk for risks in found for risk in risks])

        return assess

    return Task(objective, clean=against(None), oracle=against)


@final
@dataclass(frozen=True)
class _Worker:
    sets: RemoteSets
    goal: Goal

    def summarise(self, penalty: Penalty, X: Any, first: int, own: _Own) -> list[Summary]:
        return [Summary.of(block, own[1], penalty) for block in self._blocks(X, first, own)]

    def risks(
        self,
        objective: Objective,
        theta: Floats,
        clock: Clock | None,
        X: Any,
        first: int,
        own: _Own,
    ) -> list[Risk]:
        """With no clock, there is no adversary."""
        workspace = Workspace()
        return [
            objective.risk(
                theta,
                block,
                NoAdversary(block.oracle)
                if clock is None
                else OracleAdversary(block.oracle, clock, workspace),
            )
            for block in self._blocks(X, first, own)
        ]

    def _blocks(self, X: Any, first: int, own: _Own) -> tuple[Block, ...]:
        targets, weights, shares = own
        table, rows = self.sets.table(X, first), np.flatnonzero(weights)
        if not len(rows):
            return ()
        blocks = self.goal.blocks(table.take(rows), targets[rows], shares[rows], self.sets.route())
        return tuple(replace(block, rows=rows[block.rows]) for block in blocks)
