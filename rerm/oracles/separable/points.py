"""Turning a solution into a point of the set: rounded, kept within the box, and checked."""

import math
from typing import NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.oracles.separable.curved_points import best_interval_near, change_in_curves
from rerm.proofs.separable.form import LINEAR, Terms
from rerm.proofs.separable.membership import INSIDE, NEARBY, ON_THE_EDGE, OUTSIDE, TOTALS, locate
from rerm.proofs.separable.problem import Problem, Rows, has_curves
from rerm.runtime.compiler import compiled_as_written, subroutine_as_written

# The shares of the way towards x that are tried, for a solution that misses a constraint narrowly.
_STEPS_TO_INTERIOR = (0.0, 1e-13, 1e-11, 1e-9, 1e-7, 1e-11, 1e-9)
# With each, the share of the gain below which a feature stays put, as it may have no room at all.
_NEGLIGIBLE = (0.0, 0.0, 0.0, 0.0, 0.0, 1e-9, 1e-5)
ATTEMPTS = len(_STEPS_TO_INTERIOR)
_NEARLY = 1 - 2.0**-50


@final
class Incumbents(NamedTuple):
    """The best point so far in each row of a block. It starts as x itself.

    In a search for the `cheapest` point, the objective must stay under each row's `ceilings`, and
    `values` are those of the sum that is the cost.
    """

    Z: Floats  # (rows, features)
    auxiliaries: Floats  # (rows, auxiliaries)
    values: Floats  # (rows,): the objective there, less its value at x
    places: Indices  # (rows,): as `locate` gave them
    steps: Floats  # as those of `Rows`, but rounded inwards
    edges: Floats
    trial: Floats  # (2, variables): a point, and the move to it
    totals: Floats  # for `locate`
    cost_sum: int  # 0, unless the search is for the cheapest point
    ceilings: Floats  # (rows,)

    @classmethod
    def at_x(cls, terms: Terms, X: Floats, inner_box: tuple[Floats, Floats]) -> "Incumbents":
        count, variables = len(X), len(terms.whole)
        steps, edges = (np.require(part, float, ["C", "W"]) for part in inner_box)
        return cls(
            X.copy(),
            np.zeros((count, variables - X.shape[1])),
            np.zeros(count),
            np.full(count, INSIDE),
            steps,
            edges,
            np.empty((2, variables)),
            np.empty((TOTALS, len(terms.is_equality))),
            0,
            np.zeros(count),
        )


