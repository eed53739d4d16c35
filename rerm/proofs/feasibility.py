"""Whether a point in a certificate meets its conic constraints, b − A (z − x, u) ∈ K.

A solver's point is only near the set, so row i of A may miss by

    TOLERANCE · (|bᵢ| + Σⱼ |Aᵢⱼ| rⱼ) + share · Σₖ |Aᵢₖ| (|xₖ| + rₖ),

where j runs over the auxiliary variables and k over the features. The share is `EQUALITY_TOLERANCE`
for an equality, and mere rounding otherwise. rⱼ is the range of uⱼ, and rₖ is |zₖ|. Whoever wrote
the file chose u and z, so each counts only up to a multiple of a natural length, which comes from
the set, the row and the model alone.
"""

from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.cones import Zero
from rerm.numerics.intervals import Interval
from rerm.proofs.duality import EQUALITY_TOLERANCE, ConicSystem, whole_tolerance
from rerm.proofs.pairwise_margin import Weights
from rerm.proofs.propagation import rotated_rows, with_sums_and_differences

TOLERANCE = 1e-8
_LONGEST = 2.0**10  # natural lengths


@final
class PointTest:
    """The test around some rows X, each with its `b` and a bound `magnitude` on |(z − x, u)|.

    A rotated cone (s₀, s₁, r) is tested as ‖r‖ <= √(pq), with p = s₀ + s₁ and q = s₀ − s₁ as rows
    of their own. Where p is 1e10 and q is 2, a tolerance on s₀ would let r grow many times over.
    """

    def __init__(
        self, system: ConicSystem, b: Interval, X: Floats, reach: Floats, weights: Weights
    ) -> None:
        self._system, self._X, self._reach, self._weights = system, X, reach, weights
        self._rotated = rotated_rows(system)
        self._A, self._b = with_sums_and_differences(system.A, b, self._rotated)
        self._sizes = abs(self._A)

    @np.errstate(all="ignore")
    def passes(self, Z: Floats, u: Floats, *, has_integers: bool) -> Mask:
        system, b, sizes, features = self._system, self._b, self._sizes, Z.shape[1]
        given = np.abs(np.hstack([Z, u]))
        is_ranged = np.isfinite(self._reach) & (np.arange(given.shape[1]) >= features)
        ranges = np.fmin(np.where(is_ranged, self._reach, given), _LONGEST * self._lengths())
        for array in (given, ranges):
            array[:, :features] += np.abs(self._X)
        is_equality = np.arange(sizes.shape[0]) < system.cones.count(Zero)
        shares, width = (
            np.where(is_equality, EQUALITY_TOLERANCE, system.rounding),
            b.upper - b.lower,
        )
        tolerance = TOLERANCE * (b.magnitude() + ranges[:, features:] @ sizes[:, features:].T)
        tolerance += shares * (ranges[:, :features] @ sizes[:, :features].T) + width
        # Values so large that rounding alone hides a miss prove nothing.
        rounding, usual = (system.rounding * (b.magnitude() + v @ sizes.T) for v in (given, ranges))
        is_legible = (rounding <= tolerance + _LONGEST * usual).all(axis=1)
        if has_integers:
            cap = whole_tolerance(rounding + width)
            tolerance = np.where(is_equality, np.minimum(tolerance, cap), tolerance)
        slack = b.midpoint() - np.hstack([Z - self._X, u]) @ self._A.T
        first, height = self._rotated, system.A.shape[0]
        p, q = np.hsplit(np.sqrt((slack + tolerance)[:, height:]), 2)
        slack[:, first], slack[:, first + 1] = p * q, 0.0
        tolerance[:, first] = tolerance[:, first + 1] = 0.0
        return np.asarray(is_legible & system.cones.holds(slack[:, :height], tolerance[:, :height]))

    def _lengths(self) -> Floats:
        """Return the natural lengths, of shape (rows, variables).

        For a feature it is |x|, plus its range or the move that changes a score by all its terms.
        For an auxiliary variable it is the value that would use up some row's other terms.
        """
        X, coef = np.abs(self._X), np.abs(self._weights.coef).max(axis=0)
        terms = X @ coef + np.abs(self._weights.intercept).max()
        moves = terms[:, None] / np.where(coef > 0, coef, coef.max())
        lengths = np.full(self._reach.shape, np.inf)
        lengths[:, : len(coef)] = np.fmin(self._reach[:, : len(coef)], moves)
        entries = self._sizes.tocoo()
        usable = ~np.isin(entries.row, [self._rotated, self._rotated + 1])
        rows, columns, values = (
            array[usable] for array in (entries.row, entries.col, entries.data)
        )
        constants = np.maximum(np.maximum(self._b.lower, -self._b.upper), 0.0)  # 0 if only rounding
        while (unknown := np.isinf(lengths)).any():
            others = (constants + np.where(unknown, 0.0, lengths) @ self._sizes.T)[:, rows]
            offers = np.where(unknown[:, columns] & (others > 0), others / values, np.inf)
            np.fmin.at(lengths.T, columns, offers.T)
            if np.isinf(lengths[unknown]).all():
                break
        lengths[:, : len(coef)] += X
        return np.where(np.isinf(lengths), moves.max(axis=1, keepdims=True), lengths)
