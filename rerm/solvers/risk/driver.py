"""The one loop that runs a method until its gap is proven small, or a limit is spent."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import final

import numpy as np

from rerm.errors import InputError
from rerm.numerics.arrays import Floats
from rerm.oracles.corners import Corners
from rerm.oracles.query import Workspace
from rerm.runtime.clock import Clock
from rerm.solvers.risk.adversaries import CornerAdversary, Memory, OracleAdversary, OracleBounds
from rerm.solvers.risk.bundle import Bundle
from rerm.solvers.risk.cutting_plane import cutting_planes, rehearsed_cutting_planes
from rerm.solvers.risk.gradient import projected_gradient
from rerm.solvers.risk.objective import Objective
from rerm.solvers.risk.task import Task

METHODS = ("auto", "cutting_plane", "projected_gradient")
_PATIENCE = 400  # rounds, before a gap that has not moved in half of them counts as stuck
_SHARE_OF_GAP = 0.125  # that the oracle's own bounds may add to it
_INFINITE_ROUNDS = 4
_UNBOUNDED = (
    "The threat lets features move together without limit, or no bound on it could be proven, so "
    "every model that was tried has an infinite loss. Limit the move, as with `& Ball(radius, p)` "
    "or `& Bounds(lower, upper)`."
)
_BLURRED = (
    "The oracle's own bounds are that far apart, as for whole numbers under a curved constraint. "
    "`certify_model` gives the reason for each row that it leaves unknown."
)
_NEGLIGIBLE = 1e-12  # of the objective at 0: a gap this small is rounding, whatever `tol` asks


@final
@dataclass(frozen=True)
class Limits:
    tol: float
    rounds: int
    clock: Clock


@final
@dataclass(frozen=True)
class Fit:
    coef: Floats
    intercept: Floats
    objective: float
    gap: float
    rounds: int
    gaps: Floats  # after each round
    shortfall: str  # why the gap is above the tolerance, or ""


def minimise_risk(task: Task, method: str, limits: Limits, random: np.random.Generator) -> Fit:
    objective, clock = task.objective, limits.clock
    # At θ = 0 no move matters, so the rows themselves are the worst points.
    bundle = Bundle(objective, task.clean(objective.origin()))
    floor = _NEGLIGIBLE * bundle.best.objective

    def is_close(value: float, share: float = 1.0) -> bool:
        return value - bundle.bound <= share * limits.tol * value + floor

    def is_blurred() -> bool:
        return bundle.best.doubt > limits.tol / 2 * bundle.best.objective

    corners = None if method == "cutting_plane" else task.corners()
    gaps: list[float] = []
    for _ in _rounds(task, bundle, corners, method, clock.silent(), random):
        gaps.append(bundle.gap)
        clock.advance(
            note=f"round {len(gaps):,}, gap {bundle.gap / (bundle.best.objective or 1):.1e}"
        )
        if bundle.infinite_in_a_row == len(gaps) == _INFINITE_ROUNDS and not clock.is_spent():
            raise InputError(_UNBOUNDED)
        patience = _PATIENCE // 20 if is_blurred() else _PATIENCE
        stalled = len(gaps) > patience and gaps[-1] > 0.99 * gaps[len(gaps) // 2]
        # Stop a little early, so that the oracle's own rounding does not reopen the gap.
        if is_close(bundle.best.objective, 0.99) or stalled:
            break
        if len(gaps) >= limits.rounds or clock.is_spent():
            break
    rounds = len(gaps)
    value = bundle.best.objective
    if corners is not None:
        # They stood in for the oracle, whose own bounds give the objective that is reported.
        judges = [OracleBounds(block.oracle) for block in task.blocks]
        value = objective.against(task.blocks, judges)(bundle.best.theta).objective
    gap, shortfall = max(value - bundle.bound, 0.0), ""
    if not is_close(value):
        spent = (
            "time_limit" if clock.is_spent() else "max_iter" if rounds >= limits.rounds else "tol"
        )
        advice = _BLURRED if is_blurred() else f"Raise {spent}{_hints(objective, method)}."
        shortfall = (
            f"After {rounds:,} round(s) the objective, {value:.6g}, may still be {gap:.2g} above "
            f"its minimum, more than tol={limits.tol:g} of it. {advice}"
        )
    curve = np.append(gaps[:-1], gap)
    return Fit(*objective.in_raw_units(bundle.best.theta), value, gap, rounds, curve, shortfall)


def _hints(objective: Objective, method: str) -> str:
    raw = np.isin(objective.units, (1, np.inf)).all()
    return ", or use method='auto'" * (method != "auto") + ", or try standardize=True" * bool(raw)


def _rounds(
    task: Task,
    bundle: Bundle,
    corners: Corners | None,
    method: str,
    clock: Clock,
    random: np.random.Generator,
) -> Iterator[None]:
    objective, blocks, assess = task.objective, task.blocks, task.oracle(clock)
    if corners is not None:
        assess = objective.against(blocks, [CornerAdversary(corners, b.rows) for b in blocks])
    if method == "projected_gradient":
        return projected_gradient(objective, bundle, assess)
    if corners is None and task.remembers:

        def accuracy() -> float:
            """While the gap is wide, exact margins would be wasted on it."""
            return _SHARE_OF_GAP * bundle.gap / objective.loss.steepness(bundle.best.objective)

        memories = [Memory(block.oracle, block.rivals) for block in blocks]
        oracles = [
            OracleAdversary(b.oracle, clock, Workspace(), m, accuracy)
            for b, m in zip(blocks, memories, strict=True)
        ]
        assess, from_memory = (objective.against(blocks, side) for side in (oracles, memories))
        return rehearsed_cutting_planes(bundle, assess, from_memory, clock)
    general = cutting_planes(bundle, assess)
    if corners is not None and objective.outputs == 1 and objective.max_norm == np.inf:
        from rerm.solvers.risk.coordinate import coordinate_ascent  # Numba is slow to import

        ascent = coordinate_ascent(objective, bundle, blocks, corners, random, clock)
        return itertools.chain(ascent, general)
    return general
