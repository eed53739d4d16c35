"""What the routes for declared constraints share: checking rows, membership and cuts."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import final

import numpy as np

from rerm.errors import OutsideSetError
from rerm.numerics.arrays import Floats, Mask
from rerm.oracles.answers import Cut, Query, Regions
from rerm.oracles.box import Box
from rerm.oracles.reading.declaration import Clause
from rerm.oracles.reading.evaluation import Values
from rerm.oracles.reading.membership import Membership
from rerm.oracles.reading.recognition import Structure
from rerm.oracles.storage import column_ranges
from rerm.oracles.table import Table
from rerm.proofs.conic import EQUALITY_TOLERANCE

_REMEDY = "Widen the set, or check that X has the units that the threat was written for."


@final
class Checks:
    """A structure's clauses as tests, sorted by what they can decide."""

    def __init__(self, structure: Structure) -> None:
        self.structure = structure

    @cached_property
    def everything(self) -> Membership:
        """All but the box. It needs values for the user's auxiliary variables."""
        return Membership(self.structure.rest)

    @cached_property
    def direct(self) -> Membership:
        """The clauses that can be decided from z and x alone, the box aside."""
        return Membership([c for c in self.structure.rest if not self.has_auxiliaries(c)])

    @cached_property
    def conditions(self) -> Membership:
        return Membership([c for c in self.structure.conditions if not self.has_auxiliaries(c)])

    def has_auxiliaries(self, clause: Clause) -> bool:
        z = self.structure.declaration.z
        return any(variable is not z for variable in clause.constraint.variables())

    def values(self, X: Floats, Z: Floats) -> Values:
        declaration = self.structure.declaration
        return {declaration.x.id: X, declaration.z.id: Z}


class DeclaredRegions(Regions):
    """Regions with a box and further clauses."""

    def __init__(self, checks: Checks, table: Table) -> None:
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


def require_inside(checks: Checks, table: Table) -> None:
    """Check each row against the box, and against the clauses that need no auxiliary values."""
    box, conditions, values = checks.structure.box, checks.conditions, checks.values
    has_room = all(limit.room.is_never_negative() for limit in box.outer.varying)
    by_range = has_room and not checks.structure.conditions
    # The storage knows its range, which often spares a pass over the rows.
    if by_range and box.admits(np.outer(table.storage.extremes, box.outer.ways[1])).all():
        return
    for span in _suspect_spans(box, table) if by_range else table.spans():
        X = table.dense(span)
        in_box: Mask = box.admits(X)
        # A row that was scaled to meet a constraint, say to sum to 1, meets it only to rounding.
        for row in np.flatnonzero(~(in_box & conditions.holds(values(X, X), EQUALITY_TOLERANCE))):
            if not in_box[row]:
                raise outside(table, span.start + int(row), box.explain(X[row]))
            x = X[row : row + 1]
            clause, excess = conditions.first_failure(values(x, x), EQUALITY_TOLERANCE)
            failure = "is not defined" if np.isnan(excess) else f"fails by {excess:.3g}"
            raise outside(table, span.start + int(row), f"{clause} {failure} at z = x")


def _suspect_spans(box: Box, table: Table) -> Iterator[slice]:
    """Skip the blocks whose columns' ranges are within the box, which keeps sparse rows so."""
    for stored in table.stored_spans():
        if not box.admits(column_ranges(table.block(stored))).all():
            for span in table.spans(stored.stop - stored.start):
                yield slice(stored.start + span.start, stored.start + span.stop)


def outside(table: Table, row: int, cause: str) -> OutsideSetError:
    return OutsideSetError(
        f"{table.describe(row)} is outside its own perturbation set: {cause}. {_REMEDY}"
    )
