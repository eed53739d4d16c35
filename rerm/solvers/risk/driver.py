"""The one loop that runs a method until its gap is proven small, or a limit is spent."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import final

import numpy as np

from rerm.clock import Clock
from rerm.numerics.arrays import Floats
from rerm.solvers.risk.adversaries import Adversary, Corners, Memory, OracleAdversary
from rerm.solvers.risk.bundle import Bundle
from rerm.solvers.risk.cutting_plane import cutting_planes, rehearsed_cutting_planes
from rerm.solvers.risk.gradient import projected_gradient
from rerm.solvers.risk.objective import Objective

METHODS = ("auto", "cutting_plane", "projected_gradient")
_MOST_CELLS = 2**26
_PATIENCE = 400  # rounds, before a gap that has not moved in half of them counts as stuck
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
    shortfall: str  # why the gap is above the tolerance, or ""


def minimise_risk(
    objective: Objective, route: str, method: str, limits: Limits, random: np.random.Generator
) -> Fit:
    clock = limits.clock
    # The objective that is reported comes from the oracle's own bounds, with no time limit.
    judges = [OracleAdversary(block.regions, Clock()) for block in objective.blocks]
    clean = [Memory(block.regions, len(block.mixes)) for block in objective.blocks]
    # At θ = 0 no move matters, so the rows themselves are the worst points.
    bundle = Bundle(objective, objective.evaluate(objective.origin(), clean))
    floor = _NEGLIGIBLE * bundle.best.objective

    def is_close(value: float, share: float = 1.0) -> bool:
        return value - bundle.bound <= share * limits.tol * value + floor

    gaps: list[float] = []
    for _ in _rounds(objective, bundle, route, method, clock.silent(), random):
        gaps.append(bundle.gap)
        clock.advance(
            note=f"round {len(gaps):,}, gap {bundle.gap / (bundle.best.objective or 1):.1e}"
        )
        stalled = len(gaps) > _PATIENCE and gaps[-1] > 0.999 * gaps[len(gaps) // 2]
        # Stop a little early, so that the oracle's own rounding does not reopen the gap.
        if is_close(bundle.best.objective, 0.99) or stalled:
            break
        if len(gaps) >= limits.rounds or clock.is_spent():
            break
    rounds = len(gaps)
    value = bundle.best.objective
    if route == "closed_form":  # the methods may have used its corners instead
        value = objective.evaluate(bundle.best.theta, judges).objective
    gap, shortfall = max(value - bundle.bound, 0.0), ""
    if not is_close(value):
        limit = (
            "time_limit" if clock.is_spent() else "max_iter" if rounds >= limits.rounds else "tol"
        )
        shortfall = (
            f"After {rounds:,} round(s) the objective, {value:.6g}, may still be {gap:.2g} above "
            f"its minimum, more than tol={limits.tol:g} of it. Raise {limit}"
            + ("" if method == "auto" else ", or use method='auto'")
            + ". Features of very different sizes train faster with standardize=True."
        )
    return Fit(*objective.in_raw_units(bundle.best.theta), value, gap, rounds, shortfall)


def _rounds(
    objective: Objective,
    bundle: Bundle,
    route: str,
    method: str,
    clock: Clock,
    random: np.random.Generator,
) -> Iterator[None]:
    blocks = objective.blocks
    # Corners and remembered points each take a few dense copies of X.
    fits = sum(len(block.shares) for block in blocks) * len(objective.units) <= _MOST_CELLS
    corners = _corners(objective) if fits and method != "cutting_plane" else None
    plain: list[Adversary] = [OracleAdversary(block.regions, clock) for block in blocks]
    adversaries = corners or plain
    if method == "projected_gradient":
        return projected_gradient(objective, bundle, adversaries)
    if fits and not corners:
        memories = [Memory(block.regions, len(block.mixes)) for block in blocks]
        oracles = [
            OracleAdversary(b.regions, clock, m) for b, m in zip(blocks, memories, strict=True)
        ]
        return rehearsed_cutting_planes(objective, bundle, oracles, memories)
    general = cutting_planes(objective, bundle, adversaries)
    if corners and len(objective.origin()) == 1 and objective.max_norm == np.inf:
        from rerm.solvers.risk.coordinate import coordinate_ascent  # Numba is slow to import

        return itertools.chain(coordinate_ascent(objective, bundle, corners, random), general)
    return general


def _corners(objective: Objective) -> list[Corners] | None:
    found = []
    for block in objective.blocks:
        if (corners := block.regions.corners()) is None:
            return None
        for end in (corners.lower, corners.upper):
            end[:, np.isinf(objective.units)] = 0.0
        if not corners.bounded().all():
            return None
        found.append(Corners(corners))
    return found
