"""Excel workbooks. A sheet is read as the CSV file that it would be if saved with every digit.

So titles, headers and blank rows follow the same rules, and a line's number is the sheet's row's.
"""

import csv
import io
import zipfile
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

from rerm.data.messages import abbreviate
from rerm.errors import FormatError, InputError
from rerm.formats.data.cells import fold, quote, spell
from rerm.formats.data.dataset import ReadOptions
from rerm.formats.data.source import reading_with_extra
from rerm.formats.data.table import CsvTable
from rerm.formats.data.text import MOST_TEXT_BYTES, TextFile

_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"  # also that of a workbook with a password


def is_workbook(path: str, file: IO[bytes]) -> bool:
    file.seek(0)
    if (signature := file.read(4)) != b"PK\x03\x04":
        return signature == _XLS_SIGNATURE
    with suppress(zipfile.BadZipFile, NotImplementedError, ValueError, OSError):
        return any(name.startswith("xl/") for name in zipfile.ZipFile(file).namelist())
    return path.lower().endswith((".xlsx", ".xlsm"))  # a damaged archive


def read_workbook(path: str, content: bytes, options: ReadOptions) -> CsvTable:
    with reading_with_extra(path, "an Excel workbook", "excel"):
        from python_calamine import CalamineWorkbook

        _require_size(path, content)
        sheet = _choose_sheet(path, CalamineWorkbook.from_filelike(io.BytesIO(content)), options)
        rows = sheet.to_python(skip_empty_area=False)
        # A cell that is merged downwards shows its value beside each of those rows.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
            for row in rows[top + 1 : bottom + 1]:
                if left < len(row) and any(cell != "" for cell in row):
                    row[left] = rows[top][left]
    text, mark = io.StringIO(), options.decimal or "."
    csv.writer(text).writerows([_as_text(cell, mark) for cell in row] for row in rows)
    saved = TextFile(path, text.getvalue().encode(), "utf-8", min(options.skip_lines, len(rows)))
    return CsvTable(saved, replace(options, delimiter=","))


def _require_size(path: str, content: bytes) -> None:
    members = [] if content[:4] == _XLS_SIGNATURE else zipfile.ZipFile(io.BytesIO(content)).filelist
    if sum(member.file_size for member in members) > MOST_TEXT_BYTES:
        raise FormatError(
            f"{path} unpacks to more than {MOST_TEXT_BYTES / 2**30:g} GiB, which is the limit. "
            "Save the rows as Parquet."
        )


def _choose_sheet(path: str, book: Any, options: ReadOptions) -> Any:
    """Return the sheet that --sheet names, or else the only visible one that holds a table."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    if options.sheet is not None:
        for name in book.sheet_names:
            if fold(name) == fold(options.sheet):
                return book.get_sheet_by_name(name, load_merged_cells=True)
        raise InputError(
            f"--sheet names {quote(options.sheet)}, but {path} has {abbreviate(book.sheet_names)}."
        )
    shown = [
        book.get_sheet_by_name(sheet.name, load_merged_cells=True)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    filled = [sheet for sheet in shown if sheet.start is not None]
    tables = [sheet for sheet in filled if min(sheet.height, sheet.width) > 1] or filled
    if not tables:
        raise FormatError(f"{path} has no rows on any visible sheet. Check the export.")
    if len(tables) > 1:
        raise InputError(
            f"{path} has tables on the sheets {abbreviate([sheet.name for sheet in tables])}. "
            "Say which to read with --sheet."
        )
    return tables[0]


def _as_text(cell: object, mark: str) -> str:
    text = " ".join(spell(cell).splitlines())
    return text.replace(".", mark) if isinstance(cell, float) else text
