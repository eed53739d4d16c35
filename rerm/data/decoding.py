"""From encoded points back to rows of the user's own table."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, final

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rerm.data.containers import take_rows, with_cells
from rerm.data.layout import Column
from rerm.numerics.arrays import Floats, Indices, Mask, Matrix


@final
@dataclass(frozen=True, eq=False)
class Decoder:
    """Writes what an encoded point changes over X's own row, so that every other cell is kept.

    Attributes
    ----------
    columns, names, constants
        As in a `Layout`.
    has_text
        Whether points go back into X's own container, and not into an array of floats.
    fetch
        Returns a copy of some rows of X.
    """

    columns: tuple[Column, ...]
    names: tuple[Hashable, ...] | None
    has_text: bool
    fetch: Callable[[Indices], Any]
    constants: Mapping[int, float] = field(default_factory=dict)

    def plain(self, rows: int) -> dict[str, Any]:
        """Return it as plain data for a pickle, given the number of rows of X."""
        stored = self.fetch(np.arange(rows)) if self.has_text else None
        columns = [tuple(column) for column in self.columns]
        return {"columns": columns, "names": self.names, "X": stored, "constants": self.constants}

    @classmethod
    def of_plain(cls, state: dict[str, Any]) -> "Decoder":
        columns, X = tuple(Column(*column) for column in state["columns"]), state["X"]
        constants = state.get("constants", {})
        return cls(columns, state["names"], X is not None, partial(take_rows, X), constants)

    @cached_property
    def starts(self) -> Indices:
        return np.array([column.start for column in self.columns], dtype=np.intp)

    @cached_property
    def categorical(self) -> Mask:
        return np.array([column.levels is not None for column in self.columns])

    @cached_property
    def _with_gaps(self) -> list[int]:
        return [j for j, column in enumerate(self.columns) if column.missing is not None]

    def numbers(self, Z: Matrix) -> Matrix:
        """Return points that have no text, with NaN for a missing cell. They may be sparse."""
        points, gaps = Z[:, : len(self.columns)], np.array(self._with_gaps, dtype=np.intp)
        rows, at = (Z[:, [self.columns[j].missing for j in self._with_gaps]] > 0.5).nonzero()
        nans = sparse.csr_array((np.full(len(rows), np.nan), (rows, gaps[at])), points.shape)
        return self._with_constants(points + nans)

    def _with_constants(self, points: Matrix) -> Matrix:
        """Put back any constant that a black box moved. It has no weight, so nothing is lost."""
        for position, value in self.constants.items():
            own = points[:, [position]]
            own = own.toarray() if sparse.issparse(own) else own
            points[np.flatnonzero(np.abs(own - value) > 0), position] = value
        return points

    def in_container(self, rows: Indices, X: Floats, Z: Floats) -> Any:
        """Return the points in the kind of container that X came in."""
        stored, everyone = self.fetch(rows), np.arange(len(rows))
        if sparse.issparse(stored):
            return self.numbers(sparse.csr_array(Z))
        changed, edits = self.changed(X, Z), {}
        for position in np.flatnonzero(changed.any(axis=0)).tolist():
            at = everyone[changed[:, position]]
            edits[position] = at, self.cells(position, Z[at])
        return with_cells(stored, everyone, edits)

    def changed(self, X: Floats, Z: Floats) -> Mask:
        """Say which cells differ, in an array of shape (rows, columns)."""
        changed = np.zeros((len(X), len(self.columns)), dtype=bool)
        numeric = self.starts[~self.categorical]
        changed[:, ~self.categorical] = X[:, numeric] != Z[:, numeric]
        for position in np.flatnonzero(self.categorical).tolist():
            changed[:, position] = self._codes(position, X) != self._codes(position, Z)
        changed[:, list(self.constants)] = False
        for position in self._with_gaps:
            changed[:, position] &= X[:, self.columns[position].missing] < 0.5
        return changed

    def cells(self, position: int, Z: Floats) -> NDArray[Any]:
        """Return one column's numbers, or its levels with None for one that has no indicator."""
        column = self.columns[position]
        if column.levels is None:
            return Z[:, column.start]
        levels = np.fromiter((*column.levels, None), dtype=object)
        return np.asarray(levels[self._codes(position, Z)])

    def _codes(self, position: int, Z: Floats) -> Indices:
        """Return the position of each point's level, or the number of levels if it has none."""
        indicators = Z[:, self.columns[position].start : self.columns[position].stop]
        return np.asarray(np.column_stack([indicators, np.full(len(Z), 0.5)]).argmax(axis=1))
