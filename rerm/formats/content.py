"""What the readers of data and of models share: a file's bytes, and their encoding."""

import io
from gzip import GzipFile
from typing import IO

import chardet

MARKED_ENCODINGS = ("utf-8-sig", "utf-16", "utf-32")  # those with a byte-order mark
_UNICODE = (*MARKED_ENCODINGS, "utf-8", "utf-16-le", "utf-16-be")


def read_at_most(file: IO[bytes] | GzipFile, limit: int, known_size: int = 0) -> bytes | None:
    """Return a file's bytes, or None if there are too many. A pipe's size is not known ahead."""
    content = io.BytesIO()
    while max(known_size, content.tell()) <= limit:
        if not content.write(file.read(2**22)):
            return content.getvalue()
    return None


def detect_encoding(content: bytes) -> str | None:
    """Return a Unicode encoding to try, or None if there are many control characters.

    Code pages are never guessed: they differ in a few letters, so a guess could misread a label.
    """
    return chardet.detect(
        content, include_encodings=_UNICODE, no_match_encoding="utf-8", compat_names=False
    )["encoding"]
