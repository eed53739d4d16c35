"""Choosing which of a file's columns are the label and the features."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from rerm.data.features import Features
from rerm.data.messages import abbreviate
from rerm.errors import FormatError, InputError
from rerm.formats.data.cells import quote
from rerm.formats.data.columns import FileColumns
from rerm.formats.data.dataset import ReadOptions
from rerm.numerics.arrays import Floats


class FeatureColumns(NamedTuple):
    """The columns that were chosen as features, in the model's order."""

    positions: list[int]
    names: tuple[Hashable, ...] | None
    notes: list[str]
    by_name: bool


def choose_label(columns: FileColumns, options: ReadOptions, wanted: Features | None) -> int | None:
    """Return the column that --label names, or else the only one that the model leaves over."""
    if options.label is not None:
        return columns.find("--label", options.label)
    if options.decisions:
        return None
    if wanted is not None and wanted.names is not None and columns.names is not None:
        taken = {*columns.match(wanted.names), *columns.find_all("--ignore", options.ignore)}
        taken |= columns.set_aside(options)
        rest = [j for j in columns.used if j not in taken and not columns.is_named_as_id(j)]
        if len(rest) == 1:
            return rest[0]
    example = "last" if columns.names is None else columns.key(columns.used[-1])
    raise InputError(f"Say which column of {columns.path} is the label, as in --label {example}.")


def choose_features(
    columns: FileColumns,
    label: int | None,
    options: ReadOptions,
    wanted: Features | None,
    takes_constant: bool = False,
) -> FeatureColumns:
    """Choose by the model's names if both sides have names, and otherwise in the file's order."""
    taken = {label, *columns.find_all("--ignore", options.ignore)}
    free = [j for j in columns.used if j not in taken]
    names = None if wanted is None else wanted.names
    if names is not None and columns.names is not None:
        aside = columns.set_aside(options)
        if takes_constant:
            names = _with_constant(columns, [j for j in free if j not in aside], names)
        return _choose_by_name(columns, free, names, aside)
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
    if takes_constant and wanted is not None and len(positions) == wanted.count + 1:
        names = None  # the model finds the constant among them
    else:
        require_count(columns, len(positions), wanted, notes)
    if wanted is not None and (wanted.names is None) != (columns.names is None):
        nameless = "the model" if wanted.names is None else columns.path
        notes.append(f"Matched columns to weights by position, since {nameless} has no names.")
    return FeatureColumns(positions, names or _names_of(columns, positions), notes, by_name=False)


def _with_constant(
    columns: FileColumns, free: list[int], names: tuple[Hashable, ...]
) -> tuple[Hashable, ...]:
    """Add the file's constant column in its place, since a threat's positions count it."""
    features = columns.match(names)
    for name in ("const", "Intercept"):  # as statsmodels names it
        if (position := columns.named(name)) in set(free).difference(features):
            at = sum(j < position for j in features)
            return (*names[:at], name, *names[at:])
    return names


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
