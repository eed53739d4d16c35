"""Training on a table with categories or missing cells, by way of its encoded rows."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np

from rerm.data.cells import read_cells
from rerm.data.table import Table
from rerm.models.additive import AdditiveForm, Special
from rerm.models.lifting import Lifting
from rerm.models.linear import LinearModel
from rerm.models.survey import Survey
from rerm.numerics.arrays import Floats
from rerm.numerics.curves import Curves


@final
@dataclass(frozen=True)
class EncodedTable:
    """Rows with an indicator for each level, and a missing number as its column's median.

    A column with missing cells has an indicator for those too. `table` has a `Layout`, so a threat
    acts on it in X's own terms, and the learners take it in place of X.
    """

    table: Table
    medians: Floats
    lifting: Lifting

    @classmethod
    def of(
        cls,
        X: Any,
        names: tuple[Hashable, ...] | None,
        levels: Mapping[int, tuple[Hashable, ...]],
        open_columns: frozenset[int],
    ) -> "EncodedTable":
        """Encode X, given its `levels` of text. In `open_columns`, the model takes others too."""
        cells = read_cells(X)
        width = cells.features.count
        states = [(j, level) for j in sorted(levels) for level in levels[j]]
        states += [(j, Special.OTHER) for j in sorted(open_columns)]
        states += [(j, Special.MISSING) for j in range(width)]
        blank = AdditiveForm(
            linear=LinearModel(np.zeros(width + len(states))),
            width=width,
            feature_names=names,
            levels=dict(levels),
            states=tuple(states),
            curves=Curves.joined([]),
            sources=np.zeros(0, dtype=np.intp),
        )
        # The lower median is some row's own value, so it is within any range that the rows are in.
        medians = np.array(
            [
                0.0 if j in levels else np.nanquantile(cells.column(j), 0.5, method="lower")
                for j in range(width)
            ]
        )
        lifting = Lifting.of(blank, replace(Survey.of(blank, cells), examples=medians), {})
        return cls(lifting.table(cells), medians, lifting)

    def model(self, fitted: LinearModel) -> AdditiveForm:
        """Return the model of X's columns that scores them as `fitted` does the encoded rows.

        A level or a missing cell that no row had gets no weight of its own.
        """
        encoding, coef = self.lifting.encoding, np.atleast_2d(fitted.coef)
        states = encoding.states
        weights = np.zeros((len(coef), encoding.model.width + len(states)))
        for j, column in enumerate(encoding.layout.columns):
            own, missing = coef[:, column.start : column.stop], states[j, Special.MISSING]
            if column.levels is None:
                weights[:, j], weights[:, missing] = own[:, 0], own[:, 0] * self.medians[j]
            else:
                weights[:, [states[j, level] for level in column.levels]] = own
            if column.missing is not None:
                weights[:, missing] += coef[:, column.missing]
        linear = LinearModel(weights, np.atleast_1d(fitted.intercept), fitted.classes)
        return replace(encoding.model, linear=linear)

    def decoded(self, X: Any, rows: Any, Z: Floats) -> Any:
        """Return encoded points of some rows of X in its own units and levels."""
        return self.lifting.decoder(X).in_container(rows, self.table.dense(rows), Z)
