"""Telling from a table's first lines what separates its cells, and where its rows begin."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, final

from rerm.errors import FormatError, InputError
from rerm.formats.data.dataset import Hints
from rerm.formats.data.numbers import is_number
from rerm.formats.data.spelling import fold, is_missing, quote, tidy
from rerm.formats.data.text import Text

# A comma comes last, since a file with any of the others may use it as a decimal mark.
_DELIMITERS = "\t;|,"
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.I)
_COMMENTED = re.compile(r"# +(?! |of )(.+)", re.I)  # as numpy.savetxt writes; not "# of rooms"


class Record(NamedTuple):
    line: int
    cells: list[str]


@final
@dataclass(frozen=True, kw_only=True)
class Layout:
    delimiter: str
    first_line: int  # of the rows
    width: int  # cells in each row
    names: tuple[str, ...] | None
    padding: tuple[int, ...]  # columns with no name and, so far, no value
    notes: tuple[str, ...]


def records(text: Text, lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    """Yield the records that hold anything, each with the line on which it starts."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = text.skipped + 1
    try:
        for cells in reader:
            if any(map(tidy, cells)):
                yield Record(line, cells)
            line = text.skipped + reader.line_num + 1
    except csv.Error as error:
        raise FormatError(
            f"{text.path}, line {line}: a cell cannot be read ({error}). Check for a quotation "
            "mark that is not closed, and that the file is not cut short."
        ) from error


def find_layout(text: Text, hints: Hints) -> Layout:
    opening = text.opening()
    delimiter = _given_delimiter(hints.delimiter) or _find_delimiter(text, opening)
    sample = _sample(text, opening, delimiter)
    if not sample:
        raise _no_rows(text, delimiter, "has no rows")
    width = _usual_width(sample)
    # Between spaces, the mark that numpy.savetxt puts before a header is a cell of its own.
    sample = [
        Record(line, [f"# {cells[1]}", *cells[2:]])
        if delimiter == " " and cells[0] == "#" and len(cells) == width + 1
        else Record(line, cells)
        for line, cells in sample
    ]
    starts_with_a_row = hints.header is False and len(sample[0].cells) == width
    titles = 0 if starts_with_a_row else _count_titles(sample, width)
    top, rows = sample[titles], [row for row in sample[titles + 1 :] if len(row.cells) == width]
    if titles and (hints.header is False or any(map(is_number, _over_numbers(top, rows)))):
        raise _stray_line(text, sample[0], top, width)
    has_header = _is_header(text, top, rows, hints) if hints.header is None else hints.header
    if titles and not has_header:
        raise _stray_line(text, sample[0], top, width)
    if has_header and len(sample) == titles + 1:
        raise _no_rows(text, delimiter, f"has a header on line {top.line}, but no rows below it")
    columns = zip(_fit(top, width), *(row.cells for row in rows), strict=True)
    names = tuple(map(tidy, _fit(top, width))) if has_header else None
    notes = [f"Skipped the text above the header on line {top.line}."] * bool(titles)
    if names and (marked := _COMMENTED.fullmatch(names[0])) and marked[1] not in names:
        notes.append(f"Read the first column's name as {quote(marked[1])}, without the '# '.")
        names = (marked[1], *names[1:])
    return Layout(
        delimiter=delimiter,
        first_line=top.line + has_header,
        width=width,
        names=names,
        padding=tuple(j for j, cells in enumerate(columns) if not any(map(tidy, cells))),
        notes=tuple(notes),
    )


def _no_rows(text: Text, delimiter: str, fault: str) -> FormatError:
    for _ in records(text, text.lines(), delimiter):
        pass  # raises if a quotation mark has hidden them
    return FormatError(f"{text.path} {fault}. Check the export, and any --skip-lines.")


def _given_delimiter(given: str | None) -> str | None:
    delimiter = _DELIMITER_NAMES.get(given or "", given)
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise InputError(f"--delimiter must be one character, tab or space, not {quote(given)}.")
    return delimiter


