"""The convex relaxation at one node of the search, as the methods for its multipliers share it."""

import math
from typing import NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.proofs.separable.atoms import divergence_minimizer, is_divergence
from rerm.proofs.separable.bound import quadratic_minimizer
from rerm.proofs.separable.form import ABS, CURVED, LINEAR, NONZERO, Terms
from rerm.proofs.separable.membership import SPARE_ROOM
from rerm.proofs.separable.minorants import Minorants
from rerm.proofs.separable.pieces import Pieces
from rerm.proofs.separable.problem import Problem
from rerm.runtime.compiler import span, subroutine, unsigned

_MARGIN = 4e-12  # of a sum's size
_CURVE_HORIZON = 2.0**30  # no solver looks further along a curve, so the search itself goes far


@final
class Relaxation(NamedTuple):
    """A node's problem and its latest solution. Arrays over the sums start with the objective.

    The inequalities are solved for limits that are drawn in by `margins`, so that the solution is
    inside the set after rounding. Bounds are proven for the true limits.
    """

    domains: Floats  # (2, variables)
    horizons: Floats  # (variables,): how far to go along a side that has no end
    limits: Floats  # (coupling + 1,)
    margins: Floats
    sizes: Floats  # roughly the most that each sum's terms add up to
    noise: Floats  # the part of each margin that is due to the size of x
    y: Floats  # (1, λ)
    v: Floats  # (variables,)
    is_curved: Mask  # (variables,): whether some function of it is not piecewise linear
    is_convex: Mask  # (variables,): whether all its functions are

    @classmethod
    def empty(cls, terms: Terms, minorants: Minorants) -> "Relaxation":
        count, is_used = len(terms.whole), terms.sums <= terms.coupling
        owners = terms.variables()
        is_curved, is_nonconvex = (
            np.bincount(owners[chosen & is_used], minlength=count) > 0
            for chosen in (np.isin(terms.kinds, CURVED), terms.kinds == NONZERO)
        )
        intervals = np.diff(minorants.starts)
        is_curved[np.repeat(np.arange(count), intervals)[minorants.polynomials[3] > 0]] = True
        is_nonconvex |= intervals > 0
        limits, margins, sizes, noise, y = np.zeros((5, terms.coupling + 1))
        domains, (horizons, v), y[0] = np.empty((2, count)), np.zeros((2, count)), 1.0
        return cls(domains, horizons, limits, margins, sizes, noise, y, v, is_curved, ~is_nonconvex)


@subroutine
def start_row(terms: Terms, problem: Problem, x: Floats, horizon: float, node: Relaxation) -> None:
    """Make the node the root of the row that is loaded."""
    numbers, count, sizes, noise = problem.numbers, len(terms.sums), node.sizes, node.noise
    for k in range(len(sizes)):
        sizes[k], noise[k] = abs(numbers[0, 3 * count + k]), numbers[1, 3 * count + k]
    for j in range(len(terms.whole)):
        low, high = problem.domains[0, j], problem.domains[1, j]
        node.domains[0, j], node.domains[1, j] = low, high
        origin = abs(x[j]) if j < len(x) and low < high else 0.0
        extent = max(-low if low > -math.inf else 0.0, high if high < math.inf else 0.0)
        if high - low == math.inf:
            extent = np.ceil(extent + horizon * max(origin, 1.0))
        has_curve = problem.minorants.starts[j] < problem.minorants.starts[j + 1]
        node.horizons[j] = extent * (_CURVE_HORIZON if has_curve else 1.0)
        sizes[0] += abs(problem.c[j]) * extent
        for image in range(problem.minorants.images[0, j], problem.minorants.images[1, j]):
            sizes[0] += abs(problem.c[image]) * max(abs(x[image]), 1.0)
        for t in span(terms.starts[j], terms.starts[j + 1]):
            k = unsigned(terms.sums[t])
            if k > terms.coupling:
                continue
            kind, w, m = terms.kinds[t], abs(numbers[0, t]), abs(numbers[0, count + t])
            if kind == LINEAR:
                sizes[k] += w * extent
                noise[k] += w * SPARE_ROOM * origin + numbers[1, t] * extent
            elif is_divergence(kind):
                noise[k] += w * 4 * SPARE_ROOM * numbers[0, 2 * count + t]
            elif m:
                slope = 1.0 if kind == ABS else 2 * (extent + m)
                noise[k] += w * slope * (numbers[1, count + t] + SPARE_ROOM * m)
    for k in range(1, len(sizes)):
        node.margins[k] = max(_MARGIN, 4 * problem.rounding) * sizes[k] + 2 * noise[k]
        node.limits[k] = numbers[0, 3 * count + k] - (
            0.0 if terms.is_equality[k] else node.margins[k]
        )


@subroutine
def exchange_sums(
    problem: Problem, pieces: Pieces, node: Relaxation, k: int, ceiling: float, is_fresh: bool
) -> None:
    """Make sum k the objective, and the objective a constraint with the limit `ceiling`.

    The pieces of the last row are exchanged already, unless they are fresh.
    """
    table, sizes = pieces.coefficients, node.sizes
    for power in range(table.shape[1] if is_fresh else 0):
        for piece in range(pieces.starts[-1]):
            own = table[0, power, piece]
            table[0, power, piece], table[k, power, piece] = table[k, power, piece], own
    sizes[0], sizes[k] = sizes[k], sizes[0] + abs(ceiling)
    node.margins[k] = max(_MARGIN, 4 * problem.rounding) * sizes[k]
    node.limits[k] = ceiling - 4 * node.margins[k]


@subroutine
def within_horizon(node: Relaxation, j: int) -> tuple[float, float]:
    """Return a variable's domain in the node, cut off at its horizon."""
    low, high, horizon = node.domains[0, j], node.domains[1, j], node.horizons[j]
    return max(low, min(-horizon, high)), min(high, max(horizon, low))


@subroutine
def interval(
    pieces: Pieces, node: Relaxation, j: int, piece: int, is_whole: bool
) -> tuple[float, float]:
    """Return the part of a piece that is in the node, and within the horizon. It may be empty."""
    low, high = within_horizon(node, j)
    low, high = max(low, pieces.ends[0, piece]), min(high, pieces.ends[1, piece])
    return (np.ceil(low), np.floor(high)) if is_whole else (low, high)


@subroutine
def piece_minimizer(
    B: float, C: float, kind: int, weight: float, m: float, p: float, low: float, high: float
) -> float:
    """Minimise  B v + C v² + weight · divergence(v − m)  over an interval."""
    if weight > 0:
        s = divergence_minimizer(kind, weight, p, B + 2 * C * m, C, low - m, high - m)
        return low if s <= low - m else (high if s >= high - m else m + s)
    return quadratic_minimizer(B, C, low, high)
