"""The histogram of the worst margins.

A margin is known only to lie between two bounds. Each row is drawn at the bound that its verdict
rests on, which is the one nearer to 0, so that the picture overstates neither safety nor attack.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from rerm.certify.report.outcomes import OUTCOMES, UNKNOWN
from rerm.data.prose import counted
from rerm.numerics.arrays import Floats, Indices, Mask

if TYPE_CHECKING:
    from rerm import Certificate

_BINS = 32  # the most, roughly
_TAIL = 0.01  # the share of rows at either end that may lie beyond the axis
_LEAST_HEIGHT = 0.8  # percent, so that a single row shows among a million
_DRAWN = "A robust row is drawn at its lower bound, and an attacked one at its attack's margin."


def margin_section(certificate: "Certificate", outcomes: Indices) -> dict[str, Any]:
    values = np.where(certificate.robust, certificate.lower, certificate.upper)
    is_settled = outcomes != UNKNOWN
    drawn = is_settled & np.isfinite(values)
    is_unbounded = drawn & (certificate.lower == -np.inf)
    is_loose = drawn & ~is_unbounded & loose_rows(certificate)
    notes = [
        (is_loose, "For {}, only a range is known: the true worst margin may be "
         "farther from 0 than it is drawn, but is on the same side."),
        (is_unbounded, "For {}, no lower bound is known: the attack that was found is drawn, and "
         "far worse ones may exist."),
        (is_settled & ~drawn, "The picture leaves out {} with an infinite bound."),
        (~is_settled, "The picture leaves out {} with an unknown verdict."),
    ]  # fmt: skip
    sentences = [text.format(counted(rows.sum(), "row")) for rows, text in notes if rows.any()]
    if not drawn.any():
        return {"bins": [], "sentences": ["No row has a margin that can be drawn."]}
    histogram = _histogram(values[drawn], outcomes[drawn])
    return histogram | {"sentences": [_DRAWN, *histogram["sentences"], *sentences]}


def loose_rows(certificate: "Certificate") -> Mask:
    """Say where bounds differ by more than a reader could see, or a solver's tolerance explain."""
    sizes = np.abs(certificate.upper[np.isfinite(certificate.upper)])
    noise = 1e-6 * np.quantile(sizes, 0.5, method="lower") if len(sizes) else 0.0
    with np.errstate(all="ignore"):
        return np.asarray(~np.isclose(certificate.lower, certificate.upper, 1e-3, noise))


def _histogram(values: Floats, outcomes: Indices) -> dict[str, Any]:
    """Count in bins (a, b], one of which ends at 0, so that no bin mixes robust and attacked."""
    step, first, last = _axis(values)
    with np.errstate(over="ignore", under="ignore"):
        ends = np.maximum(np.ceil(values / step), np.where(values > 0, 1, -np.inf))
    counts = np.zeros((last - first, len(OUTCOMES)), dtype=np.intp)
    np.add.at(counts, (np.clip(ends, first + 1, last).astype(np.intp) - first - 1, outcomes), 1)
    below, above = (ends <= first).sum(), (ends > last).sum()
    sentences = [
        f"The {bar} bar includes {counted(count, 'row')} beyond the axis, as far as {far:.4g}."
        for bar, count, far in (("first", below, values.min()), ("last", above, values.max()))
        if count
    ]
    tallest, width = counts.sum(axis=1).max(), 100 / len(counts)
    bins = [
        {
            "left": round((at + 0.06) * width, 2),
            "width": round(0.88 * width, 2),
            "label": f"{(first + at) * step:.4g} to {(first + at + 1) * step:.4g}: "
            + counted(own.sum(), "row"),
            "segments": _stacked(own, tallest),
        }
        for at, own in enumerate(counts)
        if own.any()
    ]
    anchors, every = {first: "start", last: "end"}, 5 if len(counts) > 8 else 2
    ticks = [
        (round((edge - first) * width, 2), f"{edge * step:.4g}", anchors.get(edge, "middle"))
        for edge in range(first, last + 1)
        if edge % every == 0
    ]
    return {
        "bins": bins,
        "ticks": ticks,
        "tallest": counted(tallest, "row"),
        "legend": [OUTCOMES[k] for k in np.flatnonzero(counts.any(axis=0))],
        "sentences": sentences,
    }


def _axis(values: Floats) -> tuple[float, int, int]:
    """Return a round width for the bins, and the multiples of it at which the axis starts and ends.

    It spans 0 and all the values, unless a few outliers would squeeze the rest into a corner.
    """
    ends, inner = np.quantile(values, [[0, 1], [_TAIL, 1 - _TAIL]], method="nearest") / _BINS
    (low, high), (left, right) = ((min(a, 0.0), max(b, 0.0)) for a, b in (ends, inner))
    low, high = (low, high) if (high - low) / 3 <= right - left else (left, right)
    least = max(float(high - low), 1e-300) if high > low else 1 / _BINS
    power = 10.0 ** math.floor(math.log10(least))
    step = next(size * power for size in (1, 2, 5, 10, 20) if size * power >= least)
    return step, math.ceil(low / step * _BINS) - 1, math.floor(high / step * _BINS) + 1


def _stacked(counts: Indices, tallest: int) -> list[tuple[str, float, float]]:
    """Return each segment's CSS class, top and height, in percent."""
    present = np.flatnonzero(counts)
    heights = np.maximum(100 * counts[present] / tallest, _LEAST_HEIGHT).round(2)
    tops = (100 - heights.cumsum()).round(2)
    return list(zip((OUTCOMES[k][0] for k in present), tops, heights, strict=True))
