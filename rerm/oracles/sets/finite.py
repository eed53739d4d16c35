"""Sets that list their points."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral
from typing import Any, final

import numpy as np
from scipy import sparse, special

from rerm.errors import DeclarationError, InputError
from rerm.numerics.arrays import Floats, Indices, Sparse
from rerm.numerics.options import require_count, require_number
from rerm.oracles.features import Features
from rerm.oracles.reductions.caller import Caller
from rerm.oracles.sets.base import PerturbationSet, name_of, require_function
from rerm.oracles.table import Table, read_numbers


class ListedSet(PerturbationSet, ABC):
    """A finite set."""

    def _require_fit(self, features: Features) -> None:
        """Refuse features that the set was not made for."""

    @abstractmethod
    def _list(self, table: Table) -> tuple[Floats, Indices]:
        """Return the points of each row in turn, x first, and the row that each belongs to."""


@final
@dataclass(frozen=True, repr=False)
class PointSet(ListedSet):
    """x and the rows of `points(x)`.

    Parameters
    ----------
    points : callable
        Takes a row, and returns an array of shape (k, n_features). k may vary, and may be 0.
    """

    points: Callable[[Floats], Any]

    def __post_init__(self) -> None:
        require_function("PointSet", "points(x)", self.points)

    def __repr__(self) -> str:
        return f"PointSet({name_of(self.points)})"

    def _list(self, table: Table) -> tuple[Floats, Indices]:
        blocks = [self._around(Caller(self, self.points, table, row)) for row in range(len(table))]
        return np.vstack(blocks), np.repeat(np.arange(len(table)), [*map(len, blocks)])

    @staticmethod
    def _around(caller: Caller) -> Floats:
        x, listed = caller.x, caller.numbers(caller(caller.x))
        if listed.shape == (0,):
            return x[None]
        if listed.ndim != 2 or listed.shape[1] != len(x):
            raise caller.fault(
                f"returned shape {listed.shape}. Return one point a row, in shape (k, {len(x)})."
            )
        return np.vstack([x, listed])


@final
@dataclass(frozen=True, init=False, repr=False)
class ImageTransforms(ListedSet):
    """x, and its copies that are rotated about the centre and then shifted.

    Every angle, and no rotation, is combined with every shift.

    Parameters
    ----------
    shape : (height, width) or (height, width, channels)
        A row of X is an image of this shape in row-major order.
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
        if math.prod(self.shape) != features.count:
            raise DeclarationError(
                f"{self} is for {math.prod(self.shape)} features, but there are {features.count}. "
                "Give the shape of one image, with its channels last."
            )

    def _list(self, table: Table) -> tuple[Floats, Indices]:
        operators = _operators(self)
        # The fill is one more pixel, which everything outside the image reads.
        X = np.column_stack([table.dense(slice(None)), np.full(len(table), self.fill)])
        Z = np.ascontiguousarray(X @ operators.T).reshape(len(X), -1, table.features.count)
        # Rounding must not take a pixel out of the valid range that a later set may declare.
        np.clip(Z, X.min(axis=1)[:, None, None], X.max(axis=1)[:, None, None], out=Z)
        return Z.reshape(-1, Z.shape[2]), np.repeat(np.arange(len(X)), Z.shape[1])

    def _operator(self, angle: float, down: int, right: int) -> Sparse:
        """Return the weights with which each new pixel reads the old ones and the fill."""
        height, width, channels = (*self.shape, 1)[:3]
        row, column, channel = np.indices((height, width, channels)).reshape(3, -1)
        v, u = row - down - (height - 1) / 2, column - right - (width - 1) / 2
        shown = (np.abs(v) < height / 2) & (np.abs(u) < width / 2)
        cos, sin = special.cosdg(angle), special.sindg(angle)  # exact at right angles
        source = np.array(
            [cos * v + sin * u + (height - 1) / 2, cos * u - sin * v + (width - 1) / 2]
        )
        corners = np.floor(source) + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])[:, :, None]
        weights = (1 - np.abs(corners - source)).prod(axis=1)
        i, j = corners.astype(np.intp).swapaxes(0, 1)
        inside = shown & (i >= 0) & (i < height) & (j >= 0) & (j < width)
        count = len(row)
        read = np.where(inside, (i * width + j) * channels + channel, count)
        # Four weights on the fill would add up to 1 only roughly.
        weights[:, ~inside.any(axis=0)] = np.eye(4, 1)
        entries = weights.ravel(), (np.tile(np.arange(count), 4), read.ravel())
        return sparse.csr_array(entries, shape=(count, count + 1))


@lru_cache(maxsize=2)
def _operators(images: ImageTransforms) -> Sparse:
    """Stack the operator of every transform. Each shard of the rows asks for them anew."""
    farthest = min(images.max_shift, max(images.shape[:2]))  # beyond it, there is only fill
    steps = sorted(range(-farthest, farthest + 1), key=abs)
    moves = itertools.product(dict.fromkeys((0.0, *images.angles)), steps, steps)
    stacked = sparse.vstack([images._operator(*move) for move in moves], format="csr")
    stacked.eliminate_zeros()
    return stacked
