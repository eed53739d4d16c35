"""The ℓ∞ distance from a point z to one row's set, and the searches for it that need no solver.

Call a set *monotone* if moving any feature of a member towards x gives another member. Boxes, ℓp
balls, limits on the number of changes and their intersections are, with or without whole numbers.
Such a set has a point within t of z exactly if it holds z(t), in which every feature of z has moved
towards x by t. So its distance is found by a search over one number.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, final

import numpy as np
from scipy import optimize

from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.float_search import LARGEST
from rerm.numerics.norms import norm
from rerm.numerics.rounding import EXTRA_ROUNDINGS, TINY, UNIT_ROUNDOFF, gamma
from rerm.oracles.canonical.ball import LpBall
from rerm.oracles.canonical.box import Box

_PRECISION = 1e-10  # of a distance that is found by bisection, as a share of it

Contains = Callable[[Floats], bool]


@final
class Nearest(NamedTuple):
    """A member of the set at the ℓ∞ `distance` from z. No member is nearer than `lower`."""

    point: Floats
    distance: float
    lower: float

    @classmethod
    def at(cls, point: Floats, z: Floats, lower: float = np.inf) -> "Nearest":
        """Measure the distance on z's features. With no `lower`, the point is a nearest one."""
        with np.errstate(over="ignore"):
            distance = float(np.abs(point[: len(z)] - z).max(initial=0.0))
        return cls(point, distance, min(float(np.fmax(lower, 0.0)), distance))


def nearest_of_union(parts: Iterable[Nearest]) -> Nearest:
    found = list(parts)
    best = min(found, key=lambda part: part.distance)
    return best._replace(lower=min(part.lower for part in found))


def nearest_of_points(points: Floats, z: Floats) -> Nearest:
    with np.errstate(over="ignore"):
        return Nearest.at(points[np.abs(points[:, : len(z)] - z).max(axis=1).argmin()], z)


@np.errstate(over="ignore")
def clipped_to_box(box: Box, x: Floats, z: Floats, whole: Mask | bool = False) -> Floats:
    """Move each feature of z to the nearest value that its own limits allow."""
    extent = box.extent(x)
    is_inside = (extent.lower <= z) & (z <= extent.upper)
    real = np.where(is_inside, z, box.place(x[None], np.where(is_inside, 0.0, 2 * (z - x)))[0])
    return np.where(whole, np.clip(np.rint(z), np.ceil(extent.lower), np.floor(extent.upper)), real)


@np.errstate(over="ignore")
def _drawn_in(x: Floats, z: Floats, clipped: Floats, t: Floats | float) -> Floats:
    """Return z(t), with no feature farther from x than it is in `clipped`."""
    return np.clip(np.clip(x, z - t, z + t), np.minimum(x, clipped), np.maximum(x, clipped))


def first_member(
    contains: Contains, path: Callable[[float], Floats], x: Floats, z: Floats
) -> Floats:
    """Bisect for the first member on a path that reaches x by t = ‖z − x‖∞."""
    point, high = x, min(Nearest.at(x, z).distance, LARGEST)
    low = max(UNIT_ROUNDOFF**2 * high, TINY)
    while high > low * (1 + _PRECISION):
        # The geometric mean finds a distance of 1e-8 as soon as one of 0.1.
        middle = float(np.sqrt(low) * np.sqrt(high))
        if contains(trial := path(middle)):
            point, high = trial, middle
        else:
            low = middle
    return point


def drawn_inside(
    contains: Contains, x: Floats, z: Floats, clipped: Floats, whole: Mask | bool = False
) -> Floats:
    """Return a member z(t), which is a nearest one if the set is monotone."""

    def path(t: float) -> Floats:
        point = _drawn_in(x, z, clipped, t)
        return np.where(whole, np.where(point > x, np.ceil(point), np.floor(point)), point)

    return first_member(contains, path, x, z)


def nearest_in_balls(
    contains: Contains, box: Box, balls: Sequence[LpBall], x: Floats, z: Floats
) -> Nearest:
    """Return a nearest point of a box and some balls, by solving for the t that each ball needs."""
    if contains(clipped := clipped_to_box(box, x, z)):
        return Nearest.at(clipped, z)
    if (farthest := 2 * Nearest.at(x, z).distance) < np.sqrt(LARGEST):
        steps = np.zeros_like(z)
        for ball in balls:
            t = _step_to_ball(ball, x, z, clipped, farthest)
            steps = np.maximum(steps, t * (ball.weights > 0))
        for rounding in (0.0, gamma(4) * farthest, gamma(4) * np.abs(z)):
            if contains(point := _drawn_in(x, z, clipped, steps + rounding * (steps > 0))):
                return Nearest.at(point, z)
    return Nearest.at(drawn_inside(contains, x, z, clipped), z)


def _step_to_ball(ball: LpBall, x: Floats, z: Floats, clipped: Floats, farthest: float) -> float:
    """Return the least t for which z(t) is inside the ball by more than its norm's rounding."""
    radius = float(ball.radii(x[None])[0][0]) * (1 - gamma(2 * (len(x) + EXTRA_ROUNDINGS)))

    def excess(t: float) -> float:
        return float(norm(ball.weights * (_drawn_in(x, z, clipped, t) - x), ball.p)) - radius

    if not 0 < excess(0.0) < np.inf:
        return 0.0
    accuracy = max(UNIT_ROUNDOFF * farthest, TINY)
    return float(optimize.brentq(excess, 0, farthest, xtol=accuracy, disp=False))
