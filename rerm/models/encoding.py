"""The cells of a table as finite numbers, in the order that a `Layout` gives."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from itertools import count
from typing import final

import numpy as np
from scipy import sparse

from rerm.data.cells import MISSING, Cells
from rerm.data.layout import Column, Layout, RowDatum
from rerm.data.messages import abbreviate
from rerm.errors import InputError
from rerm.models.additive import AdditiveForm, Special
from rerm.models.images import feature_map_of, stand_ins_of
from rerm.models.opaque import folded_width
from rerm.models.survey import Survey, factor_of, has_text, is_unread
from rerm.numerics.arrays import Floats, Mask, Matrix

_NOT_FINITE = ". Fill in or drop the values that are not finite."
_DECIMAL = ", which a float may not hold exactly. Convert the column to float64."
_NOT_A_NUMBER = ", which is not a real number. Encode it as one, or leave it out."


@final
@dataclass(frozen=True, eq=False)
class Encoding:
    """Where each column of a model lies among the features, for a table with a given survey.

    Attributes
    ----------
    stand_ins
        For each numeric column with missing cells, the number that is stored in their place.
    opaque_start
        The first of the features that the outputs of opaque steps are folded to.
    """

    model: AdditiveForm
    survey: Survey
    layout: Layout
    stand_ins: Mapping[int, float]
    opaque_start: int

    @classmethod
    def of(cls, model: AdditiveForm, survey: Survey, row_data: Mapping[str, Floats]) -> "Encoding":
        columns, stop = _columns(model, survey)
        data = {}
        for name, values in row_data.items():
            data[name], stop = RowDatum(stop, values.shape[1:]), stop + values[0].size
        numeric = np.array([column.levels is None for column in columns])
        feature_map = feature_map_of(model, columns, stop + folded_width(model))
        not_additive = {j: step.name for step in model.opaque_steps[::-1] for j in step.columns}
        names = model.feature_names if survey.features.names is None else survey.features.names
        numeric_levels = {j: levels for j, levels in model.levels.items() if numeric[j]}
        booleans = survey.booleans - model.ignored - set(model.levels)
        layout = Layout(columns, names, data, feature_map, not_additive, numeric_levels, booleans)
        layout = replace(layout, constants=model.constants)
        gaps = [position for position in sorted(survey.gaps) if numeric[position]]
        return cls(model, survey, layout, stand_ins_of(model, gaps, survey.examples), stop)

    @cached_property
    def states(self) -> dict[tuple[int, Hashable], int]:
        """Where each of the model's states is in its basis."""
        return {state: self.model.width + at for at, state in enumerate(self.model.states)}

    @cached_property
    def width(self) -> int:
        if self.layout.feature_map is not None:
            return self.layout.feature_map.stop
        return self.opaque_start + folded_width(self.model)

    def encode(self, cells: Cells) -> Matrix:
        """Return the visible features and the indicators. Refuse a cell that the model would."""
        columns, rows = self.layout.columns, len(cells)
        stop = min((datum.start for datum in self.layout.row_data.values()), default=None)
        width = self.opaque_start if stop is None else stop
        special = {j for j, column in enumerate(columns) if column.levels is not None}
        special |= cells.factors.keys() | set(cells.irregular_columns().tolist())
        if sparse.issparse(cells.numbers):
            return self._encode_sparse(cells, sorted(special), width)
        X, plain = np.zeros((rows, width)), [j for j in range(len(columns)) if j not in special]
        X[:, [columns[j].start for j in plain]] = cells.numbers[:, plain]
        for position in sorted(special):
            column = columns[position]
            if column.levels is None:
                is_missing = self._missing_numbers(cells, position)
                stand_in = self.stand_ins.get(position, 0.0)
                X[:, column.start] = np.where(is_missing, stand_in, cells.numbers[:, position])
                X[is_missing, column.missing or 0] = 1.0
            elif column.levels or position in self.model.levels:
                X[np.arange(rows), self._indicators(cells, position)] = 1.0
        return X

    def _encode_sparse(self, cells: Cells, special: list[int], width: int) -> Matrix:
        columns, numbers = self.layout.columns, cells.numbers.copy()
        indicators = np.zeros((len(cells), width - len(columns)))
        for position in special:
            if (column := columns[position]).levels is not None:
                raise InputError(
                    f"X is sparse, but the model takes text in {cells.features.describe(position)}."
                    " Pass a DataFrame."
                )
            cells.require(~np.isinf(cells.column(position)), position, _NOT_FINITE)
            is_missing = self._missing_numbers(cells, position)
            indicators[:, (column.missing or 0) - len(columns)] = is_missing
        gaps = np.flatnonzero(~np.isfinite(numbers.data))
        numbers.data[gaps] = [self.stand_ins[j] for j in numbers.indices[gaps].tolist()]
        return sparse.hstack([numbers, sparse.csr_array(indicators)], "csr")

    def _missing_numbers(self, cells: Cells, position: int) -> Mask:
        values = cells.column(position)
        if position in cells.factors:
            codes, distinct, _ = factor_of(self.model, cells, position)
            cause = _DECIMAL if any(isinstance(v, Decimal) for v in distinct) else _NOT_A_NUMBER
            cells.require((codes == MISSING) | ~np.isnan(values), position, cause)
        if not is_unread(self.model, position):
            is_imputed = (position, Special.MISSING) in self.states
            cells.require(
                np.isfinite(values) | np.isnan(values) & is_imputed, position, _NOT_FINITE
            )
        is_missing = ~np.isfinite(values)
        cells.require(~is_missing | (position in self.stand_ins), position, _NOT_FINITE)
        return is_missing

    def _indicators(self, cells: Cells, position: int) -> np.ndarray:
        """Return the feature that is 1 in each row, for a categorical column."""
        column, factor = self.layout.columns[position], factor_of(self.model, cells, position)
        levels = column.levels or ()
        known = dict(zip(levels, count(column.start)))
        each = [known.get(value, column.other) for value in factor.values] + [column.missing]
        features = np.array([-1 if feature is None else feature for feature in each])[factor.codes]
        cause = ", and the model takes no missing cell there. Fill it in, or drop the row."
        cells.require((features >= 0) | (factor.codes != MISSING), position, cause)
        cause = f", which the model does not take there. Its levels are {abbreviate(levels)}."
        cells.require(features >= 0, position, cause)
        return np.asarray(features)


def _columns(model: AdditiveForm, survey: Survey) -> tuple[tuple[Column, ...], int]:
    """Lay out the columns, with the indicators that X needs and the model has a use for."""
    columns, stop, states = [], 0, set(model.states)
    for position in range(model.width):
        is_plain = position not in survey.values
        columns.append(Column(stop, None if is_plain else survey.levels_of(model, position)))
        stop = columns[-1].stop
    hidden = count(stop)
    for position in sorted(survey.values.keys() | survey.gaps):
        column, is_free = columns[position], is_unread(model, position)
        if column.levels == () and is_free:
            continue
        unknown = set(survey.values.get(position, ())) - set(column.levels or ())
        has_other = column.levels is not None and bool(unknown)
        # The curves of numeric levels say what becomes of other numbers.
        has_curves = position in model.sources and not has_text(tuple(unknown))
        has_other &= (position, Special.OTHER) in states or has_curves
        has_gaps = position in survey.gaps and (is_free or (position, Special.MISSING) in states)
        other, missing = (next(hidden) if has else None for has in (has_other, has_gaps))
        columns[position] = column._replace(other=other, missing=missing)
    return tuple(columns), next(hidden)
