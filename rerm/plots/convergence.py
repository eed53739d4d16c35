"""The proven gap of a method, round by round."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from rerm import InputError, Solution
from rerm.numerics.arrays import Floats
from rerm.plots.canvas import add_legend, by_name, curve_style, one_axes

_ROUNDING = 1e-13
_LONG = 30  # times the shortest run; beyond it, that run would vanish on a linear axis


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
    curves = {name: _gaps(run) for name, run in by_name("runs", runs).items()}
    if len(kinds := sorted({kind for kind, _ in curves.values()})) > 1:
        raise InputError(
            f"These runs measure different things ({'; '.join(kinds)}). Draw them apart."
        )
    ax = one_axes(ax, 6.0, 4.0)
    every = np.concatenate([gaps for _, gaps in curves.values()])
    floor = float(every.min(where=every > _ROUNDING, initial=1.0)) / 10
    entries: dict[str, Artist] = {}
    for position, (name, (_, gaps)) in enumerate(curves.items()):
        entries |= _draw_curve(ax, gaps, floor, name or "proven gap", position)
    ax.set(yscale="log", xlabel="rounds taken", ylabel=kinds[0])
    lengths = [len(gaps) for _, gaps in curves.values()]
    if max(lengths) > _LONG * min(lengths):
        ax.set_xscale("log")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5], min_n_ticks=1))
    ax.grid(alpha=0.3)
    add_legend(ax, entries, beside=False)
    return ax


def _draw_curve(
    ax: Axes, gaps: Floats, floor: float, name: str, position: int
) -> dict[str, Artist]:
    """Draw the gaps. A logarithmic axis has no 0, so a closed gap gets an arrowhead at `floor`."""
    rounds, is_closed = np.arange(1, len(gaps) + 1), gaps <= _ROUNDING
    heights, style = np.where(is_closed, floor, gaps), curve_style(position)
    marker = "." if len(gaps) <= 30 else ""
    entries: dict[str, Artist] = {name: ax.plot(rounds, heights, marker=marker, **style)[0]}
    entries[name].set_label(name)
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
