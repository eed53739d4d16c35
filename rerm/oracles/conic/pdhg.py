"""Rough solutions for many rows at once, by the primal-dual method of Chambolle and Pock.

A step costs two sparse products, a small part of one solve. A verdict seldom needs more than a
hundred of them. What comes out is checked like a solver's answer, and believed no more.
"""

from typing import final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.cones import Nonnegative, SecondOrder, Zero
from rerm.numerics.intervals import Interval
from rerm.numerics.norms import norm
from rerm.proofs.duality import ConicSystem


def pdhg_applies(system: ConicSystem) -> bool:
    return all(isinstance(part, Zero | Nonnegative | SecondOrder) for part, _ in system.cones)


@final
class BatchedPDHG:
    """The primal-dual hybrid gradient method, on the problems of many rows at once.

    With diagonal step sizes τ and σ, one step on  min ⟨c, v⟩,  b − A v ∈ K,  v in a box  is

        v⁺ = clip(v − τ (c + Aᵀy)),    y⁺ = the projection on K* of y + σ (A (2v⁺ − v) − b).

    It works in float32, with a column for each row, so the system must be well scaled.
    """

    def __init__(self, system: ConicSystem, c: Floats) -> None:
        self._cones, self._c = system.cones, c
        cone_of_row, longest = system.cones.cone_of_row, np.zeros(system.A.shape[0])
        np.maximum.at(longest, cone_of_row, system.sizes.sum(axis=1))
        # These steps are safe for any matrix. A cone's rows must share one.
        self._dual_step = 1 / np.where(longest[cone_of_row] > 0, longest[cone_of_row], 1.0)
        self._primal_step = 1 / np.maximum(system.sizes.sum(axis=0), 1e-3)
        self._A = system.A

    def advance(
        self, b: Floats, box: Interval, V: Floats, Y: Floats, steps: int
    ) -> tuple[Floats, Floats]:
        """Improve points and duals, of which there is one for each row of `b` and `box`."""
        # The two sides should cover their distances in about as many steps.
        sizes = (
            norm((V / np.sqrt(self._primal_step)).ravel()),
            norm((Y / np.sqrt(self._dual_step)).ravel()),
        )
        balance = float(np.clip(sizes[0] / sizes[1], 1e-4, 1e4)) if all(sizes) else 1.0
        primal, dual = self._primal_step * balance, self._dual_step / balance
        forward = (self._A * dual[:, None]).tocsr().astype(np.float32)
        backward = (self._A * primal).T.tocsr().astype(np.float32)
        v, y, sides, lower, upper, cost = (
            np.array(array.T, dtype=np.float32, order="C")
            for array in (V, Y, b * dual, box.lower, box.upper, (primal * self._c)[None])
        )
        for _ in range(steps):
            new = v - backward @ y
            new -= cost
            np.minimum(np.maximum(new, lower, out=new), upper, out=new)
            v -= new
            y += forward @ np.subtract(new, v, out=v)
            y -= sides
            self._project(y)
            v = new
        return v.T.astype(float), y.T.astype(float)

    def _project(self, y: Floats) -> None:
        """Move each column to the nearest point of the dual cone, in place."""
        for part, rows in self._cones:
            if isinstance(part, Nonnegative):
                np.maximum(y[rows], 0, out=y[rows])
            elif isinstance(part, SecondOrder):
                cones = y[rows].reshape(part.count, part.size, -1)
                top, rest = cones[:, 0], cones[:, 1:]
                length = np.sqrt(np.einsum("ijk,ijk->ik", rest, rest))
                top[...] = np.maximum(np.maximum((top + length) / 2, top), 0)
                rest *= np.fmin(top / length, 1)[:, None]
