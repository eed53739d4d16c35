"""CSV and TSV files, read a block of rows at a time.

`pandas.read_csv` is not used: it fills short rows in silently, and does not say on which line a row
starts, which every message here does.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import final

import numpy as np

from rerm.data.features import Features
from rerm.errors import FormatError, InputError
from rerm.formats.data.cells import (
    DECIMAL_MARKS,
    OTHER_MARK,
    fold,
    is_ambiguous,
    is_missing,
    is_number,
    number_literal,
    quote,
    tidy,
)
from rerm.formats.data.columns import choose_features, choose_label, require_no_id
from rerm.formats.data.dataset import Dataset, Origin, ReadOptions
from rerm.formats.data.layout import Record, find_layout, header_or_row, records
from rerm.formats.data.text import TextFile
from rerm.numerics.arrays import Floats, Indices

_BLOCK_CELLS = 2**16  # as Python strings, cells take ten times the room that they do as numbers


def read_table(text: TextFile, options: ReadOptions, wanted: Features | None) -> Dataset:
    table = CsvTable(text, options)
    columns = table.columns
    label = choose_label(columns, options, wanted)
    chosen = choose_features(columns, label, options, wanted)
    values, labels, lines = table.read(chosen.positions, label)
    origin = Origin(text.path, lines, columns.describe(label))
    # A header of numbers, such as wavelengths or years, shows only by its label column's name.
    is_guess = options.header is None and wanted is None and columns.names is None
    if is_guess and len(labels) >= 6 and _is_lone_word(labels[0], set(labels[1:])):
        sign = f"no other row has {quote(labels[0])} in {origin.label_column}"
        raise header_or_row(text.path, lines[0], sign)
    require_no_id(columns, chosen, values, options)
    notes = table.notes + chosen.notes
    return Dataset(values, chosen.names, np.array(labels, object), origin, notes)


def _is_lone_word(label: str, others: set[str]) -> bool:
    return not is_number(label) and fold(label) not in ("", *map(fold, others))


@final
class CsvTable:
    """A delimited file whose rows must all have the same number of cells."""

    def __init__(self, text: TextFile, options: ReadOptions) -> None:
        if options.decimal not in (None, *DECIMAL_MARKS):
            raise InputError(f"--decimal must be . or , and not {quote(options.decimal)}.")
        self._text, self.given_mark = text, options.decimal
        self.delimiter, self._first_line, self.columns, self.notes = find_layout(text, options)

    def rows(self) -> Iterator[Record]:
        for record in records(self._text, self._text.lines(), self.delimiter):
            if record.line >= self._first_line:
                self._require_shape(record)
                yield record

    def read(
        self, numeric: Sequence[int], textual: int | None, *, allow_missing: bool = False
    ) -> tuple[Floats, list[str], Indices]:
        """Return the `numeric` columns, the cells of the `textual` one, and each row's line.

        With `allow_missing`, a missing number is NaN, and infinity is allowed.
        """
        parser, rows = _NumberParser(self, numeric, allow_missing), self.rows()
        blocks, texts, lines = [], [], []
        while block := list(islice(rows, max(_BLOCK_CELLS // self.columns.count, 1))):
            blocks.append(parser.parse(block))
            lines += [row.line for row in block]
            texts += [row.cells[textual] for row in block if textual is not None]
        return np.concatenate(blocks), texts, np.array(lines)

    def fault(self, row: Record, column: int, problem: str) -> FormatError:
        return FormatError(
            f"{self.columns.path}, line {row.line}, {self.columns.describe(column)}: {problem}"
        )

    def _require_shape(self, row: Record) -> None:
        size, width = len(row.cells), self.columns.count
        if size != width:
            remedy = (
                "Complete or remove the line, and check that the file is not cut short."
                if size < width
                else f"Put quotation marks around any cell that holds {self.delimiter!r}."
            )
            raise FormatError(
                f"{self.columns.path}, line {row.line}: it has {size} cell{'s' * (size != 1)}, "
                f"but the other rows have {width}. {remedy}"
            )
        for j in self.columns.padding:
            if tidy(row.cells[j]):
                problem = f"{quote(row.cells[j])} is in a column that is empty above. Remove it."
                raise self.fault(row, j, problem)
        if "\n" in (joined := "".join(row.cells)) or "\r" in joined:
            # Two stray quotation marks in one column make a valid cell of all the rows between.
            for j, cell in enumerate(row.cells):
                if len(cell.splitlines()) > 1 and cell.count(self.delimiter) >= width - 1:
                    problem = "a quoted cell runs on over what looks like another row."
                    raise self.fault(row, j, f"{problem} Close or remove its quotation mark.")


@final
class _NumberParser:
    """Turns some columns into numbers, under one decimal mark for the whole file."""

    def __init__(self, table: CsvTable, columns: Sequence[int], allow_missing: bool) -> None:
        self._table, self._columns, self._allow_missing = table, columns, allow_missing

    def parse(self, block: list[Record]) -> Floats:
        values = self._parse_fast([row.cells[j] for row in block for j in self._columns])
        if values is None:
            values = np.array([self._parse_cell(row, j) for row in block for j in self._columns])
        return values.reshape(len(block), len(self._columns))

    def _parse_fast(self, cells: list[str]) -> Floats | None:
        """Read cells at the speed of `float`, unless one of them needs a closer look."""
        joined = "".join(cells)
        if "_" in joined:  # `float` would read 2024_01 as 202401
            return None
        if "." in joined or "," in joined:
            if OTHER_MARK[self._mark] in joined:
                return None
            if self._mark == ",":
                cells = [cell.replace(",", ".") for cell in cells]
        with suppress(ValueError):
            if self._allow_missing:
                return np.array([float(cell or "nan") for cell in cells])
            values = np.fromiter(map(float, cells), float, len(cells))
            return values if np.isfinite(values).all() else None
        return None

    def _parse_cell(self, row: Record, column: int) -> float:
        cell = row.cells[column]
        if self._allow_missing and is_missing(cell):
            return np.nan
        if (number := number_literal(cell, self._mark)) is None:
            raise self._table.fault(row, column, self._diagnose(row, column))
        if OTHER_MARK[self._mark] in cell and not self._table.given_mark and is_ambiguous(cell):
            raise self._ambiguity(row, column)
        if not (self._allow_missing or np.isfinite(float(number))):
            problem = f"{quote(cell)} is not a finite float64. Correct it, or remove the row."
            raise self._table.fault(row, column, problem)
        return float(number)

    @cached_property
    def _mark(self) -> str:
        """The decimal mark of the first number that allows only one."""
        if self._table.given_mark:
            return self._table.given_mark
        doubt = None
        for row in self._table.rows():
            for j in self._columns:
                if "." not in (cell := row.cells[j]) and "," not in cell:
                    continue
                marks = [mark for mark in DECIMAL_MARKS if number_literal(cell, mark)]
                if len(marks) == 1:
                    return marks[0]
                # Where a point groups thousands, spreadsheets separate by semicolons or tabs.
                if marks and ("," in cell or self._table.delimiter in ";\t"):
                    doubt = doubt or self._ambiguity(row, j)
        if doubt:
            raise doubt
        return "."

    def _ambiguity(self, row: Record, column: int) -> FormatError:
        point, comma = (number_literal(row.cells[column], mark) for mark in DECIMAL_MARKS)
        problem = f"is {point} with --decimal . and {comma} with --decimal , so pass one of those."
        return self._table.fault(row, column, f"{quote(row.cells[column])} {problem}")

    def _diagnose(self, row: Record, column: int) -> str:
        """Say why a cell is not a number, and what to do about it."""
        cell = row.cells[column]
        if is_number(cell):
            return (
                f"{quote(cell)} is not a number with {self._mark!r} as the decimal mark. "
                "Write every number with the same mark."
            )
        problem = f"{quote(cell)} is not a number" if tidy(cell) else "the cell is empty"
        if not any(is_number(row.cells[j]) for j in self._columns[:50]) and self._columns[1:]:
            return (
                f"{problem}, nor is the rest of the line. Remove a line of units, totals or "
                "notes; if this one is the header, pass over what is above it with "
                f"--skip-lines {row.line - 1}."
            )
        remedy = "Fill it in" if is_missing(cell) else "Write it as a plain number"
        if self._allow_missing:
            return f"{problem}. {remedy}, or leave the cell empty."
        flag = f"--ignore {self._table.columns.key(column)}"
        return f"{problem}. {remedy}, or leave the column out with {flag}."
