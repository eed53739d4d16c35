"""`find_separator`, drawn round by round from its history."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Final, final

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from rerm import InputError, Round, Solution
from rerm.data.prose import counted
from rerm.numerics.options import require_positive
from rerm.plots.boundary import draw_boundary
from rerm.plots.canvas import (
    BLUE,
    add_legend,
    given_axes,
    legend_entries,
    new_figure,
    scatter,
)
from rerm.plots.ellipsoids import draw_ellipsoid, draw_path
from rerm.plots.scene import Scene
from rerm.plots.witness import draw_witness
from rerm.sets.base import Threat

_PANELS, _FRAMES, _COLUMNS = 3, 60, 4


def plot_rounds(
    solution: Solution,
    X: Any,
    y: Any,
    threat: Threat,
    *,
    rounds: Iterable[int] | None = None,
    axes: Any = None,
) -> NDArray[Any]:
    """Draw some rounds of `find_separator` on two features, a panel each, and then its outcome.

    A panel shows the halfspace tried, and the adversary's points that became cutting planes. The
    ellipsoid method gets a second row of panels, with its ellipsoids in the plane of the weights.

    Parameters
    ----------
    solution : Solution
    X, y, threat
        As they were passed to `find_separator`.
    rounds : sequence of int, optional
        Positions in `solution.history`, as in the titles. By default up to three, from the first
        to the last.
    axes : array of Matplotlib Axes, optional
        One for each round and one for the outcome; for the ellipsoid method, two such rows.

    Returns
    -------
    ndarray of Axes
        Of shape (1, n_rounds + 1), or (2, n_rounds + 1) for the ellipsoid method.
    """
    panels = _RoundPanels(solution, Scene.of_solution(solution, X, y, threat))
    steps = panels.steps(rounds, _PANELS)
    shape = panels.depth, len(steps)
    layout = f"{counted(shape[0], 'row')} of {shape[1]}: one for each round, and the outcome"
    grid = panels.new_grid(len(steps)) if axes is None else given_axes(axes, shape, layout)
    for step, column in zip(steps, grid.T, strict=True):
        panels.draw(column, step)
    entries = legend_entries(grid.flat)
    if axes is None:
        _legend_below(grid[0, 0].figure, entries, min(len(steps), _COLUMNS) + 1)
    else:
        add_legend(grid[0, -1], entries)
    return grid


def animate_rounds(
    solution: Solution,
    X: Any,
    y: Any,
    threat: Threat,
    *,
    rounds: Iterable[int] | None = None,
    seconds_per_round: float = 0.8,
) -> FuncAnimation:
    """Play the panels of `plot_rounds` as an animation, in a new figure.

    Keep the result in a variable while it plays. Its `save("rounds.gif")` writes a file, and
    `IPython.display.HTML(animation.to_jshtml())` plays it in a notebook.

    Parameters
    ----------
    solution, X, y, threat
        As for `plot_rounds`.
    rounds : sequence of int, optional
        Positions in `solution.history`. By default all, or 60 of them if there are more.
    seconds_per_round : float
    """
    interval = 1000 * require_positive("seconds_per_round", seconds_per_round)
    panels = _RoundPanels(solution, Scene.of_solution(solution, X, y, threat))
    steps = panels.steps(rounds, _FRAMES)
    figure = new_figure(1.6 + 3.8 * panels.depth, 5.2)
    column = figure.subplots(1, panels.depth, squeeze=False)[0]

    def show(step: int | None) -> list[Artist]:
        for ax in column:
            ax.clear()
        panels.draw(column, step)
        return []

    # One legend and one layout serve all frames, which would otherwise jump about.
    entries: dict[str, Artist] = {}
    for step in (*steps[:3], *steps[-2:], steps[0]):
        show(step)
        entries |= legend_entries(column)
    _legend_below(figure, entries, 2 + panels.depth)
    figure.get_layout_engine().set(rect=(0.02, 0, 0.97, 1), wspace=0.12)  # type: ignore[union-attr, call-arg]
    figure.draw_without_rendering()
    figure.set_layout_engine(None)
    return FuncAnimation(figure, show, frames=steps, interval=interval)


def _legend_below(figure: Figure, entries: dict[str, Artist], columns: int) -> None:
    place: Final = "outside lower center"
    figure.legend(entries.values(), entries, loc=place, ncols=columns, frameon=False, fontsize=9)


@final
@dataclass(frozen=True)
class _RoundPanels:
    """Draws the panels of each step: a position in the history, or None for the outcome."""

    solution: Solution
    scene: Scene

    @property
    def depth(self) -> int:
        """The panels for each step: the ellipsoid method has a second, for the weights."""
        return 1 if self.solution.history[0].ellipsoid is None else 2

    def steps(self, rounds: Iterable[int] | None, usual: int) -> list[int | None]:
        count = len(self.solution.history)
        if rounds is None:
            # Most of what can be seen happens early.
            skipped = np.geomspace(1, max(count - usual, 0) + 1, min(usual, count)).round() - 1
            return [*(k + int(extra) for k, extra in enumerate(skipped)), None]
        chosen = list(rounds) if isinstance(rounds, Iterable) else [None]
        if not all(isinstance(k, Integral) and -count <= int(k) < count for k in chosen):
            raise InputError(
                f"rounds must be a list of positions in the history, from 0 to {count - 1}, "
                f"not {rounds!r:.60}."
            )
        return [*(int(k or 0) % count for k in chosen), None]

    def new_grid(self, count: int) -> NDArray[Any]:
        columns, lines = min(count, _COLUMNS), math.ceil(count / _COLUMNS)
        width, height = self.scene.view[1] - self.scene.view[0]
        tallness = min(height / width, 1.2) if self.scene.is_to_scale else 0.9
        heights = [2.4 * tallness, 2.2][: self.depth] * lines
        figure = new_figure(max(3.0 * columns, 4.5), sum(heights) + 0.85 * len(heights) + 0.8)
        axes = figure.subplots(len(heights), columns, squeeze=False, height_ratios=heights)
        grid = axes.reshape(lines, self.depth, columns).swapaxes(0, 1).reshape(self.depth, -1)
        for spare in grid[:, count:].flat:
            spare.remove()
        return grid[:, :count]

    def draw(self, column: Sequence[Axes] | NDArray[Any], step: int | None) -> None:
        history = self.solution.history
        self.scene.draw(column[0])
        title = self._draw_outcome(column[0]) if step is None else self._draw_round(column[0], step)
        column[0].set_title(title, fontsize="medium")
        for ax in column[1:]:
            if step is None:
                draw_path(ax, self.scene, history)
            else:
                draw_ellipsoid(ax, self.scene, history, step)

    def _draw_round(self, ax: Axes, step: int) -> str:
        scene, (*earlier, current) = self.scene, self.solution.history[: step + 1]
        if len(old := np.vstack([np.empty((0, 2)), *(round_.points for round_ in earlier)])):
            scatter(
                ax,
                old,
                s=26,
                marker="+",
                color=BLUE,
                lw=1,
                zorder=4,
                label="earlier cutting planes",
            )
        scene.draw_moves(ax, current.rows, current.points, "this round's cutting planes")
        draw_boundary(ax, (current.coef, current.intercept), scene.view, scene.classes[1])
        return f"Round {step}: {_describe_round(current)}"

    def _draw_outcome(self, ax: Axes) -> str:
        solution, rounds = self.solution, counted(len(self.solution.history), "round")
        if solution.witness is not None:
            draw_witness(ax, self.scene, solution, solution.witness)
        else:
            draw_boundary(ax, solution.model, self.scene.view)
        is_checked = solution.certificate is None or solution.certificate.checked.all()
        note = "\n(unchecked)" * (solution.status == "separated" and not is_checked)
        return f"{solution.status.capitalize()} after {rounds}{note}"


def _describe_round(round_: Round) -> str:
    notes = ["w = 0"] * (not round_.coef.any()) + ["widening"] * round_.widening
    return ", ".join([*notes, counted(len(round_.rows), "cutting plane")])
