"""Rows in the plane with their sets, and a model's verdicts on them."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from rerm import certify_model
from rerm.data.prose import counted
from rerm.numerics.arrays import Mask
from rerm.plots.boundary import draw_boundary
from rerm.plots.canvas import (
    BLUE,
    GREY,
    ORANGE,
    add_legend,
    escaped,
    legend_entries,
    one_axes,
)
from rerm.plots.reading import names_of, plain_labels, read_plane
from rerm.plots.scene import MARKERS, Scene
from rerm.sets.base import Threat

_VERDICT_STYLES = {"robust": (BLUE, None), "attacked": (ORANGE, "////"), "unknown": (GREY, "....")}


def plot_sets(X: Any, y: Any, threat: Threat, *, ax: Axes | None = None) -> Axes:
    """Draw rows of two features, each with its set U(x).

    A set that is known to be convex is filled. Any other is drawn as the outline of its convex
    hull, with dots on the members that span it. An unbounded set runs off the frame.

    Parameters
    ----------
    X : array, DataFrame or sparse matrix of shape (n_rows, 2)
    y : array of shape (n_rows,), or None
    threat : set, or function (z, x) -> CVXPY constraints
    ax : Matplotlib Axes, optional
    """
    scene = Scene.read(X, np.zeros(len(read_plane(X)[0])) if y is None else y, threat)
    ax = one_axes(ax)
    scene.draw(ax)
    add_legend(ax)
    return ax


def plot_verdicts(model: Any, X: Any, y: Any, threat: Threat, *, ax: Axes | None = None) -> Axes:
    """Certify a model on rows of two features, and draw its boundary, verdicts and attacks.

    The sets are drawn as in `plot_sets`. Attacked ones are hatched, and unknown ones dotted. A
    verdict that is not `checked` has a dashed outline, a hollow marker and its own legend entry.

    Parameters
    ----------
    model, X, y, threat
        As for `certify_model`, with two features.
    ax : Matplotlib Axes, optional
    """
    plane, own_names = read_plane(X)
    certificate = certify_model(model, X, y, threat)
    attacked = np.flatnonzero(certificate.attacked)
    attacks = certificate.adversarial_at(attacked)
    # In an unbounded set an attack may be anywhere. A far one would shrink all else to a dot.
    is_near = (np.abs(attacks - plane[attacked]) <= 2 * np.ptp(plane, axis=0)).all(axis=1)
    scene = Scene.read(
        X, plain_labels(model, y), threat, names=names_of(model), extra=attacks[is_near]
    )
    ax = one_axes(ax)
    entries: dict[str, Artist] = {
        f"class {escaped(label)}": Line2D([], [], color=GREY, marker=MARKERS[k], ls="")
        for k, label in enumerate(scene.classes)
    }
    unchecked = ~certificate.checked & ~certificate.unknown
    for verdict in _VERDICT_STYLES:
        for is_unchecked in (False, True):
            rows = getattr(certificate, verdict) & (unchecked == is_unchecked)
            entries |= _draw_group(ax, scene, rows, verdict, is_unchecked) if rows.any() else {}
    entries[scene.outlines.describe()] = Patch(facecolor=scene.fill(GREY), edgecolor=GREY)
    scene.draw_moves(ax, attacked, attacks, "attack")
    draw_boundary(ax, model, scene.view, names=own_names, rows=plane)
    scene.frame(ax)
    ax.set_title(f"{certificate.robust.sum():,} of {counted(len(scene.X), 'row')} robust")
    if count := (certificate.robust & unchecked).sum():
        ax.set_title(f"{ax.get_title()}, {count:,} of them unchecked")
    add_legend(ax, entries | legend_entries([ax]))
    return ax


def _draw_group(
    ax: Axes, scene: Scene, rows: Mask, verdict: str, is_unchecked: bool
) -> dict[str, Artist]:
    """Draw the rows with one verdict, and return their entry in the legend."""
    colour, hatch = _VERDICT_STYLES[verdict]
    style: dict[str, Any] = {"hatch": hatch, "linestyle": "--" if is_unchecked else "-"}
    name = verdict + ", unchecked" * is_unchecked
    scene.draw_sets(ax, rows, colour, gid=name, **style)
    face, edge = ("white", colour) if is_unchecked else (colour, "black")
    scene.draw_rows(ax, rows, face, edge, s=scene.dot_size)
    entry = Patch(facecolor=scene.fill(colour), edgecolor=colour, **style)
    return {f"{name} ({rows.sum():,})": entry}
