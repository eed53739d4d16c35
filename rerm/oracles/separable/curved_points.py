"""Placing and valuing a feature that the model has curves of, which may jump between two floats."""

import math

from rerm.numerics.arrays import Floats
from rerm.proofs.separable.curved_pieces import interval_at, move_to, value_at_x
from rerm.proofs.separable.minorants import Minorants
from rerm.proofs.separable.problem import Problem
from rerm.runtime.compiler import subroutine_as_written


@subroutine_as_written
def best_interval_near(
    minorants: Minorants, j: int, x: float, v: float, domains: Floats
) -> tuple[float, float]:
    """If x + v is within rounding of several intervals in the domain, return the lowest-valued."""
    z, near = x + v, 2.0**-50 * (abs(x) + abs(x + v))
    least, ends, count = math.inf, (-math.inf, math.inf), 0
    first = interval_at(minorants.starts, minorants.ends, j, z - near)
    for at in range(first, minorants.starts[j + 1]):
        low, high = minorants.ends[0, at], minorants.ends[1, at]
        if low > z + near:
            break
        count += 1
        if move_to(low, x)[1] <= domains[1, j] and move_to(high, x)[0] >= domains[0, j]:
            value = _minorant(minorants.polynomials, at, min(max(z, low), high))
            least, ends = (value, (low, high)) if value < least else (least, ends)
    return ends if count > 1 else (-math.inf, math.inf)


@subroutine_as_written
def change_in_curves(problem: Problem, x: Floats, z: Floats) -> float:
    """Return what the curves add to the objective from x to z; ∞ where they are not defined."""
    minorants, total = problem.minorants, 0.0
    for j in range(len(x)):
        if minorants.starts[j] < minorants.starts[j + 1] and z[j] != x[j]:
            at = interval_at(minorants.starts, minorants.ends, j, z[j])
            total += _minorant(minorants.polynomials, at, z[j])
            total -= value_at_x(minorants, j, x, problem.c)[0]
    return total


@subroutine_as_written
def _minorant(polynomials: Floats, at: int, z: float) -> float:
    t, a = z - polynomials[0, at], polynomials[1, at]
    return a + t * (polynomials[2, at] + t * polynomials[3, at]) if a > -math.inf else math.inf
