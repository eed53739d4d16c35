"""Boxes, as elementwise intervals, and the minimum of a linear function over one."""

from dataclasses import dataclass
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.rounding import extended_product


@final
@dataclass(frozen=True)
class Interval:
    """Elementwise bounds, possibly infinite."""

    lower: Floats
    upper: Floats

    def __getitem__(self, key: object) -> "Interval":
        return Interval(self.lower[key], self.upper[key])  # type: ignore[call-overload]

    def __and__(self, other: "Interval") -> "Interval":
        return Interval(np.fmax(self.lower, other.lower), np.fmin(self.upper, other.upper))

    def minimizer(self, c: Floats) -> Floats:
        """Return the corner that minimises ⟨c, v⟩, with 0 in the entries where c is 0."""
        return np.where(c > 0, self.lower, np.where(c < 0, self.upper, 0.0))

    def least_terms(self, c: Floats) -> Floats:
        """Return the minimum of each product cⱼ vⱼ, as rounded. An unknown cⱼ (NaN) gives NaN."""
        return np.minimum(extended_product(c, self.lower), extended_product(c, self.upper))

    def minima(self, C: Floats) -> Floats:
        """Return min ⟨c, v⟩ over each finite box, for each row c of C, as rounded."""
        return np.asarray(self.lower @ np.maximum(C, 0).T + self.upper @ np.minimum(C, 0).T)

    def hull(self) -> "Interval":
        """Return one interval that holds those in all rows."""
        return Interval(self.lower.min(axis=0), self.upper.max(axis=0))

    def magnitude(self) -> Floats:
        return np.maximum(np.abs(self.lower), np.abs(self.upper))

    def midpoint(self) -> Floats:
        return self.lower / 2 + self.upper / 2

    def bounded(self) -> Mask:
        return np.isfinite(self.magnitude())
