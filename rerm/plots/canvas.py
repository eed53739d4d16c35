"""Axes, colours, legends and users' text."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from numpy.typing import NDArray

from rerm.errors import InputError
from rerm.numerics.arrays import Floats

# Okabe and Ito's colours stay apart under every common colour blindness.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#666666"
FAR = 20  # views; what has no end is drawn this far, so that zooming out shows no false end


def escaped(text: object) -> str:
    """Keep a pair of dollar signs from being read as mathematics."""
    return str(text).replace("$", r"\$")


def scatter(ax: Axes, points: Floats, **style: Any) -> Artist:
    return ax.scatter(points[:, 0], points[:, 1], **style)


def new_figure(width: float, height: float) -> Figure:
    from matplotlib import pyplot  # it picks a backend, which users of their own axes may not want

    # Axes of a fixed aspect can end a little beyond their place, which would clip their labels.
    layout = ConstrainedLayoutEngine(compress=True, rect=(0.01, 0, 0.98, 0.98), h_pad=0.08)
    return pyplot.figure(figsize=(width, height), layout=layout)


def one_axes(ax: Axes | None, width: float = 7.2, height: float = 4.4) -> Axes:
    if ax is None:
        return new_figure(width, height).add_subplot()
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be one Matplotlib Axes or None, not {ax!r:.60}.")
    return ax


def given_axes(axes: Any, shape: tuple[int, ...], layout: str) -> NDArray[Any]:
    grid = np.asarray(axes, dtype=object)
    if grid.size != math.prod(shape) or not all(isinstance(ax, Axes) for ax in grid.flat):
        raise InputError(
            f"axes must be {math.prod(shape)} Matplotlib Axes ({layout}), not {axes!r:.60}. "
            "Leave it out to get new ones."
        )
    return grid.reshape(shape)


def legend_entries(axes: Iterable[Axes]) -> dict[str, Artist]:
    """Return one artist for each label, in the order of drawing."""
    entries: dict[str, Artist] = {}
    for ax in axes:
        for artist, label in zip(*ax.get_legend_handles_labels(), strict=True):
            entries.setdefault(label, artist)
    return entries


def add_legend(ax: Axes, entries: dict[str, Artist] | None = None, beside: bool = True) -> None:
    entries = legend_entries([ax]) if entries is None else entries
    # Without a layout engine, a legend beside the axes would be cut off or cover a neighbour.
    figure = ax.get_figure(root=True)
    beside = beside and figure is not None and figure.get_layout_engine() is not None
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    ax.legend(entries.values(), entries, fontsize="small", **(place if beside else {"loc": "best"}))
