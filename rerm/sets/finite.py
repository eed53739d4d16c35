"""Sets that list their points."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, final

import numpy as np

from rerm.compatibility import public
from rerm.data.features import Features
from rerm.data.reading import read_numbers
from rerm.data.tensors import ImageLayout, transposition
from rerm.errors import DeclarationError, InputError
from rerm.numerics.options import require_count, require_number
from rerm.sets.base import PerturbationSet, name_of, require_function


class ListedSet(PerturbationSet):
    """A finite set, whose points can be listed for each row."""

    def _require_fit(self, features: Features) -> None:
        """Refuse features that the set was not made for."""


@public
@final
@dataclass(frozen=True, repr=False)
class PointSet(ListedSet):
    """x and the rows of `points(x)`.

    Parameters
    ----------
    points : callable
        Takes a row, and returns an array of shape (k, n_features). k may vary, and may be 0.
        The row takes column names as indices, and so do its copies.
    """

    points: Callable[..., Any]

    def __post_init__(self) -> None:
        require_function("PointSet", "points(x)", self.points)

    def _function(self) -> tuple[Callable[..., Any], int]:
        return self.points, 1

    def __repr__(self) -> str:
        return f"PointSet({name_of(self.points)})"


@public
@final
@dataclass(frozen=True, init=False, repr=False)
class ImageTransforms(ListedSet):
    """x, and its copies that are rotated about the centre and then shifted.

    Every angle, and no rotation, is combined with every shift.

    Parameters
    ----------
    shape : (height, width) or (height, width, channels)
        A flat row of X is an image of this shape in row-major order. If X or the model has a shape
        of its own, the channels may come first there.
    max_shift : int
        The most whole pixels to shift by, along each axis and in either direction.
    angles : sequence of float
        Degrees, anticlockwise; give both signs to turn both ways. Interpolation is bilinear.
    fill : float
        The value of everything outside the image.
    """

    shape: tuple[int, ...]
    max_shift: int
    angles: tuple[float, ...]
    fill: float

    def __init__(
        self,
        shape: Iterable[int],
        *,
        max_shift: int = 0,
        angles: Iterable[float] = (),
        fill: float = 0,
    ) -> None:
        sides = tuple(shape) if isinstance(shape, Iterable) else ()
        if len(sides) not in (2, 3):
            raise InputError(
                f"shape must be (height, width) or (height, width, channels), not {shape!r}."
            )
        if not isinstance(max_shift, Integral) or isinstance(max_shift, bool) or max_shift < 0:
            raise InputError(f"max_shift must be a whole number of at least 0, not {max_shift!r}.")
        degrees, _ = read_numbers("angles", [*angles] if isinstance(angles, Iterable) else angles)
        if degrees.ndim != 1 or not np.isfinite(degrees).all():
            raise InputError(f"angles must be finite degrees, such as (-5, 5), not {angles!r}.")
        vars(self).update(
            shape=tuple(require_count("Each side of shape", side) for side in sides),
            max_shift=int(max_shift),
            angles=tuple(degrees.tolist()),
            fill=require_number("fill", fill, least=-math.inf),
        )

    def __repr__(self) -> str:
        options = [(name, getattr(self, name)) for name in ("max_shift", "angles", "fill")]
        shown = "".join(f", {name}={value}" for name, value in options if value)
        return f"ImageTransforms({self.shape}{shown})"

    def _require_fit(self, features: Features) -> None:
        for column in np.flatnonzero(features.is_categorical)[:1]:
            raise DeclarationError(
                f"{self} moves pixels, but {features.columns.describe(column)} is categorical. "
                "List the points with a PointSet."
            )
        if math.prod(self.shape) != features.visible:
            raise DeclarationError(
                f"{self} is for {math.prod(self.shape)} features, but there are "
                f"{features.visible}. Give the shape of one image, with its channels last."
            )
        self._image(features)

    def _image(self, features: Features) -> ImageLayout:
        """Return how an image of this set's shape is flattened to the features."""
        own = self.shape if features.image is None else features.image.shape
        axes, sides = transposition(self.shape, own), (*self.shape, 1)
        has_channels_first = features.image is not None and sides[0] in (1, 3) and sides[2] > 4
        if axes is None or has_channels_first:
            raise DeclarationError(
                f"{self} does not fit images of shape {own}. Give it their height and width, and "
                "then their channels, wherever those are in X."
            )
        if features.image is not None and own == (sides[2],) * 3 and 1 < sides[2] <= 4:
            raise DeclarationError(
                f"In images of shape {own}, {self} cannot tell which axis holds the channels. "
                "Pass flat rows, with the channels last."
            )
        return ImageLayout(own, self.shape, axes)
