"""Finding a box that is proven to hold a set, which the dual bound needs for its residual.

A computed dual y leaves a residual r = c + Aᵀy that is small but not 0, and min ⟨r, v⟩ is finite
only over a bounded box. Interval propagation gives one for most sets. For the others, such as an
ellipsoid, a solver looks for the dual that a `BoundednessCertificate` needs.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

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


class Enclosure(NamedTuple):
    box: Interval
    units: Floats  # a power of two near each variable's size
    boundedness: BoundednessCertificate | None  # what a checker needs to find the same box


def enclose(system: ConicSystem, b: Interval, box: Interval, seconds: float) -> Enclosure:
    """Return the best enclosure that there is time for, which may be just the given box."""
    work = partial(_enclosures, system, b, box, seconds)
    found = yielded_within(seconds, work) if needs_process(system.A.nnz, seconds) else work()
    return [Enclosure(box, power_of_two(box.magnitude()), None), *found][-1]


def _enclosures(
    system: ConicSystem, b: Interval, box: Interval, seconds: float
) -> Iterator[Enclosure]:
    """Yield the enclosure that intervals give, and then a better one if a certificate gives it."""
    plain = propagate(system, b, box)
    v = by_cones = propagate_rotated(system, b, plain)
    # The box may be far wider than the set, so the units come from the cones alone if they can.
    no_box = np.where(box.magnitude() > 0, np.inf, 0.0)
    if (box.lower > -no_box).any() or (box.upper < no_box).any():
        by_cones = propagate_rotated(system, b, propagate(system, b, Interval(-no_box, no_box)))
    guesses = column_units(system, b.magnitude(), by_cones.magnitude(), v.magnitude())
    units = np.where(v.bounded(), power_of_two(v.magnitude()), guesses)
    certificate = None if v is plain else BoundednessCertificate.with_no_dual(len(units))
    yield Enclosure(v, units, certificate)

    if (certificate := _find_certificate(system, b, v, guesses, seconds)) is None:
        return
    tighter = certificate.tighten(system, b, plain)
    if not (tighter.magnitude() < v.magnitude()).any():
        # The terms of a linear row can cancel, so its constant may be far below their size.
        is_linear = np.arange(len(b.lower)) < sum(map(system.cones.count, (Zero, Nonnegative)))
        sides, former = np.where(is_linear, 0.0, b.magnitude()), guesses
        guesses = column_units(system, sides, by_cones.magnitude(), v.magnitude())
        if (guesses > former).any():
            certificate = _find_certificate(system, b, v, guesses, seconds)
            tighter = v if certificate is None else certificate.tighten(system, b, plain)
    if (improved := tighter.magnitude() < v.magnitude()).any():
        tighter = propagate(system, b, tighter)
        units = np.minimum(np.where(improved, guesses, units), tighter.magnitude())
        yield Enclosure(tighter, power_of_two(units), certificate)


def _find_certificate(
    system: ConicSystem, b: Interval, v: Interval, units: Floats, seconds: float
) -> BoundednessCertificate | None:
    """Propose a certificate for the variables that `v` bounds badly or not at all."""
    far, is_used = FAR_BOUND * units, np.bincount(system.A.indices, minlength=len(units)) > 0
    unbounded = (v.magnitude() > far) & is_used
    if not 0 < unbounded.sum() <= MOST_COLUMNS:
        return None
    ends_used = np.tile(unbounded, 2) & (np.abs(np.append(v.upper, v.lower)) <= np.tile(far, 2))
    part, sides = subsystem(system, b, v, unbounded, ends_used)
    factors = row_factors(part, sides.magnitude(), units[unbounded])
    y = _certifying_dual(part.scaled(factors, units[unbounded]), seconds)
    firsts = np.unique(part.cones.cone_of_row, return_index=True)[1]
    return BoundednessCertificate(unbounded, ends_used, units[unbounded], factors[firsts], y)


def _certifying_dual(system: ConicSystem, seconds: float) -> Floats:
    """Look for y in the dual cone with Aᵀ(y + centre) = 0, which exists if the set is bounded."""
    centre, no_bounds = system.cones.centre(), np.zeros(system.A.shape[1], dtype=bool)
    problem = ConicProblem(system, centre @ system.A, no_bounds, no_bounds, 1e-11, seconds)
    if not problem.c.any():  # as for ‖Av‖ <= 1
        return np.zeros(len(centre))
    # Any right-hand side inside the cone will do, and the centre is inside its own.
    return Clarabel(problem).attempt(centre, Interval(problem.c, problem.c)).y
