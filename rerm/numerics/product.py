"""Products of cones: the right side of a whole conic system."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.cones import Cones, Nonnegative, Zero


@final
@dataclass(frozen=True)
class Product:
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
        return [
            part.size for part in self.parts if isinstance(part, kind) for _ in range(part.count)
        ]

    @cached_property
    def owners(self) -> Indices:
        """For each row, the number of the single cone that it belongs to."""
        sizes = np.repeat([p.size for p in self.parts], [p.count for p in self.parts])
        return np.repeat(np.arange(len(sizes)), sizes)

    @property
    def is_linear(self) -> bool:
        return all(isinstance(part, Zero | Nonnegative) for part, _ in self)

    def with_linear(self, equalities: int, inequalities: int) -> "Product":
        """Return the product with other numbers of linear rows."""
        curved = [part for part in self.parts if not isinstance(part, Zero | Nonnegative)]
        return Product((Zero(equalities), Nonnegative(inequalities), *curved))

    def centre(self) -> Floats:
        return np.concatenate([np.tile(part.centre(), part.count) for part in self.parts])

    def lift(self, y: Floats) -> Floats:
        """Return vectors near the rows of `y` that are certainly in the dual cone."""
        lifted = np.where(np.abs(y) < 1e300, y, 0.0)
        for part, rows in self:
            block = lifted[:, rows].reshape(len(y), part.count, part.size)
            lifted[:, rows] = part.lift(block).reshape(len(y), -1)
        return lifted

    def holds(self, s: Floats, tolerance: Floats) -> Mask:
        """Say which rows of `s` are in the product, each entry to its own tolerance."""
        inside = np.asarray((np.isfinite(s) & np.isfinite(tolerance)).all(axis=1))
        for part, rows in self:
            block, allowed = (
                a[inside, rows].reshape(-1, part.count, part.size) for a in (s, tolerance)
            )
            inside[inside] = part.holds(block, allowed).all(axis=-1)
        return inside

    def tighten(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Return smaller intervals that still hold the part of the cone within these."""
        lower, upper = lower.copy(), upper.copy()
        for part, rows in self:
            part.tighten(lower[rows].reshape(-1, part.size), upper[rows].reshape(-1, part.size))
        return lower, upper
