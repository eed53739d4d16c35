"""The user's rows, checked once and then read in dense blocks."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, final

import numpy as np
from scipy import sparse

from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices, Sparse
from rerm.oracles.features import Features

# A few arrays of this many numbers fit in a core's cache together.
_BLOCK = 2**15


@final
@dataclass(frozen=True)
class Table:
    """Finite float64 rows that nobody else holds, so results built from them later stay true."""

    values: Floats | Sparse
    features: Features
    numbers: Indices | None  # each row's position in the user's X; None for a lone x
    precision: np.dtype[Any]

    def __len__(self) -> int:
        return int(self.values.shape[0])

    def take(self, rows: Indices) -> "Table":
        numbers = None if self.numbers is None else self.numbers[rows]
        return replace(self, values=self.values[rows], numbers=numbers)

    def dense(self, rows: Indices | slice) -> Floats:
        block = self.values[rows]
        return np.asarray(block.toarray() if sparse.issparse(block) else block)  # type: ignore[union-attr]

    def spans(self, length: int | None = None, cells: int = _BLOCK) -> Iterator[slice]:
        """Cut `length` rows of this width, by default the table's own, into blocks."""
        length = len(self) if length is None else length
        step = max(cells // self.features.count, 1)
        return (slice(start, min(start + step, length)) for start in range(0, length, step))

    def describe(self, row: int) -> str:
        return "x" if self.numbers is None else f"Row {self.numbers[row]}"


def read_table(X: object, names: Any = None) -> Table:
    """Check an array, DataFrame or sparse matrix of shape (rows, features), and copy it."""
    names = getattr(X, "columns", names)
    labels = None if names is None else tuple(names)
    if sparse.issparse(X):
        values, precision = _read_sparse(X)
    else:
        values, precision = read_numbers("X", X, labels)
    if values.ndim != 2:
        raise InputError(
            f"X must have shape (rows, features), not {values.shape}. "
            "Use X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row."
        )
    if 0 in values.shape:
        missing = "rows" if values.shape[0] == 0 else "features"
        raise InputError(f"X has no {missing} (its shape is {values.shape}). Pass at least one.")
    table = Table(values, Features(values.shape[1], labels), np.arange(values.shape[0]), precision)
    _require_finite(table)
    return table


def read_vector(name: str, given: object, features: Features) -> Floats:
    """Check one finite value per feature. A Series is aligned by name, if features have names."""
    keys = getattr(given, "keys", None)
    values, _ = read_numbers(name, given)
    if values.shape != (features.count,):
        raise InputError(
            f"{name} must have shape ({features.count},), one value per feature, "
            f"not {values.shape}."
        )
    if keys is not None and features.names is not None:
        values = features.align(name, list(keys()), values)
    if not np.isfinite(values).all():
        bad = int(np.argmin(np.isfinite(values)))
        raise InputError(f"{name} is {values[bad]} at {features.describe(bad)}; it must be finite.")
    return values


def lone_row(x: Floats, features: Features) -> Table:
    return Table(x[None], features, None, x.dtype)


def read_numbers(
    name: str, given: object, labels: tuple[Hashable, ...] | None = None
) -> tuple[Floats, np.dtype[Any]]:
    """Return a float64 copy of an array of real numbers, and the precision that it came in."""
    if isinstance(given, np.ma.MaskedArray):
        given = np.ma.filled(given.astype(float), np.nan)
    try:
        raw = np.asarray(given)
    except ValueError as error:
        raise InputError(f"{name} is ragged: give every row the same length.") from error
    if raw.dtype.kind not in "biuf":
        _require_real(name, np.asarray(given, dtype=object), labels)
    precision = raw.dtype if raw.dtype in (np.float16, np.float32) else np.dtype(float)
    return np.array(raw, dtype=float, order="C"), precision


def _read_sparse(X: Sparse) -> tuple[Sparse, np.dtype[Any]]:
    values = sparse.csr_array(X, copy=True)
    values.sum_duplicates()
    values.data, precision = read_numbers("X", values.data)
    return values, precision


def _require_real(name: str, cells: Any, labels: tuple[Hashable, ...] | None) -> None:
    for position, cell in np.ndenumerate(cells):
        if not isinstance(cell, Real | np.bool_):
            where = ""
            if len(position) == 2:
                column = Features(cells.shape[1], labels).describe(position[1])
                where = f" in row {position[0]}, {column}"
            raise InputError(
                f"{name} holds {cell!r:.60}{where}, which is not a real number. "
                "Encode it as one, or leave it out."
            )


def _require_finite(table: Table) -> None:
    stored = table.values.data if sparse.issparse(table.values) else table.values
    if np.isfinite(stored).all():
        return
    for span in table.spans():
        block = table.dense(span)
        for row, column in np.argwhere(~np.isfinite(block))[:1]:
            value = "NaN" if np.isnan(block[row, column]) else block[row, column]
            raise InputError(
                f"X holds {value} in row {span.start + row}, {table.features.describe(column)}. "
                "Fill in or drop the values that are not finite."
            )
