"""The deep-cut update of the ellipsoid method."""

from typing import final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm


@final
class Ellipsoid:
    """The points `centre + factor @ u` with ‖u‖₂ <= 1.

    Updating the factor, not the matrix `factor @ factor.T`, keeps that positive definite.
    """

    def __init__(self, centre: Floats, radii: Floats) -> None:
        self.centre, self.factor = centre.copy(), np.diag(radii)

    def highest(self, direction: Floats) -> float:
        """Return the greatest ⟨direction, ·⟩ on the ellipsoid."""
        return float(direction @ self.centre + norm(direction @ self.factor))

    def flatten(self, thinness: float) -> None:
        """Hold at exactly 0 each coordinate that is within `thinness` of it on the whole ellipsoid.

        The centre would otherwise never land in a set that lies in such a coordinate plane.
        """
        thin = np.abs(self.centre) + np.abs(self.factor).sum(axis=1) < thinness
        self.centre[thin], self.factor[thin] = 0.0, 0.0

    def cut(self, direction: Floats, level: float) -> bool:
        """Shrink to the least ellipsoid around the part with ⟨direction, ·⟩ >= level.

        The centre must not be above the level. Return False if no interior is left.
        """
        inner, size = direction @ self.factor, len(self.centre)
        width = float(norm(inner))
        shortfall = max(level - float(direction @ self.centre), 0.0)
        if not shortfall < width:
            return False
        depth, inner = shortfall / width, inner / width
        axis = self.factor @ inner
        self.centre = self.centre + (1 + size * depth) / (size + 1) * axis
        along = size * (1 - depth) / (size + 1)
        # An interval has no other axes, and the formula for them divides by zero.
        across = size * np.sqrt((1 - depth**2) / (size**2 - 1)) if size > 1 else 1.0
        self.factor *= across
        self.factor += np.outer((along - across) * axis, inner)
        return True
