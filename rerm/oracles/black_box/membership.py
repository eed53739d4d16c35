"""An approximate separation oracle from membership alone, after Lee, Sidford and Vempala.

The gauge g(δ), the least t with x + δ / t in the set, is convex, and bisection evaluates it. A
subgradient s at any p gives the cut ⟨s, δ − p⟩ <= 1 − g(p). Differences enclose s, and the cut is
moved outwards by what they leave in doubt, so it holds the whole set.
"""

import math
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.numerics.rounding import UNIT_ROUNDOFF
from rerm.oracles.black_box.ellipsoid import ByCutting, Reply
from rerm.oracles.black_box.reduction import bisect, slopes
from rerm.oracles.interface import Cut
from rerm.oracles.user_function import UserFunction

_TRIES = 4  # at random points nearby; one that is too close to an edge gives a loose cut


@final
class ByMembership(ByCutting):
    def __init__(self, function: UserFunction, inner: float, radius: float, tol: float) -> None:
        super().__init__(function, radius, tol)
        self._inner, self._count = inner, len(self.x)
        # What rounding x + δ can do to the gauge.
        self._noise = 4 * UNIT_ROUNDOFF * (float(norm(self.x)) + radius) / inner
        self._accuracy = min(tol, inner) / 4
        shortest = math.sqrt(self._noise) * inner
        self._step = max(self._accuracy * inner / radius / (8 * self._count), shortest)
        self._random = np.random.default_rng(0)
        if not self.contains(self.x):
            raise function.outside("says that x itself is not in it. Widen the set.")

    def contains(self, z: Floats) -> bool:
        return self.function.truth(self.function(self.x, z))

    def _ask(self, z: Floats) -> Reply:
        if self.contains(z):
            return Reply(member=z)
        move = z - self.x
        _, high = self._gauge(move, self._accuracy / self.radius / 64)
        best: Cut | None = None
        for attempt in range(_TRIES):
            jitter = self._random.normal(size=self._count)
            jitter *= 4 * self._count * self._step * 2**attempt / norm(jitter)
            cut = self._cut_near(move / high + jitter)
            if best is None or cut.normal @ move - cut.offset > best.normal @ move - best.offset:
                best = cut
            if best.offset - best.normal @ move / high <= self._accuracy:
                break
        return Reply(self.x + move / high, best)

    def _cut_near(self, move: Floats) -> Cut:
        share = self._accuracy / (8 * math.sqrt(self._count) * self.radius**2)
        precision = max(self._step * share, self._noise)
        low, high = value = self._gauge(move, precision)
        room = 2 * (self._step / self._inner + self._noise)
        normal, doubt = slopes(
            lambda near: self._narrow(near, max(low - room, low / 4), high + room, precision),
            *(move, value, self._step, self._noise),
        )
        farthest = self.radius + float(norm(move))
        offset = normal @ move + 1 - low + self._noise + float(norm(doubt)) * farthest
        if not (length := float(norm(normal))):
            raise self._misshapen()
        return Cut(normal / length, float(offset / length))

    def _gauge(self, move: Floats, precision: float) -> tuple[float, float]:
        """Bound the gauge, to a precision that is relative to it."""
        length, spare = float(norm(move)), 1 + 1e-6 + 4 * self._noise
        low, high = length / self.radius / spare, length / self._inner * spare
        faults = lambda: self.function.too_far(self.radius * spare), self._misshapen
        return bisect(
            lambda t: self.contains(self.x + move / t), low, high, precision * low, faults
        )

    def _narrow(
        self, move: Floats, low: float, high: float, precision: float
    ) -> tuple[float, float]:
        faults = self._misshapen, self._misshapen
        return bisect(lambda t: self.contains(self.x + move / t), low, high, precision, faults)

    def _misshapen(self) -> Exception:
        return self.function.fault(
            "does not describe a convex set that holds the ball of inner_radius around x. Lower "
            "inner_radius, or use a SeparationSet if the set is flat or x is on its boundary."
        )
