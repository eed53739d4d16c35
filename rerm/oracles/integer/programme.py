"""Some rows of an integer set, made ready for the solvers."""

from dataclasses import replace
from functools import cached_property
from typing import final

import numpy as np

from rerm.errors import SolverError
from rerm.numerics.arrays import Floats
from rerm.numerics.intervals import Interval
from rerm.oracles.backends.clarabel import Clarabel
from rerm.oracles.backends.milp import Milp, MilpSolution
from rerm.oracles.conic.programme import RowData, ScaledProgramme
from rerm.oracles.conic.repair import PrimalRepair
from rerm.oracles.integer.cardinality import CountingMilp
from rerm.oracles.integer.mixed_set import MixedIntegerSet
from rerm.proofs.duality import EQUALITY_TOLERANCE
from rerm.runtime.clock import Clock


@final
class MixedIntegerProgramme:
    """Solves MILPs for a block of rows, and convex programmes with the whole variables fixed.

    The boxes in `rows` take in what the constraints imply, and have whole ends where that is due.
    `units` holds the size of a step in each variable, which is 1 in a whole one.
    """

    def __init__(self, mixed: MixedIntegerSet, X: Floats, clock: Clock) -> None:
        self._mixed, rows = mixed, mixed.rows(X)
        self._programme = ScaledProgramme(mixed.system, rows, clock)
        self.rows = replace(rows, box=mixed.rounded_inwards(rows.box & self._programme.enclosure))
        self.units = np.where(mixed.columns, 1.0, self._programme.units)

    @cached_property
    def milp(self) -> Milp | CountingMilp:
        mixed, units = self._mixed, self._programme.units
        if mixed.cardinalities:
            return CountingMilp(mixed.system, mixed.columns, units, mixed.cardinalities)
        return Milp(mixed.system, mixed.columns, units)

    def complete(self, row: RowData, v: Floats, c: Floats, clock: Clock) -> Floats | None:
        """Keep the discrete choices in v, and return the best checked point that goes with them."""
        mixed = self._mixed
        row = replace(row, box=mixed.pinned(row.box, v))
        V, repair = self._solve(row, c, clock)
        Z, is_feasible = mixed.repair(row.X, V)
        if is_feasible[0]:
            return Z
        repair.thoroughly(clock)
        whole = repair.is_feasible[0] and mixed.holds(row.X, repair.Z, repair.V)[0]
        return repair.Z if whole else None

    def find_auxiliaries(self, row: int, z: Floats, seconds: float = np.inf) -> MilpSolution:
        """Look for auxiliary values with which z meets the linear constraints."""
        return self.milp.solve(
            np.zeros(len(self._mixed.columns)),
            self.rows.b[row],
            self._with_features_at(row, z),
            seconds,
        )

    def complete_auxiliaries(self, row: int, z: Floats) -> Floats | None:
        """Keep the whole values that the MILP finds for z, and fit the others to every cone."""
        v = self.find_auxiliaries(row, z).v
        if v is None or self._mixed.is_linear:
            return v
        pinned = self._mixed.pinned(self._with_features_at(row, z), v[None])
        V, _ = self._solve(replace(self.rows[np.array([row])], box=pinned), 0 * v, Clock())
        return np.asarray(V[0])

    def contains(self, z: Floats) -> bool:
        """Say whether some auxiliary values admit z for the first row. z must be in its box."""
        mixed, found = self._mixed, self.find_auxiliaries(0, z)
        if found.infeasible:
            return False
        v = found.v if mixed.is_linear else self.complete_auxiliaries(0, z)
        if v is not None:
            holds = mixed.holds(self.rows.X[:1], z[None], v[None], 10 * EQUALITY_TOLERANCE)[0]
            if holds or mixed.is_linear:
                return bool(holds)
        raise SolverError(
            "Whether z is in the set depends on integer variables under a curved constraint, "
            "which a MILP cannot express. Write that constraint on z and x alone."
        )

    def member_near(self, z: Floats, allowance: Floats) -> Floats | None:
        """Keep the whole features of z, and fit the others to the set within their allowance."""
        mixed, row = self._mixed, self.rows[np.array([0])]
        box, extent = self._with_features_at(0, z), np.zeros(len(mixed.columns))
        extent[: len(z)] = np.where(mixed.whole, 0.0, allowance)
        near = replace(row, box=row.box & Interval(box.lower - extent, box.upper + extent))
        found = self.milp.solve(0 * extent, near.b[0], near.box[0], np.inf)
        if found.infeasible:
            return None
        Z = None if found.v is None else self.complete(near, found.v, 0 * extent, Clock())
        if Z is None:
            raise SolverError("no whole point near it could be checked to lie in the set")
        return np.asarray(Z[0])

    def _with_features_at(self, row: int, z: Floats) -> Interval:
        box, move = self.rows.box[row, len(z) :], z - self.rows.X[row]
        return Interval(np.append(move, box.lower), np.append(move, box.upper))

    def _solve(self, row: RowData, c: Floats, clock: Clock) -> tuple[Floats, PrimalRepair]:
        mixed = self._mixed
        programme = ScaledProgramme(mixed.system, row, clock)
        V, _, _ = programme.start(Clarabel, c, 1e-10, clock).solve(row, clock)
        V = np.clip(V, row.box.lower, row.box.upper)
        return V, PrimalRepair(mixed.checks, mixed.form, programme, row, V)
