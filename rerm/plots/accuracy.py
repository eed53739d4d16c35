"""Certified accuracy against the radius of the attack."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from rerm import Radii, certified_radius
from rerm.numerics.arrays import Floats
from rerm.numerics.options import require_exponent, require_positive
from rerm.plots.canvas import GREY, add_legend, by_name, counted, curve_style, one_axes

if TYPE_CHECKING:
    from rerm.sets.base import Threat

_VISIBLE = 2e-3  # of the largest radius shown


def plot_certified_accuracy(
    models: Any,
    X: Any,
    y: Any,
    p: float | str,
    *,
    scale: Any = None,
    within: "Threat | None" = None,
    max_radius: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the share of rows that are proven robust in an ℓp ball, against its radius.

    Each curve is exact, since it comes from every row's `certified_radius`. Where some rows are
    neither proven nor attacked, a band above it reaches up to what the accuracy could be.

    Parameters
    ----------
    models : model, or dict of models
        The keys go in the legend.
    X, y, p, scale, within
        As for `certified_radius`.
    max_radius : float, optional
        Where the axis ends. By default, just after the last finite radius.
    ax : Matplotlib Axes, optional
    """
    end = None if max_radius is None else require_positive("max_radius", max_radius)
    found = {
        name: certified_radius(model, X, y, p, scale=scale, within=within)
        for name, model in by_name("models", models).items()
    }
    ends = np.concatenate([[radii.lower, radii.upper] for radii in found.values()], axis=1)
    end = end or 1.05 * float(ends.max(where=np.isfinite(ends), initial=0.0)) or 1.0
    ax, exponent = one_axes(ax, 6.0, 4.0), require_exponent(p)
    entries: dict[str, Artist] = {}
    for position, (name, radii) in enumerate(found.items()):
        entries |= _draw_curve(ax, radii, end, name or "certified", position)
    if any(_is_open(radii, end) for radii in found.values()):
        entries["neither proven nor attacked"] = Patch(color=GREY, alpha=0.2, lw=0)
    norm = "ℓ∞" if exponent == np.inf else f"ℓ{exponent:g}"
    ax.set(xlim=(0, end), ylim=(-0.02, 1.02), ylabel="certified accuracy")
    ax.set_xlabel(f"{norm} radius" + ", in units of the scale" * (scale is not None))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(alpha=0.3)
    add_legend(ax, entries, beside=False)
    return ax


def _draw_curve(ax: Axes, radii: Radii, end: float, name: str, position: int) -> dict[str, Artist]:
    steps = np.unique(np.concatenate([[0, end], radii.lower, radii.upper]).clip(max=end))
    proven, possible = (_share_beyond(bounds, steps) for bounds in (radii.lower, radii.upper))
    style = curve_style(position)
    if unchecked := int((~radii.checked).sum()):
        name += f" ({counted(unchecked, 'row')} unchecked)"
    [line] = ax.plot(steps, proven, drawstyle="steps-post", label=name, **style)
    if _is_open(radii, end):
        ax.fill_between(steps, proven, possible, step="post", color=style["color"], alpha=0.2, lw=0)
    return {name: line}


def _share_beyond(radii: Floats, steps: Floats) -> Floats:
    # A ball holds its own surface, so a row is lost at its radius and not just after it.
    return np.asarray(1 - np.searchsorted(np.sort(radii), steps, side="right") / len(radii))


def _is_open(radii: Radii, end: float) -> bool:
    return bool((radii.upper.clip(max=end) - radii.lower.clip(max=end) > _VISIBLE * end).any())
