"""Reading labelled rows from a file of any format, and turning its labels into classes."""

import os
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from rerm.data.messages import abbreviate
from rerm.errors import FormatError, InputError
from rerm.formats.data.categories import columns_of
from rerm.formats.data.cells import exact_value, fold, is_missing, loose_key, quote, tidy
from rerm.formats.data.dataset import Dataset, ReadOptions
from rerm.formats.data.features import read_table
from rerm.formats.data.libsvm import is_libsvm, read_libsvm
from rerm.formats.data.npz import is_npz, read_npz
from rerm.formats.data.opening import open_source
from rerm.formats.data.source import TableSource
from rerm.formats.data.table import CsvTable
from rerm.formats.data.text import TextFile
from rerm.models.additive import AdditiveForm
from rerm.models.additive_model import with_form
from rerm.models.linear import LinearModel


def read_data(
    path: str | os.PathLike[str],
    options: ReadOptions,
    model: LinearModel | AdditiveForm | None = None,
) -> Dataset:
    """Read every row of a data file, or say where and why that cannot be done.

    With a `model`, the columns come in its order, and the labels and levels in its spelling.
    """
    path, wanted = os.fspath(path), None if model is None else columns_of(model)
    source = None if is_npz(path) else open_source(path, options)
    if isinstance(source, TextFile) and not is_libsvm(source):
        source = CsvTable(source, options)
    if isinstance(source, TableSource):
        data = read_table(source, options, model)
    elif options.categorical or options.row_data:
        raise InputError(
            f"--categorical and --row-data name columns of a table, and {path} holds a matrix. "
            "Save the rows as CSV or Parquet."
        )
    elif source is None:
        data = read_npz(path, options, model)
    else:
        data = read_libsvm(source, options, wanted)
    # The readers leave each label as the text that the file has.
    if model is None:
        return _relabelled(data, _new_classes(data, options.match_case))
    if options.decisions:
        predictor = with_form(model) if isinstance(model, AdditiveForm) else model
        return replace(data, y=predictor.predict(data.X))
    linear = model.linear if isinstance(model, AdditiveForm) else model
    return _relabelled(data, _model_classes(data, linear, options.match_case))


def _relabelled(data: Dataset, class_of: dict[str, Any]) -> Dataset:
    """Replace each label by its class, and note the ones whose spelling changes."""
    is_mixed = len(set(map(type, class_of.values()))) > 1
    y = np.array([class_of[label] for label in data.y], dtype=object if is_mixed else None)
    respelt = [
        f"{quote(tidy(label))} as {quote(class_)}"
        for label, class_ in class_of.items()
        if isinstance(class_, str) and tidy(label) != tidy(class_)
    ]
    listed = ", ".join(respelt[:4] + ["..."] * (len(respelt) > 4))
    note = f"Read the label {listed}. To keep cases apart, pass --match-case."
    return replace(data, y=y, notes=(*data.notes, note) if respelt else data.notes)


def _new_classes(data: Dataset, match_case: bool) -> dict[str, Any]:
    """Map each label to a whole number if all are numbers, or else to its commonest spelling."""
    counts = Counter(data.y)
    for label in filter(is_missing, counts):
        raise _bad_label(data, label)
    numbers = {label: number for label in counts if (number := exact_value(label)) is not None}
    if len(numbers) < len(counts):
        commonest: dict[Hashable, str] = {}
        for label, _ in counts.most_common():
            commonest.setdefault(_class_key(label, match_case), tidy(label))
        return {label: commonest[_class_key(label, match_case)] for label in counts}
    for label, number in numbers.items():
        if not -(2**63) < number < 2**63 or number != int(number):
            raise _bad_label(
                data,
                label,
                "is a measurement rather than a class. Check --label; classes are words or whole "
                "numbers. For regression, use rerm.RobustRegressor.",
            )
    kind = bool if set(map(fold, counts)) <= {"true", "false"} else int
    return {label: kind(number) for label, number in numbers.items()}


def _model_classes(data: Dataset, model: LinearModel, match_case: bool) -> dict[str, Any]:
    """Map each label to the model's class of that spelling, or else to the only one like it."""
    class_of: dict[str, Any] = dict.fromkeys(data.y)
    if model.classes is not None:
        classes = model.classes.tolist()
    elif (count := len(np.atleast_2d(model.coef))) > 1:
        classes = list(range(count))
    else:
        classes = [-1 if Decimal(-1) in map(exact_value, class_of) else 0, 1]
    by_key = defaultdict(list)
    for class_ in classes:
        by_key[_class_key(str(class_), match_case)].append(class_)
    for label in class_of:
        alike = by_key[_class_key(label, match_case)]
        found = [class_ for class_ in alike if tidy(str(class_)) == tidy(label)] or alike
        if len(found) != 1:
            raise _bad_label(
                data,
                label,
                f"is not one of the model's classes, {abbreviate(classes)}. Check --label, and "
                "spell labels as the model does.",
            )
        class_of[label] = found[0]
    return class_of


def _class_key(label: str, match_case: bool) -> Hashable:
    """Return what all spellings of one label have in common."""
    if (number := exact_value(label)) is not None:
        return number
    return tidy(label) if match_case else loose_key(label)


def _bad_label(data: Dataset, label: str, problem: str = "") -> FormatError:
    """Return the error for the first row with this label, which is missing or has the `problem`."""
    place = data.origin.describe(data.y.tolist().index(label))
    if data.origin.label_column:
        place += f", {data.origin.label_column}"
    if not is_missing(label):
        return FormatError(f"{place}: the label {quote(label)} {problem}")
    shown = f" ({quote(label)})" if tidy(label) else ""
    return FormatError(f"{place}: the label is missing{shown}. Fill it in, or remove the row.")
