"""Claimed attacks on a table that has a layout. They come in X's own form, and are encoded."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from rerm.data.cells import MISSING, Cells, Factor, read_cells
from rerm.data.layout import Column
from rerm.data.reading import coarsest, precision_of
from rerm.errors import InputError
from rerm.models.job import Job
from rerm.numerics.arrays import Floats, Indices, Mask


def encode_attacks(adversarial: Any, job: Job) -> tuple[Floats, Mask, np.dtype[Any]]:
    """Return the points, which of them no set can hold, and the precision that they came in.

    A row of missing cells claims nothing, and its point is NaN. No set lets a cell go missing, or
    cease to be, or move to a level that the model does not know.
    """
    table, layout = job.table, job.table.features.layout
    assert layout is not None
    assert job.decoder is not None
    own = _dense_cells("X", job.decoder.fetch(np.arange(len(table))))
    own = replace(own, features=replace(own.features, names=layout.names))
    claimed = _dense_cells("adversarial", table.order.fetch("adversarial", adversarial))
    X, order = table.dense(slice(None)), _column_order(claimed, own)
    Z, is_outside, is_blank = X.copy(), np.zeros(len(X), bool), np.ones(len(X), bool)
    for position, column in enumerate(layout.columns):
        has_text = position in own.factors or order[position] in claimed.factors
        if column.levels is None and not has_text:
            cells = claimed.column(order[position])
            is_blank &= np.isnan(cells)
            is_same = np.isclose(cells, own.column(position), rtol=0, atol=0, equal_nan=True)
            is_allowed = _set_numbers(Z, column, ~is_same, cells)
        else:
            factor, original = claimed.factor(order[position]), own.factor(position)
            is_blank &= factor.codes == MISSING
            is_same = _codes_among(factor, original.values) == original.codes
            is_allowed = _set_cells(Z, column, ~is_same, factor)
        is_outside |= ~is_same & ~is_allowed
    if layout.feature_map is not None:
        layout.feature_map.update(Z, X)
    Z[is_blank] = np.nan
    return Z, is_outside & ~is_blank, coarsest(*map(precision_of, claimed.types))


def _dense_cells(name: str, given: Any) -> Cells:
    return read_cells(given.toarray() if sparse.issparse(given) else given, name=name)


def _column_order(claimed: Cells, own: Cells) -> Indices:
    """Return the position of each of X's columns among the claim's."""
    if (shape := claimed.numbers.shape) != own.numbers.shape:
        raise InputError(
            f"adversarial must have X's shape, {own.numbers.shape}, not {shape}. Give a row of NaN "
            "where there is no attack."
        )
    names, positions = claimed.features.names, np.arange(shape[1])
    if None in (names, own.features.names) or names == own.features.names:
        return positions
    return own.features.align("adversarial", names or (), positions.astype(float)).astype(np.intp)


def _codes_among(factor: Factor, values: Any) -> Indices:
    """Return each cell's position among some values, `MISSING`, or else a lower number."""
    known = {value: position for position, value in enumerate(values)}
    each = [known.get(value, MISSING - 1) for value in factor.values]
    return np.asarray(np.array([*each, MISSING])[factor.codes])


def _is_present(Z: Floats, column: Column) -> Mask:
    return np.ones(len(Z), bool) if column.missing is None else Z[:, column.missing] == 0


def _set_numbers(Z: Floats, column: Column, is_changed: Mask, numbers: Floats) -> Mask:
    """Write the changed cells that some set could allow, and say which those are."""
    is_allowed = is_changed & np.isfinite(numbers) & _is_present(Z, column)
    Z[is_allowed, column.start] = numbers[is_allowed]
    return np.asarray(is_allowed)


def _set_cells(Z: Floats, column: Column, is_changed: Mask, factor: Factor) -> Mask:
    """Do as `_set_numbers` does, for a column that may hold text."""
    if column.levels is None:
        return _set_numbers(Z, column, is_changed, factor.numbers())
    codes = _codes_among(factor, column.levels)
    is_allowed = is_changed & (codes >= 0) & _is_present(Z, column)
    Z[is_allowed, column.start : column.stop] = 0.0
    Z[is_allowed, column.start + codes[is_allowed]] = 1.0
    if column.other is not None:
        Z[is_allowed, column.other] = 0.0
    return np.asarray(is_allowed)
