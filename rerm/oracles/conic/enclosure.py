"""Finding a proven enclosure of a set, with a solver's help where intervals are not enough."""

from collections.abc import Iterator
from functools import partial
from typing import TypeAlias

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.cones import Nonnegative, Zero
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import power_of_two
from rerm.oracles.backends.clarabel import Clarabel
from rerm.oracles.backends.contract import ConicProblem
from rerm.oracles.conic.equilibration import column_units, row_factors
from rerm.proofs.boundedness import MOST_COLUMNS, BoundednessCertificate, subsystem
from rerm.proofs.duality import ConicSystem
from rerm.proofs.propagation import propagate, propagate_rotated
from rerm.runtime.deadline import needs_process, yielded_within

FAR_BOUND = 2.0**10  # a bound this many units away says little


Enclosed: TypeAlias = tuple[Interval, Floats, BoundednessCertificate | None]


def enclose(system: ConicSystem, b: Interval, box: Interval, seconds: float) -> Enclosed:
    """Return a proven enclosure of the set, a unit for each variable, and any trap it took.

    If time runs out, the enclosure is the best so far, which may be just the box.
    """
    work = partial(_enclosures, system, b, box, seconds)
    found = yielded_within(seconds, work) if needs_process(system.A.nnz, seconds) else work()
    return [(box, power_of_two(box.magnitude()), None), *found][-1]


def _enclosures(
    system: ConicSystem, b: Interval, box: Interval, seconds: float
) -> Iterator[Enclosed]:
    """Yield the enclosure that intervals give, and then a better one if a trap gives that."""
    plain = propagate(system, b, box)
    enclosure = by_cones = propagate_rotated(system, b, plain)
    # The box may be far wider than the set, so the cones get a say of their own.
    no_box = np.where(box.magnitude() > 0, np.inf, 0.0)
    if (box.lower > -no_box).any() or (box.upper < no_box).any():
        by_cones = propagate_rotated(system, b, propagate(system, b, Interval(-no_box, no_box)))
    guesses = column_units(system, b.magnitude(), by_cones.magnitude(), enclosure.magnitude())
    units = np.where(enclosure.bounded(), power_of_two(enclosure.magnitude()), guesses)
    yield (
        enclosure,
        units,
        None if enclosure is plain else BoundednessCertificate.with_no_dual(len(units)),
    )
    boundedness = _lay_trap(system, b, enclosure, guesses, seconds)
    trapped = enclosure if boundedness is None else boundedness.tighten(system, b, plain)
    if boundedness is not None and not (trapped.magnitude() < enclosure.magnitude()).any():
        # The terms of a linear row can cancel, so its constant may be far below their size.
        is_linear = np.arange(len(b.lower)) < sum(map(system.cones.count, (Zero, Nonnegative)))
        sides, former = np.where(is_linear, 0.0, b.magnitude()), guesses
        guesses = column_units(system, sides, by_cones.magnitude(), enclosure.magnitude())
        if (guesses > former).any():
            boundedness = _lay_trap(system, b, enclosure, guesses, seconds)
    trapped = enclosure if boundedness is None else boundedness.tighten(system, b, plain)
    if (caught := trapped.magnitude() < enclosure.magnitude()).any():
        trapped = propagate(system, b, trapped)
        units = np.minimum(np.where(caught, guesses, units), trapped.magnitude())
        yield trapped, power_of_two(units), boundedness


def _lay_trap(
    system: ConicSystem, b: Interval, v: Interval, units: Floats, seconds: float
) -> BoundednessCertificate | None:
    """Look for a trap around the variables that `v` leaves loose."""
    loose = (v.magnitude() > FAR_BOUND * units) & (
        np.bincount(system.A.indices, minlength=len(units)) > 0
    )
    if not 0 < loose.sum() <= MOST_COLUMNS:
        return None
    near = np.tile(loose, 2) & (
        np.abs(np.append(v.upper, v.lower)) <= FAR_BOUND * np.tile(units, 2)
    )
    part, sides = subsystem(system, b, v, loose, near)
    factors = row_factors(part, sides.magnitude(), units[loose])
    y = _trapping_dual(part.scaled(factors, units[loose]), seconds)
    firsts = np.unique(part.cones.owners, return_index=True)[1]
    return BoundednessCertificate(loose, near, units[loose], factors[firsts], y)


def _trapping_dual(system: ConicSystem, seconds: float) -> Floats:
    """Look for y in the dual cone with Aᵀ(y + centre) = 0, which exists if the set is bounded."""
    centre = system.cones.centre()
    free = np.zeros(system.A.shape[1], dtype=bool)
    task = ConicProblem(system, centre @ system.A, free, free, 1e-11, seconds)
    if not task.c.any():  # as for ‖Av‖ <= 1
        return np.zeros(len(centre))
    # Any right-hand side inside the cone will do, and the centre is inside its own.
    return Clarabel(task).attempt(centre, Interval(task.c, task.c)).y
