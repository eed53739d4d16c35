"""The minimiser for one row that each kind of black box is reduced to, and the tools they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.oracles.interface import Cut
from rerm.oracles.query import Query, StoppingRule
from rerm.oracles.results import OUT_OF_TIME
from rerm.oracles.user_function import UserFunction


@final
@dataclass(frozen=True)
class RowQuery:
    """Minimise ⟨direction, z − x⟩ for one row. `direction` is the query's, scaled to length 1."""

    query: Query
    direction: Floats
    rule: StoppingRule

    def is_met(self, lower: float, upper: float, tol: float, finest: float) -> bool:
        """Say whether to stop. Bounds that straddle the threshold go on to the `finest` gap."""
        return bool(self.rule.is_met(lower, upper, upper - lower <= tol)) or upper - lower <= finest

    def reason(self, given_time: str) -> str:
        """Say why the bounds are still apart."""
        return OUT_OF_TIME if self.query.clock.is_spent() else given_time


@final
@dataclass(frozen=True)
class RowResult:
    """Bounds  lower <= min ⟨direction, z − x⟩ <= max(upper, ⟨direction, point − x⟩)."""

    lower: float
    point: Floats
    upper: float = -np.inf
    reason: str = ""


class RowMinimizer(ABC):
    """Minimises linear functions over one row's set, by calling the user's function.

    Attributes
    ----------
    radius
        The set is within this ℓ2 distance of x. It is 0 for a set that states none.
    tol
        The distance that its minima are accurate to.
    """

    def __init__(self, function: UserFunction, radius: float = 0.0, tol: float = 0.0) -> None:
        self.function, self.x, self.radius, self.tol = function, function.x, radius, tol

    @abstractmethod
    def minimize(self, task: RowQuery) -> RowResult: ...

    def contains(self, z: Floats) -> bool | None:
        """Say whether z is in the set, if the function can tell."""
        return None

    def cut(self, z: Floats) -> Cut | None:
        """Return a halfspace that holds the set and may exclude z, if the function gives one."""
        return None


def bisect(
    holds: Callable[[float], bool],
    low: float,
    high: float,
    precision: float,
    errors: tuple[Callable[[], Exception], Callable[[], Exception]],
) -> tuple[float, float]:
    """Narrow down the point from which on `holds` is true.

    The ends come from the user's promises, so one that was never moved is tested, and its entry of
    `errors` is raised if it fails.
    """
    start, stop = low, high
    while high - low > precision and low < (middle := (low + high) / 2) < high:
        low, high = (low, middle) if holds(middle) else (middle, high)
    if low == start and holds(low):
        raise errors[0]()
    if high == stop and not holds(high):
        raise errors[1]()
    return low, high


def subdifferential_box(
    bracket: Callable[[Floats], tuple[float, float]],
    at: Floats,
    value: tuple[float, float],
    step: float,
    noise: float,
) -> tuple[Floats, Floats]:
    """Return the centre and the half-widths of a box that holds every subgradient at a point.

    `bracket` bounds a convex function f, up to `noise`, and `value` bounds it at the point a. With
    h the step, any subgradient s has  (f(a) − f(a − h eⱼ)) / h <= sⱼ <= (f(a + h eⱼ) − f(a)) / h.
    So a kink nearby makes the box wide, and never wrong.
    """
    offsets = step * np.eye(len(at))
    rises = np.array([[bracket(at + way * offset)[1] for offset in offsets] for way in (1, -1)])
    forward, backward = (rises - value[0] + 2 * noise) / step
    return (forward - backward) / 2, np.abs(forward + backward) / 2


def jitters(features: int, lengths: Iterable[float]) -> Iterator[Floats]:
    """Yield random vectors of these lengths, to step off a kink. They are the same on each call."""
    random = np.random.default_rng(0)
    for length in lengths:
        vector = random.normal(size=features)
        yield vector * (length / norm(vector))


# A minimiser that calls a solver may end above x by this share of the terms' size.
_SOLVER_TOLERANCE = 1e-6


@final
class SupportMinimizer(RowMinimizer):
    """The minimiser for a `SupportSet`, whose function is one already."""

    def minimize(self, task: RowQuery) -> RowResult:
        z = self.function.vector(self.function(task.query.c, self.x))
        value = float(task.direction @ (z - self.x))
        if value > _SOLVER_TOLERANCE * (np.abs(task.direction) @ (np.abs(z) + np.abs(self.x))):
            raise self.function.outside_error(
                "returned a point with a higher c @ z than x has. It must minimise, not maximise, "
                "and over a set that holds x."
            )
        return RowResult(min(value, 0.0), z if value < 0 else self.x)
