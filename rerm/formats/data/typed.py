"""Parquet and ARFF files, whose columns have names and types of their own."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import final

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from rerm.errors import FormatError
from rerm.formats.data.cells import (
    is_ambiguous,
    is_missing,
    is_number,
    number_literal,
    quote,
    spell,
    tidy,
)
from rerm.formats.data.columns import FileColumns
from rerm.formats.data.dataset import Origin
from rerm.formats.data.source import Cells, TableSource, reading_with_extra
from rerm.formats.data.text import TextFile
from rerm.numerics.arrays import Floats
from rerm.runtime.memory import require_memory

_ATTRIBUTE = re.compile(r"""(?i)\s*@attribute\s+('[^']*'|"[^"]*"|\S+)\s+(\w*)""")
# liac-arff would cut the fraction off an "integer", which Weka keeps, and it knows no dates.
_ARFF_TYPES = {"integer": "numeric", "date": "string"}


def read_parquet(path: str, content: bytes) -> "TypedTable":
    with reading_with_extra(path, "a Parquet file", "parquet"):
        from pyarrow.parquet import ParquetFile

        file = ParquetFile(io.BytesIO(content))
        shape = file.metadata.num_rows, file.metadata.num_columns
        require_memory(f"The cells of {path}", shape, "Split the rows over several files.")
        frame = file.read().to_pandas(ignore_metadata=True, integer_object_nulls=True)
    return TypedTable(frame, Origin(path))


def is_arff(text: TextFile) -> bool:
    lines = (line.strip() for line in text.lines())
    first = next((line for line in lines if line and not line.startswith("%")), "")
    return first.lower().startswith("@relation")


def read_arff(text: TextFile) -> "TypedTable":
    line = text.skipped

    def counted_lines() -> Iterator[str]:
        nonlocal line
        for content in text.lines():
            line += 1
            yield _for_liac_arff(content)

    with reading_with_extra(text.path, "an ARFF file", "arff"):
        import arff

        try:
            document = arff.load(counted_lines(), return_type=arff.DENSE_GEN)
            rows = [(line, row) for row in document["data"]]
        except arff.ArffException as error:
            error.line = line
            raise FormatError(f"{text.path}, line {line}: {error} Correct the line.") from error
    frame = pd.DataFrame(
        [row for _, row in rows], columns=[name for name, _ in document["attributes"]]
    )
    nominal = [name for name, kind in document["attributes"] if isinstance(kind, list)]
    frame = frame.astype(dict.fromkeys(nominal, "category"))
    return TypedTable(frame, Origin(text.path, np.array([line for line, _ in rows])))


def _for_liac_arff(line: str) -> str:
    if found := _ATTRIBUTE.match(line):
        kind = _ARFF_TYPES.get(found[2].lower(), line[found.start(2) :])
        return f"@attribute {found[1]} {kind}".strip()
    return re.sub(r"(?i)^@relation\s.*", "@relation rows", line.strip())


def _holds_codes(series: pd.Series) -> bool:
    """Say whether a column's type is a category, or is text although every cell is a number."""
    if infer_dtype(series) == "string":
        return all(map(is_number, series.dropna()))
    return bool(series.dtype == "category")


@final
class TypedTable(TableSource):
    """A frame that another library has read."""

    def __init__(self, frame: pd.DataFrame, origin: Origin) -> None:
        if frame.empty:
            raise FormatError(f"{origin.path} has no rows. Check the export.")
        self._origin, self.notes = origin, []
        self._series = [series for _, series in frame.items()]
        self.columns = FileColumns(origin.path, frame.shape[1], tuple(map(tidy, frame.columns)))

    @cached_property
    def declared(self) -> Collection[int]:  # type: ignore[override]
        return [j for j, series in enumerate(self._series) if _holds_codes(series)]

    def read(
        self,
        numeric: Sequence[int],
        textual: Sequence[int],
        optional: Collection[int] = (),
        *,
        advise: bool = False,
    ) -> Cells:
        # Single precision is kept if every column has it, so that verdicts allow for its rounding.
        is_single = (
            bool(numeric)
            and not textual[1:]
            and all(self._series[j].dtype == np.float32 for j in numeric)
        )
        numbers = np.empty((len(self._series[0]), len(numeric)), np.float32 if is_single else float)
        for at, j in enumerate(numeric):
            numbers[:, at] = self._numbers(j, advise)
            for row in np.flatnonzero(np.isnan(numbers[:, at]))[: j not in optional]:
                raise self._fault(row, j, "the cell is empty. Fill it in, or remove the row.")
        return Cells(numbers, [self._texts(j) for j in textual], self._origin.lines)

    def without_numbers(self, positions: Sequence[int]) -> list[int]:
        return [j for j in positions if not any(map(is_number, self._present(j)))]

    def _present(self, column: int) -> Iterator[str]:
        return map(spell, self._series[column].dropna())

    def _texts(self, column: int) -> list[str]:
        series = self._series[column].astype(object)
        return list(map(spell, series.where(series.notna(), "")))

    def _numbers(self, column: int, advise: bool) -> Floats:
        if self._series[column].dtype.kind in "biuf":
            return np.asarray(self._series[column])
        cells, value_of = self._texts(column), {}
        for cell in dict.fromkeys(cells):
            number = "nan" if is_missing(cell) else number_literal(cell, ".")
            if number is None or ("," in cell and is_ambiguous(cell)):
                ways_out = f", {self.columns.ways_out(column)}" * advise
                problem = f"{quote(cell)} is not a plain number. Correct it{ways_out}."
                raise self._fault(cells.index(cell), column, problem)
            value_of[cell] = float(number)
        return np.array([value_of[cell] for cell in cells])

    def _fault(self, row: int, column: int, problem: str) -> FormatError:
        place = f"{self._origin.describe(row)}, {self.columns.describe(column)}"
        return FormatError(f"{place}: {problem}")
