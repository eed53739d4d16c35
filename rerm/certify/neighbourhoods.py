"""Certifying each row within a radius of its own."""

from dataclasses import replace
from functools import partial
from typing import Any, final

import cvxpy as cp
import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.distances import Metric
from rerm.certify.sample import Sample
from rerm.certify.scores import Scores
from rerm.certify.verdicts import judge
from rerm.clock import Clock
from rerm.numerics.arrays import Floats
from rerm.oracles.features import Features
from rerm.oracles.oracle import route_of
from rerm.oracles.sets.base import ConstraintSet, DeclaredSet, PerturbationSet
from rerm.oracles.sets.discrete import DiscreteSet, Integer
from rerm.oracles.sets.standard import Ball, Frozen
from rerm.oracles.table import Table


@final
class Neighbourhoods:
    """The points of some declared sets that are within a radius of x.

    The radius rides along as one more feature, which is frozen and has no weight. So one
    compilation serves every row and every radius, on whichever route the sets allow.
    """

    def __init__(
        self,
        parts: tuple[DeclaredSet, ...],
        metric: Metric,
        features: Features,
        solver: str | None,
        n_jobs: int | None,
    ) -> None:
        scale = metric.scale.copy()
        threat: PerturbationSet = ConstraintSet(
            partial(_neighbourhood, parts, features, metric.p, scale)
        )
        for part in parts:
            if isinstance(part, DiscreteSet):
                threat &= Integer(part._chosen(features))
            elif isinstance(part, Frozen):
                # Out of the ball, their weights add nothing to its allowance for rounding.
                scale[part._chosen(features)] = 0
        self._lifted = Features(features.count + 1)
        self.route = route_of(threat, self._lifted, solver, n_jobs)

    def judge(self, pair: Scores, table: Table, radii: Floats, clock: Clock) -> Certificate:
        """Certify rows of the second class of `pair`, which must have the extra feature."""
        values = np.column_stack([table.dense(slice(None)), radii])
        lifted = replace(table.with_values(values), features=self._lifted)
        sample = Sample.gather(lifted, np.ones(len(table), dtype=np.intp), self.route)
        return judge(pair, sample, tight=True, clock=clock.silent())


def _neighbourhood(
    parts: tuple[DeclaredSet, ...], features: Features, p: float, scale: Floats, z: Any, x: Any
) -> list[Any]:
    count = features.count
    declared = [part._constraints(z[:count], x[:count], features) for part in parts]
    free, frozen = np.flatnonzero(scale), np.append(np.flatnonzero(scale == 0), count)
    declared.append(z[frozen] == x[frozen])
    if len(free):
        move = (z - x)[free] if (scale[free] == 1).all() else (z - x)[free] / scale[free]
        declared.append(Ball(1, p)._norm(move) <= cp.abs(x[count]))
    return declared
