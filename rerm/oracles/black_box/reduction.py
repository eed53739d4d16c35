"""What each kind of black box is reduced to: a minimiser for one row."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.oracles.interface import Cut
from rerm.oracles.query import Query, StoppingRule
from rerm.oracles.user_function import UserFunction


@final
@dataclass(frozen=True)
class Goal:
    """Minimise ⟨direction, z − x⟩ for one row. `direction` is the query's, scaled to length 1."""

    query: Query
    direction: Floats
    rule: StoppingRule

    def is_met(self, least: float, most: float, tol: float, finest: float) -> bool:
        """Say whether to stop. Bounds that straddle the threshold go on to the `finest` gap."""
        return bool(self.rule.is_met(least, most, most - least <= tol)) or most - least <= finest


@final
@dataclass(frozen=True)
class Finding:
    """The minimum of a goal is at least `least`, and at most both `most` and the point's value."""

    least: float
    point: Floats
    most: float = -np.inf
    reason: str = ""


class Reduction(ABC):
    """One row's set, behind the user's function.

    Attributes
    ----------
    radius
        The set is within this ℓ2 distance of x. It is 0 for a set that states none.
    tol
        The distance that its minima are accurate to.
    """

    def __init__(self, function: UserFunction, radius: float, tol: float) -> None:
        self.function, self.x, self.radius, self.tol = function, function.x, radius, tol

    @abstractmethod
    def minimize(self, goal: Goal) -> Finding: ...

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
    faults: tuple[Callable[[], Exception], Callable[[], Exception]],
) -> tuple[float, float]:
    """Narrow down the point from which on `holds` is true.

    The ends come from the user's promises, so one that was never moved is put to the test, and
    its entry of `faults` is raised if it fails.
    """
    start, stop = low, high
    while high - low > precision and low < (middle := (low + high) / 2) < high:
        low, high = (low, middle) if holds(middle) else (middle, high)
    if low == start and holds(low):
        raise faults[0]()
    if high == stop and not holds(high):
        raise faults[1]()
    return low, high


def slopes(
    bracket: Callable[[Floats], tuple[float, float]],
    at: Floats,
    value: tuple[float, float],
    step: float,
    noise: float,
) -> tuple[Floats, Floats]:
    """Return the centre and the half-widths of a box that holds every subgradient at a point.

    `bracket` bounds a convex function, up to `noise`, and `value` bounds it at the point. Each
    partial slope lies between the backward and the forward difference, so a kink nearby makes the
    box wide, and never wrong.
    """
    offsets = step * np.eye(len(at))
    rises = np.array([[bracket(at + way * offset)[1] for offset in offsets] for way in (1, -1)])
    forward, backward = (rises - value[0] + 2 * noise) / step
    return (forward - backward) / 2, np.abs(forward + backward) / 2


_SLOPPY = 1e-6  # of the terms' size; a minimiser that calls a solver may be this much above x


@final
class BySupport(Reduction):
    def __init__(self, function: UserFunction) -> None:
        super().__init__(function, 0.0, 0.0)

    def minimize(self, goal: Goal) -> Finding:
        z = self.function.vector(self.function(goal.query.c, self.x))
        value = float(goal.direction @ (z - self.x))
        if value > _SLOPPY * (np.abs(goal.direction) @ (np.abs(z) + np.abs(self.x))):
            raise self.function.outside(
                "returned a point with a higher c @ z than x has. It must minimise, not maximise, "
                "and over a set that holds x."
            )
        return Finding(min(value, 0.0), z if value < 0 else self.x)
