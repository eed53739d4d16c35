"""scikit-learn's encoders and imputers: the steps that take text and missing cells."""

from collections.abc import Hashable
from functools import partial
from numbers import Real
from typing import Any, final

import numpy as np
import pandas as pd
from scipy import sparse

from rerm.models.tracing.calls import REFUSALS, call_step
from rerm.models.tracing.terms import Cells, Transform, as_cells
from rerm.models.tracing.transforms import Outputs
from rerm.numerics.arrays import Floats, Indices, Mask, Sparse
from rerm.numerics.piecewise import IDENTICAL, SAME, Formula, Piecewise, after, constant


@final
class Encoding:
    """What an encoder gives for one column: a row for each of `levels`, and one for other cells.

    NaN and None may be among the levels. A row of NaN says that the cell is refused.
    """

    def __init__(self, levels: list[Any], table: Sparse) -> None:
        self._levels, self._table = levels, sparse.csc_array(table)
        self._rows = {_key(level): row for row, level in enumerate(levels)}
        self._looked_up: dict[tuple[Any, ...], list[int]] = {}

    def transforms(self) -> list[Transform]:
        levels = tuple(self._levels)
        is_text = any(isinstance(level, str) for level in levels)
        return [
            Transform(None if is_text else self._function(k), partial(self._cells, k), levels)
            for k in range(self._table.shape[1])
        ]

    def _cells(self, output: int, cells: Cells) -> Floats:
        if (key := tuple(cells)) not in self._looked_up:
            self._looked_up[key] = [self._rows.get(_key(cell), -1) for cell in key]
        return self._column(output)[self._looked_up[key]]

    def _column(self, output: int) -> Floats:
        table, column = self._table, np.zeros(self._table.shape[0])
        stored = slice(*table.indptr[output : output + 2])  # SciPy's indexing is far slower
        column[table.indices[stored]] = table.data[stored]
        return column

    def _function(self, output: int) -> Piecewise:
        *values, other = self._column(output).tolist()
        # It is enough for one output to be undefined between the levels.
        other = 0.0 if output and np.isnan(other) else other
        pairs = zip(self._levels, values, strict=True)
        points = {float(v): value for v, value in pairs if value != other and not pd.isna(v)}
        return with_points(constant(other), points)


def with_points(elsewhere: Formula, points: dict[float, float]) -> Piecewise:
    pieces = [(-np.inf, elsewhere)]
    for point in sorted(points):
        pieces += [(point, constant(points[point])), (after(point), elsewhere)]
    return Piecewise.of(pieces)


def unknown_level(levels: Any) -> str:
    return "?" * (1 + max((len(level) for level in levels if isinstance(level, str)), default=0))


def _key(cell: Any) -> Hashable:
    return np.nan if isinstance(cell, Real) and cell != cell else cell


def encoder(step: Any) -> Outputs:
    stops = np.cumsum([0, *_output_counts(step)])
    levels = {
        column: known.tolist()
        for column, known in enumerate(step.categories_)
        if known.dtype.kind in "biufOU" and all(map(_is_level, known.tolist()))
    }
    tables = _tables(step, levels, stops) if levels else {}
    for column, count in enumerate(np.diff(stops)):
        if column in tables:
            yield from ((column, t) for t in Encoding(levels[column], tables[column]).transforms())
        else:
            yield from [(column, None)] * count


def _tables(step: Any, levels: dict[int, list[Any]], stops: Indices) -> dict[int, Sparse]:
    """Return each column's outputs at its levels and at an unknown one, in one call if it can."""
    cells = {column: [*own, _unknown(own)] for column, own in levels.items()}
    try:
        found = _encode(step, cells)
    except REFUSALS:
        if len(levels) > 1:
            return {j: _tables(step, {j: own}, stops)[j] for j, own in levels.items()}
        found = sparse.vstack([_encode(step, levels), np.full((1, stops[-1]), np.nan)], "csc")
    return {j: found[: len(own), stops[j] : stops[j + 1]] for j, own in cells.items()}


def _unknown(levels: list[Any]) -> str | float:
    is_text = any(isinstance(level, str) for level in levels)
    return unknown_level(levels) if is_text else _unknown_number(levels)


def _is_level(level: Any) -> bool:
    if isinstance(level, int | np.integer):
        return abs(int(level)) < 2**53
    return level is None or isinstance(level, str | float | np.bool_ | np.floating)


def _unknown_number(levels: list[Any]) -> float:
    return float(next(number for number in range(len(levels) + 1) if number not in levels))


def _encode(step: Any, cells: dict[int, list[Any]]) -> Sparse:
    """Call the step on some cells of some columns. Each is filled up with its first level."""
    columns, count = [], max(map(len, cells.values()))
    for position, known in enumerate(step.categories_):
        own = cells.get(position, [])
        own = own + known[:1].tolist() * (count - len(own))
        kind = {"O": object, "U": object, "m": known.dtype, "M": known.dtype}
        columns.append(as_cells(own).astype(kind.get(known.dtype.kind, float)))
    return call_step(step, columns)


def _output_counts(step: Any) -> list[int]:
    width = len(step.categories_)
    if not hasattr(step, "drop_idx_"):  # only a OneHotEncoder has it
        return [len(step.get_feature_names_out()) // width] * width
    rare = getattr(step, "infrequent_categories_", [None] * width)
    dropped = [None] * width if step.drop_idx_ is None else step.drop_idx_
    return [
        len(known) - (0 if grouped is None else len(grouped) - 1) - (drop is not None)
        for known, grouped, drop in zip(step.categories_, rare, dropped, strict=True)
    ]


def imputer(step: Any) -> Outputs:
    for column, fill in enumerate(step.statistics_):
        if step.keep_empty_features or _key(fill) is not np.nan:
            # A step that was fitted on integers cuts off the fraction.
            kind = getattr(step, "_fill_dtype", step.statistics_.dtype)
            yield column, imputation(step.missing_values, np.array([fill]).astype(kind).item())
    if step.add_indicator:
        yield from indicator(step.indicator_)


def imputation(marker: Any, fill: Any) -> Transform:
    def cells(given: Cells) -> Cells:
        return np.where(_is_missing(marker, given), as_cells([fill]), given)

    function = None
    if isinstance(fill, Real):
        function = with_points(SAME, points) if (points := _points(marker, fill)) else IDENTICAL
    return Transform(
        function, cells, marker=_text(marker), fills_none=marker is None, keeps_levels=True
    )


def indicator(step: Any) -> Outputs:
    marker = step.missing_values
    function = with_points(constant(0), _points(marker, 1.0))
    transform = Transform(function, lambda v: 1.0 * _is_missing(marker, v), marker=_text(marker))
    return ((int(column), transform) for column in step.features_)


def _points(marker: Any, value: Any) -> dict[float, float]:
    return {float(marker): float(value)} if isinstance(marker, Real) and marker == marker else {}


def _text(marker: Any) -> str | None:
    return marker if isinstance(marker, str) else None


def _is_missing(marker: Any, cells: Cells) -> Mask:
    if marker is pd.NA:
        return np.asarray(pd.isna(cells))
    return np.array([_key(cell) is _key(marker) or cell == marker for cell in cells], dtype=bool)
