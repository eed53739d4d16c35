"""Finding a file's columns by name or position, and choosing its label and features."""

import difflib
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, final

import numpy as np

from rerm.data.features import Features
from rerm.data.messages import abbreviate
from rerm.errors import FormatError, InputError
from rerm.formats.data.cells import fold, quote, tidy
from rerm.formats.data.dataset import ReadOptions
from rerm.numerics.arrays import Floats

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


class FeatureColumns(NamedTuple):
    """The columns that were chosen as features, in the model's order."""

    positions: list[int]
    names: tuple[Hashable, ...] | None
    notes: list[str]
    by_name: bool


def choose_label(columns: FileColumns, options: ReadOptions, wanted: Features | None) -> int:
    """Return the column that --label names, or else the only one that the model leaves over."""
    if options.label is not None:
        return columns.find("--label", options.label)
    if wanted is not None and wanted.names is not None and columns.names is not None:
        taken = {*columns.match(wanted.names), *columns.find_all("--ignore", options.ignore)}
        taken |= columns.set_aside(options)
        rest = [j for j in columns.used if j not in taken and not columns.is_named_as_id(j)]
        if len(rest) == 1:
            return rest[0]
    example = "last" if columns.names is None else columns.key(columns.used[-1])
    raise InputError(f"Say which column of {columns.path} is the label, as in --label {example}.")


def choose_features(
    columns: FileColumns, label: int | None, options: ReadOptions, wanted: Features | None
) -> FeatureColumns:
    """Choose by the model's names if both sides have names, and otherwise in the file's order."""
    taken = {label, *columns.find_all("--ignore", options.ignore)}
    free = [j for j in columns.used if j not in taken]
    names = None if wanted is None else wanted.names
    if names is not None and columns.names is not None:
        return _choose_by_name(columns, free, names, columns.set_aside(options))
    kept = columns.find_all("--keep", options.keep)
    kept += columns.find_all("--categorical", options.categorical)
    aside = columns.set_aside(options).difference(kept)
    free = [j for j in free if j not in aside]
    ids = [j for j in free if j not in kept and columns.is_named_as_id(j)]
    positions = [j for j in free if j not in ids]
    notes = [
        f"Left out {columns.describe(j)} as an id. For a feature, pass --keep {columns.key(j)}."
        for j in ids
    ]
    require_count(columns, len(positions), wanted, notes)
    if wanted is not None and (names is None) != (columns.names is None):
        nameless = "the model" if names is None else columns.path
        notes.append(f"Matched columns to weights by position, since {nameless} has no names.")
    return FeatureColumns(positions, names or _names_of(columns, positions), notes, by_name=False)


def _choose_by_name(
    columns: FileColumns, free: list[int], names: tuple[Hashable, ...], aside: set[int]
) -> FeatureColumns:
    positions, unused = columns.match(names), set(free)
    for name, position in zip(names, positions, strict=True):
        if position not in unused:
            raise InputError(
                f"The model's feature {quote(name)} needs {columns.describe(position)} of "
                f"{columns.path}, which is the label or is ignored. Check --label and --ignore."
            )
        unused.remove(position)
    unused -= aside
    spare = abbreviate([columns.name(j) or j for j in sorted(unused)])
    notes = [f"Left out the columns that the model does not use: {spare}."] if unused else []
    return FeatureColumns(positions, names, notes, by_name=True)


def _names_of(columns: FileColumns, positions: list[int]) -> tuple[str, ...] | None:
    if columns.names is None:
        return None
    for j in positions:
        if not columns.names[j]:
            raise FormatError(
                f"{columns.path}, {columns.describe(j)}: the header gives it no name. "
                f"Name it, or leave it out with --ignore {j}."
            )
        columns.named(columns.names[j])  # raises if another column has the same name
    return tuple(columns.names[j] for j in positions)


def require_count(
    columns: FileColumns, count: int, wanted: Features | None, notes: Sequence[str] = ()
) -> None:
    """Refuse a number of feature columns that is 0, or is not the model's."""
    if not count:
        fault = "has no column left for a feature. Check --delimiter, --label and --ignore."
    elif wanted is not None and count != wanted.count:
        fault = f"has {count} feature columns, but the model has {wanted.count}. " + (
            "Leave out the others, such as an id, with --ignore."
            if count > wanted.count
            else "Pass the columns that it was fitted on, and the label."
        )
    else:
        return
    raise FormatError(" ".join([columns.path, fault, *notes]))


def require_no_id(
    columns: FileColumns, chosen: FeatureColumns, values: Floats, options: ReadOptions
) -> None:
    """Refuse a first feature whose values could be an id, unless the model or --keep names it."""
    position, first = chosen.positions[0], values[:, 0]
    is_named = chosen.by_name or position in columns.find_all("--keep", options.keep)
    if is_named or (first != np.round(first)).any():
        return
    counts_up = len(first) >= 4 and first[0] in (0, 1) and (np.diff(first) == 1).all()
    if counts_up or len(np.unique(first)) == len(first) >= 20:
        key = columns.key(position)
        raise FormatError(
            f"{columns.path}, {columns.describe(position)}: every row has a whole number of its "
            f"own, as in an id. Pass --ignore {key} if it is one, or --keep {key} for a feature."
        )
