"""`SplineTransformer`, as a polynomial on each interval between two knots."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from rerm.models.tracing.calls import call_step
from rerm.models.tracing.terms import Cells, Transform, as_numbers
from rerm.models.tracing.transforms import Outputs
from rerm.numerics.arrays import Floats
from rerm.numerics.piecewise import UNDEFINED, Formula, Piecewise, Stage, after, constant, line

Pieces = Iterator[tuple[float, list[Formula]]]  # a first float, and a formula for each output


def splines(step: Any) -> Outputs:
    count = step.n_features_out_ // step.n_features_in_
    for column, spline in enumerate(step.bsplines_):
        if step.extrapolation == "periodic":  # it has no end of pieces
            yield from [(column, None)] * count
            continue
        pieces = list(_pieces(step, spline, count, partial(_values, step, column)))
        for output in range(count):
            function = Piecewise.of((low, formulas[output]) for low, formulas in pieces)
            takes_missing = getattr(step, "handle_missing", None) == "zeros"
            cells = partial(_zero_if_missing, function) if takes_missing else None
            yield column, Transform(function, cells)


def _pieces(step: Any, spline: Any, count: int, values: Callable[[Any], Floats]) -> Pieces:
    knots = np.unique(spline.t[spline.k : len(spline.t) - spline.k]).tolist()
    first, last, width = knots[0], knots[-1], (knots[-1] - knots[0]) or 1.0
    shortest = min(np.diff(knots), default=width)

    def beyond(end: float, sign: float) -> list[Formula]:
        near = math.nextafter(end, sign * math.inf)
        if step.extrapolation == "error":
            return [UNDEFINED] * count
        if step.extrapolation == "continue":
            return _polynomials(spline, near, shortest)[:count]
        return _lines(values, near, end + sign * width)

    yield -np.inf, beyond(first, -1)
    for low, high in pairwise(knots):
        # For such degrees, scikit-learn may extrapolate from a knot that is not at the end.
        if spline.k <= 1 and step.extrapolation == "linear":
            yield low, _lines(values, low, low)
            yield after(low), _lines(values, after(low), math.nextafter(high, low))
        else:
            yield low, _polynomials(spline, low, high - low)[:count]
    yield last, _lines(values, last, last)
    yield after(last), beyond(last, 1)


def _values(step: Any, column: int, points: Any) -> Floats:
    """Return the step's own outputs for one column."""
    rows = np.tile([spline.t[spline.k] for spline in step.bsplines_], (len(points), 1))
    rows[:, column] = points
    return np.hsplit(call_step(step, list(rows.T)).toarray(), step.n_features_in_)[column]


def _lines(values: Callable[[Any], Floats], start: float, end: float) -> list[Formula]:
    """Return the lines through the outputs at two points."""
    formulas = []
    for first, second in values([start, end]).T.tolist():
        if first == second:
            formulas.append(constant(first, abs(first)))
        else:
            slope, size = (second - first) / (end - start), abs(first) + abs(second)
            stage = line(slope, start, first, 1.0)[0]
            formulas.append((stage._replace(sizes=(1 + abs(first), size / abs(end - start))),))
    return formulas


def _polynomials(spline: Any, centre: float, width: float) -> list[Formula]:
    """Return each basis function's Taylor polynomial, on an interval at least this wide.

    Each of the k rounds of de Boor's recurrence multiplies its terms' sizes by at most
    1 + 2 |v − centre| / width, and rounds them a few times.
    """
    degree, powers = spline.k, range(spline.k + 1)
    taylor = np.array([spline(centre, nu=n) / math.factorial(n) for n in powers])
    sizes = tuple(degree * math.comb(degree, n) * (2 / float(width)) ** n for n in powers)
    return [
        (Stage(centre, tuple(own), sizes),) if any(own[1:]) else constant(own[0], abs(own[0]))
        for own in taylor.T.tolist()
    ]


def _zero_if_missing(function: Piecewise, cells: Cells) -> Floats:
    numbers = as_numbers(cells)
    return np.where(np.isnan(numbers), 0.0, function(numbers))
