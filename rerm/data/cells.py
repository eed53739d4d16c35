"""The cells of a table that may hold text, categories and missing values."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, final

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from rerm.data.containers import as_container, columns_of, names_of
from rerm.data.features import Features
from rerm.data.reading import as_csr, require_matrix
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices, Mask, Matrix

MISSING = -1  # the code of a missing cell
UNHASHABLE = "..."  # stands for a list, or any other cell that cannot be a level


@final
class Factor(NamedTuple):
    """A column as the position of each cell among its distinct `values`."""

    codes: Indices
    values: list[Hashable]
    is_category: bool = False

    @classmethod
    def of(cls, column: NDArray[Any], *, is_category: bool = False) -> "Factor":
        cells = pd.Series(column, dtype=object if column.dtype.kind in "OUS" else None)
        try:
            codes, values = pd.factorize(cells)
        except TypeError:
            return cls(np.zeros(len(column), dtype=np.intp), [UNHASHABLE])
        return cls(codes, values.tolist(), is_category)

    @property
    def has_text(self) -> bool:
        return not all(map(is_number, self.values))

    def numbers(self) -> Floats:
        """Return each cell's number, or NaN."""
        each = [value if is_number(value) else np.nan for value in self.values]
        return np.array([*each, np.nan], dtype=float)[self.codes]


@final
@dataclass(frozen=True)
class Cells:
    """A table, or one block of it, read column by column.

    Attributes
    ----------
    stored
        The rows in the user's own container.
    numbers
        Each cell's number, or NaN where it is text or missing. It is sparse if the rows are.
    factors
        The columns that hold any text, or have a category type.
    types
        Each column's NumPy type.
    first
        The position of the first row in the user's table.
    """

    stored: Any
    features: Features
    numbers: Matrix
    factors: Mapping[int, Factor]
    types: tuple[np.dtype[Any], ...]
    first: int = 0
    name: str = "X"

    def __len__(self) -> int:
        return int(self.numbers.shape[0])

    @property
    def largest_integer(self) -> float:
        kinds = (kind for kind in set(self.types) if kind.kind in "iu")
        return min((np.iinfo(kind).max for kind in kinds), default=math.inf)

    def column(self, position: int) -> Floats:
        values = self.numbers[:, [position]]
        return np.asarray(values.toarray() if sparse.issparse(values) else values).ravel()

    def factor(self, position: int) -> Factor:
        return self.factors.get(position) or Factor.of(self.column(position))

    def irregular_columns(self) -> Indices:
        """Return the columns that hold anything but finite numbers."""
        if sparse.issparse(self.numbers):
            return np.unique(self.numbers.indices[~np.isfinite(self.numbers.data)])
        return np.flatnonzero(~np.isfinite(self.numbers).all(axis=0))

    def require(self, is_usable: Mask, position: int, cause: str) -> None:
        """Refuse the first cell of a column that is not usable. `cause` ends the message."""
        for row in np.flatnonzero(~is_usable)[:1]:
            factor = self.factor(position)
            code = factor.codes[row]
            cell = "NaN" if code == MISSING else f"{factor.values[code]!r:.60}"
            where = f"row {self.first + row}, {self.features.describe(position)}"
            raise InputError(f"{self.name} holds {cell} in {where}{cause}")


def is_number(cell: object) -> bool:
    return isinstance(cell, Real | np.bool_)


def read_cells(given: Any, first: int = 0, name: str = "X") -> Cells:
    """Read a frame, an Arrow table, an array of any type or a sparse matrix."""
    X, factors = as_container(name, given), {}
    require_matrix(X.shape)
    if sparse.issparse(X):
        numbers, types = as_csr(X).astype(float), [X.dtype] * X.shape[1]
    else:
        numbers, types = np.empty(X.shape), []
        for position, (column, is_category) in enumerate(columns_of(X)):
            types.append(column.dtype)
            if column.dtype.kind in "biuf" and not is_category:
                numbers[:, position] = column
                continue
            factor = Factor.of(column, is_category=is_category)
            numbers[:, position] = factor.numbers()
            if is_category or factor.has_text:
                factors[position] = factor
    return Cells(X, Features(X.shape[1], names_of(X)), numbers, factors, tuple(types), first, name)
