"""A minimiser from the 0/1 robust loss alone: the paper's Theorem 3.10.

Bisecting on the bias evaluates the support function h(u), the greatest ⟨u, z − x⟩ on the set. Its
subgradients are the moves that attain it, and differences enclose one of those.
"""

import math
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.numerics.rounding import UNIT_ROUNDOFF
from rerm.oracles.black_box.reduction import Finding, Goal, Reduction, bisect, slopes
from rerm.oracles.results import OUT_OF_TIME
from rerm.oracles.user_function import UserFunction

_TRIES = 12  # at random directions nearby; one that is too close to a tie shows no single point
_BLURRED = "the robust loss did not show a worst point to within tol; raise tol"


@final
class ByEvaluation(Reduction):
    def __init__(self, function: UserFunction, radius: float, tol: float) -> None:
        super().__init__(function, radius, tol)
        # What rounding ⟨w, z⟩ + b can do to the support function.
        self._noise = 4 * UNIT_ROUNDOFF * math.sqrt(len(self.x)) * (float(norm(self.x)) + radius)
        self._spare = 1e-6 * radius + 4 * self._noise

    def minimize(self, goal: Goal) -> Finding:
        uphill = -goal.direction
        # One call settles a row that is above the threshold by more than tol.
        level = min(-goal.rule.above - self.tol - self._noise, 2 * self.radius)
        if goal.rule.stops_above and level > 0 and self._clears(uphill, level):
            return Finding(-level - self._noise, self.x)
        low, high = self._support(uphill, self._noise)
        least, most = -high - self._noise, min(-low + self._noise, 0.0)
        if goal.is_met(least, 0.0, self.tol / 64, 0.0):
            return Finding(least, self.x)
        if (move := self._worst_move(goal)) is None:
            return Finding(
                least, self.x, reason=OUT_OF_TIME if goal.query.clock.is_spent() else _BLURRED
            )
        met = goal.is_met(least, float(goal.direction @ move), self.tol, self.tol)
        return Finding(least, self.x + move, most, "" if met else _BLURRED)

    def _worst_move(self, goal: Goal) -> Floats | None:
        count, random = len(self.x), np.random.default_rng(0)
        accuracy = min(self.tol, self.radius) / 4
        shortest = 8 * math.sqrt(count) * self._noise / accuracy
        step = max(accuracy / self.radius / (32 * count), shortest)
        for attempt in range(_TRIES):
            if goal.query.clock.is_spent():
                break
            jitter = random.normal(size=count)
            jitter *= 16 * count * step * 2 ** (attempt // 4) / norm(jitter)
            precision = step * accuracy / (16 * math.sqrt(count))
            move, doubt = self._slopes(jitter - goal.direction, step, precision)
            if norm(doubt) <= accuracy:
                return move
        return None

    def _slopes(self, uphill: Floats, step: float, precision: float) -> tuple[Floats, Floats]:
        low, high = value = self._support(uphill, precision)
        room = 2 * step * self.radius + 4 * self._noise
        faults = self._inconsistent, self._inconsistent

        def bracket(near: Floats) -> tuple[float, float]:
            return bisect(
                lambda level: self._clears(near, level), low - room, high + room, precision, faults
            )

        return slopes(bracket, uphill, value, step, self._noise)

    def _support(self, uphill: Floats, precision: float) -> tuple[float, float]:
        top = self.radius * float(norm(uphill)) + self._spare
        faults = self._excludes_x, lambda: self.function.too_far(self.radius + self._spare)
        return bisect(
            lambda level: self._clears(uphill, level), -self._spare, top, precision, faults
        )

    def _clears(self, uphill: Floats, level: float) -> bool:
        """Say whether ⟨uphill, z − x⟩ stays under the level on the whole set."""
        bias = level + float(uphill @ self.x)
        return not self.function.truth(self.function(-uphill, bias, self.x, 1))

    def _excludes_x(self) -> Exception:
        return self.function.outside(
            "gave loss 0 to a halfspace that is wrong on x itself. It must return 1 if any point "
            "of the set has y * (w @ z + b) <= 0."
        )

    def _inconsistent(self) -> Exception:
        return self.function.fault(
            "gave losses that fit no set within outer_radius of x. Raise outer_radius, and make "
            "sure that the loss is exact and computed in float64."
        )
