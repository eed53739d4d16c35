"""One weighted ℓp budget on the move, and how to spend it best within a box."""

from dataclasses import dataclass
from fractions import Fraction
from typing import final

import numpy as np
from scipy import optimize

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import dual_exponent, norm
from rerm.numerics.rounding import exact_dot
from rerm.oracles.reading.affine import Form

# A feature counts as saturated only past this, so that the others always have some budget left.
_SATURATED = 1 + 1e-12


@final
@dataclass(frozen=True)
class Budget:
    """‖weights · δ‖_p <= radius(x), for a finite p. A feature with weight 0 moves for free."""

    weights: Floats
    p: float
    radius: Form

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


def spend(rates: Floats, caps: Floats, radius: Floats, p: float) -> tuple[Floats, Floats]:
    """Maximise ⟨rates, t⟩ over 0 <= t <= caps, ‖t‖_p <= radius, for each row of `caps`.

    `rates` are positive and fall from left to right. Return t, and the prices that prove it best
    to `proofs.budget.gain_bound`.
    """
    caps = np.broadcast_to(caps, np.broadcast_shapes(caps.shape, (len(radius), 1)))
    radius = np.broadcast_to(radius, len(caps))
    with np.errstate(all="ignore"):
        return _fill(rates, caps, radius) if p == 1 else _saturate(rates, caps, radius, p)


def _fill(rates: Floats, caps: Floats, radius: Floats) -> tuple[Floats, Floats]:
    """Spend an ℓ1 budget on the best features first."""
    spent = np.cumsum(caps, axis=1)
    left = np.empty_like(spent)
    left[:, 0], left[:, 1:] = radius, radius[:, None] - spent[:, :-1]
    level = np.append(rates, 0.0)[(spent <= radius[:, None]).sum(axis=1)]
    return np.clip(left, 0.0, caps), np.column_stack([level, np.ones_like(level)])


def _saturate(rates: Floats, caps: Floats, radius: Floats, p: float) -> tuple[Floats, Floats]:
    """Share the budget as Hölder's equality asks, capping features until none is over its cap."""
    exponent = dual_exponent(p) - 1
    amounts, prices = np.empty(caps.shape), np.empty((len(caps), 2))
    rows, free = np.arange(len(caps)), caps > 0
    left = np.ones(len(caps))  # the share of radius^p that the free features have
    while len(rows):
        level = np.where(free.any(axis=1), rates[free.argmax(axis=1)], 0.0)
        shares = free * rates
        shares /= np.where(level > 0, level, 1.0)[:, None]
        shares **= exponent
        unit = radius * (left / np.maximum((shares**p).sum(axis=1), 1.0)) ** (1 / p)
        shares *= unit[:, None]
        over = shares > caps * _SATURATED
        amounts[rows] = np.where(free, np.minimum(shares, caps), caps)
        prices[rows] = np.column_stack([level, unit])
        left = np.maximum(left - ((np.where(over, caps, 0.0) / radius[:, None]) ** p).sum(1), 0.0)
        again = over.any(axis=1)
        rows, caps, radius, left = rows[again], caps[again], radius[again], left[again]
        free = (free & ~over)[again]
    return amounts, prices
