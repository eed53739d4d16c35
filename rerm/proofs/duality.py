"""The conic proof: a lower bound from any dual vector, however badly it was computed."""

from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Mask, Sparse
from rerm.numerics.cones import ConeProduct, Nonnegative, Zero
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import EXTRA_ROUNDINGS, TINY, gamma

# An equality holds if its two sides differ by at most this share of the size of their terms.
EQUALITY_TOLERANCE = 1e-9


def whole_tolerance(rounding: Floats) -> Floats:
    """Cap an equality's tolerance among whole numbers, where near 1e9 it would be a whole step."""
    return np.asarray(np.minimum(1e-7 + rounding, 1e-3))


@final
@dataclass(frozen=True)
class ConicSystem:
    """The constraints b − A v ∈ K, for right-hand sides b that are given separately."""

    A: Sparse
    cones: ConeProduct

    @cached_property
    def sizes(self) -> Sparse:
        """The matrix |A|."""
        return abs(self.A)

    @cached_property
    def rounding(self) -> float:
        """The relative error of any sum over the rows and columns of A."""
        return gamma(sum(self.A.shape) + EXTRA_ROUNDINGS)

    def with_inequalities(self, rows: Sparse) -> tuple["ConicSystem", int]:
        """Return the system with more nonnegative rows, and the position at which they go in."""
        zero, linear = self.cones.count(Zero), self.cones.count(Nonnegative)
        cones, at = self.cones.with_linear(zero, linear + rows.shape[0]), zero + linear
        return ConicSystem(sparse.vstack([self.A[:at], rows, self.A[at:]], "csr"), cones), at

    def restricted(self, columns: Mask, rows: Mask | None = None) -> tuple["ConicSystem", Mask]:
        """Keep some columns, and those of `rows` that are still needed. Return the rows kept.

        Only linear rows are ever dropped.
        """
        A = self.A if columns.all() else self.A[:, np.flatnonzero(columns)]
        kept = (np.diff(A.indptr) > 0) & (True if rows is None else rows)
        zero, linear = self.cones.count(Zero), self.cones.count(Nonnegative)
        kept[zero + linear :] = True
        cones = self.cones.with_linear(int(kept[:zero].sum()), int(kept[zero:][:linear].sum()))
        return ConicSystem(A if kept.all() else A[np.flatnonzero(kept)], cones), kept

    def scaled(self, rows: Floats, columns: Floats) -> "ConicSystem":
        """Multiply rows and columns. With powers of two, one for each cone, the set is the same."""
        A = self.A.copy()
        A.data *= np.repeat(rows, np.diff(A.indptr)) * columns[A.indices]
        return ConicSystem(A, self.cones)


def dual_bound(system: ConicSystem, c: Floats, y: Floats, b: Interval, v: Interval) -> Floats:
    """Bound min ⟨c, v⟩ over b − A v ∈ K from below, for each row of `y`, `b` and `v`.

    For y in the dual cone K*, a feasible v has ⟨y, b − A v⟩ >= 0. So, with residual r = c + Aᵀy,

        ⟨c, v⟩  >=  Σⱼ min rⱼ vⱼ  +  Σᵢ min −yᵢ bᵢ.

    An exact dual has r = 0, but a computed one does not. The minima are over the intervals `v` and
    `b`, and over rⱼ ± γ (|c| + |A|ᵀ|y|)ⱼ, where γ is `system.rounding`. The sums themselves then
    lose γ times the absolute values of their terms.

    Parameters
    ----------
    c : (n,)
    y : (k, m), already rounded into the dual cone
    b : (k, m), which holds the true right-hand side
    v : (k, n), which holds the whole set
    """
    with np.errstate(all="ignore"):
        residual = c + y @ system.A
        sizes = np.abs(c) + np.abs(y) @ system.sizes
        may_underflow = (c != 0) | ((y != 0).astype(float) @ system.sizes > 0)
        error = system.rounding * sizes + TINY * may_underflow
        by_v = np.minimum(v.least_terms(residual - error), v.least_terms(residual + error))
        by_b = b.least_terms(-y)
        size = np.abs(by_v).sum(axis=1) + np.abs(by_b).sum(axis=1)
        bound = by_v.sum(axis=1) + by_b.sum(axis=1) - system.rounding * size - TINY
    return np.where(np.isfinite(bound), bound, -np.inf)
