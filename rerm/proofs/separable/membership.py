"""Whether a point meets a separable set's constraints, in floating point.

An inequality must hold as evaluated. It is `INSIDE` if it does so by more than the rounding of any
other way to evaluate it, and else `ON_THE_EDGE`, as when a count meets its limit exactly. An
equality may miss by 1e-11 of its terms, and by the rounding of z and of its own numbers.

A point that a solver found was tested in the user's own spelling, so here it may be just `NEARBY`:
within rounding of an inequality, and within a solver's tolerance of an equality.
"""

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.proofs.separable.atoms import atom, is_divergence
from rerm.proofs.separable.form import LINEAR, Numbers, Terms
from rerm.proofs.separable.problem import Problem, Rows, load_set, set_up
from rerm.runtime.compiler import compiled_as_written, span, subroutine_as_written, unsigned

OUTSIDE, NEARBY, ON_THE_EDGE, INSIDE = range(4)
SPARE_ROOM = 2.0**-50  # as a share of a term that the user's own check computes from z itself
TOTALS = 5  # that `locate` keeps for each sum
_OWN_TOLERANCE, _SOLVER_TOLERANCE = 1e-11, 2e-9
LARGEST_WHOLE_MISS = 1e-3  # of a weight, where large whole numbers would hide a whole step
# An auxiliary value counts towards an equality's tolerance up to so many times the row's own size.
# Beyond that, as at a loose cap, a share of it counts that leaves room for rounding alone.
_MOST_SCALES, _LEAST_COUNTED = 2.0**10, 2.0**-15


def places(
    terms: Terms, numbers: Numbers, box: tuple[Floats, Floats], X: Floats, V: Floats
) -> Indices:
    """Say where each row's move lies, the box aside."""
    zero, found = np.zeros(X.shape[1]), np.empty(len(V), dtype=np.intp)
    rows, problem, _ = set_up(terms, numbers, box, X, zero, zero)
    _locate_rows(terms, rows, problem, np.ascontiguousarray(V), found)
    return found


@subroutine_as_written
def locate(terms: Terms, problem: Problem, x: Floats, v: Floats, totals: Floats) -> int:
    """Say where the move v from x lies, the box aside.

    `totals` gets each sum's value, size, error, size in x and least weight on a whole variable.
    The value of sum 0 is the objective's.
    """
    numbers, count, place, scale = problem.numbers, len(terms.sums), INSIDE, 1.0
    for j in range(len(x) if len(v) > len(x) else 0):
        scale = max(scale, abs(x[j]) + abs(v[j]))
    for k in range(totals.shape[1]):
        totals[0, k] = totals[1, k] = totals[2, k] = totals[3, k] = 0.0
        totals[4, k] = np.inf
    for j in range(len(v)):
        if terms.whole[j] and v[j] != np.floor(v[j]):
            return OUTSIDE
        totals[0, 0] += problem.c[j] * v[j]
        origin, counted = abs(x[j]) if j < len(x) else 0.0, 1.0
        if j >= len(x) and abs(v[j]) > _MOST_SCALES * scale:
            counted = max(_MOST_SCALES * scale / abs(v[j]), _LEAST_COUNTED)
        for t in span(terms.starts[j], terms.starts[j + 1]):
            k, kind, w = unsigned(terms.sums[t]), terms.kinds[t], numbers[0, t]
            if kind == LINEAR:
                value, slope, error = v[j], 1.0, SPARE_ROOM * origin * (v[j] != 0)
                if terms.whole[j] and w:
                    totals[4, k] = min(totals[4, k], abs(w))
            else:
                s, p = v[j] - numbers[0, count + t], numbers[0, 2 * count + t]
                value, slope = atom(kind, terms.sides[t], s, p)
                error = slope * (numbers[1, count + t] + numbers[1, 2 * count + t])
                error += SPARE_ROOM * (s + p) if is_divergence(kind) else 0.0
            totals[0, k] += w * value
            totals[1, k] += abs(w * value) * (counted if terms.is_equality[k] else 1.0)
            totals[2, k] += abs(w) * error + numbers[1, t] * abs(value)
            totals[3, k] += abs(w) * slope * origin
    for k in range(1, totals.shape[1]):
        b, size = numbers[0, 3 * count + k], totals[1, k]
        excess, error = totals[0, k] - b, totals[2, k] + numbers[1, 3 * count + k]
        if not size + error < np.inf:
            return OUTSIDE
        if terms.is_equality[k]:
            cap, excess = LARGEST_WHOLE_MISS * totals[4, k], abs(excess)
            if excess <= min(error + max(problem.rounding, _OWN_TOLERANCE) * size, cap):
                continue
            leeway = min(error + _SOLVER_TOLERANCE * (size + totals[3, k]), cap)
        else:
            if excess <= 0:
                is_clear = excess + error + problem.rounding * size <= 0
                place = min(place, INSIDE if is_clear else ON_THE_EDGE)
                continue
            leeway = min(error + problem.rounding * (size + totals[3, k]), size)
        place = min(place, NEARBY if excess <= leeway else OUTSIDE)
    return place


@compiled_as_written
def _locate_rows(terms: Terms, rows: Rows, problem: Problem, V: Floats, found: Indices) -> None:
    """Huge auxiliary values would widen the tolerances, so each must be near its natural scale."""
    totals, is_loaded = np.empty((TOTALS, len(terms.is_equality))), False
    for row in range(len(V)):
        x, v = rows.X[row], V[row]
        is_loaded = load_set(terms, rows, problem, row, not is_loaded)
        found[row], scale = locate(terms, problem, x, v, totals) if is_loaded else OUTSIDE, 1.0
        for j in range(len(x)):
            scale = max(scale, abs(x[j]) + abs(v[j]))
        for j in range(len(x), len(v)):
            low, high = abs(problem.domains[0, j]), abs(problem.domains[1, j])
            natural = max(scale, low if low < np.inf else 0.0, high if high < np.inf else 0.0)
            if abs(v[j]) > _MOST_SCALES * natural:
                found[row] = OUTSIDE
