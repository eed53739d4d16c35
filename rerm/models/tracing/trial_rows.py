"""Rows that try an additive model at every level, and on both sides of every break.

A row tries a cell of one column, with the others at their mildest, so that their rounding hides
nothing. Only in a very wide model does a row try several columns.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np
import pandas as pd

from rerm.data.blocks import SMALL_CELLS, row_blocks
from rerm.data.reading import coarsest
from rerm.errors import InputError
from rerm.models.additive import AdditiveForm, Special
from rerm.models.linear import LinearModel, classes_of, rounding_of, with_rounding
from rerm.models.tracing.terms import as_cells
from rerm.numerics.arrays import Floats, Indices

_PLAIN = np.array([1.0, 0.0, 2.0, -1.5, 0.375, 100.0])
# Beyond this, a step in float32 may overflow.
_LARGEST = 1e30
_MOST_CELLS = 2**23  # in the basis of all the rows, before columns share rows


@final
@dataclass(frozen=True)
class TrialRows:
    """For each cell, the position of its state among the model's, or else −1 and its number."""

    numbers: Floats
    states: Indices
    text: frozenset[int]  # the columns of text

    def columns(self, cells: Sequence[Any]) -> list[Any]:
        """Return each column, given a cell for each state. One with only numbers is of floats."""
        known, columns = as_cells(cells), list(self.numbers.T.copy())
        for j in np.flatnonzero((self.states >= 0).any(axis=0)).tolist():
            has_state = self.states[:, j] >= 0
            own = known[self.states[has_state, j]]
            if not all(isinstance(cell, float) for cell in own) or j in self.text:
                columns[j] = columns[j].astype(object)
            columns[j][has_state] = own
        return columns

    def basis(self, model: AdditiveForm) -> tuple[Floats, Floats]:
        """Return the basis, but for the outputs of opaque steps, and the errors of its curves."""
        count, has_state = len(self.numbers), self.states >= 0
        numbers, indicators = self.numbers * ~has_state, np.zeros((count, len(model.states)))
        indicators[np.nonzero(has_state)[0], self.states[has_state]] = 1
        curves = np.tile(np.arange(len(model.curves)), count)
        values, errors = (
            np.where(has_state[:, model.sources], 0.0, found.reshape(count, len(model.curves)))
            for found in model.curves.at(curves, numbers[:, model.sources].ravel())
        )
        return np.hstack([numbers, indicators, values]), errors


def trial_blocks(
    model: AdditiveForm,
    *,
    with_special: bool = False,
    kinds: Mapping[int, np.dtype[Any]] | None = None,
    pinned: Mapping[int, Any] | None = None,
) -> Iterator[TrialRows]:
    """Yield the rows. Some columns may be of narrow `kinds`, and some be `pinned` to one cell."""
    owners, numbers, sizes = _numbers(model, kinds or {})
    tried = [
        k for k, (_, s) in enumerate(model.states) if with_special or not isinstance(s, Special)
    ]
    owners = np.append(owners, [model.states[k][0] for k in tried]).astype(np.intp)
    states = np.append(np.full(len(numbers), -1), tried).astype(np.intp)
    counts = np.bincount(owners, minlength=model.width)
    if not counts.all():
        raise InputError(f"The pipeline takes no value at all in its column {counts.argmin()}.")
    of_states = [np.inf if isinstance(model.states[k][1], Special) else 0.0 for k in tried]
    order = np.lexsort((np.append(sizes, of_states), owners))
    numbers, states = np.append(numbers, np.zeros(len(tried)))[order], states[order]
    text = _text_columns(model)
    for at in _schedule(counts, 2 * model.linear.coef.shape[-1]):
        rows = TrialRows(numbers[at], states[at], text)
        for column, cell in (pinned or {}).items():
            rows.numbers[:, column], rows.states[:, column] = _encoded(model, column, cell)
        yield rows


def _text_columns(model: AdditiveForm) -> frozenset[int]:
    return frozenset(column for column, state in model.states if isinstance(state, str))


