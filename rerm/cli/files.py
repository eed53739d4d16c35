"""A command's files: reading its model and data, checking its output paths, and writing rows."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rerm.cli.commands import ModelFlags
from rerm.cli.flags import DataFlags, JobFlags, given
from rerm.cli.report import Report
from rerm.data.blocks import SMALL_CELLS, row_blocks
from rerm.data.tensors import flat_rows
from rerm.errors import InputError, RermError
from rerm.formats.data.dataset import SPARSE_ATTACK_COLUMN, Dataset, ReadOptions
from rerm.formats.data.libsvm import format_pairs
from rerm.formats.data.loading import read_data
from rerm.formats.data.writing import write_csv
from rerm.formats.models.loading import read_model_file
from rerm.models.additive import AdditiveForm
from rerm.models.linear import LinearModel
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.runtime.files import descriptor_of

MOST_ATTACK_CELLS = 200_000_000

Model: TypeAlias = LinearModel | AdditiveForm


@contextmanager
def open_model_and_data(
    flags: ModelFlags, report: Report, decisions: bool = False
) -> Iterator[tuple[Model, Dataset]]:
    if flags.sparse_attacks and (flags.rows is None or flags.no_attacks):
        raise InputError(
            "--sparse-attacks says how --rows writes the attacks. Pass it with --rows, and without "
            "--no-attacks."
        )
    model, is_liblinear = read_model_file(flags.model, flags.allow_pickle)
    with open_data(flags.data, flags.reading, report, model, is_liblinear, decisions) as data:
        if flags.sparse_attacks and not data.is_numeric:
            raise InputError(
                f"{flags.data} has categories or missing cells, which --sparse-attacks cannot "
                "write. Leave it out."
            )
        # A column for each feature is too much for wide rows, and it is better to hear so at once.
        cells = len(data) * data.features.count
        has_columns = not (flags.no_attacks or flags.sparse_attacks)
        if flags.rows is not None and has_columns and cells > MOST_ATTACK_CELLS:
            raise InputError(
                f"--rows would hold {cells:,} numbers for the attacks, and the limit is "
                f"{MOST_ATTACK_CELLS:,}. Pass --sparse-attacks, --no-attacks, or fewer rows."
            )
        report.add("rows", len(data))
        report.add("features", data.features.count)
        yield model, data


@contextmanager
def open_data(
    path: str,
    flags: DataFlags,
    report: Report,
    model: Model | None = None,
    is_liblinear: bool = False,
    decisions: bool = False,
) -> Iterator[Dataset]:
    """Yield the rows. An error about one of them gets the line on which to find it."""
    # LIBLINEAR leaves out the features past its model's last, so its models are read likewise.
    flags = replace(flags, drop_extra_features=flags.drop_extra_features or is_liblinear)
    data = read_data(path, ReadOptions(**given(flags), decisions=decisions), model)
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


def classes_of(model: Model | None, data: Dataset | None) -> list[Any]:
    """Return the model's classes if it names them, and else those that the rows have."""
    linear = model.linear if isinstance(model, AdditiveForm) else model
    if linear is not None and linear.classes is not None:
        return list(linear.classes.tolist())
    return [] if data is None else list(dict.fromkeys(data.y.tolist()))


def job_options(data: Dataset, flags: JobFlags) -> dict[str, Any]:
    return {"row_data": data.row_data or None, **given(flags)}


def cells_of(points: Any, data: Dataset) -> NDArray[Any]:
    """Return points as flat rows, which are of objects if they came in a frame with levels."""
    if isinstance(points, pd.DataFrame):
        return np.asarray(points.to_numpy(object))
    return np.asarray(flat_rows(points, data.image and data.image.shape)[0])


def require_outputs(outputs: Mapping[str, str | None], inputs: Iterable[str | None]) -> None:
    """Refuse, before any long job, a path that cannot be written or that another file has."""
    taken = {path: "an input" for path in inputs if path is not None}
    for flag, path in outputs.items():
        if path is None:
            continue
        for other, role in taken.items():
            if _is_same(path, other):
                raise InputError(f"{flag} {path} would overwrite {role}. Choose another path.")
        _require_writable(flag, path)
        taken[path] = f"the output of {flag}"


def _is_same(path: str, other: str) -> bool:
    try:
        return os.path.samefile(path, other)
    except OSError:  # one of them does not exist yet
        return os.path.realpath(path) == os.path.realpath(other)


def _require_writable(flag: str, path: str) -> None:
    target = Path(os.path.realpath(path))
    try:
        if (descriptor := descriptor_of(path)) is not None:
            os.write(descriptor, b"")  # fails unless it is open for writing
            return
        if path.endswith(os.sep) or path == "-" or (target.exists() and not target.is_file()):
            raise InputError(f"{flag} {path} is not a regular file. Give the name of one.")
        # Outputs are drafted beside their target, so it is the folder that must be writable.
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise InputError(
            f"{flag} {path} cannot be written: {error.strerror}. "
            "Choose a folder that exists, and that you may write to."
        ) from error


def write_rows(
    flags: ModelFlags,
    data: Dataset,
    results: Mapping[str, Any],
    points: Callable[[Indices], Any],
    has_point: Mask,
) -> None:
    """Write the file for --rows, if there is one. `points` is asked for a few rows at a time."""
    if flags.rows is None:
        return
    rows, width = np.arange(len(data)), data.features.count

    def attacks() -> Iterator[Floats | None]:
        for span in row_blocks(len(data), width=width, cells=SMALL_CELLS):
            found = iter(cells_of(points(rows[span][has_point[span]]), data))
            yield from (next(found) if has else None for has in has_point[span])

    if flags.no_attacks:
        _write_lines(flags.rows, data, rows, results, [], repeat([], len(data)))
    elif flags.sparse_attacks:
        first = 0 if flags.reading.zero_based else 1
        pairs = ([None if z is None else format_pairs(z, first)] for z in attacks())
        _write_lines(flags.rows, data, rows, results, [SPARSE_ATTACK_COLUMN], pairs)
    else:
        cells = ([None] * width if z is None else z.tolist() for z in attacks())
        _write_lines(flags.rows, data, rows, results, data.attack_columns, cells)


def write_points(
    path: str, data: Dataset, rows: Indices, results: Mapping[str, Any], points: Any
) -> None:
    """Write a line for each of `rows`, with a column for each value of its point."""
    _write_lines(
        path, data, rows, results, data.attack_columns, (z.tolist() for z in cells_of(points, data))
    )


def write_changes(path: str, data: Dataset, changes: pd.DataFrame) -> None:
    """Write a line for each changed cell, given `Certificate.changes()`."""
    rows = changes["row"].to_numpy(np.intp)
    cells = changes[names := ["feature", "before", "after"]].to_numpy(object).tolist()
    _write_lines(path, data, rows, {}, names, cells)


def _write_lines(
    path: str,
    data: Dataset,
    rows: Indices,
    results: Mapping[str, Any],
    point_columns: list[str],
    points: Iterable[Iterable[object]],
) -> None:
    """Write a line for each of `rows`: its place and label, the `results`, and then its point."""
    lines = np.full(len(data), None) if data.origin.lines is None else data.origin.lines
    columns = {"row": rows, "line": lines[rows], "label": data.y[rows], **results}
    cells = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    joined = ((*row, *point) for row, point in zip(cells, points, strict=True))
    write_csv(path, [*columns, *point_columns], joined)
