"""Intervals that are proven to hold every solution of a conic system."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import final

import numpy as np
from scipy import linalg, sparse

from rerm.numerics.arrays import Floats, Indices, Mask, Sparse
from rerm.numerics.cones import SPREAD, Nonnegative, SecondOrder, Zero
from rerm.numerics.norms import norm
from rerm.numerics.rounding import SPARE, TINY, add_down, add_up, gamma, times
from rerm.proofs.conic import ConicSystem, Interval

MOST_COLUMNS = 8000  # of a trap, which needs a dense Cholesky factorisation of this order
_DENSE = 0.05  # with this share of its entries filled, a matrix multiplies faster as a dense one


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
                _sums(system, len(b.lower), rows, _least_product(signed, *sides))
                for signed in (values, -values)
            )
            low, high = add_down(b.lower, most), add_up(b.upper, -least)
            low[:height], high[:height] = system.cones.tighten(low[:height], high[:height])
            low[height:] = np.maximum(low[height:], 0.0)
            roots = np.sqrt(np.maximum(high[height:], 0.0)).reshape(2, -1)
            limit = _widen(roots[0] * roots[1])[tail_of]  # NaN, from 0 × ∞, is ignored below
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


def _widen(upper: Floats) -> Floats:
    return np.asarray(upper + gamma(SPARE) * np.abs(upper) + TINY * (upper != 0))


def _quotient_above(top: Floats, bottom: Floats) -> Floats:
    """Bound a quotient from above, even where it underflows to 0."""
    return np.asarray(_widen(top / bottom) + TINY * (top > 0))


def _least_product(factors: Floats, lower: Floats, upper: Floats) -> Floats:
    """Bound factor · v from below over an interval, up to relative rounding."""
    ends = np.where(factors > 0, lower, upper)
    return np.asarray(factors * ends - TINY * (ends != 0))


def _open_ends(v: Interval) -> int:
    return int(np.isinf(v.lower).sum() + np.isinf(v.upper).sum())


def _sums(system: ConicSystem, height: int, rows: Indices, terms: Floats) -> tuple[Floats, Floats]:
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


def downhill_part(
    system: ConicSystem, b: Interval, c: Floats, features: int
) -> tuple[ConicSystem, Interval]:
    """Add ⟨c, v⟩ <= 0. If the minimum is below 0, it lies in this part, which is often bounded.

    Also add the floors that `_floors_on_rays` finds. They cut off no value of the first
    `features` variables, nor of any up to the last that `c` uses.
    """
    movable = np.arange(len(c)) >= max(features, len(np.trim_zeros(c, "b")))
    floors = _floors_on_rays(system, b, movable)
    floored = np.flatnonzero(np.isfinite(floors))
    rows = sparse.csr_array(c[None]), -sparse.eye_array(len(c), format="csr")[floored]
    system, at = system.with_inequalities(sparse.vstack(rows, "csr"))
    sides = np.append(0.0, -floors[floored])
    return system, Interval(np.insert(b.lower, at, sides), np.insert(b.upper, at, sides))


def _floors_on_rays(system: ConicSystem, b: Interval, movable: Mask) -> Floats:
    """Return lower bounds that a change of `movable` variables alone lets every solution meet.

    CVXPY writes the sum of the k largest uᵢ as Σtᵢ + kq, with uᵢ <= tᵢ + q and t >= 0. If k counts
    all the entries, as it often does in `dotsort`, then lowering every tᵢ and raising q alike
    changes no row but t >= 0, so the solutions are unbounded. Going that way until some tᵢ is 0
    ends at a solution with q >= minᵢ uᵢ.
    """
    A, floors = system.A, np.full(len(movable), -np.inf)
    first, counts = system.cones.count(Zero), np.diff(A.indptr)
    linear = np.isin(np.arange(len(counts)), first + np.arange(system.cones.count(Nonnegative)))
    is_sign = linear & (counts == 1) & (b.lower == 0) & (b.upper == 0) & (A.sum(axis=1) < 0)
    signed = movable & np.isin(np.arange(len(movable)), A.indices[A.indptr[:-1][is_sign]])
    if not signed.any():
        return floors
    v = propagate(system, b, Interval(floors, -floors))
    # A row uᵢ <= tᵢ + q links one t to a q. Those q that have the same t's must move together.
    links = np.flatnonzero(linear & (system.sizes.sign() @ signed == 1))
    negative, rays = sparse.csc_array(A[links] < 0), defaultdict(list)
    for q in np.flatnonzero(movable & (v.lower == -np.inf)):
        own = links[negative[:, [q]].indices]
        ts = A[own].indices[signed[A[own].indices]]
        if len(own):
            rays[frozenset(ts.tolist())].append((q, own))
    for shared, group in rays.items():
        step = np.zeros(len(movable))
        step[list(shared)], step[[q for q, _ in group]] = -1, 1
        changes = sparse.csr_array(
            A[np.flatnonzero(~is_sign & (system.sizes @ abs(step) > 0))] * step
        )
        if any(math.fsum(row) for row in np.split(changes.data, changes.indptr[1:-1])):
            continue
        for q, own in group:
            row, moved = A[own].tocoo(), step[A[own].indices] != 0
            if moved.sum() == 2 * len(own):
                ends = np.where(row.data > 0, v.lower[row.col], v.upper[row.col])
                least = _sums(system, len(own), row.row, np.where(moved, 0.0, row.data * ends))[0]
                floors[q] = -_widen(add_up(b.upper[own], -least) / -row.data[row.col == q]).max()
    return floors


@final
@dataclass(frozen=True)
class Trap:
    """A proof that the `loose` variables lie in a ball, where intervals cannot bound them.

    Attributes
    ----------
    near : the upper and then the lower ends of loose variables that the proof uses as rows
    units, factors : powers of two that scale the loose variables, and each cone of the subsystem
    y : the dual for `radius_bound`; if it is empty, `propagate_rotated` is the whole proof
    """

    loose: Mask
    near: Mask
    units: Floats
    factors: Floats
    y: Floats

    @classmethod
    def with_no_dual(cls, width: int) -> "Trap":
        """Return the trap that only propagates. A file needs one loose variable, so it has one."""
        near, one = np.zeros(2 * width, dtype=bool), np.ones(1)
        return cls(np.arange(width) == 0, near, one, one, np.empty(0))

    def spring(self, system: ConicSystem, b: Interval, v: Interval) -> Interval:
        """Return `v` tightened by as much as the proof holds, which may be not at all."""
        v = propagate_rotated(system, b, v)
        if not len(self.y):
            return v
        part, sides = subsystem(system, b, v, self.loose, self.near)
        if len(self.y) != part.A.shape[0] or len(self.factors) <= part.cones.owners[-1]:
            return v
        factors = self.factors[part.cones.owners]
        with np.errstate(all="ignore"):
            scaled = part.scaled(factors, self.units)
            if (scaled.scaled(1 / factors, 1 / self.units).A != part.A).nnz:
                return v  # the scaling was not exact
            sides = Interval(sides.lower * factors - TINY, sides.upper * factors + TINY)
            reach = np.full(len(self.loose), np.inf)
            reach[self.loose] = radius_bound(scaled, sides, self.y) * self.units
        return propagate_rotated(system, b, v & Interval(-reach, reach))


def subsystem(
    system: ConicSystem, b: Interval, v: Interval, loose: Mask, near: Mask
) -> tuple[ConicSystem, Interval]:
    """Keep the loose variables. The others join the right side, and the `near` ends the rows."""
    shift = system.sizes @ np.where(loose, 0.0, v.reach()) * (1 + system.rounding)
    identity, ends = sparse.eye_array(len(loose), format="csr"), np.append(v.upper, -v.lower)[near]
    system, at = system.with_inequalities(sparse.vstack([identity, -identity], "csr")[near])
    sides = (
        np.insert(side, at, ends) for side in (add_down(b.lower, -shift), add_up(b.upper, shift))
    )
    system, kept = system.restricted(loose)
    return system, Interval(*sides)[kept]


def radius_bound(system: ConicSystem, b: Interval, y: Floats) -> float:
    """Bound ‖v‖₂ over the system for every right-hand side in `b`; ∞ if `y` does not.

    With e the cone's centre and y₀ = y + e for a `y` in the dual cone, the slack s = b − Av has
    ‖s‖ <= κ⟨e, s⟩ <= κ(⟨y₀, b⟩ + ρ‖v‖), where ρ = ‖Aᵀy₀‖. With σ below the least singular value
    of A, σ‖v‖ <= ‖b‖ + ‖s‖. So a `y` that makes ρ small traps v.
    """
    combined = system.cones.lift(y[None])[0] + system.cones.centre()
    with np.errstate(all="ignore"):
        residual = np.abs(combined @ system.A) + system.rounding * (np.abs(combined) @ system.sizes)
        grip = least_singular_value(system.A) / 2 - SPREAD * float(norm(residual))
        terms = times(combined, np.where(combined > 0, b.upper, b.lower))
        height = terms.sum() + system.rounding * np.abs(terms).sum()
        size = float(norm(b.reach()) + SPREAD * np.maximum(height, 0.0))
    # Halving σ above pays for every rounding in these last few operations.
    return size / grip if grip > 0 and np.isfinite(size) else np.inf


def least_singular_value(A: Sparse) -> float:
    """Bound the least singular value from below, by a Cholesky factorisation of AᵀA − tI."""
    if A.nnz > _DENSE * A.shape[0] * A.shape[1]:
        gram = (dense := A.toarray()).T @ dense
    else:
        gram = (A.T @ A).toarray()
    # Forming AᵀA and factorising it are each exact for a matrix this close (Demmel's bound).
    doubt = 2 * gamma(sum(A.shape) + SPARE) * float(np.trace(gram))
    shift = float(np.diag(gram).min()) / 2
    while np.isfinite(doubt) and shift > 4 * doubt > TINY:
        try:
            linalg.cholesky(gram - shift * np.eye(len(gram)))
        except linalg.LinAlgError:
            shift /= 16
        else:
            return float(np.sqrt(shift - 2 * doubt))
    return 0.0
