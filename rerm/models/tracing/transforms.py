"""scikit-learn's steps that apply a function to each column, as the curves that they compute.

Each reader yields, for every output in order, the input that it is of and its `Transform`.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from scipy import special, stats

from rerm.models.tracing.terms import Transform
from rerm.models.tracing.traced import arithmetic
from rerm.numerics.arrays import Floats
from rerm.numerics.curves import BOX_COX, PROBIT
from rerm.numerics.float_search import changes
from rerm.numerics.piecewise import (
    IDENTICAL,
    SAME,
    UNDEFINED,
    Formula,
    Piecewise,
    Stage,
    after,
    constant,
    line,
)

Outputs: TypeAlias = Iterator[tuple[int, Transform | None]]

_QUANTILE_MARGIN = 1e-7  # scikit-learn's BOUNDS_THRESHOLD


def _box_cox(exponent: float, centre: float = 0.0, sign: float = 1.0) -> Formula:
    """Return the Box–Cox function of sign (v − centre)."""
    return (Stage(centre, (0.0, sign), (0.0, float(centre != 0)), BOX_COX, float(exponent)),)


def _from(low: float, formula: Formula, function: Callable[[Any], Any] | None) -> Piecewise:
    return Piecewise.of([(-np.inf, UNDEFINED), (low, formula)], function)


FUNCTIONS = {
    np.log: _from(after(0), _box_cox(0), np.log),
    np.log1p: _from(after(-1), _box_cox(0, -1), np.log1p),
    np.sqrt: _from(0, _box_cox(0.5) + line(0.5, value=1.0), np.sqrt),
}
SUBLINEAR = Piecewise.of(
    [(-np.inf, UNDEFINED), (0, constant(0)), (after(0), _box_cox(0) + line(1.0, value=1.0))],
    lambda counts: np.where(counts == 0, 0.0, np.log(counts) + 1),
)


def exceeds(threshold: float) -> Piecewise:
    return Piecewise.of([(-np.inf, constant(0)), (after(threshold), constant(1))])


def clipped(low: float, high: float) -> Piecewise:
    # A narrow type rounds the limits.
    pieces = (-np.inf, constant(low, abs(low))), (low, SAME), (high, constant(high, abs(high)))
    return Piecewise.of(pieces, lambda values: np.clip(values, low, high))


def converted(kind: Any) -> Piecewise:
    """Return the rounding of a number to a type of float. Every later stage allows for one."""
    return Piecewise.of([(-np.inf, SAME)], lambda values: values.astype(kind))


def chained(first: Piecewise, *others: Piecewise) -> Transform | None:
    result: Piecewise | None = first
    for other in others:
        result = result and result.then(other)
    return result and Transform(result)


def each(function: Piecewise, width: int) -> Outputs:
    transform = Transform(function)
    return ((column, transform) for column in range(width))


def bins(step: Any) -> Outputs:
    is_narrow = step.dtype is not None and np.dtype(step.dtype).itemsize < 8
    start = converted(step.dtype) if is_narrow else IDENTICAL
    for column, edges in enumerate(step.bin_edges_):
        if (np.diff(edges) < 0).any():
            raise ValueError("its bin edges are out of order")
        lows = [-np.inf, *edges[1:-1].tolist(), np.inf]
        if step.encode == "ordinal":
            pieces = [[(low, constant(number)) for number, low in enumerate(lows)]]
        else:
            pieces = [
                [(-np.inf, constant(0)), (low, constant(1)), (high, constant(0))]
                for low, high in pairwise(lows)
            ]
        yield from ((column, chained(start, Piecewise.of(own))) for own in pieces)


def polynomial(step: Any) -> Outputs:
    for powers in step.powers_:
        is_additive = np.count_nonzero(powers) <= 1
        yield int(powers.argmax()), Transform(monomial(int(powers.max()))) if is_additive else None


def monomial(degree: int) -> Piecewise:
    if degree == 1:
        return IDENTICAL
    zeros, size = (0.0,) * degree, float(bool(degree) + degree // 4)
    return Piecewise.of([(-np.inf, (Stage(0.0, (*zeros, 1.0), (*zeros, size)),))])


def power(step: Any) -> Outputs:
    for column, exponent in enumerate(step.lambdas_):
        scalers = []
        if step.standardize:
            mean, scale = step._scaler.mean_[column], step._scaler.scale_[column]
            scalers = [arithmetic(np.add, -mean), arithmetic(np.divide, scale)]
        yield column, chained(_power(step.method, exponent), *scalers)


def _power(method: str, exponent: Any) -> Piecewise:
    if method == "box-cox":
        return _from(after(0), _box_cox(exponent), lambda values: special.boxcox(values, exponent))
    negative = _box_cox(2 - exponent, 1.0, -1.0) + line(-1.0)
    pieces = (-np.inf, negative), (0.0, _box_cox(exponent, -1.0))
    return Piecewise.of(pieces, lambda values: stats.yeojohnson(values, exponent))


def quantile(step: Any) -> Outputs:
    for column, knots in enumerate(step.quantiles_.T):
        if not (np.diff(knots) >= 0).all() or not np.isfinite(knots).all():
            yield column, None
        elif step.output_distribution == "uniform":
            yield column, Transform(_ranks(knots, step.references_, 0.0))
        else:
            yield column, chained(_ranks(knots, step.references_, _QUANTILE_MARGIN), _probit())


def _ranks(knots: Floats, ranks: Floats, margin: float) -> Piecewise:
    """Return the share of the data below a value. Within `margin` of an end, it is 0 or 1."""

    def side(values: Floats) -> Any:
        if not margin:
            return np.where(values <= knots[0], -1, values >= knots[-1])
        return np.where(values - margin < knots[0], -1, values + margin > knots[-1])

    def share(values: Floats) -> Any:
        both = np.interp(values, knots, ranks) - np.interp(-values, -knots[::-1], -ranks[::-1])
        return np.choose(side(values) + 1, [0.0, both / 2, 1.0])

    pieces = [(-np.inf, constant(0))]
    for at in np.flatnonzero(np.diff(knots)).tolist():
        low, high = float(knots[at]), float(knots[at + 1])
        if at and knots[at - 1] == low:  # a tie gets the middle of its ranks
            pieces.append((low, constant(share(np.array([low]))[0], 1.0)))
        start = after(low) if at and knots[at - 1] == low else low
        slope = (ranks[at + 1] - ranks[at]) / (high - low)
        pieces.append((start, line(float(slope), low, float(ranks[at]), float(ranks[at + 1]))))
    inside = Piecewise.of(pieces)
    lows = np.union1d(inside.lows, changes(side, np.array([-np.inf]), np.array([np.inf])))
    formulas = (
        constant(max(end, 0)) if end else inside.formulas[at]
        for end, at in zip(side(lows), inside.interval_of(lows), strict=True)
    )
    return Piecewise.of(zip(lows.tolist(), formulas, strict=True), share)


def _probit() -> Piecewise:
    least = _QUANTILE_MARGIN - float(np.spacing(1))
    low, high = special.ndtri([least, 1 - least]).tolist()
    pieces = (
        (-np.inf, constant(low, -low)),
        (least, (Stage(0.0, (0.0, 1.0), (0.0, 0.0), PROBIT),)),
        (1 - least, constant(high, high)),
    )
    return Piecewise.of(pieces, lambda v: special.ndtri(np.clip(v, least, 1 - least)))
