"""From a path to lines of text, through gzip and whichever encoding the file shows."""

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import IO, final

from rerm.errors import FormatError, InputError
from rerm.formats.data.dataset import Hints

MOST_TEXT_BYTES = 2**30

_BYTE_ORDER_MARKS = {  # UTF-32 comes first, since its mark starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"PAR1\x15": "a Parquet file",
    b"\x93NUMPY": "a single NumPy array",
    b"\x89HDF": "an HDF5 file",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"BZh91AY": "compressed with bzip2",
    b"\x00\x00\x08": "an IDX file",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
    b"PK\x03\x04": "a ZIP archive",
}
_BINARY = re.compile("[\x00-\x08\x0e-\x19]")
_FORMATS_READ = "rerm reads CSV, TSV and LIBSVM files, plain or gzipped, and NPZ archives"


@final
@dataclass(frozen=True)
class Text:
    """A file's content, known to decode. It is kept as bytes, which take less room."""

    path: str
    content: bytes
    encoding: str
    skipped: int

    def lines(self) -> Iterator[str]:
        """Yield the lines after the skipped ones, with their ends."""
        stream = io.TextIOWrapper(io.BytesIO(self.content), self.encoding, newline="")
        return islice(stream, self.skipped, None)

    def opening(self, lines: int = 200, characters: int = 500_000) -> list[str]:
        """Return enough of the first lines to tell how the file is laid out."""
        taken: list[str] = []
        for line in self.lines():
            taken.append(line)
            lines, characters = lines - bool(line.strip()), characters - len(line)
            if lines == 0 or (characters < 0 and len(taken) > 4):
                break
        return taken


def is_archive(path: str) -> bool:
    # Looking into a pipe would use up its first bytes.
    if not os.path.isfile(path):
        return False
    with _open(path) as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06") or path.lower().endswith(".npz")


def read_text(path: str, hints: Hints) -> Text:
    content = _read_bytes(path)
    for signature, kind in _OTHER_FORMATS.items():
        if content.startswith(signature):
            raise FormatError(f"{path} is {kind}. {_FORMATS_READ}: save the rows as one of those.")
    encoding = _encoding_of(content, hints.encoding)
    _require_text(path, content, encoding)
    return Text(path, content, encoding, min(hints.skip_lines, len(content)))


def _open(path: str) -> IO[bytes]:
    try:
        return open(path, "rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _read_bytes(path: str) -> bytes:
    with _open(path) as file:
        _require_size(path, os.fstat(file.fileno()).st_size)
        content = _read_within_limit(path, file)
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        with gzip.open(io.BytesIO(content)) as unpacked:
            return _read_within_limit(path, unpacked)
    except (OSError, EOFError, zlib.error) as error:
        raise FormatError(
            f"{path} is a truncated or damaged gzip file: {error}. Copy or download it again."
        ) from error


def _read_within_limit(path: str, file: IO[bytes] | gzip.GzipFile) -> bytes:
    content = io.BytesIO()
    while piece := file.read(2**22):
        content.write(piece)
        _require_size(path, content.tell())
    return content.getvalue()


def _require_size(path: str, size: int) -> None:
    if size > MOST_TEXT_BYTES:
        raise FormatError(
            f"{path} holds more than {MOST_TEXT_BYTES / 2**30:g} GiB of text, which is the limit. "
            "Save the rows as NPZ, or split them over several files."
        )


def _encoding_of(content: bytes, given: str | None) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return encoding
    if given is not None:
        return given
    # Digits and separators in UTF-16 have a zero in every other byte.
    even, odd = content[0:400:2].count(0), content[1:400:2].count(0)
    if max(even, odd) > len(content[:400]) / 4 and min(even, odd) < max(even, odd) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _require_text(path: str, content: bytes, encoding: str) -> None:
    try:
        if len(_BINARY.findall(head := content[:4096].decode(encoding, "ignore"))) > len(head) / 20:
            raise FormatError(f"{path} is not a text file. {_FORMATS_READ}.")
        content.decode(encoding)
        next(Text(path, content, encoding, 0).lines(), None)  # streams are stricter about UTF-16
    except UnicodeDecodeError as error:
        line = len((content[: error.start].decode(encoding, "ignore") + ".").splitlines())
        raise FormatError(
            f"{path}, line {line}: the text is not valid {encoding.removesuffix('-sig').upper()}. "
            "Name its encoding, as in --encoding cp1252 for Excel in Western Europe and the "
            "Americas, or save it as UTF-8."
        ) from error
    except (LookupError, UnicodeError) as error:
        raise InputError(
            f"{path} cannot be read with --encoding {encoding}: {error}. "
            "Name one such as cp1252, utf-16-le or shift_jis."
        ) from error
