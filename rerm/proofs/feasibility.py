"""Whether a point in a certificate meets its conic constraints, b − A (z − x, u) ∈ K.

A solver's point is only near the set, so row i of A may miss by

    TOLERANCE · (|bᵢ| + Σⱼ |Aᵢⱼ| rⱼ) + εᵢ Σₖ |Aᵢₖ| (|xₖ| + rₖ) + the width of bᵢ's interval,

where j runs over the auxiliary variables and k over the features. εᵢ is `EQUALITY_TOLERANCE` for an
equality, and mere rounding otherwise. rⱼ is the range of uⱼ, and rₖ is |zₖ|. Whoever wrote the file
chose u and z, so each r counts only up to `MOST_SCALES` times its variable's natural scale, which
comes from the set, the row and the model alone.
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
MOST_SCALES = 2.0**10


@final
class FeasibilityTest:
    """The test around some rows X, each with its `b` and a bound `radii` on |(z − x, u)|.

    A rotated cone (s₀, s₁, r) is tested as ‖r‖ <= √(pq), with p = s₀ + s₁ and q = s₀ − s₁ as rows
    of their own. Where p is 1e10 and q is 2, a tolerance on s₀ would let r grow many times over.
    """

    def __init__(
        self, system: ConicSystem, b: Interval, X: Floats, radii: Floats, weights: Weights
    ) -> None:
        self._system, self._X, self._radii, self._weights = system, X, radii, weights
        self._rotated = rotated_rows(system)
        self._A, self._b = with_sums_and_differences(system.A, b, self._rotated)
        self._sizes = abs(self._A)

    @np.errstate(all="ignore")
    def passes(self, Z: Floats, u: Floats, *, has_integers: bool) -> Mask:
        system, b, sizes, features = self._system, self._b, self._sizes, Z.shape[1]
        given = np.abs(np.hstack([Z, u]))
        is_ranged = np.isfinite(self._radii) & (np.arange(given.shape[1]) >= features)
        ranges = np.fmin(
            np.where(is_ranged, self._radii, given), MOST_SCALES * self._natural_scales()
        )
        for array in (given, ranges):
            array[:, :features] += np.abs(self._X)
        is_equality, width = np.arange(sizes.shape[0]) < system.cones.count(Zero), b.upper - b.lower
        epsilon = np.where(is_equality, EQUALITY_TOLERANCE, system.rounding)
        tolerance = TOLERANCE * (b.magnitude() + ranges[:, features:] @ sizes[:, features:].T)
        tolerance += epsilon * (ranges[:, :features] @ sizes[:, :features].T) + width
        # Values so large that rounding alone hides a miss prove nothing.
        rounding, usual = (system.rounding * (b.magnitude() + v @ sizes.T) for v in (given, ranges))
        is_resolved = (rounding <= tolerance + MOST_SCALES * usual).all(axis=1)
        if has_integers:
            cap = whole_tolerance(rounding + width)
            tolerance = np.where(is_equality, np.minimum(tolerance, cap), tolerance)
        slack = b.midpoint() - np.hstack([Z - self._X, u]) @ self._A.T
        first, height = self._rotated, system.A.shape[0]
        p, q = np.hsplit(np.sqrt((slack + tolerance)[:, height:]), 2)
        slack[:, first], slack[:, first + 1] = p * q, 0.0
        tolerance[:, first] = tolerance[:, first + 1] = 0.0
        return np.asarray(
            is_resolved & system.cones.holds(slack[:, :height], tolerance[:, :height])
        )

    def _natural_scales(self) -> Floats:
        """Return the natural scales, of shape (rows, variables).

        For a feature it is |x|, plus its range or the move that changes a score by all its terms.
        For an auxiliary variable it is the value that would use up some row's other terms.
        """
        X, moves = np.abs(self._X), natural_moves(self._X, self._weights)
        features = X.shape[1]
        scales = np.full(self._radii.shape, np.inf)
        scales[:, :features] = np.fmin(self._radii[:, :features], moves)
        entries = self._sizes.tocoo()
        usable = ~np.isin(entries.row, [self._rotated, self._rotated + 1])
        usable &= np.isinf(scales).any(axis=0)[entries.col]
        rows, columns, values = entries.row[usable], entries.col[usable], entries.data[usable]
        constants = np.maximum(np.maximum(self._b.lower, -self._b.upper), 0.0)  # 0 if only rounding
        while (unknown := np.isinf(scales)).any():
            others = (constants + np.where(unknown, 0.0, scales) @ self._sizes.T)[:, rows]
            implied = np.where(unknown[:, columns] & (others > 0), others / values, np.inf)
            np.fmin.at(scales.T, columns, implied.T)
            if np.isinf(scales[unknown]).all():
                break
        scales[:, :features] += X
        return np.where(np.isinf(scales), moves.max(axis=1, keepdims=True), scales)


def natural_moves(X: Floats, weights: Weights) -> Floats:
    """Return, for each row and feature, the move that changes a score by all its terms."""
    coef = np.abs(weights.coef).max(axis=0)
    terms = np.abs(X) @ coef + np.abs(weights.intercept).max()
    return np.asarray(terms[:, None] / np.where(coef > 0, coef, coef.max()))
