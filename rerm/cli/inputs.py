"""The model and the data that a command was given."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace

from rerm.cli.flags import DataFlags
from rerm.cli.report import Report
from rerm.errors import RermError
from rerm.formats.data.dataset import Dataset, Hints
from rerm.formats.data.loading import read_data
from rerm.formats.models.loading import read_model_file
from rerm.models.linear import LinearModel


def open_model(path: str, allow_pickle: bool, flags: DataFlags) -> tuple[LinearModel, DataFlags]:
    """Return the model, and the flags with which to read rows as its own program would."""
    model, is_liblinear = read_model_file(path, allow_pickle)
    return model, replace(flags, drop_extra_features=flags.drop_extra_features or is_liblinear)


def hints_of(flags: DataFlags) -> Hints:
    lists = {"ignore": tuple(flags.ignore or ()), "keep": tuple(flags.keep or ())}
    return Hints(**{**asdict(flags), **lists})


@contextmanager
def open_data(
    path: str, flags: DataFlags, model: LinearModel | None, report: Report
) -> Iterator[Dataset]:
    """Yield the rows. An error about one of them gets the line on which to find it."""
    data = read_data(path, hints_of(flags), model)
    report.notes += data.notes
    try:
        yield data
    except RermError as error:
        found = re.search(r"\b[Rr]ow (\d+)\b", str(error))
        if found and data.origin.lines is not None and (row := int(found[1])) < len(data):
            error.args = (f"{error}\nRow {row}, counting from 0, is {data.origin.describe(row)}.",)
        for note in data.notes:
            error.add_note(note)
        raise


def describe_data(data: Dataset, report: Report) -> None:
    report.add("rows", len(data))
    report.add("features", data.features.count)
