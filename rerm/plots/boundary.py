"""A linear model's decision boundary in the plane."""

import itertools
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from rerm import InputError
from rerm.numerics.arrays import Floats
from rerm.plots.canvas import FAR, escaped
from rerm.plots.reading import is_curved, scores_of, votes

_GRID = 400  # points along each side, for a boundary that is curved
_SHADE = "#F0E442"


def draw_boundary(
    ax: Axes,
    model: Any,
    view: Floats,
    second: object = None,
    *,
    names: Any = None,
    rows: Any = None,
) -> None:
    """Draw the borders between classes. With two, shade the side of the second, named `second`.

    If the model is not defined on all of the view, they are drawn within the range of the `rows`.
    """
    if votes(model):
        raise InputError(
            "The borders of a model that votes one against one are not drawn. Use plot_sets, with "
            "scikit-learn's DecisionBoundaryDisplay on the same axes."
        )
    if is_curved(model):
        _draw_contours(ax, model, view, rows, names)
        return
    centre, span = view.mean(axis=0), view[1] - view[0]
    scores, classes = scores_of(model, centre + np.vstack([np.zeros(2), np.diag(span)]), names)
    coef = (scores[1:] - scores[0]).T / span
    intercept = scores[0] - coef @ centre
    frame, pieces = surround(view), []
    for own, rival in itertools.combinations(range(len(classes)), 2):
        ends = _crossings(frame, coef[own] - coef[rival], intercept[own] - intercept[rival])
        for other in set(range(len(classes))) - {own, rival}:
            ends = clip(ends, coef[own] - coef[other], intercept[own] - intercept[other])
        pieces += [ends, np.full((1, 2), np.nan)]
    if np.isfinite(line := np.vstack(pieces)).any():
        ax.plot(*line.T, color="black", lw=1.5, zorder=4, label="boundary")
    if len(classes) == 2 and len(side := clip(frame, coef[1], intercept[1])):
        label = f"predicted {escaped(classes[1] if second is None else second)}"
        ax.add_patch(Polygon(side, color=_SHADE, alpha=0.17, lw=0, zorder=0, label=label))


def _draw_contours(ax: Axes, model: Any, view: Floats, rows: Any, names: Any) -> None:
    """Draw the borders of a model that is not affine, from its scores on a grid."""
    for held in [view] if rows is None else [view, rows]:
        grid = np.meshgrid(*np.linspace(held.min(axis=0), held.max(axis=0), _GRID).T)
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            scores, classes = scores_of(model, np.column_stack([*map(np.ravel, grid)]), names)
            break
    else:
        raise InputError(
            "The model refuses some points between the rows, so it has no boundary to draw. "
            "Use plot_sets."
        )
    for own in range(1, len(classes)):
        lead = (scores[:, own] - np.delete(scores, own, axis=1).max(axis=1)).reshape(_GRID, _GRID)
        if lead.min() < 0 < lead.max():
            ax.contour(*grid, lead, [0], colors="black", linewidths=1.5, zorder=4)
        if len(classes) == 2 and lead.max() > 0:
            ax.contourf(*grid, lead, [0, lead.max()], colors=_SHADE, alpha=0.17, zorder=0)
    ax.plot([], [], color="black", lw=1.5, label="boundary")
    if len(classes) == 2:
        ax.fill([], [], color=_SHADE, alpha=0.17, lw=0, label=f"predicted {escaped(classes[1])}")


def surround(view: Floats) -> Floats:
    """Return the corners of a rectangle that reaches far beyond the view."""
    signs = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    return np.asarray(view.mean(axis=0) + FAR * signs * (view[1] - view[0]))


def clip(polygon: Floats, normal: Floats, offset: float) -> Floats:
    """Return the part of a convex polygon where ⟨normal, z⟩ + offset > 0."""
    kept = []
    for start, end in zip(polygon, np.roll(polygon, -1, axis=0), strict=True):
        here, there = start @ normal + offset, end @ normal + offset
        if here > 0:
            kept.append(start)
        if (here > 0) != (there > 0):
            kept.append(start + (end - start) * here / (here - there))
    return np.reshape(kept, (-1, 2))


def _crossings(polygon: Floats, normal: Floats, offset: float) -> Floats:
    """Return the ends of the line ⟨normal, z⟩ + offset = 0 within a convex polygon."""
    part = clip(polygon, normal, offset)
    return np.asarray(part[~(part[:, None] == polygon).all(axis=2).any(axis=1)])
