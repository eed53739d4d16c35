"""Writing a file whole or not at all."""

import os
import re
import secrets
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from rerm.errors import InputError

_DESCRIPTOR = re.compile(r"(?:/dev|/proc/([0-9]+)(?:/task/[0-9]+)?)/fd/([0-9]{1,9})")
_MOST_LINKS = 40  # as many as Linux follows


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Yield a file whose content reaches `path` only once it is complete.

    It replaces a regular file. For an open stream, such as /dev/stdout, it is added to the stream.
    """
    try:
        if (descriptor := descriptor_of(path)) is None:
            with _replacing(path) as file:
                yield file
        else:
            with open(descriptor, "wb", closefd=False) as stream, tempfile.TemporaryFile() as file:
                yield file
                file.seek(0)
                shutil.copyfileobj(file, stream)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def descriptor_of(path: str | os.PathLike[str]) -> int | None:
    """Return the file descriptor that a path such as /dev/stdout or /dev/fd/3 stands for.

    Such a path is a link to whatever file the shell has opened, which must not be replaced.
    """
    link = Path(path)
    for _ in range(_MOST_LINKS):
        link = Path(os.path.realpath(link.parent), link.name)
        if found := _DESCRIPTOR.fullmatch(str(link)):
            if found[1] not in (None, str(os.getpid())):
                raise InputError(
                    f"Cannot write {path}: it is a stream of another process. Choose another path."
                )
            return int(found[2])
        if not os.path.islink(link):
            break
        link = link.parent / link.readlink()
    return None


@contextmanager
def _replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Yield a draft beside `path`, and rename it at the end. An error or SIGTERM removes it."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file. Choose another path.")
    draft = target.with_name(f".{secrets.token_hex(8)}.part")

    def terminate(*_: object) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)

    # Only the main thread may handle signals, and a program's own handler stays in charge.
    is_main = threading.current_thread() is threading.main_thread()
    if handles := is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, terminate)
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        if draft.exists():
            draft.unlink()
        if handles:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
