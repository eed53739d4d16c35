"""One weighted ℓp budget on the move, and how to spend it best within a box."""

from dataclasses import dataclass
from fractions import Fraction
from typing import final

import numpy as np
from scipy import optimize

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.numerics.rounding import exact_dot
from rerm.oracles.canonical.affine import AffineForm


@final
@dataclass(frozen=True)
class LpBall:
    """‖weights · δ‖_p <= radius(x), for a finite p. A feature with weight 0 moves for free."""

    weights: Floats
    p: float
    radius: AffineForm

    def radii(self, X: Floats) -> tuple[Floats, Floats]:
        """Return radii just inside and just outside the true ones; one if x is no matter."""
        with np.errstate(all="ignore"):
            value, error = self.radius.at(X)
        return np.maximum(value - error, 0.0)[:, 0], np.maximum(value + error, 0.0)[:, 0]

    def holds_exactly(self, x: Floats, z: Floats) -> bool:
        """Say whether rational arithmetic shows z to be within the budget."""
        moved = (z != x) & (self.weights > 0)
        # Any other weight may be a rounded reciprocal.
        if self.p not in (1, 2) or (np.frexp(self.weights[moved])[0] != 0.5).any():
            return False
        spent = sum(
            abs(exact_dot(np.array([weight, -weight]), np.array(ends))) ** int(self.p)
            for weight, *ends in zip(self.weights[moved], z[moved], x[moved], strict=True)
        )
        radius = self.radii(x[None])[0][0]
        return bool(np.isfinite(radius) and spent <= Fraction(radius) ** int(self.p))

    def normal(self, move: Floats) -> Floats:
        """Return the direction in which `move` overspends fastest."""
        sizes = np.abs(self.weights * move)
        return np.asarray(np.sign(move) * self.weights * (sizes / sizes.max()) ** (self.p - 1))

    def project(self, sizes: Floats, room: Floats, radius: float) -> Floats:
        """Return the nearest vector to `sizes` >= 0 that is within both `room` and the budget."""
        weights, p = self.weights, self.p
        clipped = np.minimum(sizes, room)
        if norm(weights * clipped, p) <= radius:
            return clipped
        if radius == 0:
            return np.where(weights > 0, 0.0, clipped)
        costs = weights / radius

        def shrunk(log_price: float) -> Floats:
            # Each entry t solves t + price · cost · (cost · t)^(p−1) = size.
            with np.errstate(all="ignore"):
                force = np.where(costs > 0, np.exp(log_price) * costs, 0.0)
                return np.minimum(_shrink(sizes, force, costs, p), room)

        def overspent(log_price: float) -> float:
            return min(float(norm(costs * shrunk(log_price), p)), 2.0) - 1

        if overspent(-700) <= 0:
            return shrunk(-700)
        return shrunk(optimize.brentq(overspent, -700, 700, xtol=1e-15, maxiter=500, disp=False))


def _shrink(sizes: Floats, force: Floats, costs: Floats, p: float) -> Floats:
    if p == 1:
        return np.maximum(sizes - force, 0.0)
    if p == 2:
        return sizes / (1 + force * costs)
    low, high = np.zeros_like(sizes), np.minimum(sizes, 2 / costs)
    for _ in range(56):
        middle = (low + high) / 2
        over = middle + force * (costs * middle) ** (p - 1) > sizes
        low, high = np.where(over, low, middle), np.where(over, middle, high)
    return high
