"""Farkas's lemma: multipliers that show a region to be empty, or its inputs to be bounded.

The rows are added up in rational arithmetic. Poor multipliers prove nothing, and never a falsehood.
"""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.cones import ConeProduct, Nonnegative
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import add_up, round_up
from rerm.proofs.duality import ConicSystem
from rerm.proofs.propagation import propagate, round_outwards
from rerm.proofs.properties.formula import Constraint, weighted_sum
from rerm.proofs.properties.outputs import Outputs
from rerm.proofs.properties.region import Region, as_floats

_DENOMINATOR = 10**6  # of the simple fractions that a solver's multipliers may stand for
_LEAST_COEFFICIENT = Fraction(1, 10**300)  # a smaller one is not rounded by a relative error
_MOST_SLOPE = 0.5


def refutes(multipliers: Floats, region: Region, box: Interval, outputs: Outputs) -> bool:
    """Say whether this sum of the rows fails on all of `box`, which holds the region's inputs."""
    for weights in _readings(multipliers):
        total = Constraint.scaled(*_added(weights, region))
        if max(total.terms, default=0) < region.inputs and _fails_exactly(total, region):
            return True
        is_out_of_reach = not total.admits(outputs.least(total.terms, box))
        if is_out_of_reach and not outputs.may_overflow(total.terms, box):
            return True
    return False


def _readings(multipliers: Floats) -> Iterator[list[Fraction]]:
    """Yield the multipliers, and then simple ones near them, under which terms cancel exactly."""
    usable = _nonnegative(multipliers)
    if largest := max(usable, default=0):
        yield (exact := [weight / largest for weight in usable])
        if (simple := [weight.limit_denominator(_DENOMINATOR) for weight in exact]) != exact:
            yield simple


def _nonnegative(multipliers: Floats) -> list[Fraction]:
    return [Fraction(value if 0 < value < np.inf else 0) for value in multipliers.tolist()]


def _added(weights: list[Fraction], region: Region) -> Constraint:
    used = [(weight, row) for weight, row in zip(weights, region.rows, strict=True) if weight]
    return Constraint(
        weighted_sum((weight, row.terms) for weight, row in used),
        sum((weight * row.limit for weight, row in used), Fraction(0)),
        any(row.is_strict for _, row in used),
    )


def _fails_exactly(total: Constraint, region: Region) -> bool:
    """Test a constraint on inputs alone against their bounds, so that even a tie is decided."""
    least, is_open = Fraction(0), False
    for j, a in total.terms.items():
        if (bound := region.bounds.get((int(a < 0), j))) is None:
            return False
        least, is_open = least - abs(a) * bound.limit, is_open or bound.is_strict
    return least >= total.limit if is_open else not total.admits(least)


def propagated(region: Region) -> Interval:
    """Return the region's box, tightened by the rows among its inputs."""
    rows = [
        row
        for row in region.rows
        if max(row.terms) < region.inputs and min(map(abs, row.terms.values())) > _LEAST_COEFFICIENT
    ]
    if not rows:
        return region.box
    A, limits = as_floats(rows, region.inputs)
    with np.errstate(all="ignore"):
        b = Interval(np.nextafter(limits, -np.inf), np.nextafter(limits, np.inf))
    return propagate(ConicSystem(A, ConeProduct((Nonnegative(len(rows)),))), b, region.box)


@np.errstate(all="ignore")
def enclosed(
    multipliers: dict[tuple[int, int], Floats], region: Region, box: Interval, outputs: Outputs
) -> Interval:
    """Give the box the ends (side, j) that it lacks, from a sum of rows that is near ±xⱼ for each.

    Write x = u + d, where u is in the box with each infinite end moved to its point m nearest 0.
    Let M be the furthest that d goes towards any of the ends sought. Each sum shows that
    ±xⱼ <= β + ε M, where β comes from u, and ε from the terms that do not quite cancel. So

        M  <=  max (β ∓ mⱼ) / (1 − max ε).
    """
    ends, nearest = np.array([-box.lower, box.upper]), np.clip(0.0, box.lower, box.upper)
    finite = np.where(np.isinf(ends), [-nearest, nearest], ends)
    reach = np.where(np.isinf(ends), np.inf, 0.0)
    sought = tuple(np.array(list(multipliers), dtype=np.intp).reshape(-1, 2).T)
    reach[sought], levels, slopes = 1.0, [], []
    for (side, j), found in multipliers.items():
        terms, limit, _ = _added(_nonnegative(found), region)
        rest = weighted_sum([(1, terms), (1, {j: Fraction(-1 if side else 1)})])
        if max(map(abs, rest.values()), default=0) * _LEAST_COEFFICIENT > 1:
            return box
        least = outputs.least(rest, Interval(-finite[0], finite[1]))
        levels.append(add_up(np.array(round_up(limit)), -least))
        slopes.append(-outputs.least(rest, Interval(-reach[0], reach[1]), with_offsets=False))
    if not (slope := max([0.0, *slopes])) <= _MOST_SLOPE:
        return box
    distance = add_up(np.array(levels), -finite[sought]).max(initial=0.0)
    furthest = round_outwards(distance / (1 - slope))
    ends[sought] = add_up(np.array(levels), round_outwards(slope * furthest))
    return Interval(-ends[0], ends[1])
