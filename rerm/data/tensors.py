"""Rows that are images, and the order in which their pixels become features."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias, final

import numpy as np
from scipy import sparse

from rerm.data.containers import as_container
from rerm.errors import InputError
from rerm.runtime.cluster import is_dask

Shape: TypeAlias = tuple[int, ...]

_MOST_COLOURS = 4  # an axis that is longer holds channels only if it is the shortest


@final
@dataclass(frozen=True)
class ImageLayout:
    """The features are the entries, in C order, of an array of `shape`.

    Attributes
    ----------
    given
        The shape of a row as the user holds it. It is flat, or `shape` but for its channels' place.
    axes
        The transposition that puts such a row in the order of the features.
    """

    shape: Shape
    given: Shape
    axes: Shape

    @classmethod
    def of(cls, name: str, given: Shape, wanted: Shape | None, owner: str) -> "ImageLayout":
        """Match the `given` shape of a row to the one that `owner` takes, if it has any."""
        if wanted is None or len(given) == 1:
            return cls(wanted or given, given, tuple(range(len(given))))
        if (axes := transposition(given, wanted)) is None:
            raise InputError(
                f"{name} holds images of shape {given}, but {owner} takes {wanted}, and it is not "
                "plain which axis is which. Transpose or resize them to that shape."
            )
        return cls(wanted, given, axes)

    @property
    def is_transposed(self) -> bool:
        return _long_axes(self.given, self.axes) != sorted(_long_axes(self.given, self.axes))

    def flattened(self, rows: Any) -> Any:
        """Return an array of shape (n, *given) as one of shape (n, features)."""
        in_order = rows.transpose(0, *(axis + 1 for axis in self.axes))
        return in_order.reshape(len(rows), math.prod(self.given))

    def restored(self, points: Any) -> Any:
        """Undo `flattened`. Points in a frame or a sparse matrix stay as they are."""
        if len(self.given) == 1 or not isinstance(points, np.ndarray):
            return points
        lead = points.shape[:-1]
        in_order = points.reshape(*lead, *(self.given[axis] for axis in self.axes))
        return in_order.transpose(*range(len(lead)), *(len(lead) + np.argsort(self.axes)))


def transposition(given: Shape, wanted: Shape) -> Shape | None:
    """Return the one way to read an image as another shape, by moving at most its channels.

    Axes of length 1 may come and go, since they leave the order of the pixels alone.
    """
    ways = [tuple(range(len(given)))]
    if given != wanted and len(given) == 3:
        most = max(_MOST_COLOURS, min(given))
        ways += [(2, 0, 1)] * (given[2] <= most) + [(1, 2, 0)] * (given[0] <= most)
    sides = [side for side in wanted if side != 1]
    fitting = {tuple(_long_axes(given, axes)): axes for axes in reversed(ways)}
    found = [axes for long, axes in fitting.items() if [given[axis] for axis in long] == sides]
    return found[0] if len(found) == 1 else None


def _long_axes(shape: Shape, axes: Shape) -> list[int]:
    return [axis for axis in axes if shape[axis] != 1]


def flat_rows(
    X: Any, wanted: Shape | None = None, name: str = "X", owner: str = "the model"
) -> tuple[Any, ImageLayout | None]:
    """Flatten a stack of images as `owner` does, which takes the shape `wanted` if it knows one.

    Any other X comes back as it is. A Dask array stays lazy.
    """
    if not _holds_images(X):
        return X, None if wanted is None else ImageLayout.of(name, (math.prod(wanted),), wanted, "")
    rows = X if is_dask(X) else as_container(name, X)
    if np.isnan(rows.shape[1:]).any():
        raise InputError(f"The size of {name}'s images is not known. Call compute_chunk_sizes().")
    image = ImageLayout.of(name, tuple(map(int, rows.shape[1:])), wanted, owner)
    if not is_dask(rows):
        return image.flattened(rows), image
    rows = rows.rechunk(dict.fromkeys(range(1, rows.ndim), -1))
    chunks, meta = (rows.chunks[0], (math.prod(image.given),)), np.empty((0, 0), rows.dtype)
    inner = list(range(2, rows.ndim))
    return rows.map_blocks(image.flattened, chunks=chunks, drop_axis=inner, meta=meta), image


def _holds_images(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and np.asarray(X[:1], dtype=object).ndim > 2
    return hasattr(type(X), "ndim") and not sparse.issparse(X) and X.ndim > 2


def flat_points(name: str, points: Any, image: ImageLayout | None) -> Any:
    """Flatten a point for each row, in the order in which the rows were flattened."""
    if image is None:
        return flat_rows(points, name=name)[0]
    if not _holds_images(points) and image.is_transposed:
        raise InputError(
            f"{name} is flat, so its pixels could be in X's order, {image.given}, or in the "
            f"model's, {image.shape}. Give it X's shape."
        )
    return flat_rows(points, image.shape, name, "the model")[0]


def flat_values(name: str, values: Any, image: ImageLayout | None) -> Any:
    """Flatten an array with a value for each pixel, or one that broadcasts to an image of X's."""
    if image is None:
        return values.ravel()
    own = ImageLayout.of("", image.shape, None, "") if len(image.given) == 1 else image
    if values.size == math.prod(own.given) and values.shape != own.given:
        shape = values.shape[1:] if values.shape[0] == 1 and values.ndim > 3 else values.shape
        if (axes := transposition(shape, own.shape)) is not None:
            return values.reshape(shape).transpose(axes).ravel()
    try:
        return own.flattened(np.broadcast_to(values, (1, *own.given)))[0]
    except ValueError:
        raise InputError(
            f"{name} has shape {values.shape}, but the images have {own.given}. Give it their "
            "shape, or one that broadcasts to it."
        ) from None