def _find_delimiter(text: Text, opening: list[str]) -> str:
    """Choose the delimiter that cuts the most numbers out of the first lines."""
    if opening and (hint := _EXCEL_HINT.fullmatch(opening[0])) and hint[1] in _DELIMITERS:
        return hint[1]
    for candidates in (_DELIMITERS, " "):  # text may well hold spaces, so they are a last resort
        numbers = {}
        for delimiter in candidates:
            sample = _sample(text, opening, delimiter)
            if sample and _usual_width(sample) > 1:
                numbers[delimiter] = sum(map(is_number, sample[len(sample) // 2].cells))
        if numbers:
            return max(numbers, key=numbers.__getitem__)
    return ","


def _sample(text: Text, opening: list[str], delimiter: str) -> list[Record]:
    sample = []
    with suppress(FormatError):  # the opening may end inside a cell; a real fault is met again
        for record in records(text, opening, delimiter):
            sample.append(record)
    return sample


def _usual_width(sample: list[Record]) -> int:
    """Return the commonest width, among the records with a number in them if there are any."""
    rows = [record for record in sample[-50:] if any(map(is_number, record.cells))]
    counts = Counter(len(record.cells) for record in rows or sample)
    return max(counts, key=lambda width: (counts[width], width))


def _filled(record: Record) -> int:
    return sum(bool(tidy(cell)) for cell in record.cells)


def _fit(record: Record, width: int) -> list[str]:
    return (record.cells + [""] * width)[:width]


def _count_titles(sample: list[Record], width: int) -> int:
    """Count the records above the table. A spreadsheet pads them to its width with empty cells."""
    rows = [record for record in sample if len(record.cells) == width][-20:]
    used = max(j + 1 for row in rows for j, cell in enumerate(row.cells) if tidy(cell))
    least = min(map(_filled, rows[len(rows) // 2 :])) / 2
    return next(
        position
        for position, record in enumerate(sample)
        if len(record.cells) >= used
        and not any(map(tidy, record.cells[width:]))
        and _filled(record) > least
    )


def _stray_line(text: Text, stray: Record, top: Record, width: int) -> FormatError:
    size = len(stray.cells)
    fault = f"has {size} cell{'s' * (size != 1)}" if size != width else "is mostly empty"
    remedy = "Correct it" if size != width else "Pass --no-header if it is a row"
    return FormatError(
        f"{text.path}, line {stray.line}: it {fault}, but the rows from line {top.line} on have "
        f"{width} cells. {remedy} or, if it is not data, pass --skip-lines {top.line - 1}."
    )


def _over_numbers(top: Record, rows: list[Record]) -> list[str]:
    """Return those cells of `top` that stand above a column of numbers."""
    cells = []
    for cell, *below in zip(top.cells, *(row.cells for row in rows[:9]), strict=False):
        present = [value for value in below if not is_missing(value)]
        if not rows or (present and 2 * sum(map(is_number, present)) >= len(present)):
            cells.append(cell)
    return cells


def _is_header(text: Text, top: Record, rows: list[Record], hints: Hints) -> bool:
    """Decide only where it is plain: a wrong guess would drop a row, or invent one."""
    cells = _over_numbers(top, rows) or top.cells
    numbers = [tidy(cell) for cell in cells if is_number(cell)]
    words = [cell for cell in cells if _is_word(cell)]
    like_a_row = _recurs(top, rows)
    if _names_label(top, hints.label) and not like_a_row:
        return True
    if words and not numbers and not (like_a_row and len(words) == 1):
        return True
    if _counts_up(numbers):
        sign = "its numbers count up, as default column names do"
    elif words and rows:
        column = top.cells.index(words[0])
        sign = f"it has {quote(words[0])} in column {column} (counting from 0), above numbers"
    else:
        return False
    raise FormatError(
        f"{text.path}, line {top.line} could be a header or a row: {sign}. "
        "Say which with --header or --no-header."
    )


def _is_word(cell: str) -> bool:
    return not is_number(cell) and not is_missing(cell)


def _names_label(top: Record, label: str | None) -> bool:
    is_name = label is not None and _is_word(label) and fold(label) not in ("first", "last")
    return is_name and fold(label or "") in map(fold, top.cells)


def _recurs(top: Record, rows: list[Record]) -> bool:
    """Say whether a word of `top` comes again further down its column, as a label would."""
    columns = zip(top.cells, *(row.cells for row in rows), strict=False)
    return any(_is_word(cell) and cell in below for cell, *below in columns)


def _counts_up(numbers: list[str]) -> bool:
    counting = [[str(start + j) for j in range(len(numbers))] for start in (0, 1)]
    return len(numbers) > 1 and numbers in counting
