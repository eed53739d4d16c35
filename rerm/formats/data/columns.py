"""Finding a file's columns by name or position."""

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
from rerm.formats.data.cells import fold, quote, tidy
from rerm.formats.data.dataset import ReadOptions

_ID_ANYWHERE = re.compile(
    r"id|index|idx|uuid|row[ _.]?(id|names?|number)|unnamed: \d+(\.\d+)?|__index_level_\d+__", re.I
)
_ID_IN_FRONT = re.compile(r"(?i:|#|row|no\.?|nr\.?|key|level_0|.*[ _.-]id|id[ _.-].*)|.*[a-z]I[dD]")


@final
@dataclass(frozen=True)
class FileColumns:
    """The columns of the file at `path`. Those in `padding` have no name and no values."""

    path: str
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
        """Return what to type after a flag to name this column."""
        return shlex.quote(self.name(position) or str(position))

    def ways_out(self, position: int) -> str:
        """Return the end of a message about a cell that is no number."""
        key = self.key(position)
        return (
            f"leave the column out with --ignore {key} or, if it holds categories, pass "
            f"--categorical {key}"
        )

    def is_named_as_id(self, position: int) -> bool:
        patterns = [_ID_ANYWHERE, _ID_IN_FRONT] if position == self.used[0] else [_ID_ANYWHERE]
        return self.names is not None and any(p.fullmatch(self.names[position]) for p in patterns)

    def named(self, name: str) -> int | None:
        """Return the column of this name or, failing that, of this name in another style."""
        alike = self._by_folded_name.get(_fold_name(name), [])
        found = [j for j in alike if self.name(j) == tidy(name)] or alike
        if len(found) > 1:
            raise FormatError(
                f"{self.path} has {len(found)} columns named {quote(name)}, at positions "
                f"{abbreviate(found)} counting from 0. Give them different names."
            )
        return found[0] if found else None

    def find(self, flag: str, key: str) -> int:
        """Return the column that a name, a position, "first" or "last" stands for."""
        if (position := self.named(key)) is not None:
            return position
        number = {"first": "0", "last": "-1"}.get(fold(key), key.strip())
        if not re.fullmatch(r"-?[0-9]{1,18}", number):
            raise InputError(f"{flag} names {quote(key)}, but {self.path} {self._absence(key)}")
        if not -len(self.used) <= int(number) < self.count:
            raise InputError(
                f"{flag} names position {number}, but {self.path} has {len(self.used)} columns, "
                "and positions count from 0."
            )
        return self.used[int(number)] if int(number) < 0 or number != key.strip() else int(number)

    def find_all(self, flag: str, lists: Iterable[str]) -> list[int]:
        """Find the columns in lists such as "age,income". A name may itself hold a comma."""
        split = ([text] if self.named(text) is not None else text.split(",") for text in lists)
        return [self.find(flag, key) for keys in split for key in keys]

    def row_data(self, entries: Iterable[str]) -> dict[str, list[int]]:
        """Find the columns for each parameter, from entries such as "effort" or "cap=low,high"."""
        found = {}
        for entry in entries:
            name, _, keys = entry.partition("=")
            pairs = [(name, keys)] if keys else [(key, key) for key in entry.split(",")]
            for name, keys in pairs:
                if not name.strip().isidentifier() or name.strip() in found:
                    raise InputError(
                        f"--row-data needs a parameter's name for each entry, and {quote(name)} "
                        "is none or comes twice. Give one, as in --row-data effort=COLUMN."
                    )
                found[name.strip()] = self.find_all("--row-data", [keys])
        return found

    def set_aside(self, options: ReadOptions) -> set[int]:
        """Return the columns that are row data, and so no features unless something says so."""
        return {j for positions in self.row_data(options.row_data).values() for j in positions}

    def match(self, features: Sequence[Hashable]) -> list[int]:
        """Return a column for each of a model's features, and no column for two."""
        found = [self.named(str(name)) for name in features]
        feature_at = {j: name for name, j in zip(features, found, strict=True) if j is not None}
        if len(feature_at) < len(features):
            missing = list(Counter(features) - Counter(feature_at.values()))
            raise FormatError(
                f"{self.path} has no column for the model's features {abbreviate(missing)}; it "
                f"has {abbreviate(self.names or (), 12)}. Name the columns as the model does or, "
                "if the header is further down, pass --skip-lines."
            )
        return list(feature_at)

    @cached_property
    def _by_folded_name(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, name in enumerate(self.names or ()):
            if name:
                positions[_fold_name(name)].append(position)
        return positions

    def _absence(self, key: str) -> str:
        if self.names is None:
            return "has no column names. Give a position from 0, first or last."
        close = difflib.get_close_matches(key, self.names, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has {abbreviate(self.names, 12)}."
        return f"has no such column. {hint}"


def _fold_name(name: str) -> str:
    """Return a key that "Loan Amount" shares with "loan_amount" and "# loan amount"."""
    return fold(name.replace("_", " ")).removeprefix("# ") or name
