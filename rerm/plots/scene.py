"""Labelled rows in the plane, with their sets."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, final

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba

from rerm import InputError, Solution
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.plots.canvas import GREY, ORANGE, escaped, scatter
from rerm.plots.outlines import Outlines, trace_outlines
from rerm.plots.reading import read_classes, read_plane

MARKERS = "o^sDvP*p<>"
_TOLERANCE = 0.01  # of the view: a point this far outside its set is from another problem


@final
@dataclass(frozen=True)
class Scene:
    """Rows of two features, each row's position among the classes, and the sets' outlines."""

    X: Floats
    names: tuple[Hashable, ...] | None
    classes: list[Any]
    positions: Indices
    outlines: Outlines

    @classmethod
    def read(
        cls, X: Any, y: Any, threat: Any, *, names: Any = None, extra: Floats | None = None
    ) -> "Scene":
        rows, own_names = read_plane(X)
        classes, positions = read_classes(y, len(rows))
        if len(classes) > len(MARKERS):
            raise InputError(
                f"y holds {len(classes)} classes, but a picture can tell only {len(MARKERS)} "
                "apart. Pass the rows of fewer."
            )
        names = own_names or names
        return cls(rows, names, classes, positions, trace_outlines(threat, rows, names, extra))

    @classmethod
    def of_solution(cls, solution: Solution, X: Any, y: Any, threat: Any) -> "Scene":
        """Read the problem of `solution`, and refuse one that is plainly another."""
        if not isinstance(solution, Solution):
            raise InputError(f"solution must come from find_separator, not be {solution!r:.60}.")
        if solution.feature_map is not None:
            raise InputError(
                "This picture is of halfplanes, but the solution's rounds are among the outputs of "
                "its feature_map. plot_convergence takes it, and plot_verdicts takes its model."
            )
        if (count := len(solution.history[0].coef)) != 2:
            raise InputError(
                f"This picture is of the plane, but the solution has {count} feature(s). "
                "plot_convergence takes any number."
            )
        witness = solution.witness
        scene = cls.read(X, y, threat, extra=None if witness is None else witness.points)
        records: list[Any] = [*solution.history, *filter(None, [witness])]
        rows = np.concatenate([record.rows for record in records])
        points = np.vstack([record.points for record in records])
        if len(scene.classes) != 2 or not scene._may_hold(rows, points):
            raise InputError(
                "The solution is for other rows, labels or another threat. "
                "Pass the X, y and threat that find_separator was given."
            )
        return scene

    @property
    def view(self) -> Floats:
        return self.outlines.view

    @property
    def is_to_scale(self) -> bool:
        """A ball should look round, unless the features are plainly in different units."""
        width, height = self.view[1] - self.view[0]
        return bool(1 / 3 < width / height < 3)

    @property
    def dot_size(self) -> float:
        """The area of a row's marker, which gives way to the sets when there are many rows."""
        return float(np.clip(2000 / len(self.X), 4, 30))

    def feature(self, position: int) -> str:
        return f"feature {position}" if self.names is None else escaped(self.names[position])

    def frame(self, ax: Axes) -> None:
        ax.set(xlabel=self.feature(0), ylabel=self.feature(1))
        ax.set(xlim=self.view[:, 0], ylim=self.view[:, 1])
        ax.set_aspect("equal" if self.is_to_scale else "auto")

    def draw(self, ax: Axes) -> None:
        """Draw everything in neutral colours, as a background."""
        self.frame(ax)
        self.draw_sets(ax, np.ones(len(self.X), dtype=bool), GREY, label=self.outlines.describe())
        for position, label in enumerate(self.classes):
            name = f"class {escaped(label)}" if len(self.classes) > 1 else "x"
            face, rows = "black" if position % 2 else "white", self.positions == position
            self.draw_rows(ax, rows, face, "black", s=0.8 * self.dot_size, label=name)

    def draw_rows(self, ax: Axes, rows: Mask, face: str, edge: str, **style: Any) -> None:
        """Mark these rows, each with the marker of its class."""
        style |= {"facecolors": face, "edgecolors": edge, "linewidths": self.dot_size / 38}
        for k in np.unique(self.positions[rows]):
            scatter(ax, self.X[rows & (self.positions == k)], marker=MARKERS[k], zorder=3, **style)

    def fill(self, colour: str) -> tuple[float, float, float, float]:
        return to_rgba(colour, (0.1 if colour == GREY else 0.16) * self.outlines.is_convex)

    def draw_sets(self, ax: Axes, rows: Mask, colour: str, **style: Any) -> None:
        """Fill only what is known to be filled. Of any other set, show the members found."""
        corners, is_convex = self.outlines.corners[rows], self.outlines.is_convex
        fill, edge = self.fill(colour), to_rgba(colour, 0.75)
        sets = PolyCollection(list(corners), facecolors=fill, edgecolors=edge, lw=0.8, **style)
        ax.add_collection(sets, autolim=False)
        if not is_convex:
            scatter(ax, corners.reshape(-1, 2), s=9, color=colour, lw=0, label="points of U(x)")

    def draw_moves(self, ax: Axes, rows: Indices, points: Floats, label: str) -> None:
        if len(rows):
            size = self.dot_size + 6
            moves = list(np.stack([self.X[rows], points], axis=1))
            ax.add_collection(LineCollection(moves, colors=ORANGE, lw=1.1), autolim=False)
            scatter(
                ax, points, s=size, marker="x", color=ORANGE, lw=size / 22, zorder=5, label=label
            )

    def _may_hold(self, rows: Indices, points: Floats) -> bool:
        if (rows >= len(self.X)).any():
            return False
        if not (self.outlines.is_bounded and self.outlines.is_complete):
            return True
        corners, pad = self.outlines.corners[rows], _TOLERANCE * (self.view[1] - self.view[0])
        inside = (points >= corners.min(axis=1) - pad) & (points <= corners.max(axis=1) + pad)
        return bool(inside.all())
