"""Intervals that are proven to hold every solution of a conic system."""

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Indices, Sparse
from rerm.numerics.cones import Nonnegative, SecondOrder, Zero
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import EXTRA_ROUNDINGS, TINY, add_down, add_up, gamma
from rerm.proofs.duality import ConicSystem


def propagate(system: ConicSystem, b: Interval, v: Interval) -> Interval:
    """Tighten `v` by passing intervals between the variables and the cones, rounding outwards."""
    return _sweep(system, b, v & _floors_of_absolute_values(system, b), np.empty(0, dtype=np.intp))


def propagate_rotated(system: ConicSystem, b: Interval, v: Interval) -> Interval:
    """Go on from `propagate`, reading second-order cones in their rotated form too.

    That is how CVXPY writes squares and powers: with p = s₀ + s₁ and q = s₀ − s₁, the cone
    s₀ >= ‖(s₁, r)‖ says p, q >= 0 and ‖r‖ <= √(pq). It is a step of its own because the tolerance
    on a stored attack is a share of the intervals that `propagate` gives.
    """
    return _sweep(system, b, v, first) if len(first := rotated_rows(system)) else v


def _sweep(system: ConicSystem, b: Interval, v: Interval, first: Indices) -> Interval:
    """Pass intervals until they settle. `first` holds the first row of each rotated cone."""
    height = system.A.shape[0]
    A, b = with_sums_and_differences(system.A, b, first)
    rows, columns, values = np.repeat(np.arange(A.shape[0]), np.diff(A.indptr)), A.indices, A.data
    cone_of = system.cones.owners
    in_tail = np.flatnonzero(
        np.isin(cone_of, cone_of[first]) & ~np.isin(np.arange(height), [first, first + 1])
    )
    tail_of = np.searchsorted(first, in_tail) - 1
    for _ in range(len(v.lower) + 2):
        with np.errstate(all="ignore"):
            sides = v.lower[columns], v.upper[columns]
            (least, least_of_rest), (most, most_of_rest) = (
                row_sums(system, len(b.lower), rows, _least_product(signed, *sides))
                for signed in (values, -values)
            )
            low, high = add_down(b.lower, most), add_up(b.upper, -least)
            low[:height], high[:height] = system.cones.tighten(low[:height], high[:height])
            low[height:] = np.maximum(low[height:], 0.0)
            roots = np.sqrt(np.maximum(high[height:], 0.0)).reshape(2, -1)
            limit = round_outwards(roots[0] * roots[1])[
                tail_of
            ]  # NaN, from 0 × ∞, is ignored below
            low[in_tail], high[in_tail] = (
                np.fmax(low[in_tail], -limit),
                np.fmin(high[in_tail], limit),
            )
            ends = np.append(v.upper, -v.lower)
            # Each entry times its variable equals b − s − the rest of the row.
            for sign, room, rest in (
                (1, add_up(b.upper, -low), least_of_rest),
                (-1, add_up(-b.lower, high), most_of_rest),
            ):
                at = np.flatnonzero((rest > -np.inf) & (room < np.inf)[rows])
                end = _quotient_above(add_up(room[rows[at]], -rest[at]), np.abs(values[at]))
                np.fmin.at(ends, columns[at] + len(v.lower) * (sign * values[at] < 0), end)
            before, v = v, Interval(-ends[len(v.lower) :], ends[: len(v.lower)])
            narrowed = (v.upper - v.lower < 0.5 * (before.upper - before.lower)).any()
        if not narrowed and _open_ends(v) == _open_ends(before):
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
    return np.asarray(
        first[(shared.sum(axis=1) > 0) & ((shared * abs(top - below)).sum(axis=1) == 0)]
    )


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
    return np.asarray(upper + gamma(EXTRA_ROUNDINGS) * np.abs(upper) + TINY * (upper != 0))


def _quotient_above(top: Floats, bottom: Floats) -> Floats:
    """Bound a quotient from above, even where it underflows to 0."""
    return np.asarray(round_outwards(top / bottom) + TINY * (top > 0))


def _least_product(factors: Floats, lower: Floats, upper: Floats) -> Floats:
    """Bound factor · v from below over an interval, up to relative rounding."""
    ends = np.where(factors > 0, lower, upper)
    return np.asarray(factors * ends - TINY * (ends != 0))


def _open_ends(v: Interval) -> int:
    return int(np.isinf(v.lower).sum() + np.isinf(v.upper).sum())


def row_sums(
    system: ConicSystem, height: int, rows: Indices, terms: Floats
) -> tuple[Floats, Floats]:
    """Bound from below each row's sum of `terms`, and the same sum without each term."""
    endless = ~np.isfinite(terms)
    finite = np.where(endless, 0.0, terms)
    total = np.bincount(rows, finite, height) - system.rounding * np.bincount(
        rows, np.abs(finite), height
    )
    ends = np.bincount(rows[endless], minlength=height)
    # A term alone in its row leaves an exact zero, which keeps fixed variables exactly fixed.
    alone = np.bincount(rows[finite != 0], minlength=height)[rows] == (finite != 0)
    rest = np.where(alone, 0.0, total[rows] - finite)
    return np.where(ends > 0, -np.inf, total), np.where(ends[rows] > endless, -np.inf, rest)
