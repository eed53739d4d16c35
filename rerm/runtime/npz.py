"""NPZ archives: writing one a block at a time, and reading one that anyone may have written."""

import math
import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, final

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from rerm.errors import FormatError, InputError
from rerm.numerics.arrays import Floats
from rerm.runtime.files import atomic_write

MOST_UNPACKED_BYTES = 8 * 2**30


@final
class NpzWriter:
    """Adds arrays to an archive. They are not compressed, which takes far longer than writing."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._size = archive, 0

    def require_room(self, size: int) -> None:
        """Refuse this many more bytes if the archive could not be read back."""
        if (total := self._size + size) > 0.99 * MOST_UNPACKED_BYTES:
            raise InputError(
                f"The file would take at least {total / 2**30:,.1f} GiB, and the limit is "
                f"{MOST_UNPACKED_BYTES // 2**30} GiB. Work on the rows in several parts."
            )

    def add(self, name: str, array: NDArray[Any]) -> None:
        self._write(name, array.shape, array.dtype, [array])

    def add_blocks(self, name: str, shape: tuple[int, int], blocks: Iterable[Floats]) -> None:
        """Add an array of float64, given as blocks of consecutive rows."""
        self._write(name, shape, np.dtype(float), blocks)

    def _write(
        self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any], blocks: Iterable[Any]
    ) -> None:
        self.require_room(size := math.prod(shape) * dtype.itemsize)
        self._size += size
        header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
        with self._archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
            npy.write_array_header_1_0(stream, header)
            for block in blocks:
                stream.write(np.ascontiguousarray(block, dtype).reshape(-1).view(np.uint8).data)


@contextmanager
def create_npz(path: str | os.PathLike[str]) -> Iterator[NpzWriter]:
    """Yield a writer whose archive reaches `path` only once it is complete."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        yield NpzWriter(archive)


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
