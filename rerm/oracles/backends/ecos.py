"""ECOS, an interior-point solver for linear, second-order and exponential cones."""

import warnings
from functools import cached_property
from typing import Any, final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.cones import Exponential, Nonnegative, SecondOrder, Zero
from rerm.oracles.backends.contract import ConeBackend, ConicSolution
from rerm.proofs.duality import ConicSystem
from rerm.runtime.interrupts import pass_on_interrupt

_INFEASIBLE, _INTERRUPTED = (1, 11), -4


@final
class Ecos(ConeBackend):
    name = package = "ecos"
    cones = (Zero, Nonnegative, SecondOrder, Exponential)

    def _row_order(self, system: ConicSystem) -> Indices:
        order = super()._row_order(system)
        for part, rows in system.cones:
            if isinstance(part, Exponential):  # ECOS swaps the last two entries
                order[rows] = order[rows].reshape(-1, 3)[:, [0, 2, 1]].ravel()
        return order

    @cached_property
    def _data(self) -> tuple[Any, Any, dict[str, Any]]:
        equalities = self._cones.count(Zero)
        dimensions = {
            "l": self._cones.count(Nonnegative) + 1,
            "q": self._cones.sizes(SecondOrder),
            "e": self._cones.count(Exponential),
        }
        # ECOS cannot do without an inequality, so it always gets 0 <= 1 first. The 0 is stored,
        # because a matrix with no entries makes it read memory that is not its own.
        blank = sparse.csc_matrix(([0.0], ([0], [0])), shape=(1, len(self.problem.c)))
        inequalities = sparse.csc_matrix(sparse.vstack([blank, self._A[equalities:]]))
        return inequalities, self._A[:equalities] if equalities else None, dimensions

    def _solve(self, b: Floats) -> ConicSolution:
        import ecos

        G, A, dimensions = self._data
        split, tolerance = self._cones.count(Zero), self.problem.tolerance
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = ecos.solve(
                *(self.problem.c.copy(), G, np.append(1.0, b[split:]), dimensions),
                *(A, b[:split] if split else None),
                **dict.fromkeys(("abstol", "reltol", "feastol"), tolerance),
                # Else it reports an interrupted solve as "close to optimal".
                **dict.fromkeys(("abstol_inacc", "reltol_inacc", "feastol_inacc"), 1e-300),
                verbose=False,
            )
        info, y = found["info"], np.append(found["y"], found["z"][1:])
        if info["exitFlag"] == _INTERRUPTED:
            pass_on_interrupt()
        return ConicSolution(found["x"], y, info["infostring"], info["exitFlag"] in _INFEASIBLE)
