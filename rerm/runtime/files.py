"""Writing files atomically, and reading NPZ archives without trusting their sizes or pickles."""

import math
import os
import re
import secrets
import shutil
import signal
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, final

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from rerm.errors import FormatError, InputError

MOST_UNPACKED_BYTES = 8 * 2**30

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


@final
@dataclass(frozen=True)
class PackedArray:
    """An array in an open NPZ archive, whose shape and type are known without unpacking it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    _archive: zipfile.ZipFile
    _member: zipfile.ZipInfo

    def unpack(self) -> NDArray[Any]:
        with _reporting_damage(self._archive.filename), self._archive.open(self._member) as stream:
            return np.asarray(npy.read_array(stream, allow_pickle=False))


@contextmanager
def open_npz(path: str | os.PathLike[str]) -> Iterator[dict[str, PackedArray]]:
    """Yield the arrays of an NPZ archive by name, still packed. Nothing is ever unpickled."""
    try:
        file = open(os.fspath(path), "rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    with file:
        with _reporting_damage(path):
            arrays = _list_arrays(zipfile.ZipFile(file))
        yield arrays


@contextmanager
def _reporting_damage(path: object) -> Iterator[None]:
    try:
        yield
    except (FormatError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib and NumPy each have errors of their own
        raise FormatError(
            f"{path} is not a whole NPZ archive of plain arrays: {error!s:.200}. "
            "Check that it was saved and copied in full."
        ) from error


def _list_arrays(archive: zipfile.ZipFile) -> dict[str, PackedArray]:
    if (size := sum(member.file_size for member in archive.infolist())) > MOST_UNPACKED_BYTES:
        raise FormatError(
            f"{archive.filename} unpacks to {size / 2**30:.1f} GiB, and the limit is "
            f"{MOST_UNPACKED_BYTES // 2**30} GiB. Split the rows over several files."
        )
    arrays = {}
    for member in archive.infolist():
        if (name := member.filename.removesuffix(".npy")) in arrays:
            raise ValueError(f"it holds {name!r} twice")
        with archive.open(member) as stream:
            is_version_1 = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
            shape, _, dtype = read_header(stream)
        if dtype.hasobject:
            raise ValueError(f"{name!r} holds Python objects, and loading those would run code")
        if min(shape, default=0) < 0 or dtype.shape:
            raise ValueError(f"{name!r} has the impossible shape {shape} of {dtype}")
        if math.prod(shape) * max(dtype.itemsize, 1) > member.file_size:
            raise ValueError(f"{name!r} is shorter than its shape {shape} says")
        arrays[name] = PackedArray(shape, dtype, archive, member)
    return arrays
