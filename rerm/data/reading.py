"""Checking the arrays that a user passes."""

import math
from collections.abc import Hashable
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rerm.data.containers import columns_of
from rerm.data.features import Features
from rerm.data.row_order import RowOrder, index_of
from rerm.data.storage import Storage
from rerm.data.table import Table
from rerm.data.tensors import Shape, flat_rows, flat_values
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Sparse
from rerm.runtime.cluster import computed


def read_table(X: object, names: Any = None, first: int = 0, shape: Shape | None = None) -> Table:
    """Check an array, DataFrame or sparse matrix of shape (rows, features), or a stack of images.

    `first` is the number of its first row, if it is one block of the user's X. `shape` is that of
    the images that the model takes, if it knows it.
    """
    rows, image = flat_rows(X, shape)
    return read_stored(rows, names, first)[0].with_image(image)


def read_stored(
    given: object, names: Any = None, first: int = 0, direction: Floats | None = None
) -> tuple[Table, Any]:
    """Return a table of flat rows, and X in its own container. A Dask collection is computed.

    See `Storage.of_user` for `direction`.
    """
    X = computed("X", given)
    names = getattr(X, "column_names", getattr(X, "columns", names))  # the first is Arrow's
    labels = None if names is None else tuple(names)
    values = as_csr(X) if sparse.issparse(X) else _as_array("X", X, labels)
    require_matrix(values.shape)
    numbers = np.arange(first, first + values.shape[0])
    features = Features(values.shape[1], labels)
    types = {values.dtype, *_column_types(X)}
    precision = coarsest(*map(precision_of, types))
    largest = min((np.iinfo(kind).max for kind in types if kind.kind in "iu"), default=math.inf)
    order = RowOrder.of(given, index_of(X))
    storage = Storage.of_user(values, direction)
    table = Table(storage, features, numbers, precision, None, largest, order)
    if not np.isfinite(table.storage.extremes).all():
        raise _not_finite(table, first)
    return table, X


def as_column(name: str, values: NDArray[Any], rows: int, entry: str) -> NDArray[Any]:
    """Check that there is one `entry`, such as a label, for each row, and return them flat."""
    if values.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"{name} must have shape ({rows},), one {entry} per row of X, not {values.shape}."
        )
    return values.ravel()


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
    if values.ndim > 1 and features.image is not None:
        values = flat_values(name, values, features.image)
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


def read_numbers(
    name: str, given: object, labels: tuple[Hashable, ...] | None = None
) -> tuple[Floats, np.dtype[Any]]:
    """Return a float64 copy of an array of real numbers, and the precision that it came in."""
    raw = _as_array(name, computed(name, given), labels)
    return np.array(raw, dtype=float, order="C"), precision_of(raw.dtype)


def _as_array(name: str, given: Any, labels: tuple[Hashable, ...] | None) -> NDArray[Any]:
    """Return an array of a real type, which is no copy if `given` is one already."""
    if isinstance(given, np.ma.MaskedArray):
        kind = np.result_type(given.dtype, np.float16) if np.ma.is_masked(given) else None
        given = given.data if kind is None else np.ma.filled(given.astype(kind), np.nan)
    if hasattr(given, "column_names") and any(column.null_count for column in given.columns):
        given = np.column_stack([column for column, _ in columns_of(given)])  # keeps Arrow's nulls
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


def as_csr(X: Sparse) -> Sparse:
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
    """Refuse duplicate entries whose sum overflows their own type, as a model's floats do not."""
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
    """Return the types of a frame's columns, which a ColumnTransformer hands on as they are."""
    if index_of(X) is not None:  # pandas lets two columns have one name, and narwhals does not
        X = X.set_axis(range(X.shape[1]), axis=1)
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return set()
    # One column stands for each numeric type. A sparse or categorical one may hold any type.
    names = {kind if kind.is_numeric() else (name,): name for name, kind in frame.schema.items()}
    first = frame.head(1)
    return {first.get_column(name).to_numpy().dtype for name in names.values()}


def coarsest(*precisions: np.dtype[Any]) -> np.dtype[Any]:
    return min(precisions, key=lambda precision: precision.itemsize)


def precision_of(kind: np.dtype[Any]) -> np.dtype[Any]:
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
        zero_or_nan = [(0 * table.block(span)).sum(axis=1) for span in table.stored_blocks()]
        row = int(np.isnan(np.concatenate(zero_or_nan)).argmax())
        x = table.dense(np.array([row]))[0]
    column = int(np.isfinite(x).argmin())
    return InputError(
        f"X holds {'NaN' if np.isnan(x[column]) else x[column]} in row {first + row}, "
        f"{table.features.describe(column)}. Fill in or drop the values that are not finite."
    )
