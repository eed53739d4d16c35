"""The cells of a CSV or TSV file, read a block of rows at a time."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import final

import numpy as np

from rerm.errors import FormatError, InputError
from rerm.formats.data.columns import Columns
from rerm.formats.data.dataset import Hints, Origin
from rerm.formats.data.layout import Record, find_layout, records
from rerm.formats.data.numbers import MARKS, is_ambiguous, marks_allowed, other_mark, standard_form
from rerm.formats.data.spelling import is_missing, quote, tidy
from rerm.formats.data.text import Text
from rerm.numerics.arrays import Floats

_BLOCK = 2**16  # cells; as Python strings they take ten times the room that they do as numbers


@final
@dataclass(frozen=True)
class Contents:
    numbers: Floats
    texts: list[list[str]]  # a list for each column
    origin: Origin


@final
class Sheet:
    """A delimited file whose rows all have the same number of cells."""

    def __init__(self, text: Text, hints: Hints) -> None:
        if hints.decimal not in (None, *MARKS):
            raise InputError(f"--decimal must be . or , and not {quote(hints.decimal)}.")
        self.text, self.hints, self.layout = text, hints, find_layout(text, hints)
        self.columns = Columns(text.path, self.layout.width, self.layout.names, self.layout.padding)

    def rows(self) -> Iterator[Record]:
        for record in records(self.text, self.text.lines(), self.layout.delimiter):
            if record.line >= self.layout.first_line:
                self._require_shape(record)
                yield record

    def read(self, numbers: Sequence[int], texts: Sequence[int], *, gaps: bool = False) -> Contents:
        """Read these columns. With `gaps`, a missing number is NaN, and infinity is allowed."""
        parser, rows = _Parser(self, numbers, gaps), self.rows()
        blocks, lines = [], []
        words: list[list[str]] = [[] for _ in texts]
        while block := list(islice(rows, max(_BLOCK // self.layout.width, 1))):
            blocks.append(parser.parse(block))
            lines += [row.line for row in block]
            for column, position in zip(words, texts, strict=True):
                column += [row.cells[position] for row in block]
        return Contents(np.concatenate(blocks), words, Origin(self.text.path, np.array(lines)))

    def fault(self, row: Record, column: int, problem: str) -> FormatError:
        return FormatError(
            f"{self.text.path}, line {row.line}, {self.columns.describe(column)}: {problem}"
        )

    def _require_shape(self, row: Record) -> None:
        width, delimiter = self.layout.width, self.layout.delimiter
        if len(row.cells) != width:
            remedy = (
                "Complete or remove the line, and check that the file is not cut short."
                if len(row.cells) < width
                else f"Put quotation marks around any cell that holds {delimiter!r}."
            )
            raise FormatError(
                f"{self.text.path}, line {row.line}: it has {len(row.cells)} "
                f"cell{'s' * (len(row.cells) != 1)}, but the other rows have {width}. {remedy}"
            )
        for j in self.layout.padding:
            if tidy(row.cells[j]):
                problem = f"{quote(row.cells[j])} is in a column that is empty above. Remove it."
                raise self.fault(row, j, problem)
        if "\n" in (joined := "".join(row.cells)) or "\r" in joined:
            self._require_no_swallowed_row(row)

    def _require_no_swallowed_row(self, row: Record) -> None:
        # Two stray quotation marks in one column make a valid cell of all the rows between them.
        for j, cell in enumerate(row.cells):
            if (
                len(cell.splitlines()) > 1
                and cell.count(self.layout.delimiter) >= len(row.cells) - 1
            ):
                problem = "a quoted cell runs on over what looks like another row."
                raise self.fault(row, j, f"{problem} Close or remove its quotation mark.")


@final
class _Parser:
    """Turns some columns into numbers, under one decimal mark for the whole file."""

    def __init__(self, sheet: Sheet, columns: Sequence[int], gaps: bool) -> None:
        self._sheet, self._columns, self._gaps = sheet, columns, gaps

    def parse(self, block: list[Record]) -> Floats:
        values = self._parse_plain([row.cells[j] for row in block for j in self._columns])
        if values is None:
            values = np.array([self._parse_cell(row, j) for row in block for j in self._columns])
        return values.reshape(len(block), len(self._columns))

    def _parse_plain(self, cells: list[str]) -> Floats | None:
        """Read cells at the speed of `float`, unless one of them needs a closer look."""
        joined = "".join(cells)
        if "_" in joined:  # `float` would read 2024_01 as 202401
            return None
        if "." in joined or "," in joined:
            if other_mark(self._mark) in joined:
                return None
            if self._mark == ",":
                cells = [cell.replace(",", ".") for cell in cells]
        with suppress(ValueError):
            if self._gaps:
                return np.array([float(cell or "nan") for cell in cells])
            values = np.fromiter(map(float, cells), float, len(cells))
            return values if np.isfinite(values).all() else None
        return None

    def _parse_cell(self, row: Record, column: int) -> float:
        cell = row.cells[column]
        if self._gaps and is_missing(cell):
            return np.nan
        if (number := standard_form(cell, self._mark)) is None:
            raise self._sheet.fault(row, column, self._diagnose(row, column))
        if other_mark(self._mark) in cell and not self._sheet.hints.decimal and is_ambiguous(cell):
            raise self._ambiguity(row, column)
        if not (self._gaps or np.isfinite(float(number))):
            problem = f"{quote(cell)} is not a finite float64. Correct it, or remove the row."
            raise self._sheet.fault(row, column, problem)
        return float(number)

    @cached_property
    def _mark(self) -> str:
        """The decimal mark of the first number that allows only one."""
        if self._sheet.hints.decimal:
            return self._sheet.hints.decimal
        doubt = None
        for row in self._sheet.rows():
            for j in self._columns:
                if "." not in (cell := row.cells[j]) and "," not in cell:
                    continue
                if len(marks := marks_allowed(cell)) == 1:
                    return marks[0]
                # Where a point groups thousands, spreadsheets separate by semicolons or tabs.
                if marks and ("," in cell or self._sheet.layout.delimiter in ";\t"):
                    doubt = doubt or self._ambiguity(row, j)
        if doubt:
            raise doubt
        return "."

    def _ambiguity(self, row: Record, column: int) -> FormatError:
        point, comma = (standard_form(row.cells[column], mark) for mark in MARKS)
        problem = f"is {point} with --decimal . and {comma} with --decimal , so pass one of those."
        return self._sheet.fault(row, column, f"{quote(row.cells[column])} {problem}")

    def _diagnose(self, row: Record, column: int) -> str:
        cell = row.cells[column]
        if marks_allowed(cell):
            return (
                f"{quote(cell)} is not a number with {self._mark!r} as the decimal mark. "
                "Write every number with the same mark."
            )
        problem = f"{quote(cell)} is not a number" if tidy(cell) else "the cell is empty"
        if not any(marks_allowed(row.cells[j]) for j in self._columns[:50]) and self._columns[1:]:
            return (
                f"{problem}, nor is the rest of the line. Remove a line of units, totals or "
                "notes; if this one is the header, pass over what is above it with "
                f"--skip-lines {row.line - 1}."
            )
        remedy = "Fill it in" if is_missing(cell) else "Write it as a plain number"
        if self._gaps:
            return f"{problem}. {remedy}, or leave the cell empty."
        flag = f"--ignore {self._sheet.columns.key(column)}"
        return f"{problem}. {remedy}, or leave the column out with {flag}."
