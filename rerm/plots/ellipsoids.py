"""The ellipsoid method in the plane of the weights, where a halfspace is a point."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Polygon

from rerm import Round
from rerm.numerics.arrays import Floats
from rerm.plots.boundary import clip, surround
from rerm.plots.canvas import BLUE, GREY, ORANGE, scatter
from rerm.plots.scene import Scene

_MOST_OUTLINES = 30
_MOST_ZOOM = 8  # the frame stays put until the ellipsoid has shrunk this many times


def draw_ellipsoid(ax: Axes, scene: Scene, history: Sequence[Round], position: int) -> None:
    """Draw the weights that are still in question at a round, and what its cut leaves of them."""
    current = history[position]
    view = _view(history, position)
    _frame(ax, scene, view)
    has_intercept = bool(_factor(current)[-1].any())
    label = "weights in question" + ",\nwith some intercept" * has_intercept
    ax.add_patch(Polygon(_projection(current), fc=to_rgba(BLUE, 0.16), ec=BLUE, label=label))
    scatter(
        ax, current.coef[None], s=25, marker="D", color="black", zorder=4, label="weights tried"
    )
    for following in history[position + 1 : position + 2]:
        if following.widening == current.widening:
            outline = _projection(following)
            ax.add_patch(Polygon(outline, fill=False, ec=GREY, ls="--", label="next ellipsoid"))
    # With an intercept the cut is a plane in three dimensions, and casts no line as its shadow.
    if len(current.rows) and not has_intercept and not current.widening:
        normal = (2 * scene.positions[current.rows[0]] - 1) * current.points[0]
        if len(wrong := clip(surround(view), -normal, 0.0)):
            edge = to_rgba(ORANGE, 0.6)
            ax.add_patch(Polygon(wrong, fill=False, ec=edge, hatch="//", label="ruled out"))


def draw_path(ax: Axes, scene: Scene, history: Sequence[Round]) -> None:
    """Draw the weights that were tried, in order. Widening starts afresh, so it is drawn alone."""
    phase = [round_ for round_ in history if round_.widening == history[-1].widening]
    path = np.array([round_.coef for round_ in phase])
    outlines = [_projection(round_) for round_ in phase[:_MOST_OUTLINES]]
    _frame(ax, scene, _around(np.vstack([*outlines, path])))
    for outline in outlines:
        ax.add_patch(Polygon(outline, fill=False, ec=to_rgba(BLUE, 0.45), lw=0.8))
    ax.plot(*path.T, color="black", lw=0.8, marker="D", ms=3)
    ax.set_title("The path of the weights", fontsize="medium")


def _frame(ax: Axes, scene: Scene, view: Floats) -> None:
    across, up = (f"weight of {scene.feature(position)}" for position in (0, 1))
    ax.set(xlim=view[:, 0], ylim=view[:, 1], xlabel=across, ylabel=up)
    # Late ellipsoids are tiny, and an offset for their ticks would be written over the label.
    ax.ticklabel_format(useOffset=False)
    ax.locator_params(axis="x", nbins=4 if np.ptp(view[:, 0]) > 1e-3 * abs(view[0, 0]) else 2)


def _factor(round_: Round) -> Floats:
    assert round_.ellipsoid is not None
    return round_.ellipsoid


def _projection(round_: Round) -> Floats:
    """Return the outline of the ellipsoid's projection on the two weights."""
    axes, lengths, _ = np.linalg.svd(_factor(round_)[:2])
    angles = np.linspace(0, 2 * np.pi, 120)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.asarray(round_.coef + circle @ (axes * lengths).T)


def _half_widths(round_: Round) -> Floats:
    return np.asarray(np.linalg.norm(_factor(round_)[:2], axis=1))


def _view(history: Sequence[Round], position: int) -> Floats:
    """Give a run of rounds one frame, or the shrinking would not show."""
    start, stop = 0, len(history)
    for later, round_ in enumerate(history):
        has_shrunk = (_MOST_ZOOM * _half_widths(round_) < _half_widths(history[start])).any()
        if has_shrunk or round_.widening != history[start].widening:
            if later > position:
                stop = later
                break
            start = later
    return _around(np.vstack([_projection(round_) for round_ in history[start:stop]]))


def _around(outlines: Floats) -> Floats:
    low, high = outlines.min(axis=0), outlines.max(axis=0)
    size = np.abs(outlines).max(axis=0)
    pad = 0.06 * np.where(size > 0, np.maximum(high - low, 1e-12 * size), 1.0)
    return np.array([low - pad, high + pad])
