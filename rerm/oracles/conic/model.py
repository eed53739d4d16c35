"""A threat compiled into conic form, whatever the rows."""

from functools import cached_property
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.oracles.backends.choice import backends_for
from rerm.oracles.backends.contract import Backend
from rerm.oracles.canonical.conic_form import compile_conic
from rerm.oracles.canonical.membership import FeasibilityChecks
from rerm.oracles.conic.interior_point import interior_point_applies
from rerm.oracles.conic.programme import RowData, ScaledProgramme
from rerm.oracles.conic.repair import PrimalRepair
from rerm.proofs.redundancy import redundant_auxiliaries
from rerm.runtime.clock import Clock


@final
class ConicModel:
    """A declaration's conic form, with its membership tests and the solvers that can take it.

    Attributes
    ----------
    backends
        The solver to use first, and any to turn to for a row that it leaves open.
    solves_together
        Whether `BatchedInteriorPoint` goes before them. It never replaces a solver that was named.
    """

    def __init__(self, checks: FeasibilityChecks, solver: type[Backend] | None) -> None:
        self.checks = checks
        self.form = compile_conic(checks.structure.declaration, checks.structure.other_clauses)
        self.backends = backends_for(self.form.system.cones, solver)
        self.solves_together = solver is None and interior_point_applies(self.form.system)
        self._features = checks.structure.declaration.features.count
        self._programmes: dict[str, tuple[RowData, ScaledProgramme]] = {}

    @cached_property
    def redundant_auxiliaries(self) -> Mask:
        """The auxiliary variables that can be held at 0. Only the user's own ever can."""
        if not self.form.auxiliaries:
            return np.zeros(self.form.system.A.shape[1] - self._features, dtype=bool)
        return redundant_auxiliaries(self.form.system, self._features)

    def rows(self, X: Floats) -> RowData:
        moves = self.checks.structure.box.moves(X)
        return RowData.around(X, self.form.right_side(X), moves, self.redundant_auxiliaries)

    def alone(self, x: Floats, clock: Clock | None = None) -> tuple[RowData, ScaledProgramme]:
        """Return one row's data, and a programme that is scaled for it alone."""
        row = self.rows(x[None])
        return row, ScaledProgramme(self.form.system, row, clock or Clock())

    def at_origin(self, clock: Clock) -> tuple[RowData, ScaledProgramme]:
        """Return the programme for x = 0, which every class and shard of a shift set can use."""
        origin = np.zeros(self._features)
        return clock.cached(self._programmes, "origin", lambda: self.alone(origin, clock))

    def repair(self, programme: ScaledProgramme, rows: RowData, V: Floats) -> PrimalRepair:
        return PrimalRepair(self.checks, self.form, programme, rows, V)
