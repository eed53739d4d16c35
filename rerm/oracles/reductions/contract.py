"""What each kind of black box is reduced to: a minimiser for one row."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import final

import numpy as np

from rerm.clock import Clock
from rerm.numerics.arrays import Floats
from rerm.oracles.answers import Cut
from rerm.oracles.reductions.caller import Caller


@final
@dataclass(frozen=True)
class Goal:
    """Minimise ⟨direction, z − x⟩, where the direction has length 1.

    Attributes
    ----------
    below, above
        A minimum between these is not clear of the query's threshold.
    stop_below, stop_above
        Whether a minimum that is clear of it on that side needs no more work.
    """

    c: Floats
    direction: Floats
    below: float
    above: float
    stop_below: bool
    stop_above: bool
    clock: Clock

    def is_met(self, least: float, most: float, tol: float, finest: float) -> bool:
        """Say whether to stop. Bounds that straddle the threshold go on to the `finest` gap."""
        under, over = most <= self.below, least > self.above
        if (under and self.stop_below) or (over and self.stop_above):
            return True
        return most - least <= (tol if under or over else finest)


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
        The set is within this ℓ2 distance of x. A set that states none has the farthest seen.
    tol
        The distance that its minima are accurate to.
    """

    def __init__(self, caller: Caller, radius: float, tol: float) -> None:
        self.caller, self.x, self.radius, self.tol = caller, caller.x, radius, tol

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
