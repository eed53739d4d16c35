"""Coordinates in which a halfspace is one vector, and a labelled point another."""

from dataclasses import dataclass
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.norms import norm


@final
@dataclass(frozen=True)
class Points:
    """Allowed points, with the rows that they came from and those rows' signs."""

    rows: Indices
    Z: Floats
    signs: Floats

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: np.ndarray) -> "Points":
        return Points(self.rows[which], self.Z[which], self.signs[which])

    def __add__(self, other: "Points") -> "Points":
        rows, signs = np.append(self.rows, other.rows), np.append(self.signs, other.signs)
        return Points(rows, np.vstack([self.Z, other.Z]), signs)


@final
@dataclass(frozen=True)
class Frame:
    """Maps z to ((z − centre) / units, bias). An infinite unit holds a feature's weight at 0.

    With `bias` 0 there is no intercept, and no last coordinate.
    """

    centre: Floats
    units: Floats
    bias: float

    @property
    def size(self) -> int:
        return len(self.units) + bool(self.bias)

    def embed(self, points: Points) -> Floats:
        """Return vectors whose inner products with a halfspace's vector are the points' margins."""
        vectors = np.full((len(points), self.size), self.bias)
        vectors[:, : len(self.units)] = (points.Z - self.centre) / self.units
        return np.asarray(vectors * points.signs[:, None])

    def halfspace(self, vector: Floats) -> tuple[Floats, float]:
        coef = vector[: len(self.units)] / self.units
        return coef, float(self.bias * vector[-1] - coef @ self.centre) if self.bias else 0.0

    def length(self, coef: Floats, intercept: float) -> float:
        """Return the length of a halfspace's vector."""
        weights = coef * np.where(coef != 0, self.units, 0.0)
        last = (intercept + coef @ self.centre) / self.bias if self.bias else 0.0
        return float(norm(np.append(weights, last)))
