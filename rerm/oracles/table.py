"""The user's rows, checked once and then read in blocks."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, final

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rerm.cluster import RowOrder, brought_here
from rerm.cluster import index_of as index_of
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices, Matrix, Sparse
from rerm.oracles.features import Features
from rerm.oracles.storage import BLOCK, SMALL, Storage, spans_of


@final
@dataclass(frozen=True)
class Table:
    """Finite rows, which are read as float64.

    A large X is not copied, so whatever reads it after the user's call has returned must first
    `require_unchanged`.

    Attributes
    ----------
    precision
        The coarsest floating-point type of any column of X.
    largest_integer
        The greatest value that every integer column of X can hold, or inf if there is none.
    order
        What to check the labels, and other values that come one per row, against.
    """

    storage: Storage
    features: Features
    numbers: Indices | None  # each row's position in the user's X; None for a lone x
    precision: np.dtype[Any]
    picks: Indices | None = None  # each row's position in the storage, unless it is its own
    largest_integer: float = math.inf
    order: RowOrder = field(default_factory=RowOrder)

    def __len__(self) -> int:
        return self.storage.rows if self.picks is None else len(self.picks)

    @property
    def is_small(self) -> bool:
        """Whether a few dense copies do no harm."""
        return len(self) * self.features.count <= SMALL

    def take(self, rows: Indices) -> "Table":
        if not self.storage.is_borrowed:
            return self.copy(rows)
        picks = self.stored(rows)
        return replace(self, picks=picks, numbers=self._numbers(rows), order=RowOrder())

    def copy(self, rows: Indices) -> "Table":
        return replace(self.with_values(self.block(rows)), numbers=self._numbers(rows))

    def with_values(self, values: Matrix) -> "Table":
        return replace(self, storage=Storage(values), picks=None, order=RowOrder())

    def block(self, rows: Indices | slice) -> Matrix:
        """Return some rows, sparse if X is. Do not write to those of a slice."""
        return self.storage.read(self.stored(rows))

    def dense(self, rows: Indices | slice) -> Floats:
        block = self.block(rows)
        return np.asarray(block.toarray() if self.storage.is_sparse else block)

    def spans(self, length: int | None = None, cells: int = BLOCK) -> Iterator[slice]:
        """Cut `length` rows of this width, by default the table's own, into dense blocks."""
        return spans_of(len(self) if length is None else length, cells // self.features.count)

    def stored_spans(self, length: int | None = None) -> Iterator[slice]:
        """The same for `block`, which makes room for more rows if they are sparse."""
        return spans_of(len(self) if length is None else length, self.storage.block_rows)

    def times(self, columns: Floats) -> Floats:
        """Return `X @ columns`."""
        if self.picks is None:
            return self.storage.times(columns)
        return np.concatenate([self.block(span) @ columns for span in self.stored_spans()])

    def mixed(self, weights: Floats) -> Floats:
        """Return `weights @ X`."""
        return np.asarray(sum(weights[..., at] @ self.block(at) for at in self.stored_spans()))

    def probe_rows(self, most: int) -> Indices:
        """Return the sorted positions of rows on which to compare two computations.

        They are all the rows, if there are at most `most`. Otherwise they are a fixed sample of
        `most` rows, and also the rows that hold each feature's least and greatest value.
        """
        if len(self) <= most:
            return np.arange(len(self))
        sample = np.random.default_rng(0).choice(len(self), most, replace=False)
        own = self if self.picks is None else self.copy(np.arange(len(self)))
        return np.union1d(sample, own.storage.extreme_rows)

    def require_unchanged(self, rows: Indices | None = None) -> None:
        self.storage.require_unchanged(self.picks if rows is None else self.stored(rows))

    def describe(self, row: int) -> str:
        return "x" if self.numbers is None else f"Row {self.numbers[row]}"

    def _numbers(self, rows: Indices) -> Indices | None:
        return None if self.numbers is None else self.numbers[rows]

    def stored(self, rows: Any) -> Any:
        """Return where some rows are in the storage."""
        return rows if self.picks is None else self.picks[rows]


def read_table(X: object, names: Any = None, first: int = 0) -> Table:
    """Check an array, DataFrame or sparse matrix of shape (rows, features).

    `first` is the number of its first row, if it is one block of the user's X.
    """
    return read_stored(X, names, first)[0]


def read_stored(given: object, names: Any = None, first: int = 0) -> tuple[Table, Any]:
    """The same, and also return X as it is stored: computed, if it is a Dask collection."""
    X = brought_here("X", given)
    names = getattr(X, "column_names", getattr(X, "columns", names))  # the first is Arrow's
    labels = None if names is None else tuple(names)
    values = _as_csr(X) if sparse.issparse(X) else _as_array("X", X, labels)
    require_matrix(values.shape)
    numbers = np.arange(first, first + values.shape[0])
    features = Features(values.shape[1], labels)
    types = {values.dtype, *_column_types(X)}
    precision = min(map(_precision_of, types), key=lambda kind: kind.itemsize)
    largest = min((np.iinfo(kind).max for kind in types if kind.kind in "iu"), default=math.inf)
    order = RowOrder.of(given, index_of(X))
    table = Table(Storage.of_user(values), features, numbers, precision, None, largest, order)
    if not np.isfinite(table.storage.extremes).all():
        raise _not_finite(table, first)
    return table, X


def per_row(name: str, given: Any, rows: int | Table) -> tuple[Any, int]:
    """Return values that come one per row, checked against a table's order, and the row count."""
    if isinstance(rows, Table):
        return rows.order.fetch(name, given), len(rows)
    return brought_here(name, given), rows


def require_matrix(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise InputError(
            f"X must have shape (rows, features), not {shape}. "
            "Use X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row."
        )
    if 0 in shape:
        missing = "rows" if shape[0] == 0 else "features"
        raise InputError(f"X has no {missing} (its shape is {shape}). Pass at least one.")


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
    return Table(Storage(x[None]), features, None, x.dtype)


def read_numbers(
    name: str, given: object, labels: tuple[Hashable, ...] | None = None
) -> tuple[Floats, np.dtype[Any]]:
    """Return a float64 copy of an array of real numbers, and the precision that it came in."""
    raw = _as_array(name, brought_here(name, given), labels)
    return np.array(raw, dtype=float, order="C"), _precision_of(raw.dtype)


def _as_array(name: str, given: Any, labels: tuple[Hashable, ...] | None) -> NDArray[Any]:
    """Return an array of a real type, which is no copy if `given` is one already."""
    if isinstance(given, np.ma.MaskedArray):
        kind = np.result_type(given.dtype, np.float16) if np.ma.is_masked(given) else None
        given = given.data if kind is None else np.ma.filled(given.astype(kind), np.nan)
    kinds = set(given.dtypes) if hasattr(given, "columns") and hasattr(given, "iloc") else set()
    if len(kinds) > 1 and all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds):
        given = given.to_numpy(np.result_type(*kinds))  # else booleans would make it all objects
    try:
        raw = np.asarray(given)
    except ValueError as error:
        raise InputError(f"{name} is ragged: give every row the same length.") from error
    if raw.dtype.kind in "biuf":
        return raw
    _require_real(name, np.asarray(given, dtype=object), labels)
    return raw.astype(float)


def _as_csr(X: Sparse) -> Sparse:
    values = sparse.csr_array(X)
    if values.dtype.kind not in "biuf":
        raise InputError(f"X holds {values.dtype} values, which are not real numbers.")
    if not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    if values.nnz < X.nnz and values.dtype.kind != "f":
        _require_true_sums(X.tocoo(), values)
    return values


def _require_true_sums(entries: Any, summed: Sparse) -> None:
    """SciPy adds duplicates up in their own type, which may overflow. A model uses floats."""
    true = sparse.csr_array((entries.data.astype(float), (entries.row, entries.col)), entries.shape)
    rows, columns = (true != summed).nonzero()
    if len(rows):
        at = rows[0], columns[0]
        raise InputError(
            f"X has duplicate entries in row {at[0]}, column {at[1]}. They add up to {true[at]:g}, "
            f"but to {summed[at]} as {summed.dtype}. Build X with dtype=float, or call "
            "X.sum_duplicates() to keep the latter."
        )


def _column_types(X: Any) -> set[np.dtype[Any]]:
    """A ColumnTransformer hands on a float32 column as it is, even from among float64 ones."""
    if index_of(X) is not None:  # pandas lets two columns have one name, and narwhals does not
        X = X.set_axis(range(X.shape[1]), axis=1)
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return set()
    # One column stands for each numeric type. A sparse or categorical one may hold any type.
    names = {kind if kind.is_numeric() else (name,): name for name, kind in frame.schema.items()}
    first = frame.head(1)
    return {first.get_column(name).to_numpy().dtype for name in names.values()}


def _precision_of(kind: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"f{kind.itemsize}" if kind.kind == "f" and kind.itemsize < 8 else float)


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


def _not_finite(table: Table, first: int) -> InputError:
    with np.errstate(over="ignore", invalid="ignore"):
        # A product with zeros would do, but BLAS may skip those.
        spoilt = [(0 * table.block(span)).sum(axis=1) for span in table.stored_spans()]
        row = int(np.isnan(np.concatenate(spoilt)).argmax())
        x = table.dense(np.array([row]))[0]
    column = int(np.isfinite(x).argmin())
    return InputError(
        f"X holds {'NaN' if np.isnan(x[column]) else x[column]} in row {first + row}, "
        f"{table.features.describe(column)}. Fill in or drop the values that are not finite."
    )
