"""CSV and TSV files, read a block of rows at a time.

`pandas.read_csv` is not used: it fills short rows in silently, and does not say on which line a row
starts, which every message here does.
"""

import re
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from typing import final

import numpy as np

from rerm.errors import FormatError, InputError
from rerm.formats.data.cells import (
    DECIMAL_MARKS,
    OTHER_MARK,
    is_ambiguous,
    is_missing,
    is_number,
    number_literal,
    quote,
    tidy,
)
from rerm.formats.data.dataset import ReadOptions
from rerm.formats.data.layout import Record, find_layout, records
from rerm.formats.data.source import Cells, TableSource
from rerm.formats.data.text import TextFile
from rerm.numerics.arrays import Floats

_BLOCK_CELLS = 2**16  # as Python strings, cells take ten times the room that they do as numbers
_CODE = re.compile(r"0\d+")
_USUAL_GAPS = dict.fromkeys(["", "NA", "N/A", "n/a", "?", "null", "NULL", "#N/A"], "nan")


@final
class CsvTable(TableSource):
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
        self,
        numeric: Sequence[int],
        textual: Sequence[int],
        optional: Collection[int] = (),
        *,
        advise: bool = False,
    ) -> Cells:
        parser, rows = _NumberParser(self, numeric, optional, advise), self.rows()
        blocks, lines = [], []
        texts: list[list[str]] = [[] for _ in textual]
        while block := list(islice(rows, max(_BLOCK_CELLS // self.columns.count, 1))):
            blocks.append(parser.parse(block))
            lines += [row.line for row in block]
            for cells, j in zip(texts, textual, strict=True):
                cells += [sys.intern(row.cells[j]) for row in block]
        return Cells(np.concatenate(blocks), texts, np.array(lines))

    def without_numbers(self, positions: Sequence[int]) -> list[int]:
        left, is_numeric = list(positions), cache(is_number)
        for row in self.rows():
            if not (left := [j for j in left if not is_numeric(row.cells[j])]):
                break
        return left

    def doubts(self, numeric: Sequence[int]) -> list[str]:
        rows = islice(self.rows(), max(_BLOCK_CELLS // self.columns.count, 1))
        codes = {j: row.cells[j] for row in rows for j in numeric if _CODE.fullmatch(row.cells[j])}
        return [
            f"Read {quote(cell)} in {self.columns.describe(j)} as a number. If it is a code, pass "
            f"--categorical {self.columns.key(j)}."
            for j, cell in islice(codes.items(), 5)
        ]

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

    def __init__(
        self, table: CsvTable, columns: Sequence[int], optional: Collection[int], advise: bool
    ) -> None:
        self._table, self._columns, self._optional = table, columns, set(optional)
        self._advise = advise
        self._is_required = np.array([j not in self._optional for j in columns], dtype=bool)

    def parse(self, block: list[Record]) -> Floats:
        shape = len(block), len(self._columns)
        values = self._parse_fast([row.cells[j] for row in block for j in self._columns], shape)
        if values is None or not np.isfinite(values[:, self._is_required]).all():
            values = np.array([self._parse_cell(row, j) for row in block for j in self._columns])
        return values.reshape(shape)

    def _parse_fast(self, cells: list[str], shape: tuple[int, int]) -> Floats | None:
        """Read cells at the speed of `float`, unless one of them needs a closer look."""
        joined = "".join(cells)
        if "_" in joined:  # `float` would read 2024_01 as 202401
            return None
        if "." in joined or "," in joined:
            if OTHER_MARK[self._mark] in joined:
                return None
            if self._mark == ",":
                cells = [cell.replace(",", ".") for cell in cells]
        for spelt in (cells, map(_USUAL_GAPS.get, cells, cells)):
            with suppress(ValueError):
                return np.fromiter(map(float, spelt), float, len(cells)).reshape(shape)
        return None

    def _parse_cell(self, row: Record, column: int) -> float:
        cell = row.cells[column]
        if column in self._optional and is_missing(cell):
            return np.nan
        if (number := number_literal(cell, self._mark)) is None:
            raise self._table.fault(row, column, self._diagnose(row, column))
        if OTHER_MARK[self._mark] in cell and not self._table.given_mark and is_ambiguous(cell):
            raise self._ambiguity(row, column)
        if not (column in self._optional or np.isfinite(float(number))):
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
        if is_missing(cell):
            return f"{problem}, and a number is needed there. Fill it in, or remove the row."
        rows = (other for other in self._table.rows() if is_number(other.cells[column]))
        for other in islice(rows, 1):
            problem += f", unlike {quote(other.cells[column])} on line {other.line}"
        ways_out = f", {self._table.columns.ways_out(column)}" * self._advise
        return f"{problem}. Write it as a plain number{ways_out}."
