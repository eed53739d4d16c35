"""The one loop that runs a method until its gap is proven small, or a limit is spent."""

from typing import NamedTuple

import numpy as np

from rerm.errors import InputError
from rerm.numerics.arrays import Floats
from rerm.runtime.clock import Clock
from rerm.solvers.risk.bundle import Bundle
from rerm.solvers.risk.objective import Objective
from rerm.solvers.risk.problem import RiskProblem

METHODS = ("auto", "cutting_plane", "projected_gradient")
_PATIENCE = 400  # rounds, before a gap that has not moved in half of them counts as stuck
_INFINITE_ROUNDS = 4  # at the start, after which the threat counts as unbounded
_UNBOUNDED = (
    "The threat lets features move together without limit, or no bound on it could be proven, so "
    "every model that was tried has an infinite loss. Limit the move, as with `& Ball(radius, p)` "
    "or `& Bounds(lower, upper)`."
)
_INEXACT_ORACLE = (
    "The oracle's own bounds are that far apart, as for whole numbers under a curved constraint. "
    "`certify_model` gives the reason for each row that it leaves unknown."
)
_NEGLIGIBLE = 1e-12  # of the objective at 0: a gap this small is rounding, whatever `tol` asks


class StoppingCriteria(NamedTuple):
    tol: float
    rounds: int
    clock: Clock


class RiskSolution(NamedTuple):
    """The best model in the units of X, and a proven bound on how far it is from the minimum."""

    coef: Floats
    intercept: Floats
    objective: float
    gap: float
    rounds: int
    gaps: Floats  # after each round
    shortfall: str  # why the gap is above the tolerance, or ""


def minimise_risk(
    problem: RiskProblem, method: str, stopping: StoppingCriteria, random: np.random.Generator
) -> RiskSolution:
    """Run one of `METHODS`, and say why if it stops short of the tolerance."""
    from rerm.solvers.risk.planning import plan_for  # Numba is slow to import

    objective, clock = problem.objective, stopping.clock
    # With no weights no move matters, so the rows themselves are the worst points.
    start = objective.feasible.start
    at_zero = problem.clean(np.zeros_like(start))
    bundle = Bundle(objective, problem.oracle(Clock())(start) if start.any() else at_zero)
    if bundle.best.objective == np.inf:
        raise InputError(_UNBOUNDED)
    floor = _NEGLIGIBLE * at_zero.objective

    def is_close(value: float, share: float = 1.0) -> bool:
        return value - bundle.bound <= share * stopping.tol * value + floor

    def is_oracle_inexact() -> bool:
        is_apart = bundle.best.oracle_gap > stopping.tol / 2 * bundle.best.objective
        return is_apart or bundle.gap / 2 < bundle.latest.oracle_gap < np.inf

    plan = plan_for(problem, bundle, method, clock.silent(), random)
    gaps: list[float] = []
    for _ in plan.rounds:
        gaps.append(bundle.gap)
        relative_gap = bundle.gap / (bundle.best.objective or 1)
        clock.advance(note=f"round {len(gaps):,}, gap {relative_gap:.1e}")
        if bundle.infinite_in_a_row == len(gaps) == _INFINITE_ROUNDS and not clock.is_spent():
            raise InputError(_UNBOUNDED)
        patience = _PATIENCE // 20 if is_oracle_inexact() else _PATIENCE
        stalled = len(gaps) > patience and gaps[-1] > 0.99 * gaps[len(gaps) // 2]
        # Stop a little early, so that the oracle's own rounding does not reopen the gap.
        if is_close(bundle.best.objective, 0.99) or stalled:
            break
        if len(gaps) >= stopping.rounds or clock.is_spent():
            break
    rounds, best = len(gaps), bundle.best
    value = best.objective if plan.every_row else objective.value(best.theta, problem.blocks)
    gap, shortfall = max(value - bundle.bound, 0.0), ""
    if not is_close(value):
        spent = "max_iter" if rounds >= stopping.rounds else "tol"
        remedy = _remedy("time_limit" if clock.is_spent() else spent, objective, method)
        shortfall = (
            f"After {rounds:,} round(s) the objective, {value:.6g}, may still be {gap:.2g} above "
            f"its minimum, more than tol={stopping.tol:g} of it. "
        ) + (_INEXACT_ORACLE if is_oracle_inexact() else remedy)
    curve = np.append(gaps[:-1], gap)
    return RiskSolution(*objective.in_raw_units(best.theta), value, gap, rounds, curve, shortfall)


def _remedy(limit: str, objective: Objective, method: str) -> str:
    is_raw = bool(np.isin(objective.units, (1, np.inf)).all())
    hints = ", or use method='auto'" * (method != "auto") + ", or try standardize=True" * is_raw
    return f"Raise {limit}{hints}."
