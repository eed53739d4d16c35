"""Which of a file's columns is the label, and which are the features."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import final

import numpy as np

from rerm.data.features import Features
from rerm.data.messages import abbreviate
from rerm.errors import FormatError, InputError
from rerm.formats.data.columns import Columns
from rerm.formats.data.dataset import Hints
from rerm.formats.data.spelling import quote
from rerm.numerics.arrays import Floats

_ID_ANYWHERE = re.compile(
    r"id|index|idx|uuid|row[ _.]?(id|names?|number)|unnamed: \d+(\.\d+)?", re.I
)
_ID_IN_FRONT = re.compile(r"(?i:|#|row|no\.?|nr\.?|key|level_0|.*[ _.-]id|id[ _.-].*)|.*[a-z]I[dD]")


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
        taken = {*columns.match(wanted.names), *columns.find_all("--ignore", hints.ignore)}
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
    require_count(columns, len(positions), wanted, notes)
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


def _choose_by_name(columns: Columns, free: list[int], names: tuple[Hashable, ...]) -> Choice:
    positions, unused = columns.match(names), set(free)
    for name, position in zip(names, positions, strict=True):
        if position not in unused:
            raise InputError(
                f"The model's feature {quote(name)} needs {columns.describe(position)} of "
                f"{columns.owner}, which is the label or is ignored. Check --label and --ignore."
            )
        unused.remove(position)
    spare = abbreviate([columns.name(j) or j for j in sorted(unused)])
    notes = (f"Left out the columns that the model does not use: {spare}.",) * bool(unused)
    return Choice(positions, names, notes)


def require_count(columns: Columns, count: int, wanted: Features | None, notes: list[str]) -> None:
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
