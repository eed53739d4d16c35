"""SCS, a first-order solver for every cone."""

import math
from typing import Any, final

from rerm.numerics.arrays import Floats
from rerm.numerics.cones import Exponential, Nonnegative, Power, SecondOrder, Semidefinite, Zero
from rerm.oracles.backends.contract import ConeBackend, ConicSolution
from rerm.runtime.interrupts import pass_on_interrupt


@final
class Scs(ConeBackend):
    name = package = "scs"
    cones = (Zero, Nonnegative, SecondOrder, Semidefinite, Exponential, Power)
    _solver: Any = None

    def _solve(self, b: Floats) -> ConicSolution:
        if self._solver is None:
            self._solver = self._start(b)
        else:
            self._solver.update(b=b)
        found = self._solver.solve(warm_start=False)
        status = found["info"]["status"]
        if status == "interrupted":
            pass_on_interrupt()
        return ConicSolution(found["x"], found["y"], status, status.startswith("infeasible"))

    def _start(self, b: Floats) -> Any:
        import scs

        singles = [part for part, _ in self._cones for _ in range(part.count)]
        cones = {
            "z": self._cones.count(Zero),
            "l": self._cones.count(Nonnegative),
            "q": self._cones.sizes(SecondOrder),
            "s": [part.order for part in singles if isinstance(part, Semidefinite)],
            "ep": self._cones.count(Exponential),
            "p": [part.alpha for part in singles if isinstance(part, Power)],
        }
        problem = self.problem
        seconds = problem.seconds if math.isfinite(problem.seconds) else 0  # 0 is no limit
        return scs.SCS(
            {"A": self._A, "b": b, "c": problem.c},
            cones,
            verbose=False,
            max_iters=problem.iterations,
            eps_abs=problem.tolerance,
            eps_rel=problem.tolerance,
            time_limit_secs=seconds,
        )
