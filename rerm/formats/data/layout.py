"""Telling from a table's first lines what separates its cells, and where its rows begin.

`csv.Sniffer` always guesses, and knows nothing of titles or decimal commas. A wrong guess would
drop a row or invent one, so here a doubtful file is refused with the flag that settles it.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from rerm.data.messages import abbreviate
from rerm.errors import FormatError, InputError
from rerm.formats.data.cells import fold, is_missing, is_number, is_word, quote, tidy
from rerm.formats.data.columns import FileColumns
from rerm.formats.data.dataset import ReadOptions
from rerm.formats.data.text import TextFile

# A comma comes last, since a file with any of the others may use it as a decimal mark.
_DELIMITERS = "\t;|,"
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_EXCEL_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\s*', re.I)
_COMMENTED_NAME = re.compile(r"# +(?! |of )(.+)", re.I)  # from numpy.savetxt; not "# of rooms"


class Record(NamedTuple):
    """The cells of a row, a header or a title, and the line on which they start."""

    line: int
    cells: list[str]


class TableLayout(NamedTuple):
    delimiter: str
    first_line: int  # of the rows, below any title and header
    columns: FileColumns
    notes: list[str]


def records(text: TextFile, lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    """Yield the records that hold anything, from lines of `text`."""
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


def find_layout(text: TextFile, options: ReadOptions) -> TableLayout:
    delimiter = _given_delimiter(options.delimiter) or _find_delimiter(text)
    sample = _sample(text, delimiter)
    if _stated_delimiter(text):
        sample = sample[1:]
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
    starts_with_a_row = options.header is False and len(sample[0].cells) == width
    titles = 0 if starts_with_a_row else _count_titles(sample, width)
    top, rows = sample[titles], [row for row in sample[titles + 1 :] if len(row.cells) == width]
    if titles and (options.header is False or any(map(is_number, _above_numbers(top, rows)))):
        raise _stray_line(text, sample[0], top, width)
    has_header = options.header
    if has_header is None:
        has_header = _is_header(text, top, rows, options.label)
    if titles and not has_header:
        raise _stray_line(text, sample[0], top, width)
    if has_header and len(sample) == titles + 1:
        raise _no_rows(text, delimiter, f"has a header on line {top.line}, but no rows below it")
    top_cells = (top.cells + [""] * width)[:width]
    names = tuple(map(tidy, top_cells)) if has_header else None
    notes = [f"Skipped the text above the header on line {top.line}."] * bool(titles)
    if names and (marked := _COMMENTED_NAME.fullmatch(names[0])) and marked[1] not in names:
        notes.append(f"Read the first column's name as {quote(marked[1])}, without the '# '.")
        names = (marked[1], *names[1:])
    by_column = zip(top_cells, *(row.cells for row in rows), strict=True)
    padding = tuple(j for j, cells in enumerate(by_column) if not any(map(tidy, cells)))
    if padding and not has_header:  # one may be a feature or the label, whose cells were lost
        notes.append(f"Left out the empty columns {abbreviate(padding)}, counting from 0.")
    columns = FileColumns(text.path, width, names, padding)
    return TableLayout(delimiter, top.line + has_header, columns, notes)


def _no_rows(text: TextFile, delimiter: str, fault: str) -> FormatError:
    for _ in records(text, text.lines(), delimiter):
        pass  # raises if a quotation mark has hidden them
    return FormatError(f"{text.path} {fault}. Check the export, and any --skip-lines.")


def _given_delimiter(given: str | None) -> str | None:
    delimiter = _DELIMITER_NAMES.get(given or "", given)
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise InputError(f"--delimiter must be one character, tab or space, not {quote(given)}.")
    return delimiter


def _stated_delimiter(text: TextFile) -> str | None:
    stated = _EXCEL_SEPARATOR_LINE.fullmatch(next(text.lines(), ""))
    return stated[1] if stated and stated[1] in _DELIMITERS else None


def _find_delimiter(text: TextFile) -> str:
    """Choose the delimiter that cuts the most numbers out of the first lines, or cuts evenly."""
    if stated := _stated_delimiter(text):
        return stated
    for candidates in (_DELIMITERS, " "):  # text may well hold spaces, so they are a last resort
        numbers = {}
        for delimiter in candidates:
            sample = _sample(text, delimiter)
            if sample and _usual_width(sample) > 1:
                count = sum(map(is_number, sample[len(sample) // 2].cells))
                fitting = [len(row.cells) for row in sample].count(_usual_width(sample))
                numbers[delimiter] = count, 0 if count else fitting
        if numbers:
            return max(numbers, key=numbers.__getitem__)
    return ","


def _sample(text: TextFile, delimiter: str) -> list[Record]:
    sample = []
    with suppress(FormatError):  # the head may end inside a cell; a real fault is met again
        for record in records(text, text.head(), delimiter):
            sample.append(record)
    return sample


def _usual_width(sample: list[Record]) -> int:
    """Return the commonest width, among the records with a number in them if there are any."""
    rows = [record for record in sample[-50:] if any(map(is_number, record.cells))]
    counts = Counter(len(record.cells) for record in rows or sample)
    return max(counts, key=lambda width: (counts[width], width))


def _filled(record: Record) -> int:
    return sum(bool(tidy(cell)) for cell in record.cells)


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


def _stray_line(text: TextFile, stray: Record, top: Record, width: int) -> FormatError:
    """Return the error for a first line that does not fit, and may be a row and not a title."""
    size = len(stray.cells)
    fault = f"has {size} cell{'s' * (size != 1)}" if size != width else "is mostly empty"
    remedy = "Correct it" if size != width else "Pass --no-header if it is a row"
    return FormatError(
        f"{text.path}, line {stray.line}: it {fault}, but the rows from line {top.line} on have "
        f"{width} cells. {remedy} or, if it is not data, pass --skip-lines {top.line - 1}."
    )


def _above_numbers(top: Record, rows: list[Record]) -> list[str]:
    """Return those cells of `top` that stand above a column of numbers."""
    cells = []
    for cell, *below in zip(top.cells, *(row.cells for row in rows[:9]), strict=False):
        present = [value for value in below if not is_missing(value)]
        if not rows or (present and 2 * sum(map(is_number, present)) >= len(present)):
            cells.append(cell)
    return cells


def _is_header(text: TextFile, top: Record, rows: list[Record], label: str | None) -> bool:
    """Say whether `top` is a header: it names the label, or has only words above the numbers."""
    above_numbers = _above_numbers(top, rows)
    cells = above_numbers or top.cells
    numbers = [tidy(cell) for cell in cells if is_number(cell)]
    words = [cell for cell in cells if is_word(cell)]
    # A word that comes again further down its column is more likely a level than a name.
    by_column = zip(top.cells, *(row.cells for row in rows), strict=False)
    recurs = [cell for cell, *below in by_column if is_word(cell) and cell in below]
    label_is_a_name = label and is_word(label) and fold(label) not in ("first", "last")
    if label_is_a_name and fold(label or "") in map(fold, top.cells) and not recurs:
        return True
    if recurs and not above_numbers:  # a table of nothing but text
        if 2 * len(recurs) > len(words):
            return False
        raise header_or_row(text.path, top.line, f"{quote(recurs[0])} comes again further down")
    if words and not numbers and not (recurs and len(words) == 1):
        return True
    if _counts_up(numbers) or _counts_up([*filter(None, map(tidy, top.cells))]):
        sign = "its numbers count up, as default column names do"
    elif words and rows:
        column = top.cells.index(words[0])
        sign = f"it has {quote(words[0])} in column {column} (counting from 0), above numbers"
    else:
        return False
    raise header_or_row(text.path, top.line, sign)


def _counts_up(cells: list[str]) -> bool:
    counting = [[str(start + j) for j in range(len(cells))] for start in (0, 1)]
    return len(cells) > 1 and cells in counting


def header_or_row(path: str, line: int, sign: str) -> FormatError:
    return FormatError(
        f"{path}, line {line} could be a header or a row: {sign}. "
        "Say which with --header or --no-header."
    )
