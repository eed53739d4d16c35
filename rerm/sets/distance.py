"""The constraints that keep a point within a distance of x."""

from typing import Any

import cvxpy as cp
import numpy as np

from rerm.data.features import Features
from rerm.numerics.arrays import Floats, Indices, Mask


def within_distance(
    z: Any, x: Any, features: Features, p: float, scale: Floats, radius: Any
) -> list[Any]:
    """Return the constraints for ‖(z − x) / scale‖_p <= radius, with a scale for each column.

    A switch of level is a move of 1: the rise of the indicator of the level that is gained.
    """
    units = features.spread(scale, 0.0)
    is_free = (units > 0) & (np.arange(features.count) < features.visible)
    numbers = np.flatnonzero(is_free & ~features.is_indicator)
    levels = np.flatnonzero(is_free & features.is_indicator)
    frozen = held_still(z, x, (features.owners >= 0) & (units == 0))

    def move(chosen: Indices) -> Any:
        return (z - x)[chosen] if (units[chosen] == 1).all() else (z - x)[chosen] / units[chosen]

    if len(levels) and p < np.inf:
        sizes = [cp.abs(move(numbers))] if len(numbers) else []
        return [p_norm(cp.hstack([*sizes, cp.pos(move(levels))]), p) <= radius, *frozen]
    within = [p_norm(move(numbers), p) <= radius] if len(numbers) else []
    # A constant radius has given a scale of 0 to each column that it does not let switch.
    if len(levels) and isinstance(radius, cp.Expression):
        within.append(move(levels) <= radius)
    return within + frozen


def p_norm(move: Any, p: float) -> Any:
    # Whole and half exponents have short, exact second-order forms, which more solvers take.
    return cp.pnorm(move, p, approx=p <= 16 and (2 * p).is_integer())


def held_still(z: Any, x: Any, is_frozen: Mask) -> list[Any]:
    chosen = np.flatnonzero(is_frozen)
    return [z[chosen] == x[chosen]] if len(chosen) else []
