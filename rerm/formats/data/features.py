"""From a table's columns to features: which are numbers, which are categories, what is missing."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from rerm.data.messages import abbreviate
from rerm.errors import FormatError, InputError
from rerm.formats.data.categories import (
    Expected,
    TextColumn,
    columns_of,
    encode,
    expected_by,
    takes_constant,
)
from rerm.formats.data.cells import fold, is_number, quote
from rerm.formats.data.columns import FileColumns
from rerm.formats.data.dataset import Dataset, Origin, ReadOptions
from rerm.formats.data.layout import header_or_row
from rerm.formats.data.selection import choose_features, choose_label, require_no_id
from rerm.formats.data.source import TableSource
from rerm.models.additive import AdditiveForm
from rerm.models.linear import LinearModel
from rerm.numerics.arrays import Floats


def read_table(
    table: TableSource, options: ReadOptions, model: LinearModel | AdditiveForm | None
) -> Dataset:
    columns, wanted = table.columns, None if model is None else columns_of(model)
    label = choose_label(columns, options, wanted)
    chosen = choose_features(columns, label, options, wanted, takes_constant(model))
    positions = chosen.positions
    expected = dict(zip(positions, expected_by(model, len(positions)), strict=True))
    data = _read_columns(table, label, expected, options, is_new=model is None)
    values: Floats = np.asarray(data.values)
    if options.header is None and columns.names is None:
        _require_no_header(data.origin, values[0], data.y.tolist() if model is None else [])
    if not np.isfinite(values).all():
        _require_values(columns, data.origin, values, expected)
        if model is None:
            _require_some_cells(columns, positions, values)
    if 0 not in data.levels:
        require_no_id(columns, chosen, values, options)
    gaps = [positions[at] for at in np.flatnonzero(np.isnan(values).any(axis=0))]
    notes = [*table.notes, *chosen.notes, *data.notes]
    notes += _describe(columns, "with missing cells", gaps)
    return replace(data, names=chosen.names, notes=notes, row_data=_row_data(table, options))


def _read_columns(
    table: TableSource,
    label: int | None,
    expected: dict[int, Expected],
    options: ReadOptions,
    *,
    is_new: bool,
) -> Dataset:
    """Read the label and the `expected` columns. `is_new` says that there is no model."""
    columns, place = table.columns, {j: at for at, j in enumerate(expected)}
    named = _named_as_categories(columns, options, expected)
    stated = {*table.declared, *named}
    textual = _text_columns(table, expected, stated, has_model=not is_new)
    numeric = sorted(place.keys() - textual, key=place.__getitem__)
    optional = {j for j in numeric if expected[j].takes_missing}
    labelled = [] if label is None else [label]
    values, texts, lines = table.read(numeric, [*labelled, *textual], optional, advise=is_new)
    labels, *texts = texts if labelled else [[""] * len(values), *texts]
    origin = Origin(columns.path, lines, None if label is None else columns.describe(label))
    if textual:
        numbers, values = values, np.empty((len(labels), len(expected)))
        values[:, [place[j] for j in numeric]] = numbers
    levels: dict[int, tuple[Hashable, ...]] = {}
    notes: list[str] = []
    for j, cells in zip(textual, texts, strict=True):
        column = TextColumn(cells, j, columns, origin, options.match_case, notes)
        if is_new and j not in named:
            column.require_categories(is_declared=j in stated)
        level_of = column.own_levels() if is_new else column.known_levels(expected[j])
        levels[place[j]], values[:, place[j]] = encode(cells, level_of)
    if is_new:
        notes += _describe(columns, "as categories", textual) + table.doubts(numeric)
    coded = frozenset(place[j] for j in numeric if j in stated and expected[j].levels)
    return Dataset(values, None, np.array(labels, object), origin, notes, levels, coded)


def _named_as_categories(
    columns: FileColumns, options: ReadOptions, expected: dict[int, Expected]
) -> list[int]:
    found = columns.find_all("--categorical", options.categorical)
    for j in found:
        if j in expected and not (expected[j].is_free or expected[j].levels):
            raise InputError(
                f"--categorical names {columns.describe(j)}, but the model takes a number there "
                "and has no levels for it. Leave it out of the flag."
            )
    return found


def _text_columns(
    table: TableSource, expected: dict[int, Expected], stated: set[int], *, has_model: bool
) -> list[int]:
    """Return the columns that are read as levels. The model has the first word."""
    free = [j for j, kind in expected.items() if kind.is_free and j not in stated]
    found = set(table.without_numbers(free))
    if has_model:  # it does not use these as numbers, so a word among them is no fault
        found.update(table.with_words([j for j in free if j not in found]))
    return [
        j
        for j, kind in expected.items()
        if kind.is_text or j in found or (kind.is_free and j in stated)
    ]


def _require_no_header(origin: Origin, first: Floats, labels: list[str]) -> None:
    """Refuse a first row that may be a header after all.

    A header of numbers, such as wavelengths or years, shows only by its label column's name.
    """
    assert origin.lines is not None
    is_lone = len(labels) >= 6 and fold(labels[0]) not in ("", *map(fold, set(labels[1:])))
    if is_lone and not is_number(labels[0]):
        sign = f"no other row has {quote(labels[0])} in {origin.label_column}"
        raise header_or_row(origin.path, origin.lines[0], sign)
    if np.isnan(first).all():
        raise header_or_row(origin.path, origin.lines[0], "it has no value for any feature")


def _require_values(
    columns: FileColumns, origin: Origin, values: Floats, expected: dict[int, Expected]
) -> None:
    is_optional = np.array([kind.takes_missing for kind in expected.values()])
    for row, at in np.argwhere(~np.isfinite(values) & ~(np.isnan(values) & is_optional))[:1]:
        problem = (
            "the cell is missing, and the model takes no missing cell there. Fill it in"
            if np.isnan(values[row, at])
            else f"{values[row, at]} is not a finite float64. Correct it"
        )
        place = f"{origin.describe(row)}, {columns.describe(list(expected)[at])}"
        raise FormatError(f"{place}: {problem}, or remove the row.")


def _require_some_cells(columns: FileColumns, positions: Sequence[int], values: Floats) -> None:
    for at in np.flatnonzero(np.isnan(values).all(axis=0))[:1]:
        raise FormatError(
            f"{columns.path}, {columns.describe(positions[at])}: every cell is empty. Leave it out "
            f"with --ignore {columns.key(positions[at])} or, if it holds formulas, save the file "
            "from a spreadsheet, which works them out."
        )


def _describe(columns: FileColumns, how: str, positions: Sequence[int]) -> list[str]:
    names = abbreviate([columns.name(j) or j for j in positions], 20)
    return [f"Read these columns {how}: {names}."] if positions else []


def _row_data(table: TableSource, options: ReadOptions) -> dict[str, Floats]:
    found = {}
    for name, positions in table.columns.row_data(options.row_data).items():
        numbers = table.read(positions, []).numbers
        found[name] = numbers[:, 0] if len(positions) == 1 else numbers
    return found
