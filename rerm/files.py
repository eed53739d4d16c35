"""Writing files whole or not at all, and reading archives of arrays with care."""

import math
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from rerm.errors import FormatError, InputError

MOST_UNPACKED_BYTES = 8 * 2**30


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once it is complete and on disk."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file. Choose another path.")
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if draft.exists():
            draft.unlink()


def read_npz(path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """Read every array of an NPZ archive. Nothing is unpickled, and sizes are checked first."""
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            if (size := sum(member.file_size for member in members)) > MOST_UNPACKED_BYTES:
                raise FormatError(
                    f"{path} unpacks to {size / 2**30:.1f} GiB, and the limit is "
                    f"{MOST_UNPACKED_BYTES // 2**30} GiB. Split the rows over several files."
                )
            arrays = {}
            for member in members:
                name = member.filename.removesuffix(".npy")
                if name in arrays:
                    raise ValueError(f"it holds {name!r} twice")
                with archive.open(member) as stream:
                    arrays[name] = _read_array(stream, name, member.file_size)
            return arrays
    except FormatError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy each have errors of their own
        raise FormatError(
            f"{path} is not a whole NPZ archive of plain arrays: {error!s:.200}. "
            "Check that it was saved and copied in full."
        ) from error


def _read_array(stream: IO[bytes], name: str, size: int) -> NDArray[Any]:
    version = npy.read_magic(stream)
    read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise ValueError(f"{name!r} holds Python objects, and loading those would run code")
    if math.prod(shape) * max(dtype.itemsize, 1) > size:
        raise ValueError(f"{name!r} is shorter than its shape {shape} says")
    stream.seek(0)
    return np.asarray(npy.read_array(stream, allow_pickle=False))
