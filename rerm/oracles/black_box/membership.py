"""An approximate separation oracle from membership alone, after Lee, Sidford and Vempala.

The gauge g(δ), the least t with x + δ / t in the set, is convex, and bisection evaluates it. A
subgradient s at any p gives the cut ⟨s, δ − p⟩ <= 1 − g(p). Differences enclose s in a box with
centre ŝ and half-widths w. For a set within distance R of x, this cut therefore holds all of it:

    ⟨ŝ, δ − p⟩  <=  1 − g(p) + ‖w‖ (R + ‖p‖).
"""

import math
from functools import partial
from typing import final

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.numerics.rounding import UNIT_ROUNDOFF
from rerm.oracles.black_box.ellipsoid import EllipsoidMinimizer, OracleResponse
from rerm.oracles.black_box.minimizer import bisect, jitters, subdifferential_box
from rerm.oracles.interface import Cut
from rerm.oracles.user_function import UserFunction

_ATTEMPTS = 4  # at random points nearby; one that is too close to an edge gives a loose cut


@final
class MembershipMinimizer(EllipsoidMinimizer):
    """The minimiser for a `MembershipSet`, which holds the ball of radius `inner` around x."""

    def __init__(self, function: UserFunction, inner: float, radius: float, tol: float) -> None:
        super().__init__(function, radius, tol)
        self._inner, self._count = inner, len(self.x)
        # What rounding x + δ can do to the gauge.
        self._noise = 4 * UNIT_ROUNDOFF * (float(norm(self.x)) + radius) / inner
        self._accuracy = min(tol, inner) / 4
        shortest = math.sqrt(self._noise) * inner
        self._step = max(self._accuracy * inner / radius / (8 * self._count), shortest)
        if not self.contains(self.x):
            raise function.outside_error("says that x itself is not in it. Widen the set.")

    def contains(self, z: Floats) -> bool:
        return self.function.truth(self.function(self.x, z))

    def _separate(self, z: Floats) -> OracleResponse:
        if self.contains(z):
            return OracleResponse(member=z)
        move = z - self.x
        _, high = self._gauge(move, self._accuracy / self.radius / 64)
        best: Cut | None = None
        lengths = (4 * self._count * self._step * 2**attempt for attempt in range(_ATTEMPTS))
        for jitter in jitters(self._count, lengths):
            cut = self._cut_near(move / high + jitter)
            if best is None or cut.normal @ move - cut.offset > best.normal @ move - best.offset:
                best = cut
            if best.offset - best.normal @ move / high <= self._accuracy:
                break
        return OracleResponse(self.x + move / high, best)

    def _cut_near(self, move: Floats) -> Cut:
        share = self._accuracy / (8 * math.sqrt(self._count) * self.radius**2)
        precision = max(self._step * share, self._noise)
        low, high = value = self._gauge(move, precision)
        window = 2 * (self._step / self._inner + self._noise)
        start, stop = max(low - window, low / 4), high + window
        errors = self._not_convex, self._not_convex

        def bracket(near: Floats) -> tuple[float, float]:
            return bisect(partial(self._is_above_gauge, near), start, stop, precision, errors)

        normal, half_widths = subdifferential_box(bracket, move, value, self._step, self._noise)
        farthest = self.radius + float(norm(move))
        offset = normal @ move + 1 - low + self._noise + float(norm(half_widths)) * farthest
        if not (length := float(norm(normal))):
            raise self._not_convex()
        return Cut(normal / length, float(offset / length))

    def _gauge(self, move: Floats, precision: float) -> tuple[float, float]:
        """Bound the gauge, to a precision that is relative to it."""
        length, margin = float(norm(move)), 1 + 1e-6 + 4 * self._noise
        low, high = length / self.radius / margin, length / self._inner * margin
        errors = lambda: self.function.radius_error(self.radius * margin), self._not_convex
        return bisect(partial(self._is_above_gauge, move), low, high, precision * low, errors)

    def _is_above_gauge(self, move: Floats, t: float) -> bool:
        return self.contains(self.x + move / t)

    def _not_convex(self) -> Exception:
        return self.function.error(
            "does not describe a convex set that holds the ball of inner_radius around x. Lower "
            "inner_radius, or use a SeparationSet if the set is flat or x is on its boundary."
        )
