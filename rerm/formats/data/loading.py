"""`read_data`: labelled rows from a file of any of the formats."""

import os

import numpy as np

from rerm.errors import FormatError, InputError
from rerm.formats.data.archive import Archive
from rerm.formats.data.choice import choose_features, choose_label, require_count, require_no_id
from rerm.formats.data.classes import Labels
from rerm.formats.data.dataset import Dataset, Hints, Origin
from rerm.formats.data.libsvm import is_libsvm, read_libsvm
from rerm.formats.data.numbers import is_number
from rerm.formats.data.sheet import Sheet
from rerm.formats.data.spelling import fold, quote
from rerm.formats.data.text import Text, is_archive, read_text
from rerm.models.linear import LinearModel, features_of
from rerm.runtime.files import open_npz


def read_data(
    path: str | os.PathLike[str], hints: Hints | None = None, model: LinearModel | None = None
) -> Dataset:
    """Read every row of a CSV, TSV, NPZ or LIBSVM file, or say where and why that cannot be done.

    With a `model`, the columns come in its order and the labels in its spelling.
    """
    path, hints = os.fspath(path), hints or Hints()
    if is_archive(path):
        with open_npz(path) as arrays:
            return _from_archive(Archive(path, arrays), hints, model)
    text = read_text(path, hints)
    if is_libsvm(text):
        return _from_libsvm(text, hints, model)
    return _from_sheet(Sheet(text, hints), hints, model)


def _from_sheet(sheet: Sheet, hints: Hints, model: LinearModel | None) -> Dataset:
    columns, wanted = sheet.columns, None if model is None else features_of(model)
    label = choose_label(columns, hints, wanted)
    choice = choose_features(columns, label, hints, wanted)
    contents = sheet.read(choice.positions, [label])
    origin, cells = contents.origin, contents.texts[0]
    if hints.header is None and model is None:
        _require_plain_first_line(sheet, label, cells, origin)
    if wanted is None or wanted.names is None or columns.names is None:
        require_no_id(columns, choice.positions[0], contents.numbers[:, 0], hints)
    labels = Labels(
        cells, lambda row: f"{origin.describe(row)}, {columns.describe(label)}", hints.match_case
    )
    y = labels.classify(model)
    notes = (*sheet.layout.notes, *choice.notes, *labels.notes)
    return Dataset(values=contents.numbers, names=choice.names, y=y, origin=origin, notes=notes)


def _require_plain_first_line(sheet: Sheet, label: int, cells: list[str], origin: Origin) -> None:
    """Catch a header of numbers, such as wavelengths or years, by the name of its label column."""
    if sheet.columns.names is not None or len(cells) < 6 or is_number(cells[0]):
        return
    if fold(cells[0]) and fold(cells[0]) not in map(fold, set(cells[1:])):
        raise FormatError(
            f"{origin.describe(0)} could be a header or a row: no other row has {quote(cells[0])} "
            f"in {sheet.columns.describe(label)}. Say which with --header or --no-header."
        )


def _from_archive(archive: Archive, hints: Hints, model: LinearModel | None) -> Dataset:
    name = archive.require("rows", "X", "arr_0")
    length, width = archive.matrix_shape(name)
    label = archive.require("labels", *([hints.label] if hints.label else ["y", "arr_1"]))
    wanted = None if model is None else features_of(model)
    cells, columns, origin = (
        archive.cells(label, length),
        archive.columns(width),
        Origin(archive.path),
    )
    if wanted is not None and columns.names is None and not hints.ignore:
        require_count(columns, width, wanted, [])  # before a list of that many columns is made
    choice = choose_features(columns, None, hints, wanted)
    rows = archive.numbers(name, (length, width))
    values = rows if choice.positions == columns.used else rows[:, choice.positions]
    for row, j in np.argwhere(~np.isfinite(values))[:1]:
        raise FormatError(
            f"{origin.describe(row)}, {columns.describe(choice.positions[j])}: {values[row, j]} "
            "is not a finite number. Fill it in, or remove the row."
        )
    if wanted is None or wanted.names is None or columns.names is None:
        require_no_id(columns, choice.positions[0], values[:, 0], hints)
    labels = Labels(cells, origin.describe, hints.match_case)
    y = labels.classify(model)
    notes = (*choice.notes, *labels.notes)
    return Dataset(values=values, names=choice.names, y=y, origin=origin, notes=notes)


def _from_libsvm(text: Text, hints: Hints, model: LinearModel | None) -> Dataset:
    if hints.ignore or hints.label not in (None, "first", "0"):
        raise InputError(
            f"{text.path} is a LIBSVM file: its label comes first, and all the rest are features. "
            "Leave out --label and --ignore."
        )
    width, names = (None, None) if model is None else (model.coef.shape[-1], model.feature_names)
    values, cells, origin, dropped = read_libsvm(text, hints, width)
    labels = Labels(cells, origin.describe, hints.match_case)
    y, notes = labels.classify(model), labels.notes
    if dropped:
        notes.append(
            f"Left out the values past the model's {width:,} features, as LIBLINEAR does. They are "
            f"on {len(dropped):,} line(s), of which the first is line {dropped[0]}."
        )
    elif (reached := int(values.indices.max(initial=-1)) + 1) < values.shape[1]:
        notes.append(
            f"The file has values for only the first {reached} of {values.shape[1]} features, so "
            "the rest are 0."
            + " If its indices start at 0, pass --zero-based."
            * (not hints.zero_based)
        )
    return Dataset(values=values, names=names, y=y, origin=origin, notes=tuple(notes))
