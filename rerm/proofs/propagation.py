"""Interval propagation: a box that is proven to hold every solution of b − A v = s, s ∈ K.

A sweep bounds the slack s from the box around v, intersects that with the cones, and then solves
each row for each of its variables:

    sᵢ ∈ bᵢ − Σⱼ Aᵢⱼ vⱼ,    s ∈ K,    Aᵢⱼ vⱼ ∈ bᵢ − sᵢ − Σ over k ≠ j of Aᵢₖ vₖ.

Every operation is rounded outwards.
"""

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Indices, Sparse
from rerm.numerics.cones import Nonnegative, SecondOrder, Zero
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import EXTRA_ROUNDINGS, TINY, add_down, add_up, gamma
from rerm.proofs.duality import ConicSystem


def propagate(system: ConicSystem, b: Interval, v: Interval) -> Interval:
    """Return the box `v`, tightened by sweeps until they stop making progress."""
    return _sweep(system, b, v & _floors_of_absolute_values(system, b), np.empty(0, dtype=np.intp))


def propagate_rotated(system: ConicSystem, b: Interval, v: Interval) -> Interval:
    """Go on from `propagate`, reading second-order cones in their rotated form too.

    That is how CVXPY writes squares and powers: with p = s₀ + s₁ and q = s₀ − s₁, the cone
    s₀ >= ‖(s₁, r)‖ says p, q >= 0 and ‖r‖ <= √(pq). It is a step of its own because the tolerance
    on a stored attack is a share of the intervals that `propagate` gives.
    """
    return _sweep(system, b, v, first) if len(first := rotated_rows(system)) else v


@np.errstate(all="ignore")
def _sweep(system: ConicSystem, b: Interval, v: Interval, first: Indices) -> Interval:
    """Sweep until the box settles. `first` holds the first row of each rotated cone."""
    height, width, cone_of = system.A.shape[0], len(v.lower), system.cones.cone_of_row
    A, b = with_sums_and_differences(system.A, b, first)
    rows, columns, values = np.repeat(np.arange(A.shape[0]), np.diff(A.indptr)), A.indices, A.data
    is_head = np.isin(np.arange(height), [first, first + 1])
    tail = np.flatnonzero(np.isin(cone_of, cone_of[first]) & ~is_head)  # the rows of each r
    cone_of_tail = np.searchsorted(first, tail) - 1
    for _ in range(width + 2):
        entries = v[columns]
        (least, least_of_rest), (negated, negated_of_rest) = (
            least_row_sums(system, A.shape[0], rows, _products_below(signed, entries))
            for signed in (values, -values)
        )
        low, high = add_down(b.lower, negated), add_up(b.upper, -least)
        low[:height], high[:height] = system.cones.tighten(low[:height], high[:height])
        low[height:] = np.maximum(low[height:], 0.0)
        root_p, root_q = np.sqrt(np.maximum(high[height:], 0.0)).reshape(2, -1)
        limit = round_outwards(root_p * root_q)[cone_of_tail]
        # fmax and fmin ignore the NaN of 0 × ∞.
        low[tail], high[tail] = np.fmax(low[tail], -limit), np.fmin(high[tail], limit)
        ends = np.append(v.upper, -v.lower)
        for sign, most, rest in (  # sign · (b − s) <= most
            (1, add_up(b.upper, -low), least_of_rest),
            (-1, add_up(-b.lower, high), negated_of_rest),
        ):
            at = np.flatnonzero((rest > -np.inf) & (most < np.inf)[rows])
            end = _quotient_above(add_up(most[rows[at]], -rest[at]), np.abs(values[at]))
            np.fmin.at(ends, columns[at] + width * (sign * values[at] < 0), end)
        before, v = v, Interval(-ends[width:], ends[:width])
        narrowed = (v.upper - v.lower < 0.5 * (before.upper - before.lower)).any()
        if not narrowed and _infinite_ends(v) == _infinite_ends(before):
            break
    return v


