"""CSV files whose numbers read back exactly, and whose text stays text in a spreadsheet."""

import codecs
import csv
import math
import os
import re
from collections.abc import Iterable, Sequence

from rerm.data.messages import printable
from rerm.runtime.files import atomic_write

# Of the text that starts with a letter, a spreadsheet converts truth values and dates.
_CONVERTED = re.compile(
    r"true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/. ]*\d[-/., \d]*", re.I
)


def write_csv(
    path: str | os.PathLike[str], header: Sequence[str], rows: Iterable[Iterable[object]]
) -> None:
    """Write a table. None and NaN become empty cells."""
    with atomic_write(path) as file:
        # Without a byte-order mark, Excel takes UTF-8 for the local code page.
        writer = csv.writer(codecs.getwriter("utf-8-sig")(file), lineterminator="\n")
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if not isinstance(value, str) or not value:
        return value
    return escape(value)


def escape(value: str) -> str:
    """Return text as it is written, so that no terminal or spreadsheet takes it for a command."""
    # Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
    text = re.sub(r';(?=[\s"]*[=+\-@])', ";'", printable(value))
    return text if text[:1].isalpha() and not _CONVERTED.fullmatch(text) else f"'{text}"
