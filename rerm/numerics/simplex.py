"""The master problem of every cutting-plane method here: a quadratic programme on the simplex.

From one round to the next its solution barely changes, and no general solver can start from the
last one while staying accurate when the optimum is near zero. This active-set method does both.
"""

import math
from typing import final

import numpy as np
from scipy import linalg

from rerm.numerics.arrays import Floats

_DEPENDENT = 1e-13  # a column this close to the span of the others is in it
_NOISE = 2e-15  # the relative rounding error of a gradient


def minimize_on_simplex(
    points: Floats,
    linear: Floats | None = None,
    start: Floats | None = None,
    tolerance: float = 0.0,
) -> tuple[Floats, Floats]:
    """Minimise ½‖λ @ points‖² − ⟨linear, λ⟩ over λ >= 0, Σλ = 1. Return λ and λ @ points.

    With no linear term this is Wolfe's method for the nearest point of a convex hull. The second
    result is accurate relative to its own length, which multiplying out would not be. It stops once
    the objective is within `tolerance` times that length squared of its minimum.
    """
    used = points.any(axis=0)
    size = float(np.abs(points).max()) or 1.0
    linear = np.zeros(len(points)) if linear is None else linear / size / size
    start = np.zeros(len(points)) if start is None else start
    active = _ActiveSet(points[:, used] / size, linear, start)
    for _ in range(20 * sum(points.shape)):
        if not active.improve(tolerance):
            break
    weights, mixture = np.zeros(len(points)), np.zeros(points.shape[1])
    weights[active.members], mixture[used] = active.weights, size * active.mixture
    return weights / weights.sum(), mixture


@final
class _ActiveSet:
    """Affinely independent points, with a QR factorisation of them as columns over a row of 1s.

    It calls LAPACK directly: on small problems, SciPy's checks take longer than the work.
    """

    def __init__(self, points: Floats, linear: Floats, start: Floats) -> None:
        self._points, self._linear = points, linear
        self._lengths = np.sqrt(np.einsum("ij,ij->i", points, points))
        self._rejected = np.zeros(len(points), dtype=bool)
        if not start.any() or not self._factorise(np.flatnonzero(start), start[start > 0]):
            self._factorise(np.argmin(self._lengths**2 / 2 - linear, keepdims=True), np.ones(1))
        self._minimize_on_members()

    def improve(self, tolerance: float) -> bool:
        """Bring in the point that lowers the objective fastest, if any does."""
        gradient = self._points @ self.mixture - self._linear
        squared = self.mixture @ self.mixture
        if squared < _NOISE**2 and not self._linear.any():
            return False  # the origin is in the hull
        noise = _NOISE * (self._lengths * math.sqrt(squared) + np.abs(self._linear))
        level = self.weights @ (gradient - noise)[self.members] - tolerance * squared
        gradient[self.members] = gradient[self._rejected] = np.inf
        entering = int(np.argmin(gradient + noise))
        if not gradient[entering] + noise[entering] < level:
            return False
        self._insert(entering)
        self._minimize_on_members()
        # One that is thrown out at once was only rounding, and would come back for ever.
        self._rejected[entering] = entering not in self.members
        return True

    def _factorise(self, members: np.ndarray, weights: Floats) -> bool:
        columns = np.ones((self._points.shape[1] + 1, len(members)), order="F")
        if len(members) > len(columns):
            return False
        columns[:-1] = self._points[members].T
        packed, scales, _, _ = linalg.lapack.dgeqrf(columns, 32 * len(members), overwrite_a=True)
        self._r = np.asfortranarray(np.triu(packed[: len(members)]))
        self._q = linalg.lapack.dorgqr(packed, scales, 32 * len(members), overwrite_a=True)[0]
        self.members, self.weights = members, weights / weights.sum()
        least = _DEPENDENT / 10 * np.hypot(self._lengths[members], 1)
        return bool((np.abs(self._r.diagonal()) > least).all())

    def _solve(self, vector: Floats, *, transposed: bool = False) -> Floats:
        return np.asarray(linalg.lapack.dtrtrs(self._r, vector, trans=int(transposed))[0])

    def _split(self, vector: Floats) -> tuple[Floats, Floats]:
        """Return a vector's coordinates in Q, and the rest of it. Twice is enough (Kahan)."""
        inside = vector @ self._q
        rest = vector - self._q @ inside
        again = rest @ self._q
        return inside + again, rest - self._q @ again

    def _insert(self, entering: int) -> None:
        column, weight = np.concatenate([self._points[entering], [1.0]]), 0.0
        inside, rest = self._split(column)
        least = _DEPENDENT * np.hypot(self._lengths[entering], 1)
        while (length := math.sqrt(rest @ rest)) <= least:
            # It is a combination of the members, so it can take the place of one at no cost.
            shares = self._solve(inside)
            leaving, step = self._ratio_test(-shares)
            self.weights, weight = np.maximum(self.weights - step * shares, 0.0), weight + step
            self._remove(leaving)
            inside, rest = self._split(column)
        count = len(self.members)
        q, r = np.empty((len(column), count + 1), order="F"), np.zeros((count + 1,) * 2, order="F")
        q[:, :count], q[:, count] = self._q, rest / length
        r[:count, :count], r[:count, count], r[count, count] = self._r, inside, length
        self._q, self._r = q, r
        self.members = np.concatenate([self.members, [entering]])
        self.weights = np.concatenate([self.weights, [weight]])

    def _remove(self, position: int) -> None:
        count = len(self.members) - 1
        q, r = linalg.qr_delete(
            self._q, self._r, position, which="col", overwrite_qr=True, check_finite=False
        )
        self._q, self._r = q[:, :count], r[:count]
        kept = np.arange(count + 1) != position
        self.members, self.weights = self.members[kept], self.weights[kept]

    def _ratio_test(self, change: Floats) -> tuple[int, float]:
        """Return the member whose weight reaches 0 first along `change`, and the step to there."""
        steps = np.divide(self.weights, -change, out=np.full(len(change), np.inf), where=change < 0)
        return int(steps.argmin()), float(steps.min())

    def _minimize_on_members(self) -> None:
        """Move to the best point of the members' affine hull, dropping any that turn negative."""
        while True:
            last = np.zeros(len(self._q))
            last[-1] = 1.0
            ones, rest = self._split(last)
            linear = self._linear[self.members] - self._linear[self.members].max()
            if linear.any():
                linear = self._solve(linear, transposed=True)
            multiplier = (1 - ones @ linear) / (ones @ ones)
            best = self._solve(linear + multiplier * ones)
            if (best >= 0).all():
                self.weights, self.mixture = best, (self._q @ linear - multiplier * rest)[:-1]
                return
            leaving, step = self._ratio_test(np.where(best < 0, best - self.weights, 0.0))
            self.weights = np.maximum(self.weights + step * (best - self.weights), 0.0)
            self._remove(leaving)
