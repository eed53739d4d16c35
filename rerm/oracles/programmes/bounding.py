"""Finding a proven enclosure of a set, with a solver's help where intervals are not enough."""

from fractions import Fraction

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.rounding import add_down, add_up, power_of_two, times
from rerm.oracles.backends.clarabel import Clarabel
from rerm.oracles.backends.contract import Task
from rerm.oracles.programmes.scaling import column_units, row_factors
from rerm.proofs.conic import ConicSystem, Interval
from rerm.proofs.enclosure import least_singular_value, propagate, radius_bound

LOOSE = 2.0**10  # a bound this many units away says little
_MOST_COLUMNS = 8000  # the proof needs a dense Cholesky factorisation of this order
_MOST_OPERATIONS = 200_000  # on rationals, which is a second or two


def enclose(
    system: ConicSystem, b: Interval, box: Interval, seconds: float
) -> tuple[Interval, Floats]:
    """Return a proven enclosure of the set, and a unit for each variable."""
    enclosure = propagate(system, b, box)
    # The box may be far wider than the set, so the cones get a say of their own.
    no_box = np.where(box.reach() > 0, np.inf, 0.0)
    by_cones = propagate(system, b, Interval(-no_box, no_box)).reach()
    guesses = column_units(system, b.reach(), by_cones, enclosure.reach())
    trapped = _trap(system, b, enclosure, guesses, seconds)
    confirmed = (trapped.reach() < enclosure.reach()) | ~enclosure.bounded()
    units = np.where(confirmed, guesses, power_of_two(enclosure.reach()))
    return (enclosure if trapped is enclosure else propagate(system, b, trapped)), units


def _trap(system: ConicSystem, b: Interval, v: Interval, units: Floats, seconds: float) -> Interval:
    """Tighten the loose ends of `v` by proving that those variables lie in a ball."""
    loose = (v.reach() > LOOSE * units) & (np.bincount(system.A.indices, minlength=len(units)) > 0)
    if not 0 < loose.sum() <= _MOST_COLUMNS:
        return v
    # The other variables join the right-hand side, and the near ends of the loose ones the rows.
    shift = system.sizes @ np.where(loose | ~v.bounded(), 0.0, v.reach()) * (1 + system.rounding)
    sides = np.stack([add_down(b.lower, -shift), add_up(b.upper, shift)])
    ends = np.concatenate([v.upper, -v.lower])
    near = np.flatnonzero(np.tile(loose, 2) & (np.abs(ends) <= LOOSE * np.tile(units, 2)))
    identity = sparse.eye_array(len(units), format="csr")
    system, at = system.with_inequalities(sparse.vstack([identity, -identity], "csr")[near])
    sides = np.insert(sides, [at] * len(near), ends[near], axis=1)
    system, kept = system.restricted(loose, np.isfinite(sides).all(axis=0))
    factors = row_factors(system, np.abs(sides[:, kept]).max(axis=0), units[loose])
    system = system.scaled(factors, units[loose])
    y = _trapping_dual(system, seconds)
    radius = radius_bound(system, Interval(*(factors * sides[:, kept])), y)
    reach = np.where(loose, times(np.array(radius), units), np.inf)
    return v & Interval(-reach, reach)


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
    if not 0 < len(free) <= _MOST_COLUMNS or least_singular_value(A) > 0:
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
