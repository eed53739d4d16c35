"""Proofs that a set is bounded, where interval propagation cannot show it."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import final

import numpy as np
from scipy import linalg, sparse

from rerm.numerics.arrays import Floats, Mask, Sparse
from rerm.numerics.cones import NORM_RATIO, Nonnegative, Zero
from rerm.numerics.intervals import Interval
from rerm.numerics.norms import norm
from rerm.numerics.rounding import EXTRA_ROUNDINGS, TINY, add_down, add_up, extended_product, gamma
from rerm.proofs.duality import ConicSystem
from rerm.proofs.propagation import least_row_sums, propagate, propagate_rotated, round_outwards

MOST_COLUMNS = 8000  # a certificate needs a dense Cholesky factorisation of this order
_CUTOFF_GROWTH = 2.0**10  # any positive level is sound; this many errors leave room to spare
_DENSE = 0.05  # with this share of its entries filled, a matrix multiplies faster as a dense one


def with_objective_cutoff(
    system: ConicSystem, b: Interval, c: Floats, features: int, level: float = 0.0
) -> tuple[ConicSystem, Interval]:
    """Add ⟨c, v⟩ <= level. x itself has 0, so the minimum lies in this part, often a bounded one.

    Also add the floors that `_floors_on_rays` finds. They cut off no value of the first
    `features` variables, nor of any up to the last that `c` uses.
    """
    movable = np.arange(len(c)) >= max(features, len(np.trim_zeros(c, "b")))
    floors = _floors_on_rays(system, b, movable)
    floored = np.flatnonzero(np.isfinite(floors))
    rows = sparse.csr_array(c[None]), -sparse.eye_array(len(c), format="csr")[floored]
    system, at = system.with_inequalities(sparse.vstack(rows, "csr"))
    sides = np.append(level, -floors[floored])
    return system, Interval(np.insert(b.lower, at, sides), np.insert(b.upper, at, sides))


def move_error_past_cutoff(box_below: Callable[[float], Interval], error: Floats) -> float:
    """Bound what a direction error e can cost, on a set of which only a part has been enclosed.

    `box_below(τ)` holds the moves with ⟨c, δ⟩ <= τ. Let E bound ⟨e, |δ|⟩ over it, for some τ > 0.
    The set is convex and holds δ = 0, so a move with ⟨c, δ⟩ = sτ > τ is s times one in the box, and
    has ⟨e, |δ|⟩ <= sE. If E <= τ, that is no more than the sτ that the move adds, and so

        ⟨c, δ⟩ − ⟨e, |δ|⟩  >=  min ⟨c, δ⟩ − E      on the whole set.

    Otherwise rounding may outgrow the margin along a ray, and ∞ is returned.
    """

    def error_below(level: float) -> float:
        return float(extended_product(box_below(level).magnitude()[: len(error)], error).sum())

    level = _CUTOFF_GROWTH * (error_below(0.0) + float(error.sum()))
    if not 0 < level < math.inf:
        return level
    return found if 2 * (found := error_below(level)) <= level else math.inf


def proven_box(
    system: ConicSystem, b: Interval, box: Interval, certificate: "BoundednessCertificate | None"
) -> Interval:
    """Return a box around the solutions within `box`, by propagation and any certificate."""
    v = propagate(system, b, box)
    return v if certificate is None else propagate(system, b, certificate.tighten(system, b, v))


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
        touched = np.flatnonzero(~is_sign & (system.sizes @ abs(step) > 0))
        changes = sparse.csr_array(A[touched] * step)
        if any(math.fsum(row) for row in np.split(changes.data, changes.indptr[1:-1])):
            continue
        for q, own in group:
            row, moved = A[own].tocoo(), step[A[own].indices] != 0
            if moved.sum() == 2 * len(own):
                terms = np.where(moved, 0.0, row.data * v[row.col].minimizer(row.data))
                least = least_row_sums(system, len(own), row.row, terms)[0]
                negated = add_up(b.upper[own], -least) / -row.data[row.col == q]
                floors[q] = -round_outwards(negated).max()
    return floors


@final
@dataclass(frozen=True)
class BoundednessCertificate:
    """A proof, by `radius_bound`, that some variables lie in a ball.

    Attributes
    ----------
    variables : (n,)
        Those that it bounds, because interval propagation could not.
    used_bounds : (2n,)
        Which of their known upper bounds, and then lower bounds, it takes as further constraints.
    column_scales, cone_scales
        Powers of two that scale those variables, and each cone of the `subsystem`.
    y
        The dual for `radius_bound`. If it is empty, `propagate_rotated` is the whole proof.
    """

    variables: Mask
    used_bounds: Mask
    column_scales: Floats
    cone_scales: Floats
    y: Floats

    @classmethod
    def with_no_dual(cls, width: int) -> "BoundednessCertificate":
        """Return the one that only propagates. A file needs it to name a variable, so it does."""
        no_bounds, one = np.zeros(2 * width, dtype=bool), np.ones(1)
        return cls(np.arange(width) == 0, no_bounds, one, one, np.empty(0))

    def tighten(self, system: ConicSystem, b: Interval, v: Interval) -> Interval:
        """Return `v` tightened by as much as the proof holds, which may be not at all."""
        v = propagate_rotated(system, b, v)
        if not len(self.y):
            return v
        part, sides = subsystem(system, b, v, self.variables, self.used_bounds)
        if len(self.y) != part.A.shape[0] or len(self.cone_scales) <= part.cones.cone_of_row[-1]:
            return v
        rows, columns = self.cone_scales[part.cones.cone_of_row], self.column_scales
        with np.errstate(all="ignore"):
            scaled = part.scaled(rows, columns)
            if (scaled.scaled(1 / rows, 1 / columns).A != part.A).nnz:
                return v  # the scaling was not exact
            sides = Interval(sides.lower * rows - TINY, sides.upper * rows + TINY)
            radii = np.full(len(self.variables), np.inf)
            radii[self.variables] = radius_bound(scaled, sides, self.y) * columns
        return propagate_rotated(system, b, v & Interval(-radii, radii))


def subsystem(
    system: ConicSystem, b: Interval, v: Interval, variables: Mask, used_bounds: Mask
) -> tuple[ConicSystem, Interval]:
    """Keep some variables, and widen `b` by the others. The `used_bounds` of `v` become rows."""
    shift = system.sizes @ np.where(variables, 0.0, v.magnitude()) * (1 + system.rounding)
    identity = sparse.eye_array(len(variables), format="csr")
    system, at = system.with_inequalities(sparse.vstack([identity, -identity], "csr")[used_bounds])
    ends = np.append(v.upper, -v.lower)[used_bounds]
    lower, upper = add_down(b.lower, -shift), add_up(b.upper, shift)
    system, kept = system.restricted(variables)
    return system, Interval(np.insert(lower, at, ends), np.insert(upper, at, ends))[kept]


def radius_bound(system: ConicSystem, b: Interval, y: Floats) -> float:
    """Bound ‖v‖₂ over the system for every right-hand side in `b`; ∞ if `y` does not.

    Let e be the cone's centre, y₀ = y + e for a `y` in the dual cone, ρ = ‖Aᵀy₀‖, κ the cones'
    `NORM_RATIO`, and σ at most the least singular value of A. The slack s = b − Av then has
    ‖s‖ <= κ⟨e, s⟩ <= κ(⟨y₀, b⟩ + ρ‖v‖), and σ‖v‖ <= ‖b‖ + ‖s‖. So, if κρ < σ,

        ‖v‖  <=  (‖b‖ + κ⟨y₀, b⟩) / (σ − κρ).
    """
    y0 = system.cones.round_into_dual(y[None])[0] + system.cones.centre()
    with np.errstate(all="ignore"):
        residual = np.abs(y0 @ system.A) + system.rounding * (np.abs(y0) @ system.sizes)
        # Halving σ pays for every rounding in these last few operations.
        denominator = least_singular_value(system.A) / 2 - NORM_RATIO * float(norm(residual))
        terms = -b.least_terms(-y0)
        product = terms.sum() + system.rounding * np.abs(terms).sum()
        numerator = float(norm(b.magnitude()) + NORM_RATIO * np.maximum(product, 0.0))
    return numerator / denominator if denominator > 0 and np.isfinite(numerator) else np.inf


def least_singular_value(A: Sparse) -> float:
    """Bound the least singular value from below, by a Cholesky factorisation of AᵀA − tI."""
    if A.nnz > _DENSE * A.shape[0] * A.shape[1]:
        gram = (dense := A.toarray()).T @ dense
    else:
        gram = (A.T @ A).toarray()
    # Forming AᵀA and factorising it are each exact for a matrix this close (Demmel's bound).
    error = 2 * gamma(sum(A.shape) + EXTRA_ROUNDINGS) * float(np.trace(gram))
    shift = float(np.diag(gram).min()) / 2
    while np.isfinite(error) and shift > 4 * error > TINY:
        try:
            linalg.cholesky(gram - shift * np.eye(len(gram)))
        except linalg.LinAlgError:
            shift /= 16
        else:
            return float(np.sqrt(shift - 2 * error))
    return 0.0
