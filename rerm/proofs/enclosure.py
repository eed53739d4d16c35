"""Intervals that are proven to hold every solution of a conic system."""

import numpy as np
from scipy import linalg, sparse

from rerm.numerics.arrays import Floats, Indices, Sparse
from rerm.numerics.cones import SPREAD, Nonnegative, Zero
from rerm.numerics.norms import norm
from rerm.numerics.rounding import SPARE, TINY, add_down, add_up, gamma, times
from rerm.proofs.conic import ConicSystem, Interval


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


def _floors_of_absolute_values(system: ConicSystem, b: Interval) -> Interval:
    """Add up pairs of rows t >= e and t >= −e, which bound t when neither does by itself."""
    first, width = system.cones.count(Zero), system.A.shape[1]
    linear = system.A[first : first + system.cones.count(Nonnegative)]
    below = sparse.csc_array(linear < 0)
    starts = below.indptr[:-1][np.diff(below.indptr) == 2]
    one, other = below.indices[starts], below.indices[starts + 1]
    sums = linear[one] + linear[other]
    alone = np.diff(sums.indptr) == 1
    at, top = sums.indptr[:-1][alone], add_up(b.upper[first + one], b.upper[first + other])[alone]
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
