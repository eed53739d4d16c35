"""Taking rows of X, and changing their cells, without leaving X's own kind of container.

That is a pandas or polars frame, an Arrow table, an array or a sparse matrix. pandas is used
directly, since its columns may share a name, which narwhals does not allow.
"""

import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from rerm.errors import InputError
from rerm.numerics.arrays import Indices, Mask

# For some columns, the rows to change and their new cells: floats, or else objects.
Edits: TypeAlias = Mapping[int, tuple[Indices, NDArray[Any]]]


def names_of(X: Any) -> tuple[Hashable, ...] | None:
    names = getattr(X, "column_names", getattr(X, "columns", None))  # the first is Arrow's
    return None if names is None else tuple(names)


def as_container(name: str, given: Any) -> Any:
    """Return a frame or a sparse matrix as it is, and anything else as an array."""
    if hasattr(given, "collect") and not hasattr(given, "shape"):
        raise InputError(f"{name} is a lazy {type(given).__name__}. Pass {name}.collect().")
    if names_of(given) is not None or sparse.issparse(given):
        return given
    if np.ma.is_masked(given):
        kind = np.result_type(given.dtype, np.float16) if given.dtype.kind in "biuf" else object
        return np.ma.filled(given.astype(kind), np.nan)
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise InputError(f"{name} is ragged: give every row the same length.") from error
    # NumPy turns the numbers in a list into text, if there is text beside them.
    return np.asarray(given, dtype=object) if array.dtype.kind == "U" else array


def columns_of(X: Any) -> Iterator[tuple[NDArray[Any], bool]]:
    """Yield each column of a dense container, and whether it has a category type."""
    if isinstance(X, np.ndarray):
        yield from ((column, False) for column in X.T)
    elif isinstance(X, pd.DataFrame):
        for _, column in X.items():
            yield np.asarray(column), isinstance(column.dtype, pd.CategoricalDtype)
    else:
        for series in nw.from_native(X, eager_only=True).iter_columns():
            if _is_category(series.dtype):  # Arrow's `to_numpy` would give a missing cell a level
                yield np.array(series.to_list(), dtype=object), True
            else:
                yield series.to_numpy(), False


def take_rows(X: Any, rows: Indices) -> Any:
    """Return a copy of some rows, in X's own types."""
    if sparse.issparse(X):
        return (X if X.format == "csc" else X.tocsr())[rows]
    if isinstance(X, pd.DataFrame):
        return X.iloc[rows].copy()
    if names_of(X) is None:
        return np.asarray(X)[rows]
    return nw.from_native(X, eager_only=True)[rows].to_native()


def stack_rows(parts: Sequence[Any]) -> Any:
    """Join blocks of a Dask collection, or other pandas frames, arrays or sparse matrices."""
    if isinstance(parts[0], pd.DataFrame):
        return pd.concat(parts)
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def with_cells(X: Any, rows: Indices, edits: Edits) -> Any:
    """Return some rows of a dense X with new cells. A column keeps its type if that holds them."""
    taken = take_rows(X, rows)
    if isinstance(taken, np.ndarray):
        fits = all(_holds(taken.dtype, cells) for _, cells in edits.values())
        kinds = (cells.dtype for _, cells in edits.values())
        taken = taken if fits else taken.astype(np.result_type(float, *kinds))
        for column, (at, cells) in edits.items():
            taken[at, column] = cells
        return taken
    if isinstance(taken, pd.DataFrame):
        for column, edit in edits.items():
            taken.isetitem(column, _edited_in_pandas(taken.iloc[:, column], *edit))
        return taken
    frame = nw.from_native(taken, eager_only=True)
    edited = (_edited_in_narwhals(frame[:, column], *edit) for column, edit in edits.items())
    return frame.with_columns(*edited).to_native() if edits else taken


def with_missing_rows(X: Any, is_missing: Mask) -> Any:
    """Return a dense X in which some rows have only missing cells."""
    if isinstance(X, np.ndarray):
        return np.where(is_missing[:, None], np.nan, X.astype(object))
    if isinstance(X, pd.DataFrame):
        positions = np.flatnonzero(~is_missing)
        kept = X.iloc[positions].set_axis(positions).reindex(range(len(X)))
        return kept.set_axis(X.index)
    frame = nw.from_native(X, eager_only=True)
    is_kept = nw.new_series("kept", ~is_missing, backend=frame.implementation)
    kept = (nw.when(is_kept).then(column).alias(column.name) for column in frame.iter_columns())
    return frame.select(*kept).to_native()


def _holds(kind: np.dtype[Any], cells: NDArray[Any]) -> bool:
    with warnings.catch_warnings(action="ignore"), suppress(TypeError, ValueError):
        return bool((cells.astype(kind) == cells).all())
    return False


def _edited_in_pandas(column: Any, at: Indices, cells: NDArray[Any]) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):
        unseen = [cell for cell in dict.fromkeys(cells) if cell not in column.cat.categories]
        edited = column.cat.add_categories(unseen).array.copy()
        edited[at] = cells
        return pd.Series(edited, column.index)
    is_numeric = cells.dtype != object and pd.api.types.is_numeric_dtype(column)
    values = column.to_numpy(float if is_numeric else object, copy=True)
    values[at] = cells
    edited = pd.Series(values, column.index, values.dtype)
    with warnings.catch_warnings(action="ignore"), suppress(TypeError, ValueError, OverflowError):
        if ((narrowed := edited.astype(column.dtype)).to_numpy(object)[at] == cells).all():
            return narrowed
    return edited


def _edited_in_narwhals(column: Any, at: Indices, cells: NDArray[Any]) -> Any:
    if column.dtype == nw.String and all(isinstance(cell, str) for cell in cells):
        return column.scatter(at.tolist(), cells.tolist())  # Arrow has several types of text
    values = np.array(column.to_list(), dtype=object)
    values[at] = cells
    kind, present = column.dtype, values[~pd.isna(values)]
    if cells.dtype != object:
        fits = kind.is_numeric() and _holds(column.drop_nulls().to_numpy().dtype, cells)
        numbers = [None if value is None else float(value) for value in values]
        edited = nw.new_series(column.name, numbers, nw.Float64, backend=column.implementation)
        return edited.cast(kind) if fits else edited
    edited = nw.new_series(column.name, values.tolist(), backend=column.implementation)
    is_unseen = kind == nw.Enum and not set(present) <= set(kind.categories)
    return edited.cast(kind) if _is_category(kind) and not is_unseen else edited


def _is_category(kind: Any) -> bool:
    return bool(kind in (nw.Categorical, nw.Enum))
