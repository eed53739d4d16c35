"""Certifying each row within a radius of its own."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, final

import cvxpy as cp
import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.distances import Metric
from rerm.certify.sample import Sample
from rerm.certify.verdicts import judge
from rerm.data.features import Features
from rerm.data.table import Table
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats
from rerm.oracles.oracle import compiled_route
from rerm.oracles.routing import probed
from rerm.runtime.clock import Clock
from rerm.sets.base import ConstraintSet, DeclaredSet, Intersection, PerturbationSet, parts_of
from rerm.sets.discrete import DiscreteSet, Integer
from rerm.sets.standard import Ball, Frozen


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
        table: Table,
        solver: str | None,
        n_jobs: int | None,
    ) -> None:
        scale, features = metric.scale.copy(), table.features
        for part in parts:
            if isinstance(part, Frozen):
                # Out of the ball, their weights add nothing to its allowance for rounding.
                scale[part._chosen(features)] = 0
        threat: PerturbationSet = ConstraintSet(partial(_within_radius, metric.p, scale))
        for each in parts_of(probed(Intersection(parts), features, table)):
            assert isinstance(each, DeclaredSet)
            threat &= _OnLeadingFeatures(each, features)
            if isinstance(each, DiscreteSet):
                threat &= Integer(each._chosen(features))
        self._lifted = Features(features.count + 1)
        self.route = compiled_route(threat, self._lifted, solver, n_jobs)

    def judge(self, pair: Scores, table: Table, radii: Floats, clock: Clock) -> Certificate:
        """Certify rows of the second class of `pair`, which must have the extra feature."""
        values = np.column_stack([table.dense(slice(None)), radii])
        lifted = replace(table.with_values(values), features=self._lifted)
        sample = Sample.gather(lifted, np.ones(len(table), dtype=np.intp), self.route)
        return judge(pair, sample, tight=True, clock=clock.silent())


@final
@dataclass(frozen=True, repr=False)
class _OnLeadingFeatures(DeclaredSet):
    """A set that ignores the last feature."""

    part: DeclaredSet
    features: Features

    def __repr__(self) -> str:
        return repr(self.part)

    def _constraints(self, z: Any, x: Any, features: Features) -> object:
        return self.part._constraints(z[:-1], x[:-1], self.features)


def _within_radius(p: float, scale: Floats, z: Any, x: Any) -> list[Any]:
    free, frozen = np.flatnonzero(scale), np.append(np.flatnonzero(scale == 0), len(scale))
    declared = [z[frozen] == x[frozen]]
    if len(free):
        move = (z - x)[free] if (scale[free] == 1).all() else (z - x)[free] / scale[free]
        declared.append(Ball(1, p)._norm(move) <= cp.abs(x[len(scale)]))
    return declared
