"""Finding a proven enclosure of a set, with a solver's help where intervals are not enough."""

from fractions import Fraction

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.rounding import power_of_two
from rerm.oracles.backends.clarabel import Clarabel
from rerm.oracles.backends.contract import Task
from rerm.oracles.programmes.scaling import column_units, row_factors
from rerm.proofs.conic import ConicSystem, Interval
from rerm.proofs.enclosure import MOST_COLUMNS, Trap, least_singular_value, propagate, subsystem

LOOSE = 2.0**10  # a bound this many units away says little
_MOST_OPERATIONS = 200_000  # on rationals, which is a second or two


def enclose(
    system: ConicSystem, b: Interval, box: Interval, seconds: float
) -> tuple[Interval, Floats, Trap | None]:
    """Return a proven enclosure of the set, a unit for each variable, and any trap it took."""
    enclosure = propagate(system, b, box)
    # The box may be far wider than the set, so the cones get a say of their own.
    no_box = np.where(box.reach() > 0, np.inf, 0.0)
    by_cones = propagate(system, b, Interval(-no_box, no_box)).reach()
    guesses = column_units(system, b.reach(), by_cones, enclosure.reach())
    trap = _lay_trap(system, b, enclosure, guesses, seconds)
    trapped = enclosure if trap is None else trap.spring(system, b, enclosure)
    caught = trapped.reach() < enclosure.reach()
    units = np.where(caught | ~enclosure.bounded(), guesses, power_of_two(enclosure.reach()))
    return (
        (propagate(system, b, trapped), units, trap) if caught.any() else (enclosure, units, None)
    )


def _lay_trap(
    system: ConicSystem, b: Interval, v: Interval, units: Floats, seconds: float
) -> Trap | None:
    loose = (v.reach() > LOOSE * units) & (np.bincount(system.A.indices, minlength=len(units)) > 0)
    if not 0 < loose.sum() <= MOST_COLUMNS:
        return None
    near = np.tile(loose, 2) & (np.abs(np.append(v.upper, v.lower)) <= LOOSE * np.tile(units, 2))
    system, sides = subsystem(system, b, v, loose, near)
    factors = row_factors(system, sides.reach(), units[loose])
    y = _trapping_dual(system.scaled(factors, units[loose]), seconds)
    firsts = np.unique(system.cones.owners, return_index=True)[1]
    return Trap(loose, near, units[loose], factors[firsts], y)


def _trapping_dual(system: ConicSystem, seconds: float) -> Floats:
    """Look for y in the dual cone with Aᵀ(y + centre) = 0, which exists if the set is bounded."""
    centre = system.cones.centre()
    free = np.zeros(system.A.shape[1], dtype=bool)
    task = Task(system, centre @ system.A, free, free, 1e-11, seconds)
    # Any right-hand side inside the cone will do, and the centre is inside its own.
    return Clarabel(task).attempt(centre, Interval(task.c, task.c)).y


def redundant_auxiliaries(system: ConicSystem, features: int) -> Mask:
    """Say which auxiliary columns are exact combinations of others, and so may be fixed at 0."""
    height, width = system.A.shape
    redundant = np.zeros(width, dtype=bool)
    reach = np.where(np.arange(width) < features, 1.0, np.inf)
    enclosure = propagate(
        system, Interval(-np.ones(height), np.ones(height)), Interval(-reach, reach)
    )
    free = np.flatnonzero(~enclosure.bounded())
    A = sparse.csc_array(system.A)[:, free]
    if not 0 < len(free) <= MOST_COLUMNS or least_singular_value(A) > 0:
        return redundant
    pivots: list[tuple[int, dict[int, Fraction]]] = []
    operations = 0
    for column, start, stop in zip(free, A.indptr, A.indptr[1:], strict=False):
        rest = dict(
            zip(A.indices[start:stop].tolist(), map(Fraction, A.data[start:stop]), strict=True)
        )
        for row, pivot in pivots:
            if rest.get(row):
                ratio = rest[row] / pivot[row]
                rest.update({i: rest.get(i, 0) - ratio * value for i, value in pivot.items()})
                operations += len(pivot)
        rest = {row: value for row, value in rest.items() if value}
        redundant[column] = not rest
        pivots += [(next(iter(rest)), rest)] if rest else []
        if operations > _MOST_OPERATIONS:
            break
    return redundant
