"""NPZ archives of rows, labels and feature names."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import final

import numpy as np

from rerm.data.messages import abbreviate
from rerm.data.one_hot import plain_labels_of
from rerm.data.tensors import ImageLayout, Shape, flat_points
from rerm.errors import FormatError, InputError
from rerm.formats.data.categories import columns_of, takes_constant
from rerm.formats.data.cells import quote, tidy
from rerm.formats.data.columns import FileColumns
from rerm.formats.data.dataset import Dataset, Origin, ReadOptions
from rerm.formats.data.selection import choose_features, require_count, require_no_id
from rerm.formats.data.text import open_bytes
from rerm.formats.data.workbook import is_workbook
from rerm.models.additive import AdditiveForm
from rerm.models.fitted import linear_part
from rerm.models.linear import LinearModel
from rerm.numerics.arrays import Floats
from rerm.runtime.npz import PackedArray, open_npz


def is_npz(path: str) -> bool:
    if not os.path.isfile(path):  # looking into a pipe would use up its first bytes
        return False
    with open_bytes(path) as file:
        is_zip = file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
        return (is_zip or path.lower().endswith(".npz")) and not is_workbook(path, file)


def read_npz(path: str, options: ReadOptions, model: LinearModel | AdditiveForm | None) -> Dataset:
    """Read the arrays X, y and feature_names. Shapes are compared before X is unpacked."""
    wanted, linear = model and columns_of(model), model and linear_part(model)
    with open_npz(path) as arrays:
        archive = NpzArchive(path, arrays)
        X = archive.require("rows", "X", "arr_0")
        if len(shape := arrays[X].shape) < 2 or 0 in shape:
            raise archive.fault(X, "numbers of shape (rows, features), with at least one of each")
        count, width = shape[0], math.prod(shape[1:])
        image = archive.image(X, linear and linear._input_shape)
        y = archive.require("labels", *([options.label] if options.label else ["y", "arr_1"]))
        labels, header = archive.labels(y, count, linear), archive.find("feature_names")
        names = None if header is None else tuple(map(tidy, archive.cells(header, width)))
        if image is not None and (names or options.ignore):
            raise archive.fault(X, "(rows, features), to name its columns or to leave some out")
        columns, origin = FileColumns(path, width, names), Origin(path)
        if names is None and not options.ignore:  # before a list of that many columns is made
            has_constant = takes_constant(model) and wanted and width == wanted.count + 1
            require_count(columns, width - bool(has_constant), wanted)
        chosen = choose_features(columns, None, options, wanted, takes_constant(model))
        rows = archive.numbers(X, shape)
    rows = rows if image is None else image.flattened(rows)
    values = rows if chosen.positions == columns.used else rows[:, chosen.positions]
    for row, j in np.argwhere(~np.isfinite(values))[:1]:
        raise FormatError(
            f"{origin.describe(row)}, {columns.describe(chosen.positions[j])}: {values[row, j]} "
            "is not a finite number. Fill it in, or remove the row."
        )
    if image is None:
        require_no_id(columns, chosen, values, options)
    notes = chosen.notes
    if image is not None and image.is_transposed:
        notes = [*notes, f"Transposed the images from {image.given} to the model's {image.shape}."]
    return Dataset(values, chosen.names, np.array(labels, object), origin, notes, image=image)


@final
class NpzArchive:
    """Named arrays, each checked for its type and shape before it is unpacked."""

    def __init__(self, path: str, arrays: dict[str, PackedArray]) -> None:
        self.path, self._arrays = path, arrays
        self.index = FileColumns(path, len(arrays), tuple(arrays))  # found as a table's columns are

    def find(self, *names: str) -> str | None:
        """Return the first of these arrays that is there, whatever its letter case."""
        found = map(self.index.named, names)
        return next((self.index.name(j) for j in found if j is not None), None)

    def require(self, role: str, *names: str) -> str:
        if (name := self.find(*names)) is None:
            raise FormatError(
                f"{self.path} has no array {quote(names[0])} for the {role}; it has "
                f"{abbreviate(list(self._arrays))}. Save it with numpy.savez(path, X=X, y=y), or "
                "name the labels' array with --label."
            )
        return name

    def numbers(self, name: str, shape: tuple[int, ...]) -> Floats:
        """Return an array of this shape. Floats keep their precision, which verdicts allow for."""
        packed = self._arrays[name]
        if packed.dtype.kind not in "biuf" or packed.shape != shape:
            raise self.fault(name, f"numbers of shape {shape}")
        values = packed.unpack()
        narrow = values.dtype.kind == "f" and values.dtype.itemsize < 8
        with np.errstate(over="ignore"):
            return values.astype(values.dtype.newbyteorder("=") if narrow else float, copy=False)

    def image(self, name: str, wanted: Shape | None) -> ImageLayout | None:
        """Return how an array's rows are flattened for a model, if they are images."""
        if len(shape := self._arrays[name].shape) < 3:
            return None
        with self._naming_the_file():
            return ImageLayout.of(quote(name), shape[1:], wanted, "the model")

    def points(self, name: str, data: Dataset) -> Floats:
        """Return a point for each row of `data`, flattened as the rows were."""
        shape = self._arrays[name].shape
        if not (shape[:1] == (len(data),) and math.prod(shape[1:]) == data.features.count):
            shape = data.values.shape
        with self._naming_the_file():
            return np.asarray(flat_points(quote(name), self.numbers(name, shape), data.image))

    def labels(self, name: str, length: int, model: LinearModel | None) -> list[str]:
        """Return labels as `cells` does. They may be one-hot, with a column for each class."""
        shape = self._arrays[name].shape
        if len(shape) != 2 or shape[0] != length or shape[1] < 2:
            return self.cells(name, length)
        classes = None if model is None or model.classes is None else model.classes.tolist()
        with self._naming_the_file():
            return list(map(str, plain_labels_of(self.numbers(name, shape), classes).tolist()))

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except FormatError:
            raise
        except InputError as error:
            raise FormatError(f"{self.path}: {error}") from None

    def cells(self, name: str, length: int) -> list[str]:
        """Return a vector of this length, with its entries spelt as in a text file."""
        packed = self._arrays[name]
        if packed.dtype.kind not in "biufUS" or packed.shape not in ((length,), (length, 1)):
            raise self.fault(name, f"numbers or text of shape ({length},)")
        return [
            value.decode(errors="replace") if isinstance(value, bytes) else str(value)
            for value in packed.unpack().ravel().tolist()
        ]

    def fault(self, name: str, wanted: str) -> FormatError:
        packed = self._arrays[name]
        return FormatError(
            f"{self.path}: {quote(name)} holds {packed.dtype} of shape {packed.shape}. "
            f"Save it as {wanted}."
        )
