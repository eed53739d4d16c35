"""Telling from a file's content which reader of tables it needs."""

import io

from rerm.errors import InputError
from rerm.formats.data.dataset import ReadOptions
from rerm.formats.data.source import TableSource
from rerm.formats.data.text import TextFile, decode, read_content
from rerm.formats.data.typed import is_arff, read_arff, read_parquet
from rerm.formats.data.workbook import is_workbook, read_workbook


def open_source(path: str, options: ReadOptions) -> TableSource | TextFile:
    """Open a workbook, a Parquet file or an ARFF file, or else return the file's text."""
    content = read_content(path)
    if is_workbook(path, io.BytesIO(content)):
        return read_workbook(path, content, options)
    if options.sheet is not None:
        raise InputError(f"--sheet is for a workbook, and {path} is none. Leave it out.")
    if content.startswith(b"PAR1\x15"):
        return read_parquet(path, content)
    text = decode(path, content, options)
    return read_arff(text) if is_arff(text) else text
