"""A weighted ℓp ball of moves, with exact membership and the projection onto it within a box."""

from dataclasses import dataclass
from fractions import Fraction
from typing import final

import numpy as np
from scipy import optimize

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.numerics.rounding import EXTRA_ROUNDINGS, exact_dot, gamma
from rerm.oracles.canonical.affine import AffineForm
from rerm.proofs.box_ball import WeightedNorm


@final
@dataclass(frozen=True)
class LpBall(WeightedNorm):
    """‖weights · δ‖_p <= radius(x), for a finite p."""

    radius: AffineForm

    def radii(self, X: Floats) -> tuple[Floats, Floats]:
        """Return radii just inside and just outside the true ones; one of each if x is not used."""
        with np.errstate(all="ignore"):
            value, error = self.radius.at(X)
        return np.maximum(value - error, 0.0)[:, 0], np.maximum(value + error, 0.0)[:, 0]

    def shrinkage(self, weighted: Floats, radii: Floats) -> Floats:
        """Return factors <= 1 for moves of these `weighted` lengths, to be certainly inside."""
        length = norm(weighted, self.p) * (1 + gamma(2 * (len(self.weights) + EXTRA_ROUNDINGS)))
        factors = np.divide(radii, length, out=np.ones_like(length), where=length > radii)[:, None]
        return factors if self.weights.all() else np.where(self.weights > 0, factors, 1.0)

    def holds_exactly(self, x: Floats, z: Floats) -> bool:
        """Say whether rational arithmetic shows z to be within the ball."""
        moved = (z != x) & (self.weights > 0)
        # Any other weight may be a rounded reciprocal.
        if self.p not in (1, 2) or (np.frexp(self.weights[moved])[0] != 0.5).any():
            return False
        total = sum(
            abs(exact_dot(np.array([weight, -weight]), np.array(ends))) ** int(self.p)
            for weight, *ends in zip(self.weights[moved], z[moved], x[moved], strict=True)
        )
        radius = self.radii(x[None])[0][0]
        return bool(np.isfinite(radius) and total <= Fraction(radius) ** int(self.p))

    def normal(self, move: Floats) -> Floats:
        """Return the direction in which the norm grows fastest at `move`."""
        sizes = np.abs(self.weights * move)
        return np.asarray(np.sign(move) * self.weights * (sizes / sizes.max()) ** (self.p - 1))

    def project(self, target: Floats, limits: Floats, radius: float) -> Floats:
        """Return the nearest vector to `target` >= 0 that is within both `limits` and the ball."""
        clipped = np.minimum(target, limits)
        if norm(self.weights * clipped, self.p) <= radius:
            return clipped
        if radius == 0:
            return np.where(self.weights > 0, 0.0, clipped)
        weights = self.weights / radius

        def nearest(log_multiplier: float) -> Floats:
            with np.errstate(all="ignore"):
                penalty = np.where(weights > 0, np.exp(log_multiplier) * weights, 0.0)
                return np.minimum(_proximal_point(target, penalty, weights, self.p), limits)

        def excess(log_multiplier: float) -> float:
            return min(float(norm(weights * nearest(log_multiplier), self.p)), 2.0) - 1

        if excess(-700) <= 0:
            return nearest(-700)
        return nearest(optimize.brentq(excess, -700, 700, xtol=1e-15, maxiter=500, disp=False))


def _proximal_point(target: Floats, penalty: Floats, weights: Floats, p: float) -> Floats:
    """Solve t + penalty · (weights · t)^(p−1) = target for t >= 0, entry by entry."""
    if p == 1:
        return np.maximum(target - penalty, 0.0)
    if p == 2:
        return target / (1 + penalty * weights)
    low, high = np.zeros_like(target), np.minimum(target, 2 / weights)
    for _ in range(56):  # bisection, to the last bit
        middle = (low + high) / 2
        over = middle + penalty * (weights * middle) ** (p - 1) > target
        low, high = np.where(over, low, middle), np.where(over, middle, high)
    return high
