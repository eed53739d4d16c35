"""A row x, as a threat's function gets it when that needs the numbers."""

from collections.abc import Callable, Iterator
from typing import Any, final

import numpy as np

from rerm.data.column_index import ColumnIndex
from rerm.data.comparisons import COMPARISONS, Category, require_comparable
from rerm.data.features import Features
from rerm.errors import InputError
from rerm.numerics.arrays import Floats

POSITIONAL_INDEX = (
    "takes entries by position from a vector that was computed from whole columns. A categorical "
    "column takes up one entry for each level, so positions there are not X's columns. Select "
    "first and compute afterwards, as in cp.abs(z['age'] - x['age'])."
)
# Along the last axis, each entry of their results belongs to the same feature as in the argument.
_KEEPING_COLUMNS = {
    np.copy, np.clip, np.round, np.where, np.nan_to_num, np.zeros_like, np.ones_like, np.full_like,
    np.tile, np.repeat, np.vstack, np.broadcast_to, np.atleast_2d,
}  # fmt: skip
_UFUNCS = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal
_OPERATORS = dict(zip(_UFUNCS, COMPARISONS, strict=True))
# They compare their first two arguments. Other functions take text as an option.
_BY_ENTRY = {np.array_equal, np.array_equiv, np.isclose, np.allclose}
_COMPARING = {*_BY_ENTRY, np.isin, np.searchsorted, np.intersect1d, np.setdiff1d, np.setxor1d}


@final
class MissingCell(float):
    """The NaN of a missing cell, which knows the feature that it is the `source` of."""

    source: int


@final
class NamedArray(np.ndarray[Any, Any]):
    """An array whose last axis may be indexed by column, as long as it has a `column_index`.

    Attributes
    ----------
    is_encoded
        Whether it comes from a vector with categorical columns. With no `column_index`, it then
        has no positions that are sure to mean what the user thinks.
    category
        The categorical column that it was selected as, if any.
    source
        The features of x that it holds, if it is a part of a row with missing cells, unchanged.
    """

    column_index: ColumnIndex | None = None
    is_encoded = False
    category: Category | None = None
    source: Any = None

    def __array_finalize__(self, parent: Any) -> None:
        self.is_encoded = getattr(parent, "is_encoded", False)

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = np.asarray(result)
        if context is not None and context[0] in _OPERATORS:
            _require_comparable(context[1][:2], _OPERATORS[context[0]])
        if not plain.ndim:
            return plain[()]
        is_elementwise = context is not None and context[0].signature is None
        return self._like(plain, context[1] if is_elementwise else None)

    def __array_function__(
        self, function: Callable[..., Any], _: Any, args: Any, options: Any
    ) -> Any:
        if function in _COMPARING:
            operation = "__eq__" if function in _BY_ENTRY else "__contains__"
            _require_comparable([*args, *options.values()][:2], operation)
        result = function(*_plain(args), **{name: _plain(v) for name, v in options.items()})
        if type(result) is not np.ndarray or not result.ndim:
            return result
        return self._like(result, args if function in _KEEPING_COLUMNS else None)

    def copy(self, order: Any = "C") -> "NamedArray":
        copied = _named(np.asarray(self).copy(order), self.column_index, self.is_encoded)
        copied.category = self.category
        return copied

    def __getitem__(self, key: Any) -> Any:
        plain_key, index = self._translate(key)
        found = np.asarray(self)[plain_key]
        if isinstance(found, np.ndarray) and (self.is_encoded or index or self.source is not None):
            found = _named(found, index, index is not None and index.is_encoded)
            found.category = self._category(key)
        elif self.source is not None and np.isnan(found):
            found = MissingCell("nan")
        else:
            return found
        found.source = None if self.source is None else self.source[plain_key]
        return found

    def __setitem__(self, key: Any, value: Any) -> None:
        plain_key, _ = self._translate(key)
        if isinstance(value, str) and self.column_index is not None:  # x["purpose"] = "car"
            level, _ = self.column_index.select((key[-1] if isinstance(key, tuple) else key, value))
            value = (plain_key[-1] if self.ndim > 1 else plain_key) == level
        np.asarray(self)[plain_key] = value

    def __iter__(self) -> Iterator[Any]:
        by_column = self.ndim == 1 and self.column_index is not None and self.is_encoded
        keys = self.column_index.keys() if by_column and self.column_index else range(len(self))
        return (
            (self[key] for key in keys) if self.column_index is not None else iter(np.asarray(self))
        )

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __str__(self) -> str:
        return str(np.asarray(self))

    def _translate(self, key: Any) -> tuple[Any, ColumnIndex | None]:
        """Return the key for a plain array, and the index of the result."""
        is_mask = isinstance(key, np.ndarray) and key.dtype == bool and key.shape == self.shape
        if is_mask and (self.column_index is None or isinstance(key, NamedArray) or self.ndim > 1):
            return np.asarray(key), None  # as in x[x > 0]
        if self.column_index is None or self.ndim > 2:
            if self.is_encoded:
                raise InputError(f"It {POSITIONAL_INDEX}")
            return key, None
        if self.ndim == 1:
            return (key, self.column_index) if key is None else self.column_index.select(key)
        rows, *columns = key if isinstance(key, tuple) and key else (key,)
        if is_mask or not columns or any(item is None for item in (rows, *columns)):
            return key, None if columns else self.column_index
        entries, index = self.column_index.select(
            columns[0] if len(columns) == 1 else tuple(columns)
        )
        return (rows, entries), index

    def _category(self, key: Any) -> Category | None:
        if self.ndim == 2:
            key = key[1] if isinstance(key, tuple) and len(key) == 2 else None
        if self.column_index is None or self.ndim > 2 or key is None or isinstance(key, np.ndarray):
            return None
        return self.column_index.category(key)

    def _like(self, result: Any, operands: Any) -> "NamedArray":
        """Wrap a result. It keeps this index if it was computed entry by entry from `operands`."""
        is_kept = operands is not None and result.shape[-1:] == self.shape[-1:]
        others = (
            (getattr(operand, "column_index", None) for operand in operands if is_kept)
            if is_kept
            else ()
        )
        agrees = all(
            other == self.column_index for other in others if isinstance(other, ColumnIndex)
        )
        return _named(result, self.column_index if is_kept and agrees else None, self.is_encoded)


def _require_comparable(pair: Any, operation: str) -> None:
    for one, other in (pair, pair[::-1]):
        if isinstance(one, NamedArray):
            require_comparable(one, other, operation)


def _comparison(name: str) -> Callable[[NamedArray, Any], Any]:
    def compare(self: NamedArray, other: Any) -> Any:
        require_comparable(self, other, name)
        return getattr(np.ndarray, name)(self, other)

    return compare


for _name in (*COMPARISONS, "__contains__"):
    setattr(NamedArray, _name, _comparison(_name))


def named_row(row: Floats, features: Features) -> Floats:
    """Return a copy of the visible features of a row, with NaN for its missing numbers."""
    x = row[: features.visible].copy()
    if (index := ColumnIndex.of(features)) is None:
        return x
    named = _named(x, index, index.is_encoded)
    if (is_missing := features.missing_cells(row)[: len(x)]).any():
        x[is_missing] = np.nan
        named.source, named.flags.writeable = index.positions, False
    return named


def _named(values: Any, index: ColumnIndex | None, is_encoded: bool) -> NamedArray:
    named: NamedArray = values.view(NamedArray)
    named.column_index, named.is_encoded = index, is_encoded
    return named


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return np.asarray(value) if isinstance(value, NamedArray) else value
