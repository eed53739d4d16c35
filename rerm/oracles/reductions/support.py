"""The user's own minimiser."""

from typing import final

import numpy as np

from rerm.numerics.norms import norm
from rerm.oracles.reductions.caller import Caller
from rerm.oracles.reductions.contract import Finding, Goal, Reduction

_SLOPPY = 1e-6  # of the terms' size; a minimiser that calls a solver may be this much above x


@final
class BySupport(Reduction):
    def __init__(self, caller: Caller) -> None:
        super().__init__(caller, 0.0, 0.0)

    def minimize(self, goal: Goal) -> Finding:
        z = self.caller.vector(self.caller(goal.c, self.x))
        value = float(goal.direction @ (z - self.x))
        if value > _SLOPPY * (np.abs(goal.direction) @ (np.abs(z) + np.abs(self.x))):
            raise self.caller.outside(
                "returned a point with a higher c @ z than x has. It must minimise, not maximise, "
                "and over a set that holds x."
            )
        self.radius = max(self.radius, float(norm(z - self.x)))
        return Finding(min(value, 0.0), z if value < 0 else self.x)
