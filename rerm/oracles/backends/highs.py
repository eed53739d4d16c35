"""HiGHS, a simplex solver for polyhedra. Each row starts from the basis of the one before."""

from typing import final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.cones import Nonnegative, Zero
from rerm.numerics.intervals import Interval
from rerm.oracles.backends.contract import Backend, ConicProblem, ConicSolution

_LEAST_TOLERANCE = 1e-10  # HiGHS refuses a smaller tolerance
_INTERRUPTIBLE_ENTRIES = 20_000  # with fewer, a callback at every pivot would slow a solve down


@final
class Highs(Backend):
    name, package = "highs", "highspy"
    cones = (Zero, Nonnegative)

    def __init__(self, problem: ConicProblem) -> None:
        import highspy

        super().__init__(problem)
        A = problem.system.A
        self._rows, self._columns = (np.arange(size, dtype=np.int32) for size in A.shape)
        self._equalities = self._rows < problem.system.cones.count(Zero)
        # `threads` stays unset: changing it after CVXPY has used HiGHS makes every solve fail.
        self._solver = solver = highspy.Highs()
        solver.setOptionValue("output_flag", False)
        solver.setOptionValue("time_limit", problem.seconds)
        for side in ("primal", "dual"):
            solver.setOptionValue(
                f"{side}_feasibility_tolerance", max(problem.tolerance, _LEAST_TOLERANCE)
            )
        solver.setOptionValue("small_matrix_value", 1e-12)
        if A.nnz > _INTERRUPTIBLE_ENTRIES:
            solver.cbSimplexInterrupt.subscribe(self._interrupt.stop_highs)
        free, rows = np.full(A.shape[1], np.inf), np.full(A.shape[0], np.inf)
        solver.addVars(len(free), -free, free)
        solver.changeColsCost(len(free), self._columns, problem.c)
        solver.addRows(len(rows), -rows, rows, A.nnz, A.indptr[:-1], A.indices, A.data)

    def solve(self, b: Floats, box: Interval) -> ConicSolution:
        solver, problem = self._solver, self.problem
        lower = np.where(problem.has_lower, box.lower, -np.inf)
        upper = np.where(problem.has_upper, box.upper, np.inf)
        solver.changeColsBounds(len(lower), self._columns, lower, upper)
        solver.changeRowsBounds(len(b), self._rows, np.where(self._equalities, b, -np.inf), b)
        with self._interrupt:
            solver.run()
        found, status = solver.getSolution(), solver.modelStatusToString(solver.getModelStatus())
        return ConicSolution(
            np.array(found.col_value), -np.array(found.row_dual), status, status == "Infeasible"
        )
