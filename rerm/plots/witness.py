"""Why no halfspace separates: allowed points of the two classes whose averages meet."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from rerm import InputError, Solution, Witness
from rerm.data.prose import counted
from rerm.numerics.arrays import Floats
from rerm.plots.canvas import (
    BLUE,
    ORANGE,
    add_legend,
    escaped,
    one_axes,
    scatter,
)
from rerm.plots.scene import MARKERS, Scene
from rerm.sets.base import Threat

_TOUCHING = 2e-3  # of the view


def plot_witness(
    solution: Solution, X: Any, y: Any, threat: Threat, *, ax: Axes | None = None
) -> Axes:
    """Draw the witness of an inseparable problem on two features.

    Each class's points are joined to their weighted mean. A halfspace that is right on the points
    is right on their mean, so it cannot exist if the two means meet. Without an intercept, it is
    enough that they lie on one ray from the origin.

    Parameters
    ----------
    solution : Solution
        With the status "inseparable".
    X, y, threat
        As they were passed to `find_separator`.
    ax : Matplotlib Axes, optional
    """
    scene = Scene.of_solution(solution, X, y, threat)
    if solution.witness is None:
        raise InputError(
            f"The solution is {solution.status}, so it has no witness. "
            "Draw its model with plot_verdicts."
        )
    ax = one_axes(ax)
    scene.draw(ax)
    draw_witness(ax, scene, solution, solution.witness)
    ax.set_title(f"No separator: a witness of {counted(len(solution.witness.rows), 'point')}")
    add_legend(ax)
    return ax


def draw_witness(ax: Axes, scene: Scene, solution: Solution, witness: Witness) -> None:
    sides = scene.positions[witness.rows]
    means = np.array([_draw_side(ax, scene, witness, side) for side in np.unique(sides)])
    apart = np.abs(means[0] - means[-1]) / (scene.view[1] - scene.view[0])
    do_meet = len(means) == 2 and apart.max() <= _TOUCHING
    label = "mean of both classes" if do_meet else "mean of a class"
    scatter(ax, means, s=130, marker="*", c="gold", edgecolors="black", zorder=7, label=label)
    if len(means) == 2 and not do_meet and not any(r.intercept for r in solution.history):
        ray = np.vstack([np.zeros(2), max(means, key=np.linalg.norm)])
        ax.plot(*ray.T, color="black", ls=":", label="ray from the origin")


def _draw_side(ax: Axes, scene: Scene, witness: Witness, side: int) -> Floats:
    """Draw one class's points, and return their weighted mean."""
    own = scene.positions[witness.rows] == side
    colour, dashes = ((BLUE, "-"), (ORANGE, "--"))[side]
    points, weights = witness.points[own], witness.weights[own]
    mean: Floats = weights @ points / weights.sum()
    for row, point in zip(witness.rows[own], points, strict=True):
        outline = scene.outlines.corners[row]
        ax.add_patch(Polygon(outline, fill=False, edgecolor=colour, lw=1.1))
        ax.plot(*np.array([point, mean]).T, color=colour, ls=dashes, lw=1.6, zorder=5)
    style: dict[str, Any] = {"marker": MARKERS[side], "color": colour}
    scatter(ax, points, s=50 + 450 * weights, edgecolors="white", alpha=0.85, zorder=6, **style)
    label = f"witness, class {escaped(scene.classes[side])}\n(sized by weight)"
    ax.plot([], [], ls=dashes, ms=9, label=label, **style)
    return mean
