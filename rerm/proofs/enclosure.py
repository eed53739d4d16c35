"""Intervals that are proven to hold every solution of a conic system."""

from dataclasses import dataclass
from typing import final

import numpy as np
from scipy import linalg, sparse

from rerm.numerics.arrays import Floats, Indices, Mask, Sparse
from rerm.numerics.cones import SPREAD, Nonnegative, Zero
from rerm.numerics.norms import norm
from rerm.numerics.rounding import SPARE, TINY, add_down, add_up, gamma, times
from rerm.proofs.conic import ConicSystem, Interval

MOST_COLUMNS = 8000  # of a trap, which needs a dense Cholesky factorisation of this order


def propagate(system: ConicSystem, b: Interval, v: Interval) -> Interval:
    """Tighten `v` by passing intervals between the variables and the cones, rounding outwards."""
    entries = system.A.tocoo()
    rows, columns, values = entries.row, entries.col, entries.data
    positive = values > 0
    v = v & _floors_of_absolute_values(system, b)
    for _ in range(len(v.lower) + 2):
        with np.errstate(all="ignore"):
            at_lower, at_upper = values * v.lower[columns], values * v.upper[columns]
            least, least_of_rest = _sums(system, rows, np.minimum(at_lower, at_upper))
            most, most_of_rest = _sums(system, rows, -np.maximum(at_lower, at_upper))
            slack = system.cones.tighten(add_down(b.lower, most), add_up(b.upper, -least))
            # Each entry times its variable equals b − s − the rest of the row.
            top = add_up(add_up(b.upper, -slack[0])[rows], -least_of_rest) / values
            bottom = add_down(add_down(b.lower, -slack[1])[rows], most_of_rest) / values
            lower, upper = v.lower.copy(), v.upper.copy()
            np.fmax.at(lower, columns, -_widen(-np.where(positive, bottom, top)))
            np.fmin.at(upper, columns, _widen(np.where(positive, top, bottom)))
            before, v = v, Interval(lower, upper)
            narrowed = (upper - lower < 0.5 * (before.upper - before.lower)).any()
        if not narrowed and _open_ends(v) == _open_ends(before):
            break
    return v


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
    np.fmax.at(lower, sums.indices[at], -_widen(top / -sums.data[at]))
    return Interval(lower, np.full(width, np.inf))


def _widen(upper: Floats) -> Floats:
    return np.asarray(upper + gamma(SPARE) * np.abs(upper) + TINY * (upper != 0))


def _open_ends(v: Interval) -> int:
    return int(np.isinf(v.lower).sum() + np.isinf(v.upper).sum())


def _sums(system: ConicSystem, rows: Indices, terms: Floats) -> tuple[Floats, Floats]:
    """Bound from below each row's sum of `terms`, and the same sum without each term."""
    height = system.A.shape[0]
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


def downhill_part(system: ConicSystem, b: Interval, c: Floats) -> tuple[ConicSystem, Interval]:
    """Add ⟨c, v⟩ <= 0. If the minimum is below 0, it lies in this part, which is often bounded."""
    system, at = system.with_inequalities(sparse.csr_array(c[None]))
    return system, Interval(np.insert(b.lower, at, 0.0), np.insert(b.upper, at, 0.0))


@final
@dataclass(frozen=True)
class Trap:
    """A proof that the `loose` variables lie in a ball, where intervals cannot bound them.

    Attributes
    ----------
    near : the upper and then the lower ends of loose variables that the proof uses as rows
    units, factors : powers of two that scale the loose variables, and each cone of the subsystem
    y : the dual for `radius_bound`
    """

    loose: Mask
    near: Mask
    units: Floats
    factors: Floats
    y: Floats

    def spring(self, system: ConicSystem, b: Interval, v: Interval) -> Interval:
        """Return `v` tightened by as much as the proof holds, which may be not at all."""
        system, sides = subsystem(system, b, v, self.loose, self.near)
        if not len(self.y) == system.A.shape[0] > 0 or len(self.factors) <= system.cones.owners[-1]:
            return v
        factors = self.factors[system.cones.owners]
        with np.errstate(all="ignore"):
            scaled = system.scaled(factors, self.units)
            if (scaled.scaled(1 / factors, 1 / self.units).A != system.A).nnz:
                return v  # the scaling was not exact
            sides = Interval(sides.lower * factors - TINY, sides.upper * factors + TINY)
            reach = np.full(len(self.loose), np.inf)
            reach[self.loose] = radius_bound(scaled, sides, self.y) * self.units
        return v & Interval(-reach, reach)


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
    gram = (A.T @ A).toarray()
    # Forming AᵀA and factorising it are each exact for a matrix this close (Demmel's bound).
    doubt = 2 * gamma(sum(A.shape) + SPARE) * float(np.trace(gram))
    shift = float(np.diag(gram).min()) / 2
    while np.isfinite(doubt) and shift > 4 * doubt > 0:
        try:
            linalg.cholesky(gram - shift * np.eye(len(gram)))
        except linalg.LinAlgError:
            shift /= 16
        else:
            return float(np.sqrt(shift - 2 * doubt))
    return 0.0
