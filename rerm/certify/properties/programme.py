"""The linear programmes of one case. Nothing that they give is believed."""

from collections.abc import Iterator
from typing import NamedTuple, final

import numpy as np
from scipy import sparse

from rerm.certify.properties.network import Network
from rerm.numerics.arrays import Floats, Mask, Sparse
from rerm.numerics.cones import ConeProduct, Nonnegative
from rerm.numerics.intervals import Interval
from rerm.oracles.backends.contract import ConicProblem, ConicSolution
from rerm.oracles.backends.highs import Highs
from rerm.proofs.duality import ConicSystem
from rerm.proofs.properties.region import Region, as_floats
from rerm.runtime.clock import Clock

_TOLERANCE = 1e-10
_FAR = 1e15  # in scaled units; HiGHS takes 1e20 for infinity


@final
class Suggestion(NamedTuple):
    x: Floats
    multipliers: Floats
    seems_empty: bool


@final
class Programme:
    """A region's rows as C x <= b, with W x + c in place of the outputs.

    They are solved in the scaled variables z = (x − origin) / units, with each row of size 1.
    """

    @np.errstate(all="ignore")
    def __init__(self, region: Region, network: Network, clock: Clock) -> None:
        outputs, self._box, self._clock = network.outputs, region.box, clock
        rows, limits = as_floats(region.rows, outputs.inputs + outputs.count)
        self._C = rows @ network.variables
        self._b = limits - rows @ np.append(np.zeros(outputs.inputs), outputs.c)
        self._row_of = np.repeat(np.arange(len(limits)), np.diff(self._C.indptr))
        self._origin = np.clip(0.0, self._box.lower, self._box.upper)
        self.on_outputs = np.array([max(row.terms) >= region.inputs for row in region.rows], bool)

    @np.errstate(all="ignore")
    def corner(self) -> Suggestion | None:
        """Return the best corner for the only row, or for one that even its best corner fails."""
        C, box = self._C, self._box
        least = np.bincount(self._row_of, box[C.indices].least_terms(C.data), len(self._b))
        is_over = least >= self._b
        if len(self._b) > 1 and not is_over.any():
            return None
        multipliers = 1.0 * (np.arange(len(self._b)) == np.argmax([*is_over, False]))
        c, centre = multipliers @ C, np.where(box.bounded(), box.midpoint(), self._origin)
        return Suggestion(np.where(c == 0, centre, box.minimizer(c)), multipliers, any(is_over))

    @np.errstate(all="ignore")
    def deepest(self, loose: Mask) -> Suggestion:
        """Maximise the slack t <= 1 that all the `loose` rows have."""
        A, b, box, units, sizes = self._scaled()
        with_slack = sparse.hstack([A, sparse.csr_array(loose[:, None].astype(float))], "csr")
        box = Interval(np.append(box.lower, -np.inf), np.append(box.upper, 1.0))
        found = self._solve(with_slack, b, box, np.append(np.zeros(len(units)), -1.0))
        x = self._origin + units * found.v[:-1]
        return Suggestion(x, found.y / sizes, bool(found.v[-1] <= _TOLERANCE))

    def bounding_multipliers(self, known: Interval) -> Iterator[tuple[tuple[int, int], Floats]]:
        """Yield each end (side, j) that `known` lacks and the rows give, with its multipliers."""
        A, b, box, units, sizes = self._scaled()
        is_used = np.bincount(A.indices, minlength=len(units)) > 0
        for side, j in np.argwhere(np.isinf([known.lower, known.upper]) & is_used).tolist():
            if self._clock.is_spent():
                return
            c = np.where(np.arange(len(units)) == j, -1.0 if side else 1.0, 0.0)
            # Multipliers hold for any right side, and with this one the programme is feasible.
            if (found := self._solve(A, np.maximum(b, 0.0), box, c)).status == "Optimal":
                yield (side, j), found.y / sizes * units[j]

    @np.errstate(all="ignore")
    def _scaled(self) -> tuple[Sparse, Floats, Interval, Floats, Floats]:
        C, box, origin = self._C, self._box, self._origin
        b, rows = self._b - C @ origin, self._row_of
        needed = np.full(len(origin), np.inf)  # the least move by which an input uses up a row
        np.fmin.at(needed, C.indices, np.abs(b[rows] / C.data))
        natural = np.maximum(np.abs(origin), np.where(needed < np.inf, needed, 1.0))
        units = np.minimum(box.upper - box.lower, np.maximum(natural, 1.0))
        sizes = abs(C) @ units
        sizes = np.where(sizes > 0, sizes, np.where(b != 0, np.abs(b), 1.0))
        entries = np.nan_to_num(C.data * units[C.indices] / sizes[rows], posinf=0, neginf=0)
        ends = (np.array([box.lower, box.upper]) - origin) / units
        ends = np.where(np.abs(ends) < _FAR, ends, [[-np.inf], [np.inf]])
        A = sparse.csr_array((entries, C.indices, C.indptr), shape=C.shape)
        return A, np.clip(b / sizes, -_FAR, _FAR), Interval(*ends), units, sizes

    def _solve(self, A: Sparse, b: Floats, box: Interval, c: Floats) -> ConicSolution:
        system = ConicSystem(A, ConeProduct((Nonnegative(len(b)),)))
        sides = np.isfinite(box.lower), np.isfinite(box.upper)
        problem = ConicProblem(system, c, *sides, _TOLERANCE, self._clock.remaining())
        return Highs(problem).attempt(b, box)
