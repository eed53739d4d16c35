"""Convex cones, with what a rigorous dual bound needs to know about each."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, final

import numpy as np
from scipy import special

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.norms import norm
from rerm.numerics.rounding import EXTRA_ROUNDINGS, TINY, gamma

# The κ with ‖s‖₂ <= κ ⟨centre, s⟩ on every cone here. The exponential cone is the worst, at 2√3.
NORM_RATIO = 3.5

# A dual outside its cone is moved along the centre by these shares of its size until it is inside.
_STEPS_TO_INTERIOR = 4.0 ** np.arange(-25, 3)


@dataclass(frozen=True)
class Cones(ABC):
    """`count` cones of one kind, each over `size` consecutive rows.

    Methods take arrays whose last axis runs over one cone. Released pickles name the subclasses
    and their fields.
    """

    count: int
    size: int = 1
    kind: ClassVar[str]

    @abstractmethod
    def centre(self) -> Floats:
        """Return a point deep inside the dual cone."""

    @abstractmethod
    def in_dual(self, y: Floats) -> Mask:
        """Say which vectors are in the dual cone beyond any doubt from rounding."""

    @abstractmethod
    def tighten(self, lower: Floats, upper: Floats) -> None:
        """Shrink intervals of shape (count, size) in place, keeping all of the cone in them."""

    @abstractmethod
    def holds(self, s: Floats, tolerance: Floats) -> Mask:
        """Say which vectors are in the cone, to within about `tolerance` in each entry."""

    def round_into_dual(self, y: Floats) -> Floats:
        """Move finite vectors a little way into the dual cone; zero, which is in it, otherwise."""
        rounded = y.copy()
        outside = y.any(axis=-1) & ~self.in_dual(y)
        for share in _STEPS_TO_INTERIOR:
            if not outside.any():
                break
            step = share * norm(y[outside], np.inf)[:, None]
            rounded[outside] = y[outside] + step * self.centre()
            outside[outside] = ~self.in_dual(rounded[outside])
        rounded[outside] = 0.0
        return rounded


@final
class Zero(Cones):
    """s = 0."""

    kind = "zero"

    def centre(self) -> Floats:
        return np.zeros(1)

    def in_dual(self, y: Floats) -> Mask:
        return np.ones(y.shape[:-1], dtype=bool)

    def holds(self, s: Floats, tolerance: Floats) -> Mask:
        return np.abs(s[..., 0]) <= tolerance[..., 0]

    def tighten(self, lower: Floats, upper: Floats) -> None:
        lower[...] = upper[...] = 0.0


@final
class Nonnegative(Cones):
    """s >= 0."""

    kind = "linear"

    def centre(self) -> Floats:
        return np.ones(1)

    def in_dual(self, y: Floats) -> Mask:
        return y[..., 0] >= 0

    def holds(self, s: Floats, tolerance: Floats) -> Mask:
        return s[..., 0] >= -tolerance[..., 0]

    def tighten(self, lower: Floats, upper: Floats) -> None:
        np.maximum(lower, 0.0, out=lower)

    def round_into_dual(self, y: Floats) -> Floats:
        return np.maximum(y, 0.0)


@final
class SecondOrder(Cones):
    """s[0] >= ‖s[1:]‖₂."""

    kind = "second-order"

    def centre(self) -> Floats:
        return np.asarray(np.eye(1, self.size)[0])

    def in_dual(self, y: Floats) -> Mask:
        return y[..., 0] >= norm(y[..., 1:]) * (1 + gamma(self.size + EXTRA_ROUNDINGS)) + TINY

    def holds(self, s: Floats, tolerance: Floats) -> Mask:
        return np.asarray(s[..., 0] + tolerance.max(axis=-1) >= norm(s[..., 1:]))

    def tighten(self, lower: Floats, upper: Floats) -> None:
        _clamp(lower[:, 1:], upper[:, 1:], upper[:, :1])
        lower[:, 0] = np.maximum(lower[:, 0], 0.0)


@final
class Semidefinite(Cones):
    """The lower triangle of a PSD matrix by columns, its off-diagonal entries times √2."""

    kind = "semidefinite"

    @property
    def order(self) -> int:
        return int(np.sqrt(2 * self.size))

    def entries(self) -> tuple[Indices, Indices]:
        """Return the row and the column of the matrix that each position stands for."""
        columns, rows = np.triu_indices(self.order)
        return rows, columns

    def centre(self) -> Floats:
        return np.equal(*self.entries()).astype(float)

    def in_dual(self, y: Floats) -> Mask:
        rows, columns = self.entries()
        matrices = np.zeros((*y.shape[:-1], self.order, self.order))
        matrices[..., rows, columns] = y * np.where(rows == columns, 1.0, np.sqrt(0.5))
        # A symmetric eigensolver is backward stable; this allowance is far above its error.
        error = gamma(8 * self.order**2 + EXTRA_ROUNDINGS) * norm(y) + TINY
        return np.asarray(np.linalg.eigvalsh(matrices)[..., 0] >= error)

    def holds(self, s: Floats, tolerance: Floats) -> Mask:
        shifted = s + tolerance.max(axis=-1, keepdims=True) * self.centre()
        return self.in_dual(shifted) | ~s.any(axis=-1)  # the cone is its own dual

    def tighten(self, lower: Floats, upper: Floats) -> None:
        rows, columns = self.entries()
        diagonal = rows == columns
        tops = upper[:, diagonal]
        # √2·|S_ij| <= (S_ii + S_jj) / √2, and 0.75 is above 1/√2 with room for rounding.
        _clamp(lower, upper, 0.75 * (tops[:, rows] + tops[:, columns]))
        lower[:, diagonal] = np.maximum(lower[:, diagonal], 0.0)


@final
class Exponential(Cones):
    """The closure of s[1]·exp(s[0] / s[1]) <= s[2], s[1] > 0."""

    kind = "exponential"

    def centre(self) -> Floats:
        return np.array([-1.0, 1.0, 1.0])

    def in_dual(self, y: Floats) -> Mask:
        u, v, w = np.moveaxis(y, -1, 0)
        with np.errstate(all="ignore"):
            terms = np.stack([np.log(w), -np.log(-u), -v / u, np.ones_like(u)])
            inside = terms.sum(axis=0) > gamma(EXTRA_ROUNDINGS) * np.abs(terms).sum(axis=0)
        return np.asarray(inside | ((u == 0) & (v >= 0) & (w >= 0)))

    def holds(self, s: Floats, tolerance: Floats) -> Mask:
        u, v, w = np.moveaxis(s + tolerance * self.centre(), -1, 0)
        return np.asarray(u + special.rel_entr(v, w) <= 0)

    def tighten(self, lower: Floats, upper: Floats) -> None:
        lower[:, 1:] = np.maximum(lower[:, 1:], 0.0)
        upper[upper[:, 2] <= 0, 1] = 0.0
        # exp(t) >= 1 + t gives s[0] + s[1] <= s[2].
        upper[:, 0] = np.minimum(upper[:, 0], np.nextafter(upper[:, 2] - lower[:, 1], np.inf))


@final
@dataclass(frozen=True)
class Power(Cones):
    """s[0]^α · s[1]^(1−α) >= |s[2]| with s[0], s[1] >= 0."""

    alpha: float = 0.5
    kind = "power"

    def centre(self) -> Floats:
        return np.array([1.0, 1.0, 0.0])

    def in_dual(self, y: Floats) -> Mask:
        u, v, w = np.moveaxis(y, -1, 0)
        alpha, beta = self.alpha, 1 - self.alpha
        with np.errstate(all="ignore"):
            logs = np.log(np.stack([u / alpha, v / beta, np.abs(w)]))
            excess = alpha * logs[0] + beta * logs[1] - logs[2]
            inside = excess > gamma(EXTRA_ROUNDINGS) * (1 + np.abs(logs).sum(axis=0))
        return np.asarray((inside | (w == 0)) & (u >= 0) & (v >= 0))

    def holds(self, s: Floats, tolerance: Floats) -> Mask:
        u, v, w = np.moveaxis(s + tolerance * self.centre(), -1, 0)
        with np.errstate(invalid="ignore"):
            mean = u**self.alpha * v ** (1 - self.alpha)
            return np.asarray(mean + tolerance[..., 2] >= np.abs(w))

    def tighten(self, lower: Floats, upper: Floats) -> None:
        lower[:, :2] = np.maximum(lower[:, :2], 0.0)
        limit = np.where((upper[:, :2] > 0).all(axis=1), upper[:, :2].max(axis=1), 0.0)
        _clamp(lower[:, 2], upper[:, 2], limit)


def _clamp(lower: Floats, upper: Floats, limit: Floats) -> None:
    np.maximum(lower, -limit, out=lower)
    np.minimum(upper, limit, out=upper)


@final
@dataclass(frozen=True)
class ConeProduct:
    """Cones in the order: zero, nonnegative, second-order, PSD, exponential, power."""

    parts: tuple[Cones, ...]

    def __iter__(self) -> Iterator[tuple[Cones, slice]]:
        start = 0
        for part in self.parts:
            stop = start + part.count * part.size
            if part.count:
                yield part, slice(start, stop)
            start = stop

    def count(self, kind: type[Cones]) -> int:
        return sum(part.count for part in self.parts if isinstance(part, kind))

    def sizes(self, kind: type[Cones]) -> list[int]:
        """Return the size of each single cone of one kind."""
        return [p.size for p in self.parts if isinstance(p, kind) for _ in range(p.count)]

    @cached_property
    def cone_of_row(self) -> Indices:
        """For each row, the number of the single cone that it belongs to."""
        sizes = np.repeat([p.size for p in self.parts], [p.count for p in self.parts])
        return np.repeat(np.arange(len(sizes)), sizes)

    @property
    def is_linear(self) -> bool:
        return all(isinstance(part, Zero | Nonnegative) for part, _ in self)

    def with_linear(self, equalities: int, inequalities: int) -> "ConeProduct":
        """Return the product with other numbers of linear rows."""
        curved = [part for part in self.parts if not isinstance(part, Zero | Nonnegative)]
        return ConeProduct((Zero(equalities), Nonnegative(inequalities), *curved))

    def centre(self) -> Floats:
        return np.concatenate([np.tile(part.centre(), part.count) for part in self.parts])

    def round_into_dual(self, y: Floats) -> Floats:
        """Return vectors near the rows of `y` that are certainly in the dual cone."""
        rounded = np.where(np.abs(y) < 1e300, y, 0.0)
        for part, rows in self:
            block = rounded[:, rows].reshape(len(y), part.count, part.size)
            rounded[:, rows] = part.round_into_dual(block).reshape(len(y), -1)
        return rounded

    def holds(self, s: Floats, tolerance: Floats) -> Mask:
        """Say which rows of `s` are in the product, each entry to its own tolerance."""
        inside = np.asarray((np.isfinite(s) & np.isfinite(tolerance)).all(axis=1))
        for part, rows in self:
            shape = -1, part.count, part.size
            block, allowed = s[inside, rows].reshape(shape), tolerance[inside, rows].reshape(shape)
            inside[inside] = part.holds(block, allowed).all(axis=-1)
        return inside

    def tighten(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Return smaller intervals that still hold the part of the cone within these."""
        lower, upper = lower.copy(), upper.copy()
        for part, rows in self:
            part.tighten(lower[rows].reshape(-1, part.size), upper[rows].reshape(-1, part.size))
        return lower, upper
