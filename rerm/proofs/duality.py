"""The conic proof: a lower bound from any dual vector, however badly it was computed."""

from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Mask, Sparse
from rerm.numerics.cones import ConeProduct, Nonnegative, Zero
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import EXTRA_ROUNDINGS, TINY, extended_product, gamma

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
    """Bound min ⟨c, v⟩ from below, for each row of `y`, `b` and `v`.

    For y in the dual cone and any feasible v, ⟨c, v⟩ >= ⟨c + Aᵀy, v⟩ − ⟨y, b⟩. An exact dual has
    c + Aᵀy = 0. A computed one does not, so that term is minimised over the interval `v`, which
    must hold the whole set. Its rounding error is charged at the far end of the interval.

    Parameters
    ----------
    c : (n,)
    y : (k, m), already lifted into the dual cone
    b : (k, m), holds the true right-hand side
    v : (k, n)
    """
    with np.errstate(all="ignore"):
        residual = c + y @ system.A
        sizes = np.abs(c) + np.abs(y) @ system.sizes
        touched = (c != 0) | ((y != 0).astype(float) @ system.sizes > 0)
        error = system.rounding * sizes + TINY * touched
        low, high = residual - error, residual + error
        primal = np.minimum(
            np.minimum(extended_product(low, v.lower), extended_product(high, v.lower)),
            np.minimum(extended_product(low, v.upper), extended_product(high, v.upper)),
        )
        dual = extended_product(y, np.where(y > 0, b.upper, b.lower))
        size = np.abs(primal).sum(axis=1) + np.abs(dual).sum(axis=1)
        bound = primal.sum(axis=1) - dual.sum(axis=1) - system.rounding * size - TINY
    return np.where(np.isfinite(bound), bound, -np.inf)
