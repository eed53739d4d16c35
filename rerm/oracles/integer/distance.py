"""The ℓ∞ distance from a point to one row's set, where that has whole numbers or counts."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats
from rerm.numerics.intervals import Interval
from rerm.oracles.backends.milp import Milp, MilpSolution
from rerm.oracles.conic.programme import RowData, ScaledProgramme
from rerm.oracles.conic.projection import nearest
from rerm.oracles.conic.repair import PrimalRepair
from rerm.oracles.distance import Contains, Nearest, clipped_to_box, drawn_inside, nearest_of_union
from rerm.oracles.integer.cardinality import CountingMilp
from rerm.oracles.integer.mixed_set import MixedIntegerSet
from rerm.oracles.integer.programme import MixedIntegerProgramme
from rerm.oracles.interface import BatchOracle
from rerm.runtime.clock import Clock

_MILP_SECONDS = 2.0  # a MILP that is cut short still gives a bound
_SOLVER_ERROR = 1e-6  # a move that is short of a whole number by this share has reached it


def nearest_whole(
    contains: Contains,
    mixed: MixedIntegerSet,
    relaxed: BatchOracle,
    programme: Callable[[], MixedIntegerProgramme],
    z: Floats,
) -> Nearest:
    """Try the exact searches that are quick, and then the general one."""
    x, structure = relaxed.table.dense(slice(0, 1))[0], mixed.checks.structure
    if contains(clipped := clipped_to_box(structure.box, x, z, mixed.whole)):
        return Nearest.at(clipped, z)
    if structure.balls is not None and not mixed.form.auxiliaries:  # the set is monotone
        return Nearest.at(drawn_inside(contains, x, z, clipped, mixed.whole), z)
    if not (mixed.cardinalities or mixed.has_integer_auxiliaries):
        found = _with_choices(mixed, mixed.rows(x[None]), clipped - x, z)
        # Every point within a half of z has the same whole features.
        if found.distance < 0.5 and (found.point == clipped)[mixed.whole].all():
            return found
    # With auxiliary variables each step would take a solve, and could lean on its tolerance.
    drawn = x if mixed.form.auxiliaries else drawn_inside(contains, x, z, clipped, mixed.whole)
    start = Nearest.at(drawn, z, Nearest.at(clipped, z).distance)
    return _improved(start, mixed, relaxed, programme(), z)


def _improved(
    start: Nearest,
    mixed: MixedIntegerSet,
    relaxed: BatchOracle,
    programme: MixedIntegerProgramme,
    z: Floats,
) -> Nearest:
    """Let a MILP improve both bounds.

    It leaves out the curved constraints. Under those the relaxation's nearest point is rounded too,
    and the bounds may stay apart.
    """
    row, choices = programme.rows[np.array([0])], []
    found = _least_distance(mixed, row, programme.units, z - row.X[0], start.distance)
    lower = max(found.bound, start.lower)
    if found.v is not None and found.v[-1] + found.safety_margin < start.distance:
        choices.append(found.v[:-1])
    if not mixed.is_linear:
        real = relaxed.nearest(z)
        move, lower = real.point - row.X[0], max(lower, real.lower)
        choices.append(np.where(mixed.whole, np.trunc(move * (1 + _SOLVER_ERROR)), move))
    best = nearest_of_union([start, *(_with_choices(mixed, row, v, z) for v in choices)])
    return Nearest.at(best.point, z, lower)


def _least_distance(
    mixed: MixedIntegerSet, row: RowData, units: Floats, move: Floats, most: float
) -> MilpSolution:
    """Minimise t <= most over (v, t), under the linear constraints and |δ − move| <= t."""
    height, width = mixed.system.A.shape
    moves, t = sparse.eye_array(len(move), width), -np.ones((len(move), 1))
    A = sparse.hstack([mixed.system.A, sparse.csr_array((height, 1))], "csr")
    added = sparse.block_array([[moves, t], [-moves, t]], format="csr")
    system, at = replace(mixed.system, A=A).with_inequalities(added)
    b = Interval(*(np.insert(end[0], at, [*move, *-move]) for end in (row.b.lower, row.b.upper)))
    free, reach = np.full(width - len(move), np.inf), 2 * most
    near = Interval(np.append(move - reach, -free), np.append(move + reach, free))
    box = mixed.rounded_inwards(row.box[0] & near)
    columns = system, np.append(mixed.columns, False), np.append(units, reach)
    milp = CountingMilp(*columns, mixed.cardinalities) if mixed.cardinalities else Milp(*columns)
    limits = Interval(np.append(box.lower, 0.0), np.append(box.upper, reach))
    return milp.solve(np.eye(1, width + 1, width)[0], b, limits, _MILP_SECONDS)


def _with_choices(mixed: MixedIntegerSet, row: RowData, v: Floats, z: Floats) -> Nearest:
    """Return the nearest of the members that keep the discrete choices in v, or else x."""
    x, V = row.X[0], np.pad(v, (0, len(mixed.columns) - len(v)))[None]
    row, clock, lower = replace(row, box=mixed.pinned(row.box, V)), Clock(), 0.0
    if not mixed.columns.all():
        programme = ScaledProgramme(mixed.system, row, clock)
        found = nearest(programme, row, z - x, np.ones_like(z), np.inf)
        if found.distance == np.inf:
            return Nearest.at(x, z, 0.0)
        V, lower = np.clip(found.v[None], row.box.lower, row.box.upper), found.lower_bound
    Z, is_feasible = mixed.repair(row.X, V)
    if not (is_feasible[0] or mixed.columns.all()):
        repair = PrimalRepair(mixed.checks, mixed.form, programme, row, V).thoroughly(clock)
        Z = repair.Z if mixed.holds(row.X, repair.Z, repair.V)[0] else row.X
    return Nearest.at(Z[0], z, lower)