@subroutine_as_written
def offer(
    terms: Terms,
    rows: Rows,
    problem: Problem,
    v: Floats,
    domains: Floats,
    best: Incumbents,
    row: int,
    attempts: int,
) -> bool:
    """Make the point near v the row's incumbent if it is better. Say whether one was in the set.

    v was found within `domains`, which tell the side of a jump that it is on.
    """
    x, z, move, minorants = rows.X[row], best.trial[0], best.trial[1], problem.minorants
    own = row if best.steps.shape[1] > 1 else 0
    for attempt in range(attempts):
        kept, limit = 1 - _STEPS_TO_INTERIOR[attempt], INSIDE
        least = 0.0
        for j in range(len(x) if _NEGLIGIBLE[attempt] else 0):
            least += _NEGLIGIBLE[attempt] * abs(problem.c[j] * v[j])
        for j in range(len(x)):
            down, up = best.steps[0, own, j], best.steps[1, own, j]
            low, high = min(-best.edges[0, j], x[j]), max(best.edges[1, j], x[j])
            if terms.whole[j]:
                step = np.rint(v[j])
                z[j] = x[j] + step
                # A limit such as 0.5 |x| is often whole, and rounding it inwards loses that value.
                if not (-down <= step <= up and low <= z[j] <= high):
                    limit = min(limit, ON_THE_EDGE)
                if z[j] - x[j] != step or z[j] - step != x[j]:
                    limit = OUTSIDE
            else:
                wanted = 0.0 if 0 < abs(problem.c[j] * v[j]) < least else kept * v[j]
                step = min(max(wanted, -down), up)
                reached = min(max(_add_towards(x[j], step), low), high)
                # Land exactly on an edge, where adding the distance to it may not.
                above, below = high - x[j], x[j] - low
                is_top = (above * _NEARLY <= step) & (above < up * _NEARLY) & (step > 0)
                is_bottom = (below * _NEARLY <= -step) & (below < down * _NEARLY) & (step < 0)
                z[j] = high if is_top else (low if is_bottom else reached)
                if minorants.starts[j] < minorants.starts[j + 1] and v[j]:
                    first, last = best_interval_near(minorants, j, x[j], v[j], domains)
                    if not first <= z[j] <= last and first <= high and low <= last:
                        z[j] = min(max(z[j], first), last)
                        limit = min(limit, INSIDE if -down < z[j] - x[j] < up else ON_THE_EDGE)
            move[j] = z[j] - x[j]
        for j in range(len(x), len(v)):
            move[j] = np.rint(v[j]) if terms.whole[j] else kept * v[j]
        place = OUTSIDE
        for repair in range(3 if len(v) > len(x) else 1):
            if repair == 1:
                _make_up_excess(terms, problem, move, len(x), best.totals)
            elif repair == 2:
                _cut_digits(move, len(x))
            place = min(limit, locate(terms, problem, x, move, best.totals))
            if place >= ON_THE_EDGE:
                break
        value, needed = best.totals[0, 0], ON_THE_EDGE
        if has_curves(problem):
            # No solver will try again, so the user's own constraints get to judge a narrow miss.
            value += change_in_curves(problem, x, z)
            needed = NEARBY if attempt == ATTEMPTS - 1 else ON_THE_EDGE
        if best.cost_sum:
            value = best.totals[0, best.cost_sum] if value <= best.ceilings[row] else math.inf
        if place >= needed and math.isfinite(value):
            if value < best.values[row]:
                best.values[row], best.places[row] = value, place
                for j in range(len(x)):
                    best.Z[row, j] = z[j]
                for j in range(len(x), len(v)):
                    best.auxiliaries[row, j - len(x)] = move[j]
            return True
    return False


@subroutine_as_written
def _make_up_excess(
    terms: Terms, problem: Problem, v: Floats, features: int, totals: Floats
) -> None:
    """Have the real auxiliary values make up what `locate` found their inequalities to miss by.

    They often sit at an end of their domain, which is rounded outwards.
    """
    numbers, count = problem.numbers, len(terms.sums)
    for j in range(len(v) - 1, features - 1, -1):
        for t in range(terms.starts[j], terms.starts[j + 1]):
            k, w = terms.sums[t], numbers[0, t]
            excess = totals[0, k] - numbers[0, 3 * count + k]
            is_free = terms.kinds[t] == LINEAR and not (terms.whole[j] or terms.is_equality[k])
            if k and is_free and w and excess > 0:
                v[j] -= (excess + 2.0**-50 * totals[1, k]) / w
                totals[0, k] = numbers[0, 3 * count + k]


@subroutine_as_written
def _cut_digits(v: Floats, features: int) -> None:
    """Round the auxiliary values to 30 bits, since whole numbers may meet a limit exactly."""
    largest = 0.0
    for j in range(features, len(v)):
        largest = max(largest, abs(v[j]))
    if 1e-100 < largest < math.inf:
        unit = 2.0 ** (math.floor(math.log2(largest)) - 30)
        for j in range(features, len(v)):
            v[j] = np.rint(v[j] / unit) * unit


@compiled_as_written
def offer_to_all(terms: Terms, rows: Rows, problem: Problem, v: Floats, best: Incumbents) -> None:
    for row in range(len(rows.X)):
        offer(terms, rows, problem, v, problem.domains, best, row, ATTEMPTS)


@subroutine_as_written
def _add_towards(start: float, step: float) -> float:
    """Add, so that the step really taken is never longer than asked (Knuth's two-sum)."""
    total = start + step
    kept = total - start
    lost = (start - (total - kept)) + (step - kept)
    has_overshot = ((lost < 0) & (step > 0)) | ((lost > 0) & (step < 0))
    # Adjacent floats have adjacent bit patterns, and this needs neither a call nor a branch.
    change = (-1 if (total > 0) == (step > 0) else 1) * has_overshot
    return np.int64(np.float64(total).view(np.int64) + change).view(np.float64)
