"""LIBSVM files: a label, then `index:value` for each feature that is not zero.

scikit-learn's reader is not used, since it names no line in its errors and reads labels as floats.
"""

import math
import re
from array import array
from pathlib import Path

import numpy as np
from scipy import sparse

from rerm.data.features import Features
from rerm.errors import FormatError, InputError
from rerm.formats.data.cells import quote
from rerm.formats.data.dataset import Dataset, Origin, ReadOptions
from rerm.formats.data.text import TextFile
from rerm.numerics.arrays import Floats, Sparse

MOST_FEATURES = 2**25

_ROW = re.compile(r"[^\s:,;]+(\s+(qid|[0-9]+):[^\s:;]*)+")


def is_libsvm(text: TextFile) -> bool:
    """Say whether at least half of the first rows have the form, unless the name says CSV."""
    if {".csv", ".tsv"} & set(Path(text.path.lower()).suffixes[-2:]):
        return False
    rows = [row for line in text.head(20) if len((row := _without_comment(line)).split()) > 1]
    return bool(rows) and 2 * sum(_ROW.fullmatch(row) is not None for row in rows) >= len(rows)


def read_libsvm(text: TextFile, options: ReadOptions, wanted: Features | None) -> Dataset:
    """Read sparse rows. Zeros are not written, so the rows take the model's width if given."""
    if options.ignore or options.label not in (None, "first", "0"):
        raise InputError(
            f"{text.path} is a LIBSVM file: its label comes first, and all the rest are features. "
            "Leave out --label and --ignore."
        )
    width, names = (None, None) if wanted is None else (wanted.count, wanted.names)
    first = 0 if options.zero_based else 1  # the index of feature 0
    indices, values, ends = array("i"), array("d"), array("q", [0])
    labels, lines, dropped = [], [], []
    for number, line in enumerate(text.lines(), text.skipped + 1):
        try:
            if tokens := _without_comment(line).split():
                entries = _read_entries(tokens, first)
                if (last := max(entries, default=0)) >= (width or MOST_FEATURES):
                    if width is None or not options.drop_extra_features:
                        raise FormatError(_past_the_end(last + first, first, width))
                    entries = {index: value for index, value in entries.items() if index < width}
                    dropped.append(number)
                indices.extend(entries)
                values.extend(entries.values())
                ends.append(len(indices))
                labels.append(tokens[0])
                lines.append(number)
            elif "indices are zero-based" in line and first:  # as scikit-learn says it
                raise FormatError("it says that indices start at 0. Pass --zero-based.")
        except FormatError as error:
            raise FormatError(f"{text.path}, line {number}: {error}") from None
    shape = (len(labels), width or int(np.max(indices, initial=0)) + 1)
    rows = sparse.csr_array((np.array(values), np.array(indices), np.array(ends, np.int32)), shape)
    rows.sort_indices()
    origin = Origin(text.path, np.array(lines))
    return Dataset(rows, names, np.array(labels, object), origin, _notes(rows, dropped, first))


def _notes(rows: Sparse, dropped: list[int], first: int) -> list[str]:
    """Say so if the file is wider than the model, on the lines in `dropped`, or narrower."""
    width, reached = rows.shape[1], int(rows.indices.max(initial=-1)) + 1
    if dropped:
        return [
            f"Left out the values past the model's {width:,} features, as LIBLINEAR does. They are "
            f"on {len(dropped):,} line(s), of which the first is line {dropped[0]}."
        ]
    advice = " If its indices start at 0, pass --zero-based." if first else ""
    note = f"The file has values for only the first {reached} of {width} features"
    return [f"{note}, so the rest are 0.{advice}"] if reached < width else []


def _without_comment(line: str) -> str:
    return line.partition("#")[0].strip()


def _read_entries(tokens: list[str], first: int) -> dict[int, float]:
    if ":" in tokens[0] or "," in tokens[0]:
        raise FormatError(f"it starts with {quote(tokens[0])}. Start each row with one label.")
    return read_pairs(tokens[1:], first)


def format_pairs(row: Floats, first: int) -> str:
    """Write a row's nonzeros as `index:value`. A row of zeros gets one pair, and is not blank."""
    indices = np.flatnonzero(row).tolist() or [0]
    pairs = zip(indices, row[indices].tolist(), strict=True)
    return " ".join(f"{index + first}:{value!r}" for index, value in pairs)


def read_pairs(tokens: list[str], first: int) -> dict[int, float]:
    """Return the values of `index:value` pairs by feature. Feature 0 has the index `first`."""
    entries: dict[int, float] = {}
    for token in tokens:
        if token.startswith("qid:"):
            continue
        index, value = _read_pair(token)
        if index < first:
            raise FormatError(
                "it has index 0, but LIBSVM counts from 1. Pass --zero-based for this file, and "
                "for every other from the same source."
            )
        if index - first in entries:
            raise FormatError(f"index {index} appears twice. Give each feature one value.")
        entries[index - first] = value
    return entries


def _read_pair(token: str) -> tuple[int, float]:
    index, _, value = token.partition(":")
    try:
        if index.isdigit() and "_" not in value and math.isfinite(number := float(value)):
            return int(index), number
    except ValueError:
        pass
    raise FormatError(
        f"{quote(token)} is not an index and a finite number, such as 3:0.5. "
        "Correct it, and check that the file is not cut short."
    )


def _past_the_end(index: int, first: int, width: int | None) -> str:
    if width is None:
        return f"index {index} is past the limit of {MOST_FEATURES:,} features. Renumber them."
    return (
        f"it has index {index}, but the model's features are {first} to {width - 1 + first}. "
        "Pass the features that it was fitted on or, if the others never occurred in its training "
        "rows, pass --drop-extra-features."
    )
