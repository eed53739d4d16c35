"""Finding a proven enclosure of a set, with a solver's help where intervals are not enough."""

from collections.abc import Iterator
from functools import partial
from typing import TypeAlias

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.cones import Nonnegative, Zero
from rerm.numerics.rounding import power_of_two
from rerm.oracles.backends.clarabel import Clarabel
from rerm.oracles.backends.contract import Task
from rerm.oracles.backends.deadline import needs_process, yielded_within
from rerm.oracles.programmes.scaling import column_units, row_factors
from rerm.proofs.conic import ConicSystem, Interval
from rerm.proofs.enclosure import (
    MOST_COLUMNS,
    Trap,
    propagate,
    propagate_rotated,
    subsystem,
)

LOOSE = 2.0**10  # a bound this many units away says little


Enclosed: TypeAlias = tuple[Interval, Floats, Trap | None]


def enclose(system: ConicSystem, b: Interval, box: Interval, seconds: float) -> Enclosed:
    """Return a proven enclosure of the set, a unit for each variable, and any trap it took.

    If time runs out, the enclosure is the best so far, which may be just the box.
    """
    work = partial(_enclosures, system, b, box, seconds)
    found = yielded_within(seconds, work) if needs_process(system.A.nnz, seconds) else work()
    return [(box, power_of_two(box.reach()), None), *found][-1]


def _enclosures(
    system: ConicSystem, b: Interval, box: Interval, seconds: float
) -> Iterator[Enclosed]:
    """Yield the enclosure that intervals give, and then a better one if a trap gives that."""
    plain = propagate(system, b, box)
    enclosure = by_cones = propagate_rotated(system, b, plain)
    # The box may be far wider than the set, so the cones get a say of their own.
    no_box = np.where(box.reach() > 0, np.inf, 0.0)
    if (box.lower > -no_box).any() or (box.upper < no_box).any():
        by_cones = propagate_rotated(system, b, propagate(system, b, Interval(-no_box, no_box)))
    guesses = column_units(system, b.reach(), by_cones.reach(), enclosure.reach())
    units = np.where(enclosure.bounded(), power_of_two(enclosure.reach()), guesses)
    yield enclosure, units, None if enclosure is plain else Trap.with_no_dual(len(units))
    trap = _lay_trap(system, b, enclosure, guesses, seconds)
    trapped = enclosure if trap is None else trap.spring(system, b, plain)
    if trap is not None and not (trapped.reach() < enclosure.reach()).any():
        # The terms of a linear row can cancel, so its constant may be far below their size.
        is_linear = np.arange(len(b.lower)) < sum(map(system.cones.count, (Zero, Nonnegative)))
        sides, former = np.where(is_linear, 0.0, b.reach()), guesses
        guesses = column_units(system, sides, by_cones.reach(), enclosure.reach())
        if (guesses > former).any():
            trap = _lay_trap(system, b, enclosure, guesses, seconds)
    trapped = enclosure if trap is None else trap.spring(system, b, plain)
    if (caught := trapped.reach() < enclosure.reach()).any():
        trapped = propagate(system, b, trapped)
        units = np.minimum(np.where(caught, guesses, units), trapped.reach())
        yield trapped, power_of_two(units), trap


def _lay_trap(
    system: ConicSystem, b: Interval, v: Interval, units: Floats, seconds: float
) -> Trap | None:
    """Look for a trap around the variables that `v` leaves loose."""
    loose = (v.reach() > LOOSE * units) & (np.bincount(system.A.indices, minlength=len(units)) > 0)
    if not 0 < loose.sum() <= MOST_COLUMNS:
        return None
    near = np.tile(loose, 2) & (np.abs(np.append(v.upper, v.lower)) <= LOOSE * np.tile(units, 2))
    part, sides = subsystem(system, b, v, loose, near)
    factors = row_factors(part, sides.reach(), units[loose])
    y = _trapping_dual(part.scaled(factors, units[loose]), seconds)
    firsts = np.unique(part.cones.owners, return_index=True)[1]
    return Trap(loose, near, units[loose], factors[firsts], y)


def _trapping_dual(system: ConicSystem, seconds: float) -> Floats:
    """Look for y in the dual cone with Aᵀ(y + centre) = 0, which exists if the set is bounded."""
    centre = system.cones.centre()
    free = np.zeros(system.A.shape[1], dtype=bool)
    task = Task(system, centre @ system.A, free, free, 1e-11, seconds)
    if not task.c.any():  # as for ‖Av‖ <= 1
        return np.zeros(len(centre))
    # Any right-hand side inside the cone will do, and the centre is inside its own.
    return Clarabel(task).attempt(centre, Interval(task.c, task.c)).y
