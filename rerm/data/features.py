"""Features by name or by position."""

import difflib
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any, final

import numpy as np

from rerm.data.layout import Column, Layout
from rerm.data.messages import abbreviate
from rerm.data.tensors import ImageLayout
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices, Mask


@final
@dataclass(frozen=True)
class Features:
    """How many features there are, and their names if they have any.

    With a `layout`, they are an encoding of X's columns, and `names` only labels them in messages
    and files. Users name columns, which the layout holds. With an `image`, the columns are pixels.
    """

    count: int
    names: tuple[Hashable, ...] | None = None
    layout: Layout | None = field(default=None, compare=False)
    image: ImageLayout | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.names is not None and len(self.names) != self.count:
            raise InputError(
                f"feature_names has {len(self.names)} names, but there are {self.count} features."
            )

    @cached_property
    def columns(self) -> "Features":
        """X's own columns, which are what users name and count."""
        if (layout := self.layout) is None:
            return self
        return Features(len(layout.columns), layout.names, image=self.image)

    def shaped(self, points: Any) -> Any:
        """Return points, which have X's columns, in the shape and layout of X's own rows."""
        return points if self.image is None else self.image.restored(points)

    @property
    def visible(self) -> int:
        return self.count if self.layout is None else self.layout.visible

    @cached_property
    def owners(self) -> Indices:
        """The column of each feature that a threat may move, and −1 for the others."""
        if self.layout is None:
            return np.arange(self.count)
        owners = np.full(self.count, -1)
        for at, column in enumerate(self.layout.columns):
            owners[column.start : column.stop] = at
            if column.other is not None:
                owners[column.other] = at
        owners[[self.layout.columns[at].start for at in self.layout.constants]] = -1
        return owners

    @cached_property
    def is_categorical(self) -> Mask:
        """Which columns are."""
        if self.layout is None:
            return np.zeros(self.count, dtype=bool)
        return np.array([column.levels is not None for column in self.layout.columns])

    @cached_property
    def is_indicator(self) -> Mask:
        """Which features stand for a level, known or not."""
        return np.asarray(self.spread(self.is_categorical, False))

    @cached_property
    def missing_indicators(self) -> tuple[Indices, Indices]:
        """The features that hold numbers which may be missing, and the indicator of each."""
        columns = () if self.layout is None else self.layout.columns
        pairs = [
            (c.start, c.missing) for c in columns if c.levels is None and c.missing is not None
        ]
        features, indicators = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
        return features, indicators

    def missing_cells(self, X: Floats) -> Mask:
        """Say which entries of a row, or of some rows, only stand in for a missing number."""
        (features, indicators), found = self.missing_indicators, np.zeros(X.shape, dtype=bool)
        found[..., features] = X[..., indicators] == 1
        return found

    def spread(self, by_column: Any, hidden: Any) -> Any:
        """Give each feature its column's value, or `hidden` if no threat can move it."""
        return by_column if self.layout is None else np.append(by_column, hidden)[self.owners]

    def span(self, column: int) -> Indices:
        """Return the visible features of a column."""
        own = self._column(column)
        return np.arange(own.start, own.stop)

    def is_label(self, key: object) -> bool:
        """Say whether a key is a name that cannot be taken for a position."""
        try:
            return not isinstance(key, Integral | np.bool_) and key in self._lookup
        except TypeError:  # it is not hashable
            return False

    def is_level_key(self, key: object) -> bool:
        """Say whether a key can only mean a column and one of its levels."""
        is_pair = isinstance(key, tuple) and len(key) == 2 and not self.columns.is_label(key)
        return is_pair and not any(isinstance(name, tuple) for name in self.columns.names or ())

    def level(self, owner: str, column: int, level: Hashable) -> int:
        """Return the indicator of one level of a column."""
        own, name = self._column(column), self.columns.describe(column)
        if own.levels is None:
            raise InputError(
                f"{owner} names the level {level!r}, but {name} holds numbers. "
                "Put several columns in a list."
            )
        if level not in own.levels:
            raise InputError(
                f"{owner} names {level!r}, which is not a level that the model knows for {name}. "
                + suggestion(level, own.levels)
            )
        return own.start + own.levels.index(level)

    def describe(self, position: int) -> str:
        if self.layout is not None and position < self.visible:
            column = next(j for j, own in enumerate(self.layout.columns) if position < own.stop)
            own, name = self.layout.columns[column], self.columns.describe(column)
            level = None if own.levels is None else own.levels[position - own.start]
            return name if own.levels is None else f"level {level!r} of {name}"
        return f"feature {position}" if self.names is None else f"feature {self.names[position]!r}"

    def positions(self, owner: str, keys: Iterable[Hashable]) -> Indices:
        """Return the positions that `keys` stand for. `owner` is named in errors."""
        return np.array([self._position(owner, key) for key in keys], dtype=np.intp)

    def align(
        self, owner: str, keys: Sequence[Hashable], values: Floats, default: float | None = None
    ) -> Floats:
        """Put `values` in column order. Features that `keys` leave out get `default`."""
        if len(keys) == self.count and set(keys) == self._lookup.keys():
            # One value under every column label can only be meant by label, even for integers.
            positions = np.array([self._by_name(owner, key) for key in keys])
        else:
            positions = self.positions(owner, keys)
        uses = np.bincount(positions, minlength=self.count)
        if uses.max() > 1:
            raise InputError(f"{owner} has two values for {self.describe(int(uses.argmax()))}.")
        if default is None and uses.min() == 0:
            missing = self.describe(int(uses.argmin()))
            raise InputError(f"{owner} has no value for {missing}. Give one for every feature.")
        aligned = np.full(self.count, np.nan if default is None else default, dtype=float)
        aligned[positions] = values
        return aligned

    def require_same(self, other: "Features", owner: str) -> None:
        """Refuse an X with features `other`, unless they are the ones that `owner` has."""
        if other.count != self.count:
            raise InputError(
                f"X has {other.count} features, but {owner} has {self.count}. "
                f"Pass the columns that {owner} was made for, and no others."
            )
        if self.names is None or other.names is None or self.names == other.names:
            return
        at = next(j for j in range(self.count) if self.names[j] != other.names[j])
        reordered = set(self.names) == set(other.names)
        raise InputError(
            f"Column {at} of X is {other.names[at]!r}, where {owner} has {self.names[at]!r}. "
            + ("The columns are in another order. " if reordered else "")
            + f"Pass them as {owner} has them: {abbreviate(self.names)}."
        )

    def _column(self, column: int) -> Column:
        return Column(column) if self.layout is None else self.layout.columns[column]

    @cached_property
    def _lookup(self) -> dict[Hashable, int]:
        return {name: position for position, name in enumerate(self.names or ())}

    @cached_property
    def _uses(self) -> Counter[Hashable]:
        return Counter(self.names or ())

    def _position(self, owner: str, key: Hashable) -> int:
        if not isinstance(key, Integral):
            return self._by_name(owner, key)
        if not -self.count <= int(key) < self.count:
            raise InputError(
                f"{owner} names position {key}, but there are {self.count} features, "
                f"at positions 0 to {self.count - 1}."
            )
        position = int(key) % self.count
        label = None if self.names is None else self.names[position]
        mislabelled = isinstance(label, Integral) and int(key) >= 0 and int(label) != position
        if mislabelled or self._lookup.get(key, position) != position:
            raise InputError(
                f"{owner} names {key}. An integer is a position, but the columns have integer "
                f"labels, and the one at position {key} is {label!r}. Give the columns text "
                "names, or pass X.to_numpy() to go by position."
            )
        return position

    def _by_name(self, owner: str, key: Hashable) -> int:
        if self.names is None:
            raise InputError(
                f"{owner} names feature {key!r}, but the features have no names. "
                "Pass a DataFrame, or give positions."
            )
        if self._uses[key] > 1:
            raise InputError(f"{owner} names {key!r}, which several columns share. Rename them.")
        if key not in self._lookup:
            hint = suggestion(key, self.names)
            raise InputError(f"{owner} names an unknown feature, {key!r}. {hint}")
        return self._lookup[key]


def suggestion(mistyped: object, known: Sequence[object]) -> str:
    """Return a sentence with the known names that are nearest to a mistyped one."""
    by_text = {str(name).lower(): name for name in known}
    close = difflib.get_close_matches(str(mistyped).lower(), by_text, 3)
    nearest = " or ".join(repr(by_text[text]) for text in close)
    return f"Did you mean {nearest}?" if close else f"Use {abbreviate(known)}."
