"""Finding a file's columns by name or by position."""

import difflib
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import final

from rerm.data.messages import abbreviate
from rerm.errors import FormatError, InputError
from rerm.formats.data.spelling import fold, quote, tidy


@final
@dataclass(frozen=True)
class Columns:
    """The columns of `owner`, to be found by name or by position."""

    owner: str
    count: int
    names: tuple[str, ...] | None
    padding: tuple[int, ...] = ()

    @cached_property
    def used(self) -> list[int]:
        return sorted(set(range(self.count)) - set(self.padding))

    def name(self, position: int) -> str:
        return "" if self.names is None else self.names[position]

    def describe(self, position: int) -> str:
        name = self.name(position)
        return f"column {quote(name)}" if name else f"column {position} (counting from 0)"

    def key(self, position: int) -> str:
        """Return what to type to name this column."""
        return shlex.quote(self.name(position) or str(position))

    def named(self, name: str) -> int | None:
        """Return the column of this name or, failing that, of this name in another style."""
        alike = self._by_folded_name.get(_fold_name(name), [])
        found = [j for j in alike if self.name(j) == tidy(name)] or alike
        if len(found) > 1:
            raise FormatError(
                f"{self.owner} has {len(found)} columns named {quote(name)}, at positions "
                f"{abbreviate(found)} counting from 0. Give them different names."
            )
        return found[0] if found else None

    def find(self, flag: str, key: str) -> int:
        """Return the column that a name, a position, "first" or "last" stands for."""
        if (position := self.named(key)) is not None:
            return position
        number = {"first": "0", "last": "-1"}.get(fold(key), key.strip())
        if not re.fullmatch(r"-?[0-9]{1,18}", number):
            raise InputError(f"{flag} names {quote(key)}, {self._absence(key)}")
        if not -len(self.used) <= int(number) < len(self.used) + len(self.padding):
            raise InputError(
                f"{flag} names position {number}, but {self.owner} has {len(self.used)} columns, "
                "and positions count from 0."
            )
        return self.used[int(number)] if int(number) < 0 or number != key.strip() else int(number)

    def find_all(self, flag: str, lists: Iterable[str]) -> list[int]:
        """Find the columns in lists such as "age,income". A name may itself hold a comma."""
        split = ([text] if self.named(text) is not None else text.split(",") for text in lists)
        return [self.find(flag, key) for keys in split for key in keys]

    def match(self, features: Sequence[Hashable]) -> list[int]:
        """Return a column for each of a model's features, and no column for two."""
        found = [self.named(str(name)) for name in features]
        owners = {j: name for name, j in zip(features, found, strict=True) if j is not None}
        if len(owners) < len(features):
            missing = list(Counter(features) - Counter(owners.values()))
            raise FormatError(
                f"{self.owner} has no column for the model's features {abbreviate(missing)}; it "
                f"has {abbreviate(self.names or (), 12)}. Name the columns as the model does or, "
                "if the header is further down, pass --skip-lines."
            )
        return list(owners)

    @cached_property
    def _by_folded_name(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, name in enumerate(self.names or ()):
            if name:
                positions[_fold_name(name)].append(position)
        return positions

    def _absence(self, key: str) -> str:
        if self.names is None:
            return f"but {self.owner} has no column names. Give a position from 0, first or last."
        close = difflib.get_close_matches(key, self.names, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has {abbreviate(self.names, 12)}."
        return f"but {self.owner} has no such column. {hint}"


def _fold_name(name: str) -> str:
    """Return a key that "Loan Amount" shares with "loan_amount" and "# loan amount"."""
    return fold(name.replace("_", " ")).removeprefix("# ") or name
