"""Which of a file's columns is the label, and which are the features."""

import difflib
import re
import shlex
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np

from rerm.errors import FormatError, InputError
from rerm.formats.data.dataset import Hints
from rerm.formats.data.spelling import fold, quote, tidy
from rerm.numerics.arrays import Floats
from rerm.oracles.features import Features, abbreviate

_ID_ANYWHERE = re.compile(
    r"id|index|idx|uuid|row[ _.]?(id|names?|number)|unnamed: \d+(\.\d+)?", re.I
)
_ID_IN_FRONT = re.compile(r"(?i:|#|row|no\.?|nr\.?|key|level_0|.*[ _.-]id|id[ _.-].*)|.*[a-z]I[dD]")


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
        """Return the column of this name or, failing that, of this name in another case."""
        alike = self._by_folded_name.get(fold(name), [])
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

    @cached_property
    def _by_folded_name(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, name in enumerate(self.names or ()):
            if name:
                positions[fold(name)].append(position)
        return positions

    def _absence(self, key: str) -> str:
        if self.names is None:
            return f"but {self.owner} has no column names. Give a position from 0, first or last."
        close = difflib.get_close_matches(key, self.names, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has {abbreviate(self.names, 12)}."
        return f"but {self.owner} has no such column. {hint}"


@final
@dataclass(frozen=True)
class Choice:
    """The feature columns, in the model's order."""

    positions: list[int]
    names: tuple[Hashable, ...] | None
    notes: tuple[str, ...]


def choose_label(columns: Columns, hints: Hints, wanted: Features | None) -> int:
    if hints.label is not None:
        return columns.find("--label", hints.label)
    if wanted is not None and wanted.names is not None and columns.names is not None:
        taken = {*_match(columns, wanted.names), *columns.find_all("--ignore", hints.ignore)}
        rest = [j for j in columns.used if j not in taken and not _is_named_as_id(columns, j)]
        if len(rest) == 1:
            return rest[0]
    example = "last" if columns.names is None else columns.key(columns.used[-1])
    raise InputError(f"Say which column of {columns.owner} is the label, as in --label {example}.")


def choose_features(
    columns: Columns, label: int | None, hints: Hints, wanted: Features | None
) -> Choice:
    """Choose by the model's names if both sides have names, and otherwise in the file's order."""
    taken = {label, *columns.find_all("--ignore", hints.ignore)}
    free = [j for j in columns.used if j not in taken]
    if wanted is not None and wanted.names is not None and columns.names is not None:
        return _choose_by_name(columns, free, wanted.names)
    kept = columns.find_all("--keep", hints.keep)
    ids = [j for j in free if j not in kept and _is_named_as_id(columns, j)]
    positions = [j for j in free if j not in ids]
    notes = [
        f"Left out {columns.describe(j)} as an id. For a feature, pass --keep {columns.key(j)}."
        for j in ids
    ]
    _require_count(columns, positions, wanted, notes)
    if wanted is not None and (wanted.names is None) != (columns.names is None):
        nameless = "the model" if wanted.names is None else columns.owner
        notes.append(f"Matched columns to weights by position, since {nameless} has no names.")
    names = wanted.names if wanted is not None and wanted.names else _names_of(columns, positions)
    return Choice(positions, names, tuple(notes))


def require_no_id(columns: Columns, position: int, values: Floats, hints: Hints) -> None:
    """Stop at a first feature whose values could be an id, since its name has not told us."""
    if position in columns.find_all("--keep", hints.keep) or (values != np.round(values)).any():
        return
    counts_up = len(values) >= 4 and values[0] in (0, 1) and (np.diff(values) == 1).all()
    if counts_up or len(np.unique(values)) == len(values) >= 20:
        key = columns.key(position)
        raise FormatError(
            f"{columns.owner}, {columns.describe(position)}: every row has a whole number of its "
            f"own, as in an id. Pass --ignore {key} if it is one, or --keep {key} for a feature."
        )


def _is_named_as_id(columns: Columns, position: int) -> bool:
    if columns.names is None:
        return False
    name, in_front = columns.names[position], position == columns.used[0]
    return bool(_ID_ANYWHERE.fullmatch(name) or (in_front and _ID_IN_FRONT.fullmatch(name)))


def _match(columns: Columns, names: Sequence[Hashable]) -> list[int]:
    found = [columns.named(str(name)) for name in names]
    if missing := [name for name, position in zip(names, found, strict=True) if position is None]:
        raise FormatError(
            f"{columns.owner} has no column for the model's features {abbreviate(missing)}; it has "
            f"{abbreviate(columns.names or (), 12)}. Name the columns as the model does or, if "
            "the header is further down, pass --skip-lines."
        )
    return [position for position in found if position is not None]


def _choose_by_name(columns: Columns, free: list[int], names: tuple[Hashable, ...]) -> Choice:
    positions, unused = _match(columns, names), set(free)
    for name, position in zip(names, positions, strict=True):
        if position not in unused:
            raise InputError(
                f"The model's feature {quote(name)} needs {columns.describe(position)} of "
                f"{columns.owner}, which is the label, is ignored or serves another feature. "
                "Give each feature a column of its own."
            )
        unused.remove(position)
    spare = abbreviate([columns.name(j) or j for j in sorted(unused)])
    notes = (f"Left out the columns that the model does not use: {spare}.",) * bool(unused)
    return Choice(positions, names, notes)


def _require_count(
    columns: Columns, positions: list[int], wanted: Features | None, notes: list[str]
) -> None:
    if not positions:
        fault = "has no column left for a feature. Check --delimiter, --label and --ignore."
    elif wanted is not None and len(positions) != wanted.count:
        fault = f"has {len(positions)} feature columns, but the model has {wanted.count}. " + (
            "Leave out the others, such as an id, with --ignore."
            if len(positions) > wanted.count
            else "Pass the columns that it was fitted on, and the label."
        )
    else:
        return
    raise FormatError(" ".join([columns.owner, fault, *notes]))


def _names_of(columns: Columns, positions: list[int]) -> tuple[str, ...] | None:
    if columns.names is None:
        return None
    for j in positions:
        if not columns.names[j]:
            raise FormatError(
                f"{columns.owner}, {columns.describe(j)}: the header gives it no name. "
                f"Name it, or leave it out with --ignore {j}."
            )
        columns.named(columns.names[j])  # raises if another column has the same name
    return tuple(columns.names[j] for j in positions)
