"""What the routes for declared constraints share: checking rows, membership and cuts."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Mask
from rerm.oracles.canonical.membership import FeasibilityChecks
from rerm.oracles.canonical.row_checks import require_inside
from rerm.oracles.interface import BatchOracle, Cut
from rerm.oracles.query import Query
from rerm.runtime.clock import Clock


class DeclaredOracle(BatchOracle):
    """The oracle of a set that was declared as constraints: a box on the move, and any others."""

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
            in_box
            and self._checks.without_auxiliaries.holds(self._checks.values(self._x[None], z[None]))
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


def require_auxiliaries(
    X: Floats,
    guess: Floats,
    admits: Callable[[Floats, Floats], Mask],
    find: Callable[[int], Floats | None],
    clock: Clock,
) -> None:
    """Check that each row of X has values of the auxiliary variables that put it in its own set.

    One row's values mostly serve the others, so `admits(rows, v)` tries them on all that are left.
    `find(row)` solves for a row that they do not serve, and raises an error if it has none.
    """
    v, waiting = guess, np.arange(len(X))
    while len(waiting) and not clock.is_spent():
        waiting = waiting[~admits(X[waiting], v[None])]
        if len(waiting) and (found := find(int(waiting[0]))) is not None:
            v = found
        waiting = waiting[1:]
