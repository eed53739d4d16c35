"""Checking points against a declaration, and that each row x lies in its own set U(x)."""

from collections.abc import Iterator
from functools import cached_property
from typing import final

import numpy as np

from rerm.data.storage import column_ranges
from rerm.data.table import Table
from rerm.errors import OutsideSetError
from rerm.numerics.arrays import Floats, Mask
from rerm.oracles.canonical.box import Box
from rerm.oracles.canonical.declaration import Clause
from rerm.oracles.canonical.evaluation import Values
from rerm.oracles.canonical.membership import Membership
from rerm.oracles.canonical.recognition import Structure
from rerm.proofs.duality import EQUALITY_TOLERANCE

_REMEDY = "Widen the set, or check that X has the units that the threat was written for."


@final
class FeasibilityChecks:
    """The membership tests for what a declaration says besides its box."""

    def __init__(self, structure: Structure) -> None:
        self.structure = structure

    @cached_property
    def everything(self) -> Membership:
        """The test of all those clauses. It needs values for the user's auxiliary variables."""
        return Membership(self.structure.rest)

    @cached_property
    def direct(self) -> Membership:
        """The test of those that can be decided from z and x alone."""
        return Membership([c for c in self.structure.rest if not self.has_auxiliaries(c)])

    @cached_property
    def conditions(self) -> Membership:
        """The test of those that can be decided from x alone, and may fail at z = x."""
        return Membership([c for c in self.structure.conditions if not self.has_auxiliaries(c)])

    def has_auxiliaries(self, clause: Clause) -> bool:
        z = self.structure.declaration.z
        return any(variable is not z for variable in clause.constraint.variables())

    def values(self, X: Floats, Z: Floats) -> Values:
        declaration = self.structure.declaration
        return {declaration.x.id: X, declaration.z.id: Z}


def require_inside(checks: FeasibilityChecks, table: Table) -> None:
    """Check each row against the box, and against the clauses that need no auxiliary values."""
    box, conditions, values = checks.structure.box, checks.conditions, checks.values
    steps_allow_x = all(limit.room.is_never_negative() for limit in box.outer.varying)
    range_decides = steps_allow_x and not checks.structure.conditions
    # The storage knows its range, which often spares a pass over the rows.
    if range_decides and box.admits(np.outer(table.storage.extremes, box.outer.ways[1])).all():
        return
    for span in _spans_outside_box(box, table) if range_decides else table.dense_blocks():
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


def _spans_outside_box(box: Box, table: Table) -> Iterator[slice]:
    """Skip the blocks whose columns' ranges are within the box, which keeps sparse rows so."""
    for stored in table.stored_blocks():
        if not box.admits(column_ranges(table.block(stored))).all():
            for span in table.dense_blocks(stored.stop - stored.start):
                yield slice(stored.start + span.start, stored.start + span.stop)


def outside(table: Table, row: int, cause: str) -> OutsideSetError:
    return OutsideSetError(
        f"{table.describe(row)} is outside its own perturbation set: {cause}. {_REMEDY}"
    )
