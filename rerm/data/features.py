"""Features by name or by position."""

import difflib
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import final

import numpy as np

from rerm.data.layout import Layout
from rerm.data.messages import abbreviate
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices


@final
@dataclass(frozen=True)
class Features:
    """How many features there are, and their names if they have any.

    With a `layout`, they are an encoding of X's columns, and `names` only labels them in messages
    and files. Users name columns, which the layout holds.
    """

    count: int
    names: tuple[Hashable, ...] | None = None
    layout: Layout | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.names is not None and len(self.names) != self.count:
            raise InputError(
                f"feature_names has {len(self.names)} names, but there are {self.count} features."
            )

    def describe(self, position: int) -> str:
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
        aligned = np.full(self.count, np.nan if default is None else default)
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
            close = difflib.get_close_matches(str(key), [str(name) for name in self.names], 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Use {abbreviate(self.names)}."
            raise InputError(f"{owner} names an unknown feature, {key!r}. {hint}")
        return self._lookup[key]
