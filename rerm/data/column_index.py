"""What an index means on a vector of features, such as the z and x of a threat."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, final

import numpy as np

from rerm.data.comparisons import Category
from rerm.data.features import Features
from rerm.errors import InputError
from rerm.numerics.arrays import Indices

_OWNER = "An index"


@final
@dataclass(frozen=True)
class ColumnIndex:
    """Says that a vector holds the visible features of the `chosen` columns, or of all of them."""

    features: Features
    chosen: tuple[int, ...] | None = None

    @classmethod
    def of(cls, features: Features) -> "ColumnIndex | None":
        """Return None if an index can mean only what it does on a plain array."""
        return None if features.names is None and features.layout is None else cls(features)

    @cached_property
    def positions(self) -> Indices:
        """The feature that each entry of the vector holds."""
        if self.chosen is None:
            return np.arange(self.features.visible)
        return np.array([j for c in self.chosen for j in self.features.span(c)], dtype=np.intp)

    @cached_property
    def is_encoded(self) -> bool:
        """Whether it holds a categorical column, so that its entries are not its columns."""
        is_categorical = self.features.is_categorical
        return bool(is_categorical[slice(None) if self.chosen is None else [*self.chosen]].any())

    def keys(self) -> Iterator[int]:
        """Yield the position of each column."""
        return iter(range(len(self._columns)))

    def select(self, key: Any) -> tuple[Any, "ColumnIndex | None"]:
        """Return a key as NumPy would take it, and the index of what it selects, if it has one."""
        if self._is_name(key) or (self.is_encoded and isinstance(key, int | np.integer)):
            return self._entries(key), None
        if isinstance(key, Iterable) and not isinstance(key, tuple | Mapping):
            is_numeric = isinstance(key, np.ndarray) and key.dtype.kind in "biuf"
            if not is_numeric and any(map(self._is_name, keys := list(key))):
                if isinstance(key, Set) and not hasattr(key, "mapping"):
                    raise InputError(f"A set of names has no order. Index by the list {keys}.")
                return self._several(keys)
        if not self.is_encoded:
            return key, None
        places = np.arange(len(self._columns))[key]
        if places.ndim != 1:
            raise InputError(
                f"X has categorical columns, so {key!r} is ambiguous. Index by a column, by a "
                "list or a slice of columns, or by a column and a level."
            )
        return self._several(places.tolist())

    def category(self, key: Any) -> Category | None:
        """Return the categorical column that a key selects, if it selects just that, as a whole."""
        if not self.is_encoded or (layout := self.features.layout) is None:
            return None
        keys = key if isinstance(key, list) else [key]
        owners = np.unique(self.features.owners[self.positions[self.select(key)[0]]])
        if len(owners) != 1 or any(map(self.features.is_level_key, keys)):
            return None
        column = int(owners[0])
        name = column if layout.names is None else layout.names[column]
        return Category(name, levels) if (levels := layout.columns[column].levels) else None

    @property
    def _columns(self) -> range | tuple[int, ...]:
        return range(self.features.columns.count) if self.chosen is None else self.chosen

    def _is_name(self, key: object) -> bool:
        """Say whether a key is a column's name, or a column and a level, or a mistake for one."""
        if isinstance(key, tuple) and len(key) == 2:
            is_position = self.is_encoded and isinstance(key[0], int | np.integer)
            if is_position or self._is_name(key[0]):
                return True
        return isinstance(key, str) or self.features.columns.is_label(key)

    def _several(self, keys: list[Hashable]) -> tuple[Indices, "ColumnIndex | None"]:
        if any(map(self.features.is_level_key, keys)):
            return np.hstack([self._entries(key) for key in keys]), None
        part = replace(self, chosen=tuple(map(self._column, keys)))
        return self._places(part.positions), part

    def _entries(self, key: Any) -> Any:
        """Return the entry of a number or a level, or the entries of a categorical column."""
        if self.features.is_level_key(key):
            column, level = self._column(key[0]), key[1]
            levels = level if isinstance(level, list) else [level]
            found = self._places([self.features.level(_OWNER, column, each) for each in levels])
            return found if isinstance(level, list) else int(found[0])
        if not len(span := self.features.span(column := self._column(key))):
            raise InputError(
                f"The model knows no levels of {self.features.columns.describe(column)}, so it "
                "cannot move, and a threat cannot read it. Pass what it needs in row_data."
            )
        found = self._places(span)
        return found if self.features.is_categorical[column] else int(found[0])

    def _column(self, key: Any) -> int:
        if self.chosen is not None and isinstance(key, int | np.integer):
            return self.chosen[key]
        return int(self.features.columns.positions(_OWNER, [key])[0])

    def _places(self, features: Iterable[int]) -> Indices:
        """Return where some features are in the vector."""
        if self.chosen is None:
            return np.array([*features], dtype=np.intp)
        places = {feature: at for at, feature in enumerate(self.positions.tolist())}
        try:
            return np.array([places[feature] for feature in features], dtype=np.intp)
        except KeyError as error:
            absent = self.features.describe(error.args[0])
            raise InputError(f"{absent} is not among the columns that were selected.") from None
