"""NPZ archives of rows, labels and feature names."""

from typing import final

import numpy as np

from rerm.data.messages import abbreviate
from rerm.errors import FormatError
from rerm.formats.data.columns import Columns
from rerm.formats.data.spelling import quote, tidy
from rerm.numerics.arrays import Floats
from rerm.runtime.files import PackedArray


@final
class Archive:
    """Named arrays, each checked for its type and shape before it is unpacked."""

    def __init__(self, path: str, arrays: dict[str, PackedArray]) -> None:
        self.path, self._arrays = path, arrays
        self.names = Columns(path, len(self._arrays), tuple(self._arrays))

    def find(self, *names: str) -> str | None:
        """Return the first of these arrays that is there, whatever its letter case."""
        found = (self.names.named(name) for name in names)
        return next((self.names.name(j) for j in found if j is not None), None)

    def require(self, role: str, *names: str) -> str:
        if (name := self.find(*names)) is None:
            raise FormatError(
                f"{self.path} has no array {quote(names[0])} for the {role}; it has "
                f"{abbreviate(list(self._arrays))}. Save it with numpy.savez(path, X=X, y=y), or "
                "name the labels' array with --label."
            )
        return name

    def matrix_shape(self, name: str) -> tuple[int, ...]:
        shape = self._arrays[name].shape
        if len(shape) != 2 or 0 in shape:
            raise self._fault(name, "numbers of shape (rows, features), with at least one of each")
        return shape

    def numbers(self, name: str, shape: tuple[int, ...]) -> Floats:
        """Return an array of this shape. Floats keep their precision, which verdicts allow for."""
        packed = self._arrays[name]
        if packed.dtype.kind not in "biuf" or packed.shape != shape:
            raise self._fault(name, f"numbers of shape {shape}")
        values = packed.unpack()
        narrow = values.dtype.kind == "f" and values.dtype.itemsize < 8
        with np.errstate(over="ignore"):
            return values.astype(values.dtype.newbyteorder("=") if narrow else float, copy=False)

    def cells(self, name: str, length: int) -> list[str]:
        """Return one value for each of `length` things, spelt as in a text file."""
        values = self._arrays[name]
        if values.dtype.kind not in "biufUS" or values.shape not in ((length,), (length, 1)):
            raise self._fault(name, f"numbers or text of shape ({length},)")
        return [
            value.decode(errors="replace") if isinstance(value, bytes) else str(value)
            for value in values.unpack().ravel().tolist()
        ]

    def columns(self, count: int) -> Columns:
        name = self.find("feature_names")
        names = None if name is None else tuple(map(tidy, self.cells(name, count)))
        return Columns(self.path, count, names)

    def _fault(self, name: str, wanted: str) -> FormatError:
        values = self._arrays[name]
        return FormatError(
            f"{self.path}: {quote(name)} holds {values.dtype} of shape {values.shape}. "
            f"Save it as {wanted}."
        )