def rotated_rows(system: ConicSystem) -> Indices:
    """Return the first row of each second-order cone whose first two rows are u + w and u − w.

    They must share variables, and only with equal or opposite coefficients, so that their sum and
    their difference are exact.
    """
    starts = [
        np.arange(rows.start, rows.stop, part.size)
        for part, rows in system.cones
        if isinstance(part, SecondOrder) and part.size > 2
    ]
    if not starts:
        return np.empty(0, dtype=np.intp)
    first = np.concatenate(starts)
    top, below = system.sizes[first], system.sizes[first + 1]
    shared = top.sign() * below.sign()
    is_rotated = (shared.sum(axis=1) > 0) & ((shared * abs(top - below)).sum(axis=1) == 0)
    return np.asarray(first[is_rotated])


def with_sums_and_differences(A: Sparse, b: Interval, first: Indices) -> tuple[Sparse, Interval]:
    """Append the sum of each of the rows `first` and the row after it, and then the differences."""
    if not len(first):
        return A, b
    top, below, one, other = A[first], A[first + 1], b[..., first], b[..., first + 1]
    lower = b.lower, add_down(one.lower, other.lower), add_down(one.lower, -other.upper)
    upper = b.upper, add_up(one.upper, other.upper), add_up(one.upper, -other.lower)
    A = sparse.vstack([A, top + below, top - below], "csr")
    return A, Interval(np.concatenate(lower, -1), np.concatenate(upper, -1))


def mirrored_rows(system: ConicSystem) -> tuple[Indices, Indices]:
    """Find pairs of rows like t >= e and t >= −e, whose sum bounds t when neither does."""
    first = system.cones.count(Zero)
    below = sparse.csc_array(system.A[first : first + system.cones.count(Nonnegative)] < 0)
    starts = below.indptr[:-1][np.diff(below.indptr) == 2]
    return first + below.indices[starts], first + below.indices[starts + 1]


def _floors_of_absolute_values(system: ConicSystem, b: Interval) -> Interval:
    (one, other), width = mirrored_rows(system), system.A.shape[1]
    sums = system.A[one] + system.A[other]
    alone = np.diff(sums.indptr) == 1
    at, top = sums.indptr[:-1][alone], add_up(b.upper[one], b.upper[other])[alone]
    lower = np.full(width, -np.inf)
    np.fmax.at(lower, sums.indices[at], -_quotient_above(top, -sums.data[at]))
    return Interval(lower, np.full(width, np.inf))


def round_outwards(upper: Floats) -> Floats:
    """Raise a computed upper bound by more than the few roundings that went into it."""
    return np.asarray(upper + gamma(EXTRA_ROUNDINGS) * np.abs(upper) + TINY * (upper != 0))


def _quotient_above(top: Floats, bottom: Floats) -> Floats:
    """Bound a quotient from above, even where it underflows to 0."""
    return np.asarray(round_outwards(top / bottom) + TINY * (top > 0))


def _products_below(factors: Floats, v: Interval) -> Floats:
    """Bound each factor · v from below, up to relative rounding, even where it underflows."""
    ends = v.minimizer(factors)
    return np.asarray(factors * ends - TINY * (ends != 0))


def _infinite_ends(v: Interval) -> int:
    return int(np.isinf(v.lower).sum() + np.isinf(v.upper).sum())


def least_row_sums(
    system: ConicSystem, height: int, rows: Indices, terms: Floats
) -> tuple[Floats, Floats]:
    """Bound from below each row's sum of `terms`, and the same sum without each term."""
    infinite = ~np.isfinite(terms)
    finite = np.where(infinite, 0.0, terms)
    error = system.rounding * np.bincount(rows, np.abs(finite), height)
    total = np.bincount(rows, finite, height) - error
    counts = np.bincount(rows[infinite], minlength=height)
    # A term alone in its row leaves an exact zero, which keeps fixed variables exactly fixed.
    alone = np.bincount(rows[finite != 0], minlength=height)[rows] == (finite != 0)
    rest = np.where(alone, 0.0, total[rows] - finite)
    return np.where(counts > 0, -np.inf, total), np.where(counts[rows] > infinite, -np.inf, rest)
