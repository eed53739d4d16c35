"""A minimiser from the 0/1 robust loss alone: the paper's Theorem 3.10.

Bisecting on the bias evaluates the support function h(u), the greatest ⟨u, z − x⟩ on the set. Its
subgradients are the moves that attain it, and differences enclose one of those.
"""

import math
from functools import partial
from typing import final

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.numerics.rounding import UNIT_ROUNDOFF
from rerm.oracles.black_box.minimizer import (
    RowMinimizer,
    RowQuery,
    RowResult,
    bisect,
    jitters,
    subdifferential_box,
)
from rerm.oracles.user_function import UserFunction

_ATTEMPTS = 12  # at random directions nearby; one that is too close to a tie shows no single point
_NO_POINT = "the robust loss did not show a worst point to within tol; raise tol"


@final
class RobustLossMinimizer(RowMinimizer):
    """The minimiser for an `EvaluationSet`:  min ⟨c, z − x⟩ = −h(−c) >= −high − noise.

    `high` is a level that the loss shows h(−c) to be below, and `noise` bounds the rounding of
    ⟨w, z⟩ + b in the user's function.
    """

    def __init__(self, function: UserFunction, radius: float, tol: float) -> None:
        super().__init__(function, radius, tol)
        self._noise = 4 * UNIT_ROUNDOFF * math.sqrt(len(self.x)) * (float(norm(self.x)) + radius)
        self._margin = 1e-6 * radius + 4 * self._noise

    def minimize(self, task: RowQuery) -> RowResult:
        u = -task.direction
        # One call settles a row that is above the threshold by more than tol.
        level = min(-task.rule.above - self.tol - self._noise, 2 * self.radius)
        if task.rule.stops_above and level > 0 and self._is_below(u, level):
            return RowResult(-level - self._noise, self.x)
        low, high = self._support(u, self._noise)
        lower, upper = -high - self._noise, min(-low + self._noise, 0.0)
        if task.is_met(lower, 0.0, self.tol / 64, 0.0):
            return RowResult(lower, self.x)
        if (move := self._maximizer(task)) is None:
            return RowResult(lower, self.x, reason=task.reason(_NO_POINT))
        met = task.is_met(lower, float(task.direction @ move), self.tol, self.tol)
        return RowResult(lower, self.x + move, upper, "" if met else _NO_POINT)

    def _maximizer(self, task: RowQuery) -> Floats | None:
        """Return a subgradient of h near −c, if differences pin one down to within tol."""
        count, accuracy = len(self.x), min(self.tol, self.radius) / 4
        shortest = 8 * math.sqrt(count) * self._noise / accuracy
        step = max(accuracy / self.radius / (32 * count), shortest)
        precision = step * accuracy / (16 * math.sqrt(count))
        for jitter in jitters(count, (16 * count * step * 2 ** (k // 4) for k in range(_ATTEMPTS))):
            if task.query.clock.is_spent():
                break
            move, half_widths = self._subdifferential(jitter - task.direction, step, precision)
            if norm(half_widths) <= accuracy:
                return move
        return None

    def _subdifferential(self, u: Floats, step: float, precision: float) -> tuple[Floats, Floats]:
        low, high = value = self._support(u, precision)
        window = 2 * step * self.radius + 4 * self._noise
        errors = self._inconsistent, self._inconsistent

        def bracket(near: Floats) -> tuple[float, float]:
            is_below = partial(self._is_below, near)
            return bisect(is_below, low - window, high + window, precision, errors)

        return subdifferential_box(bracket, u, value, step, self._noise)

    def _support(self, u: Floats, precision: float) -> tuple[float, float]:
        """Bracket h(u)."""
        top = self.radius * float(norm(u)) + self._margin
        errors = self._excludes_x, lambda: self.function.radius_error(self.radius + self._margin)
        return bisect(partial(self._is_below, u), -self._margin, top, precision, errors)

    def _is_below(self, u: Floats, level: float) -> bool:
        """Say whether ⟨u, z − x⟩ stays under the level on the whole set."""
        bias = level + float(u @ self.x)
        return not self.function.truth(self.function(-u, bias, self.x, 1))

    def _excludes_x(self) -> Exception:
        return self.function.outside_error(
            "gave loss 0 to a halfspace that is wrong on x itself. It must return 1 if any point "
            "of the set has y * (w @ z + b) <= 0."
        )

    def _inconsistent(self) -> Exception:
        return self.function.error(
            "gave losses that fit no set within outer_radius of x. Raise outer_radius, and make "
            "sure that the loss is exact and computed in float64."
        )
