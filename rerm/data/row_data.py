"""`row_data`: a value or a vector for each row, which threats may ask for by name."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
from pandas.api.types import is_numeric_dtype

from rerm.data.containers import names_of
from rerm.data.reading import read_numbers
from rerm.data.row_order import RowOrder, index_of
from rerm.errors import InputError
from rerm.numerics.arrays import Floats
from rerm.runtime.cluster import is_dask


def read_row_data(given: Any, rows: int, order: RowOrder) -> dict[str, Floats]:
    """Check each entry, and return them in the order of their names."""
    entries = entries_of(given)
    return {
        key: _read_entry(f"row_data[{key!r}]", entries[key], rows, order) for key in sorted(entries)
    }


def entries_of(given: Any) -> Mapping[str, Any]:
    """Return a dict as it is, or the columns of a frame or the fields of a structured array."""
    if given is None:
        return {}
    if (fields := getattr(getattr(given, "dtype", None), "names", None)) is not None:
        given = {name: given[name] for name in fields}
    elif (names := names_of(given)) is not None:
        # Columns that share a name, or the first level of one, make a vector.
        keys = [name[0] if isinstance(name, tuple) else name for name in names]
        given = {key: given[key] for key in keys}
    if not isinstance(given, Mapping):
        raise InputError(
            "row_data must be a dict from the names of a threat's parameters to one value for each "
            f'row, such as {{"effort": values}}, or a DataFrame, not a {type(given).__name__}.'
        )
    for key in given:
        if not (isinstance(key, str) and key.isidentifier()):
            raise InputError(
                f"row_data has the key {key!r:.60}, which cannot be the name of a parameter. "
                "Name each entry as the threat function names its parameter."
            )
    return given


def for_fold(given: Any, rows: int, index: Any) -> dict[str, Any]:
    """Cut the entries down to a fold of `rows` rows with the pandas `index`, or with none.

    Cross-validation splits a frame or an array as it does X, but hands a dict to each fold whole.
    Then only the labels of a pandas index can tell which of its values are the fold's.
    """
    entries = dict(entries_of(given))
    for key, values in entries.items():
        if is_dask(values) or not isinstance(values, Sized) or getattr(values, "ndim", 1) == 0:
            continue
        own = by_label(values, index)
        # A fold that draws its rows with replacement may be as long as the whole.
        is_whole = len(values) > rows or (own is not None and not index.is_unique)
        if own is not None and len(values) > rows:
            entries[key] = own
        elif is_whole:
            raise InputError(
                f"row_data[{key!r}] has {len(values):,} values for X's {rows:,} rows, and no index "
                "tells for certain which are theirs. scikit-learn does not split a dict in "
                f"cross-validation: pass row_data=pandas.DataFrame({{{key!r}: values}}), with "
                "X's index if it has one, which it splits like sample_weight. Outside it, pass an "
                "array with one value for each row."
            )
    return entries


def require_aligned(entries: Mapping[str, Any], X: Any, y: Any) -> None:
    """Refuse entries whose pandas labels suggest that they belong to other rows than X's.

    A pipeline's step may drop X's index or count its rows afresh, but leaves y as it is.
    Cross-validation cuts a frame by position, so if the whole had X's labels in another order, a
    fold's part of it has other labels than the fold.
    """
    known = [index for part in (X, y) if (index := _labels_of(part)) is not None]
    ours = next((index for index in known if not _is_count(index)), known[0] if known else None)
    for key, values in entries.items():
        theirs = _labels_of(values)
        if ours is None or theirs is None or len(ours) != len(theirs) or ours.equals(theirs):
            continue
        _require_same_order(f"row_data[{key!r}]", values, RowOrder(ours))
        if not (_is_count(theirs) or _are_unrelated(ours, theirs)):
            raise InputError(
                f"row_data[{key!r}] has other index labels than the rows, which it pairs with by "
                "position. In cross-validation, the whole may have X's index in another order. Put "
                "it in X's order with .loc[X.index], or use .set_axis(X.index) if its order is "
                "right."
            )


def fold_index(X: Any, y: Any) -> Any:
    """Return the pandas labels that the rows had before any split, if those are certain."""
    known = [index for part in (X, y) if (index := _labels_of(part)) is not None]
    if len(known) == 2:
        return known[0] if known[0].equals(known[1]) else None
    return known[0] if known and not _is_count(known[0]) else None


def by_label(values: Any, index: Any) -> Any:
    """Return the values that a pandas index names, or None unless each label names just one."""
    own = index_of(values)
    if index is None or own is None or not own.is_unique or not index.isin(own).all():
        return None
    return values.loc[index]


def _labels_of(part: Any) -> Any:
    return None if is_dask(part) else index_of(part)


def _is_count(index: Any) -> bool:
    return bool(np.array_equal(index, np.arange(len(index))))


def _are_unrelated(ours: Any, theirs: Any) -> bool:
    """Say whether only one index is of numbers, or `ours` lies beyond the positions `theirs`."""
    if is_numeric_dtype(ours) != is_numeric_dtype(theirs):
        return True
    return bool(theirs.dtype.kind in "iu" and ours.min() > theirs.max())


def _require_same_order(name: str, column: Any, order: RowOrder) -> None:
    if order.is_reordered(column):
        raise InputError(
            f"{name} has X's index in another order, and rows pair up by position. Put it in X's "
            "order with .loc[X.index], or pass .to_numpy() if its order is right."
        )


def _read_entry(name: str, given: Any, rows: int, order: RowOrder) -> Floats:
    _require_same_order(name, column := order.fetch(name, given), order)
    values, _ = read_numbers(name, column)
    if values.ndim not in (1, 2) or len(values) != rows or not values.size:
        raise InputError(
            f"{name} must have shape ({rows},) or ({rows}, length), a value or a vector for each "
            f"row of X, not {values.shape}. Write what all rows share into the threat itself."
        )
    for at in np.argwhere(~np.isfinite(values))[:1]:
        raise InputError(
            f"{name} is {values[tuple(at)]} in row {at[0]}. Give every row a finite value."
        )
    return values
