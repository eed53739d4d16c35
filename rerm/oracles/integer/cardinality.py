"""Limits on how many features change: counting, rounding to them, and writing them in a MILP."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Mask, Sparse
from rerm.numerics.intervals import Interval
from rerm.oracles.backends.milp import Milp, MilpSolution
from rerm.oracles.canonical.declaration import Cardinality
from rerm.proofs.duality import ConicSystem


def counted_columns(cardinalities: Sequence[Cardinality], columns: int) -> Mask:
    counted = np.zeros(columns, dtype=bool)
    for features, _, _ in cardinalities:
        counted[features] = True
    return counted


def few_enough(cardinalities: Sequence[Cardinality], moves: Floats) -> Mask:
    """Say which rows of `moves` keep to every limit."""
    passed = np.ones(len(moves), dtype=bool)
    for features, most, levels in cardinalities:
        own = moves[:, features]
        passed &= np.where(levels, own > 0, own != 0).sum(axis=1) <= most
    return passed


def best_changes(cardinalities: Sequence[Cardinality], V: Floats, c: Floats) -> Floats:
    """Keep as many of each row's moves as are allowed: those with the least cⱼ vⱼ."""
    V, rows = V.copy(), np.arange(len(V))[:, None]
    for features, most, levels in cardinalities:
        own = V[:, features]
        is_free = levels & (own < 0)
        dropped = np.argpartition(np.where(is_free, np.inf, own * c[features]), most, axis=1)[
            :, most:
        ]
        V[rows, features[dropped]] = np.where(is_free, own, 0.0)[rows, dropped]
    return V


@final
@dataclass(frozen=True)
class CountingMilp:
    """A `Milp` that has a boolean sⱼ for each counted feature, and the further constraints

        lowerⱼ sⱼ <= δⱼ <= upperⱼ sⱼ,      Σⱼ sⱼ <= most,

    where `lower` and `upper` are the ends of the box that it is solved over. An infinite end gives
    no constraint, so the bound holds for the set, but may then be short of its minimum.
    The indicator of a level has no lower constraint, since only its rise is counted.
    """

    system: ConicSystem
    whole: Mask
    units: Floats
    cardinalities: Sequence[Cardinality]

    def solve(self, c: Floats, b: Interval, box: Interval, seconds: float) -> MilpSolution:
        """Minimise ⟨c, v⟩ within the box. The booleans are left out of the solution."""
        counted = counted_columns(self.cardinalities, len(c))
        zeros, ones = np.zeros(counted.sum()), np.ones(counted.sum())
        rows, sides = self._constraints(counted, box)
        A = sparse.hstack([self.system.A, sparse.csr_array((len(b.lower), len(ones)))], "csr")
        system, at = replace(self.system, A=A).with_inequalities(rows)
        milp = Milp(system, np.append(self.whole, ones > 0), np.append(self.units, ones))
        found = milp.solve(
            np.append(c, zeros),
            Interval(np.insert(b.lower, at, sides), np.insert(b.upper, at, sides)),
            Interval(np.append(box.lower, zeros), np.append(box.upper, ones)),
            seconds,
        )
        if found.v is None:
            return found
        v, changes = np.split(found.v, [len(c)])
        # The solver's tolerance lets the others move a little.
        v[counted] *= np.where(self._levels(len(c))[counted], 1.0, changes)
        return replace(found, v=v)

    def _levels(self, columns: int) -> Mask:
        levels = [each.features[each.levels] for each in self.cardinalities]
        return np.isin(np.arange(columns), np.concatenate(levels))

    def _constraints(self, counted: Mask, box: Interval) -> tuple[Sparse, Floats]:
        """Return them as  rows @ (v, s) <= sides."""
        moves, links = sparse.eye_array(len(counted), format="csr")[counted], []
        falls = np.where(self._levels(len(counted)), np.inf, -box.lower)
        for sign, ends in ((1.0, box.upper[counted]), (-1.0, falls[counted])):
            limits = sparse.diags_array(np.where(ends < np.inf, np.maximum(ends, 0.0), 0.0))
            links.append(sparse.hstack([sign * moves, -limits], "csr")[ends < np.inf])
        sums = [
            np.append(np.zeros(len(counted)), counted_columns([each], len(counted))[counted])
            for each in self.cardinalities
        ]
        rows = sparse.vstack([*links, sparse.csr_array(np.array(sums))], "csr")
        most = [float(each.most) for each in self.cardinalities]
        return rows, np.append(np.zeros(rows.shape[0] - len(most)), most)
