"""Curves: certified accuracy against the radius, and the proven gap against the round."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from rerm import InputError, Radii, Solution, certified_radius
from rerm.data.prose import counted
from rerm.numerics.arrays import Floats
from rerm.numerics.options import require_exponent, require_positive
from rerm.plots.canvas import BLUE, GREY, ORANGE, add_legend, escaped, one_axes
from rerm.sets.base import Threat

_COLOURS = (BLUE, ORANGE, "#000000", "#CC79A7", "#56B4E9")
_DASHES = ("-", "--", "-.", ":")
_VISIBLE = 2e-3  # of the largest radius shown
_ROUNDING = 1e-13
_LONG = 30  # times the shortest run; beyond it, that run would vanish on a linear axis


def plot_certified_accuracy(
    models: Any,
    X: Any,
    y: Any,
    p: float | str,
    *,
    scale: Any = None,
    within: Threat | None = None,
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
        for name, model in _by_name("models", models).items()
    }
    ends = np.concatenate([[radii.lower, radii.upper] for radii in found.values()], axis=1)
    end = end or 1.05 * float(ends.max(where=np.isfinite(ends), initial=0.0)) or 1.0
    ax, exponent = one_axes(ax, 6.0, 4.0), require_exponent(p, or_zero=True)
    entries: dict[str, Artist] = {}
    for position, (name, radii) in enumerate(found.items()):
        entries |= _draw_accuracy(ax, radii, end, name or "certified", position)
    if any(_is_open(radii, end) for radii in found.values()):
        entries["neither proven nor attacked"] = Patch(color=GREY, alpha=0.2, lw=0)
    norm = "ℓ∞" if exponent == np.inf else f"ℓ{exponent:g}"
    ax.set(xlim=(0, end), ylim=(-0.02, 1.02), ylabel="certified accuracy")
    ax.set_xlabel(f"{norm} radius" + ", in units of the scale" * (scale is not None))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return _finish(ax, entries)


def _draw_accuracy(
    ax: Axes, radii: Radii, end: float, name: str, position: int
) -> dict[str, Artist]:
    steps = np.unique(np.concatenate([[0, end], radii.lower, radii.upper]).clip(max=end))
    proven, possible = (_share_beyond(bounds, steps) for bounds in (radii.lower, radii.upper))
    style = _curve_style(position)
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


def plot_convergence(runs: Any, *, ax: Axes | None = None) -> Axes:
    """Draw how far each round was proven to be from the optimum, on a logarithmic axis.

    For an estimator, that is `gap_curve_` as a share of `objective_`. For a `Solution` it is how
    much wider than the best margin so far, or than none, a margin could still be: relative to
    that bound while `max_margin` is at work, and otherwise on standardised features.

    Parameters
    ----------
    runs : fitted RobustClassifier or RobustRegressor, Solution, or dict of these
        The keys go in the legend. All must have the same kind of gap.
    ax : Matplotlib Axes, optional
    """
    curves = {name: _gaps(run) for name, run in _by_name("runs", runs).items()}
    if len(kinds := sorted({kind for kind, _ in curves.values()})) > 1:
        raise InputError(
            f"These runs measure different things ({'; '.join(kinds)}). Draw them apart."
        )
    ax = one_axes(ax, 6.0, 4.0)
    every = np.concatenate([gaps for _, gaps in curves.values()])
    floor = float(every.min(where=every > _ROUNDING, initial=1.0)) / 10
    entries: dict[str, Artist] = {}
    for position, (name, (_, gaps)) in enumerate(curves.items()):
        entries |= _draw_gaps(ax, gaps, floor, name or "proven gap", position)
    ax.set(yscale="log", xlabel="rounds taken", ylabel=kinds[0])
    lengths = [len(gaps) for _, gaps in curves.values()]
    if max(lengths) > _LONG * min(lengths):
        ax.set_xscale("log")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5], min_n_ticks=1))
    return _finish(ax, entries)


def _draw_gaps(ax: Axes, gaps: Floats, floor: float, name: str, position: int) -> dict[str, Artist]:
    """Draw the gaps. A logarithmic axis has no 0, so a closed gap gets an arrowhead at `floor`."""
    rounds, is_closed = np.arange(1, len(gaps) + 1), gaps <= _ROUNDING
    heights, style = np.where(is_closed, floor, gaps), _curve_style(position)
    marker = "." if len(gaps) <= 30 else ""
    [line] = ax.plot(rounds, heights, marker=marker, label=name, **style)
    entries: dict[str, Artist] = {name: line}
    if is_closed.any():
        label = f"{name}: 0, to rounding"
        [entries[label]] = ax.plot(rounds[is_closed][0], floor, "v", color=style["color"], ms=8)
    return entries


def _gaps(run: Any) -> tuple[str, Floats]:
    """Return what is measured, and its value after each round; NaN where there is no bound."""
    if isinstance(run, Solution):
        kind, gaps = _margin_gaps(run)
    elif hasattr(run, "gap_curve_"):
        with np.errstate(invalid="ignore"):
            kind, gaps = "gap, as a share of the objective", run.gap_curve_ / (run.objective_ or 1)
    else:
        raise InputError(
            "runs must be results of find_separator, or a RobustClassifier or RobustRegressor "
            f"that has been fitted, not {run!r:.60}."
        )
    return kind, np.where(np.isfinite(gaps), gaps, np.nan)


def _margin_gaps(solution: Solution) -> tuple[str, Floats]:
    # The two phases measure margins in different units, so only the last one is drawn.
    widening = solution.history[-1].widening
    margins, bounds = np.array(
        [
            (round_.margin, round_.margin_bound) if round_.widening == widening else (0, np.inf)
            for round_ in solution.history
        ]
    ).T
    best, bound = np.maximum.accumulate(np.fmax(margins, 0)), np.minimum.accumulate(bounds)
    if not widening:
        return "gap in the standardised margin", bound - best
    with np.errstate(invalid="ignore", divide="ignore"):
        return "relative gap to the widest margin", (bound - best) / bound


def _curve_style(position: int) -> dict[str, Any]:
    """Vary the dashes with the colour, so that neither is needed to tell curves apart."""
    return {"color": _COLOURS[position % len(_COLOURS)], "ls": _DASHES[position % len(_DASHES)]}


def _by_name(argument: str, given: Any) -> dict[str, Any]:
    """Read one thing to draw, or a dict of them under their names for the legend."""
    if isinstance(given, list) or (isinstance(given, Mapping) and not given):
        raise InputError(f'{argument} must be one, or a dict of several, as in {{"name": ...}}.')
    if isinstance(given, Mapping):
        return {escaped(name): item for name, item in given.items()}
    return {"": given}


def _finish(ax: Axes, entries: dict[str, Artist]) -> Axes:
    ax.grid(alpha=0.3)
    add_legend(ax, entries, beside=False)
    return ax
