"""Clarabel, an interior-point solver for every cone."""

from typing import Any, final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.cones import Exponential, Nonnegative, Power, SecondOrder, Semidefinite, Zero
from rerm.oracles.backends.contract import ConeBackend, ConicSolution
from rerm.proofs.duality import ConicSystem

_TIGHT_TOLERANCE = 2e-11  # tolerances below this need other settings
_LOOSE_TOLERANCE = 1e-9  # from this tolerance up, refining each step doubles the time for nothing


@final
class Clarabel(ConeBackend):
    name = package = "clarabel"
    cones = (Zero, Nonnegative, SecondOrder, Semidefinite, Exponential, Power)
    _solver: Any = None

    def _row_order(self, system: ConicSystem) -> Indices:
        order = super()._row_order(system)
        for part, rows in system.cones:
            if isinstance(part, Semidefinite):  # Clarabel reads the lower triangle by rows
                by_rows = np.lexsort(part.entries()[::-1])
                order[rows] = order[rows].reshape(part.count, -1)[:, by_rows].ravel()
        return order

    def _solve(self, b: Floats) -> ConicSolution:
        if self._solver is None:
            self._solver = self._start(b)
            self._solver.set_termination_callback(self._interrupt.should_stop)
        else:
            self._solver.update(b=b.tolist())
        with self._interrupt:
            found = self._solver.solve()
        status = str(found.status)
        return ConicSolution(
            np.array(found.x), np.array(found.z), status, "PrimalInfeasible" in status
        )

    def _start(self, b: Floats) -> Any:
        import clarabel

        settings = clarabel.DefaultSettings()
        settings.verbose, settings.max_threads, settings.time_limit = False, 1, self.problem.seconds
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = self.problem.tolerance
        # Either of these would make `update` refuse.
        settings.presolve_enable = settings.chordal_decomposition_enable = False
        settings.iterative_refinement_enable = self.problem.tolerance < _LOOSE_TOLERANCE
        if self.problem.tolerance < _TIGHT_TOLERANCE:
            # Shorter steps and less regularisation take longer, but stall later.
            settings.max_step_fraction, settings.min_switch_step_length = 0.8, 1e-3
            settings.static_regularization_constant = 1e-11
        cones = []
        for part, _ in self._cones:
            match part:
                case Zero():
                    cones.append(clarabel.ZeroConeT(part.count))
                case Nonnegative():
                    cones.append(clarabel.NonnegativeConeT(part.count))
                case SecondOrder():
                    cones += [clarabel.SecondOrderConeT(part.size)] * part.count
                case Semidefinite():
                    cones += [clarabel.PSDTriangleConeT(part.order)] * part.count
                case Exponential():
                    cones += [clarabel.ExponentialConeT()] * part.count
                case Power():
                    cones += [clarabel.PowerConeT(part.alpha)] * part.count
        c, curvature = self.problem.c, self.problem.curvature
        quadratic = (len(c), len(c)) if curvature is None else sparse.diags_array(curvature)
        return clarabel.DefaultSolver(sparse.csc_matrix(quadratic), c, self._A, b, cones, settings)
