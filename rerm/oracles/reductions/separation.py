"""The user's own separation oracle."""

from typing import final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.numerics.rounding import SPARE, gamma
from rerm.oracles.answers import Cut
from rerm.oracles.reductions.caller import Caller
from rerm.oracles.reductions.cutting import ByCutting, Reply


@final
class BySeparation(ByCutting):
    def __init__(self, caller: Caller, radius: float, tol: float) -> None:
        super().__init__(caller, radius, tol)
        self._rounding = gamma(len(self.x) + SPARE)
        if not self.contains(self.x):
            raise caller.outside("returned a cut for x itself. Return None for a point inside.")

    def contains(self, z: Floats) -> bool:
        return self._ask(z).cut is None

    def _ask(self, z: Floats) -> Reply:
        caller = self.caller
        if (returned := caller(self.x, z)) is None:
            return Reply(member=z)
        normal = caller.vector(returned.normal if isinstance(returned, Cut) else returned)
        if not (length := float(norm(normal))):
            raise caller.fault(
                "returned a zero normal, which separates nothing. Return None for a point inside."
            )
        normal /= length
        error = float(self._rounding * (np.abs(normal) @ (np.abs(z) + np.abs(self.x))))
        offset = through_z = float(normal @ (z - self.x))
        if isinstance(returned, Cut):
            offset = self._offset(returned) / length - float(normal @ self.x)
        if offset < -error - self.tol:
            raise caller.outside(
                "returned a cut that excludes x. A normal must point from the set towards z."
            )
        if offset > through_z + error + self.tol:
            raise caller.fault(
                "returned a cut that does not exclude z. It needs normal @ z > offset."
            )
        return Reply(cut=Cut(normal, max(offset, 0.0) + error))

    def _offset(self, cut: Cut) -> float:
        offset = self.caller.numbers(cut.offset)
        if offset.shape:
            raise self.caller.fault(f"returned an offset of shape {offset.shape}. Give one number.")
        return float(offset)
