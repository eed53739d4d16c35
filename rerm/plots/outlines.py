"""The convex hulls of two-dimensional sets, traced by minimising linear functions over them."""

from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np

from rerm import Bounds, DeclarationError, Oracle, compile_oracle
from rerm.numerics.arrays import Floats
from rerm.plots.canvas import FAR

_AXES = np.array([[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0], [0.0, -1.0]])
_MOST_DIRECTIONS = 160
# As shares of the view: the error to aim for, the error that would show, and the room around.
_FINE, _VISIBLE, _PADDING = 3e-4, 4e-3, 0.06


@final
@dataclass(frozen=True)
class Outlines:
    """Polygons whose corners lie in the sets.

    Attributes
    ----------
    corners : ndarray of shape (n_rows, k, 2)
    view : ndarray of shape (2, 2)
        The lowest and the highest corner of a frame around all that is bounded.
    is_convex
        Whether each set is known to fill its hull.
    is_bounded
        Whether each set was shown to end.
    is_complete
        Whether the oracle's lower bounds show that no hull is visibly larger than its polygon.
    """

    corners: Floats
    view: Floats
    is_convex: bool
    is_bounded: bool
    is_complete: bool

    def describe(self) -> str:
        name = "U(x)" if self.is_convex else "convex hull of U(x)"
        if not self.is_complete:
            return f"{name}:\nonly the part that was found"
        return name if self.is_bounded else f"{name}, unbounded"


def trace_outlines(threat: Any, X: Floats, names: Any, extra: Floats | None = None) -> Outlines:
    """Outline the set of each row. The view also holds the points `extra`."""
    oracle = compile_oracle(threat, 2, feature_names=names)
    lowest = np.array([oracle.minimize(c, X).lower for c in _AXES])
    ends = (lowest * _AXES.sum(axis=1)[:, None]).T.reshape(-1, 2)
    is_bounded = bool(np.isfinite(ends).all())
    shown = np.vstack([X, ends, X if extra is None else extra])
    view = _frame(shown, _PADDING * (1 if is_bounded else 4))
    is_convex = oracle._route().is_convex
    if not is_bounded:
        oracle = _cut_off(threat, names, view) or oracle
    corners, error = _polygons(oracle, X, view[1] - view[0])
    outlines = Outlines(corners, view, is_convex, is_bounded, error <= _VISIBLE)
    if is_bounded or (np.abs(corners - X[:, None]) > view[1] - view[0]).any():
        return outlines
    # No bound was proven at first, yet every set ends well inside the limits that were added.
    return replace(outlines, is_bounded=True, view=_frame(np.vstack([shown, *corners]), _PADDING))


def _frame(points: Floats, padding: float) -> Floats:
    finite = np.isfinite(points)
    low = points.min(axis=0, where=finite, initial=np.inf)
    high = points.max(axis=0, where=finite, initial=-np.inf)
    size = np.maximum(np.abs(low), np.abs(high))
    is_flat = high - low <= 1e-12 * size
    span = np.where(is_flat, np.maximum((high - low).max(), 0.1 * size), high - low)
    pad = np.where(span > 1e-100, span, 1.0) * np.where(is_flat, 0.5, padding)
    return np.array([low - pad, high + pad])


def _cut_off(threat: Any, names: Any, view: Floats) -> Oracle | None:
    reach = FAR * (view[1] - view[0])
    try:
        limited = Bounds(view[0] - reach, view[1] + reach) & threat
        return compile_oracle(limited, 2, feature_names=names)
    except DeclarationError:  # listed points and black boxes take no limits
        return None


def _polygons(oracle: Oracle, X: Floats, span: Floats) -> tuple[Floats, float]:
    """Return the corners, and how far a hull may reach beyond them as a share of the view.

    The next direction is the normal of the least certain side, so a polygon comes out exactly.
    """
    directions = list(_AXES)
    found = [_farthest(oracle, X, c, span) for c in directions]
    while True:
        corners, normals = np.stack([points for points, _ in found], axis=1), np.array(directions)
        sides = (np.roll(corners, -1, axis=1) - corners) / span
        # What lies beyond a side is within the triangle that the two supporting lines close.
        gaps = np.minimum((sides * normals).sum(2), -(sides * np.roll(normals, -1, axis=0)).sum(2))
        row, side = np.unravel_index(gaps.argmax(), gaps.shape)
        if gaps[row, side] <= _FINE or len(directions) == _MOST_DIRECTIONS:
            return corners, float(gaps[row, side]) + max(oracle_gap for _, oracle_gap in found)
        across, up = sides[row, side] / np.hypot(*sides[row, side])
        directions.insert(side + 1, np.array([-up, across]))
        found.insert(side + 1, _farthest(oracle, X, directions[side + 1], span))


def _farthest(oracle: Oracle, X: Floats, direction: Floats, span: Floats) -> tuple[Floats, float]:
    c = direction / span
    least = oracle.minimize(c, X)
    points, endless = np.array(least.points), np.isinf(least.lower)
    if endless.any():
        far = float((X @ c).min()) - FAR
        points[endless] = oracle.minimize(c, X[endless], threshold=far).points
    return points, float((points @ c - least.lower).max())
