"""Reading the arrays of an untrusted certificate, each checked for its type and shape."""

from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from rerm.errors import FormatError
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.runtime.npz import PackedArray

# A length, any of several lengths, or None for any at all.
Shape = tuple[int | tuple[int, ...] | None, ...]


@final
class ArchiveReader:
    """Hands out the arrays whose names start with `prefix`. Each can be taken only once.

    `version` is that of the file's format, once the header has told it.
    """

    def __init__(
        self, arrays: dict[str, PackedArray], path: str, version: int = 0, prefix: str = ""
    ) -> None:
        self._arrays, self._path, self.version, self._prefix = arrays, path, version, prefix

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._arrays

    def under(self, prefix: str) -> "ArchiveReader":
        return ArchiveReader(self._arrays, self._path, self.version, self._prefix + prefix)

    def require(self, condition: object, name: str, complaint: str) -> None:
        if not condition:
            raise FormatError(
                f"{self._path} is not a well-formed certificate: {self._prefix}{name} {complaint}. "
                "It was damaged or edited after it was saved."
            )

    def require_all_read(self) -> None:
        for name in self._arrays:
            self.require(False, f"{name!r:.60}", "is not part of the format")

    def text(self, name: str) -> str:
        return str(self._take(name, "U", ())) if name in self else ""

    def flags(self, name: str, shape: Shape) -> Mask:
        return np.asarray(self._take(name, "b", shape).view(np.uint8) != 0)

    def numbers(self, name: str, shape: Shape, *, infinite: bool = False) -> Floats:
        """Take floats, which must be finite unless they may be `infinite`."""
        values = self._take(name, "f", shape)
        self.require(values.dtype.itemsize == 8, name, "is not float64")
        is_allowed = ~np.isnan(values) if infinite else np.isfinite(values)
        self.require(is_allowed.all(), name, "is not finite")
        return np.asarray(values, dtype=float, order="C")

    def positions(self, name: str, shape: Shape, start: int, stop: int) -> Indices:
        values = self._take(name, "i", shape)
        self.require(((start <= values) & (values < stop)).all(), name, "is out of range")
        return values.astype(np.intp)

    def shape(self, name: str, shape: Shape) -> tuple[int, ...]:
        """Check an array's shape and return it, without unpacking the array."""
        self.require(name in self, name, "is missing")
        found = self._arrays[self._prefix + name].shape
        fits = len(found) == len(shape) and all(
            wanted is None or length in np.atleast_1d(wanted)
            for length, wanted in zip(found, shape, strict=True)
        )
        self.require(fits, name, f"has shape {found}")
        return found

    def _take(self, name: str, kind: str, shape: Shape) -> NDArray[Any]:
        self.shape(name, shape)
        packed = self._arrays.pop(self._prefix + name)
        self.require(packed.dtype.kind == kind, name, f"has type {packed.dtype}")
        return packed.unpack()
