"""Repairing a point that lies just outside a convex set, by moving it towards one inside.

A solver meets its constraints only to a tolerance. If a is in the set and v is within ε of it, then

    v(t) = v + t (a − v)

is in the set for a t of about ε over a's distance from the boundary. The objective loses the share
t of the way from v to a, so the steps are tried from the shortest up. Every point is checked.
"""

from collections.abc import Callable, Iterable

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask

STEPS_TO_INTERIOR = (
    *(0.0, 1e-13, 1e-11, 1e-10, 1e-9, 1e-8, 1e-7),
    *(1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 0.5),
)


def steps_between(shortest: float, longest: float) -> list[float]:
    return [step for step in STEPS_TO_INTERIOR if shortest <= step <= longest]


def repair(
    V: Floats,
    anchors: Floats,
    steps: Iterable[float],
    waiting: Mask,
    accept: Callable[[Indices, Floats], Mask],
) -> Mask:
    """Offer v(t) for each of `steps`, and return which of the `waiting` rows were accepted.

    `accept(rows, points)` checks the points of those rows, keeps the good ones, and says which.
    """
    repaired, anchors = np.zeros_like(waiting), np.broadcast_to(anchors, V.shape)
    for step in steps:
        if not len(rows := np.flatnonzero(waiting & ~repaired)):
            break
        points = V[rows]
        repaired[rows] = accept(rows, points + step * (anchors[rows] - points) if step else points)
    return repaired