def _schedule(counts: Indices, width: int) -> Iterator[Indices]:
    """Yield blocks of rows, as positions among all columns' cells. Each one's first is mildest."""
    starts, groups = np.cumsum(counts) - counts, max(_MOST_CELLS // (counts.max() * width), 1)
    own_group = np.arange(len(counts)) % groups
    lengths = np.zeros(own_group.max() + 1, dtype=np.intp)
    np.maximum.at(lengths, own_group, counts)
    group, turn = (
        np.repeat(np.arange(len(lengths)), lengths),
        np.concatenate([*map(np.arange, lengths)]),
    )
    for span in row_blocks(len(group), width=width, cells=4 * SMALL_CELLS):
        yield starts + np.where(group[span, None] == own_group, turn[span, None] % counts, 0)


def on_basis(
    model: AdditiveForm, trials: TrialRows, outputs: list[Any], precision: Any
) -> tuple[LinearModel, Floats]:
    """Return the basis of some rows, followed by its curves' errors, and the model of all that."""
    basis, errors = trials.basis(model)
    linear, rounding = model.linear, rounding_of(model.linear)
    curves = rounding.coef_size[:, basis.shape[1] - errors.shape[1] : basis.shape[1]]
    rounding = replace(
        rounding,
        coef_size=np.hstack([rounding.coef_size, curves]),
        precision=coarsest(rounding.precision, np.dtype(precision), *_float_types(outputs)),
        intermediate=None,
    )
    longer = LinearModel(np.hstack([linear.coef, 0 * curves]), linear.intercept, classes_of(linear))
    return with_rounding(longer, rounding), np.hstack([basis, *outputs, errors])


def _float_types(arrays: list[Any]) -> list[np.dtype[Any]]:
    return [array.dtype for array in arrays if array.dtype.kind == "f"]


def _encoded(model: AdditiveForm, column: int, cell: Any) -> tuple[float, int]:
    is_missing = pd.isna(cell) is True or cell == (model.missing_markers or {}).get(column)
    if not is_missing and isinstance(cell, int | float | np.number | np.bool_):
        return float(cell), -1
    own = {state: k for k, (j, state) in enumerate(model.states) if j == column}
    if is_missing:
        return 0.0, own.get(Special.MISSING, -1)
    return 0.0, own.get(cell if isinstance(cell, str) else None, own.get(Special.OTHER, -1))


def _numbers(
    model: AdditiveForm, kinds: Mapping[int, np.dtype[Any]]
) -> tuple[Indices, Floats, Floats]:
    """Return the numbers to try, each with its column and its `_sizes`."""
    curves = model.curves
    inner = np.flatnonzero(np.abs(curves.lows) < _LARGEST)
    lows, following = curves.lows[inner], np.append(curves.lows, -np.inf)[inner + 1]
    with np.errstate(all="ignore"):
        within = np.where(following > lows, lows + (following - lows) * 0.375, lows + abs(lows))
    beside = [lows, np.nextafter(lows, -np.inf), within, lows - abs(lows) / 2]
    text = _text_columns(model)
    numeric = np.array([j for j in range(model.width) if j not in text], dtype=np.intp)
    owners = np.append(
        np.repeat(numeric, len(_PLAIN)), np.tile(model.sources[curves.owners[inner]], 4)
    )
    numbers = np.concatenate([np.tile(_PLAIN, len(numeric)), *beside])
    for kind in set(kinds.values()):
        own = np.isin(owners, [j for j in kinds if kinds[j] == kind])
        owners = np.concatenate([owners[~own], owners[own], owners[own]])
        numbers = np.concatenate([numbers[~own], *_neighbours(numbers[own], kind)])
    order = np.lexsort((numbers, owners))
    owners, numbers = owners[order], numbers[order]
    is_new = (np.diff(owners, prepend=-1) != 0) | (np.diff(numbers, prepend=np.nan) != 0)
    owners, numbers = (part[is_new & (np.abs(numbers) < _LARGEST)] for part in (owners, numbers))
    is_defined = np.isfinite(sizes := _sizes(model, owners, numbers))
    return owners[is_defined], numbers[is_defined], sizes[is_defined]


@np.errstate(over="ignore")
def _neighbours(numbers: Floats, kind: np.dtype[Any]) -> list[Floats]:
    """Return the nearest values of a type that are no greater, and no less."""
    if kind.kind != "f":
        limits = np.iinfo(kind)
        return [np.clip(way(numbers), limits.min, limits.max) for way in (np.floor, np.ceil)]
    numbers = np.clip(numbers, *(float(np.finfo(kind).max) * np.array([-1, 1])))
    near = numbers.astype(kind)
    below, above = (np.nextafter(near, kind.type(end)) for end in (-np.inf, np.inf))
    return [np.where(near > numbers, below, near), np.where(near < numbers, above, near)]


def _sizes(model: AdditiveForm, owners: Indices, numbers: Floats) -> Floats:
    """Return the largest term that each number leads to, or NaN if a curve is not defined there."""
    first, stop = (np.searchsorted(model.sources, owners, side) for side in ("left", "right"))
    sizes = np.abs(numbers)
    for offset in range(int((stop - first).max(initial=0))):
        due = np.flatnonzero(first + offset < stop)
        values, errors = model.curves.at(first[due] + offset, numbers[due])
        own = np.where(np.abs(values) < _LARGEST, np.abs(values) + errors, np.nan)
        sizes[due] = np.maximum(sizes[due], own)
    return sizes
