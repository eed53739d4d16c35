"""What the routes for declared constraints share: checking rows, membership and cuts."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from rerm.data.table import Table
from rerm.numerics.arrays import Floats
from rerm.oracles.canonical.feasibility import FeasibilityChecks, require_inside
from rerm.oracles.interface import BatchOracle, Cut
from rerm.oracles.query import Query


class DeclaredOracle(BatchOracle):
    """Regions with a box and further clauses."""

    def __init__(self, checks: FeasibilityChecks, table: Table) -> None:
        super().__init__(table)
        self._checks, self._box = checks, checks.structure.box
        require_inside(checks, table)

    @cached_property
    def _x(self) -> Floats:
        return np.asarray(self.table.dense(slice(0, 1))[0])

    @abstractmethod
    def _cuts(self, z: Floats) -> Iterator[Cut]:
        """Yield halfspaces that hold the set, and that may exclude z, which is in the box."""

    def contains(self, z: Floats) -> bool:
        if np.array_equal(z, self._x):
            return True
        extent = self._box.extent(self._x)
        in_box = ((extent.lower <= z) & (z <= extent.upper)).all()
        return bool(
            in_box and self._checks.direct.holds(self._checks.values(self._x[None], z[None]))
        )

    def separate(self, z: Floats) -> Cut | None:
        extent = self._box.extent(self._x)
        nearest = np.clip(z, extent.lower, extent.upper)
        if (nearest != z).any():
            feature = np.argmax(np.abs(z - nearest))
            normal = np.zeros_like(z)
            normal[feature] = np.sign(z[feature] - nearest[feature])
            return Cut(normal, float(normal @ nearest))
        if self.contains(z):
            return None
        return next((cut for cut in self._cuts(z) if cut.normal @ z > cut.offset), None)

    def _supporting(self, normal: Floats) -> Cut:
        """Return the tightest halfspace with this normal that is proven to hold the set."""
        return Cut(normal, -float(self.minimize(Query(-normal)).lower[0]))
