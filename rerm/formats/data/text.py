"""From a path to lines of text: the size limit, gzip and the encoding."""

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
from rerm.formats.content import MARKED_ENCODINGS, detect_encoding, read_at_most
from rerm.formats.data.dataset import ReadOptions

MOST_TEXT_BYTES = 2**30

_OTHER_FORMATS = {
    b"ARROW1": "an Arrow or Feather file",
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
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x19]")
_FORMATS_READ = "rerm reads CSV, TSV, Excel, Parquet, ARFF, LIBSVM and NPZ files"


@final
@dataclass(frozen=True)
class TextFile:
    """A file's content, known to decode. It is kept as bytes, which take less room."""

    path: str
    content: bytes
    encoding: str
    skipped: int  # lines at the top

    def lines(self) -> Iterator[str]:
        """Yield the lines after the skipped ones, with their ends."""
        stream = io.TextIOWrapper(io.BytesIO(self.content), self.encoding, newline="")
        return islice(stream, self.skipped, None)

    def head(self, lines: int = 200, characters: int = 500_000) -> Iterator[str]:
        """Yield enough of the first lines to tell how the file is laid out."""
        for count, line in enumerate(self.lines(), 1):
            yield line
            lines, characters = lines - bool(line.strip()), characters - len(line)
            if lines == 0 or (characters < 0 and count > 4):
                return


def open_bytes(path: str) -> IO[bytes]:
    try:
        return open(path, "rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def read_content(path: str) -> bytes:
    """Read a file or a pipe, plain or gzipped."""
    with open_bytes(path) as file:
        content = _read_within_limit(path, file, os.fstat(file.fileno()).st_size)
    if content.startswith(b"\x1f\x8b"):
        try:
            with gzip.open(io.BytesIO(content)) as unpacked:
                content = _read_within_limit(path, unpacked)
        except (OSError, EOFError, zlib.error) as error:
            raise FormatError(
                f"{path} is a truncated or damaged gzip file: {error}. Copy or download it again."
            ) from error
    return content


def decode(path: str, content: bytes, options: ReadOptions) -> TextFile:
    """Check that all of a file decodes."""
    for signature, kind in _OTHER_FORMATS.items():
        if content.startswith(signature):
            raise FormatError(f"{path} is {kind}. {_FORMATS_READ}: save the rows as one of those.")
    encoding = _checked_encoding(path, content, options.encoding)
    return TextFile(path, content, encoding, min(options.skip_lines, len(content)))


def _read_within_limit(path: str, file: IO[bytes] | gzip.GzipFile, known_size: int = 0) -> bytes:
    if (content := read_at_most(file, MOST_TEXT_BYTES, known_size)) is not None:
        return content
    raise FormatError(
        f"{path} holds more than {MOST_TEXT_BYTES / 2**30:g} GiB, which is the limit. "
        "Save the rows as NPZ, or split them over several files."
    )


def _checked_encoding(path: str, content: bytes, given: str | None) -> str:
    found = detect_encoding(content)
    # A mark outranks --encoding, which also covers a claims file that rerm wrote as UTF-8.
    # Control characters may be mere colour codes, so such a file is still tried as UTF-8.
    encoding = found if found in MARKED_ENCODINGS else given or found or "utf-8"
    try:
        head = content[:4096].decode(encoding, "ignore")
        if len(_NOT_TEXT.findall(head)) > len(head) / 20:
            raise FormatError(f"{path} is not a text file. {_FORMATS_READ}.")
        content.decode(encoding)
        next(TextFile(path, content, encoding, 0).lines(), None)  # stricter about UTF-16's mark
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
    return encoding
