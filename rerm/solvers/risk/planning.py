"""The choice of methods for a problem. A fast one yields until it stalls, and the next takes over.

| the sets                                  | first                 | then                  |
|-------------------------------------------|-----------------------|-----------------------|
| one box, one output, no kinks             | coordinate ascent     | cutting planes        |
| other boxes, and sets x + B               | method of multipliers | cutting planes        |
| any other, with few weights and no kinks  | constraint generation | pooled cutting planes |
| any other                                 |                       | pooled cutting planes |

Kinks come from an ℓ1 penalty or from bounds on single weights. `max_norm` and constraints that tie
weights together go straight to the last column.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from rerm.oracles.query import Workspace
from rerm.runtime.clock import Clock
from rerm.solvers.risk.adversaries import CornerAdversary, NoAdversary, OracleAdversary
from rerm.solvers.risk.bundle import Bundle
from rerm.solvers.risk.coordinate import coordinate_ascent
from rerm.solvers.risk.methods import (
    constraint_generation,
    cutting_planes,
    pooled_cutting_planes,
    projected_gradient,
)
from rerm.solvers.risk.multipliers import method_of_multipliers
from rerm.solvers.risk.objective import Objective
from rerm.solvers.risk.pools import PoolAdversary
from rerm.solvers.risk.problem import RiskProblem
from rerm.solvers.risk.restricted import is_small_enough, solve_restricted
from rerm.solvers.risk.shortcuts import Shortcut, shortcut_for

_SHARE_OF_GAP = 0.125  # that the oracle's own bounds may add to it


class Plan(NamedTuple):
    """The rounds. Unless they ask the oracle about `every_row`, their objective is not proven."""

    rounds: Iterator[None]
    every_row: bool


def plan_for(
    problem: RiskProblem, bundle: Bundle, method: str, clock: Clock, random: np.random.Generator
) -> Plan:
    """Choose the fastest methods that suit the problem and the user's choice."""
    objective, blocks = problem.objective, problem.blocks
    general = projected_gradient if method == "projected_gradient" else cutting_planes
    is_fast = method == "auto" and not _ties_weights_together(objective)
    is_svm = is_fast and objective.outputs == 1 and not objective.regulariser.has_kinks
    if is_svm and (corners := problem.corners()) is not None:
        evaluate = objective.evaluator(blocks, [CornerAdversary(corners, b.span) for b in blocks])
        ascent = coordinate_ascent(objective, bundle, blocks, corners, random, clock)
        return Plan(chain(ascent, general(objective, bundle, evaluate)), False)
    shortcuts = [] if method == "cutting_plane" else _shortcuts(problem, clock)
    if shortcuts:
        evaluate = objective.evaluator(blocks, [shortcut.exact for shortcut in shortcuts])
        smoothed = method_of_multipliers(objective, bundle, blocks, shortcuts, clock)
        return Plan(chain(smoothed if is_fast else (), general(objective, bundle, evaluate)), False)
    if problem.pools_points and method != "projected_gradient":
        return Plan(_with_pools(problem, bundle, clock, is_fast), True)
    return Plan(general(objective, bundle, problem.oracle(clock)), True)


def _ties_weights_together(objective: Objective) -> bool:
    return objective.feasible.coupled is not None or objective.regulariser.max_norm < np.inf


def _shortcuts(problem: RiskProblem, clock: Clock) -> list[Shortcut]:
    """Return a shortcut for every block, or none."""
    shortcuts, has_weight = [], np.isfinite(problem.objective.units)
    for block in problem.blocks:
        if (shortcut := shortcut_for(block, has_weight, clock)) is None:
            return []
        shortcuts.append(shortcut)
    return shortcuts


def _with_pools(
    problem: RiskProblem, bundle: Bundle, clock: Clock, is_fast: bool
) -> Iterator[None]:
    objective, blocks = problem.objective, problem.blocks

    def accuracy() -> float:
        """While the gap is wide, exact margins would be wasted on it."""
        return _SHARE_OF_GAP * bundle.gap / objective.loss.slope_bound(bundle.best.objective)

    pools = [PoolAdversary(NoAdversary(block.oracle.table), block.rivals) for block in blocks]
    oracles = [
        OracleAdversary(block.oracle, clock, Workspace(), pool.add, accuracy)
        for block, pool in zip(blocks, pools, strict=True)
    ]
    evaluate, from_pool = (objective.evaluator(blocks, side) for side in (oracles, pools))
    if is_fast and is_small_enough(objective, blocks):
        solve = partial(solve_restricted, objective, bundle, blocks, pools)
        yield from constraint_generation(bundle, evaluate, solve)
    yield from pooled_cutting_planes(objective, bundle, evaluate, from_pool, clock)
