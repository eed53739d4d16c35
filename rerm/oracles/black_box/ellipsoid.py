"""Minimising with a separation oracle, by the ellipsoid method: the paper's Lemma 3.9.

The ellipsoid only chooses where to ask. The lower bound is a dual bound over the cuts that came
back, so an ellipsoid that loses a flat set to rounding cannot make it false.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats
from rerm.numerics.cones import ConeProduct, Nonnegative, Zero
from rerm.numerics.ellipsoid import Ellipsoid
from rerm.numerics.intervals import Interval
from rerm.numerics.norms import norm
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.oracles.backends.contract import ConicProblem
from rerm.oracles.backends.highs import Highs
from rerm.oracles.black_box.minimizer import RowMinimizer, RowQuery, RowResult
from rerm.oracles.interface import Cut
from rerm.oracles.user_function import UserFunction
from rerm.proofs.duality import ConicSystem

_RADIUS_FACTOR = 1.0625  # the search goes past outer_radius, to notice a set that is larger
_FLAT_WIDTH = 1e-3  # of tol; a feature whose range is narrower than this is taken to be frozen
_GAP_OPEN = (
    "the ellipsoid method could not close the gap; the set may be flat, or tol too fine for the "
    "size of x"
)


@final
@dataclass(frozen=True)
class OracleResponse:
    """A point that the oracle admitted, or a cut on z − x with a normal of length 1, or both."""

    member: Floats | None = None
    cut: Cut | None = None


class EllipsoidMinimizer(RowMinimizer):
    """Minimises over a convex set that `_separate` describes.

    The cuts that proved its last bounds go in the workspace, since they often prove the next ones.
    """

    @abstractmethod
    def _separate(self, z: Floats) -> OracleResponse: ...

    def cut(self, z: Floats) -> Cut | None:
        if (found := self._separate(z).cut) is None:
            return None
        size = np.abs(found.normal) @ np.abs(self.x) + abs(found.offset)
        offset = found.offset + found.normal @ self.x + gamma(len(z) + EXTRA_ROUNDINGS) * size
        return Cut(found.normal, float(offset))

    def minimize(self, task: RowQuery) -> RowResult:
        if task.rule.stops_above and -self.radius * _RADIUS_FACTOR > task.rule.above:
            return RowResult(-self.radius * _RADIUS_FACTOR, self.x)
        # Each row of cuts is a normal and then an offset.
        kept = task.query.workspace.state_of(self, lambda: [np.empty((0, len(self.x) + 1))])
        point, fresh = self._search(task, kept[0])
        cuts = np.vstack([kept[0], *fresh])
        upper = float(task.direction @ (point - self.x))
        self._require_consistent(cuts, point)
        bound, active = self._dual_bound(task.direction, cuts)
        lower, kept[0] = min(bound, upper), np.vstack([kept[0], active])[-8 * len(self.x) :]
        is_met = task.is_met(lower, upper, self.tol, self.tol)
        return RowResult(lower, point, reason="" if is_met else task.reason(_GAP_OPEN))

    def _search(self, task: RowQuery, kept: Floats) -> tuple[Floats, list[Floats]]:
        """Shrink an ellipsoid around the moves that beat the best so far. Return that, and cuts."""
        count, direction, finest = len(self.x), task.direction, _FLAT_WIDTH * self.tol
        reach = _RADIUS_FACTOR * self.radius * math.sqrt(count)
        ellipsoid = Ellipsoid(np.zeros(count), np.full(count, reach))
        point, upper, cuts = self.x, 0.0, []
        # Each cut shrinks the volume by exp(−1 / 2(n + 1)) or more.
        for step in range(math.ceil(2 * count * (count + 1) * (abs(math.log(reach / finest)) + 5))):
            lower = -ellipsoid.highest(-direction)
            is_done = task.is_met(lower - finest, upper, self.tol / 4, 2 * finest)
            if is_done or task.query.clock.is_spent():
                break
            if step % count == 0:
                ellipsoid.flatten(finest)
            cut = Cut(direction, upper) if direction @ ellipsoid.centre >= upper else None
            if (cut := cut or self._deepest_cut(kept, ellipsoid.centre)) is None:
                response = self._separate(self.x + ellipsoid.centre)
                if response.member is not None:
                    self._require_near(response.member)
                    if (value := float(direction @ (response.member - self.x))) < upper:
                        point, upper = response.member, value
                if response.cut is not None:
                    cuts.append(np.append(response.cut.normal, response.cut.offset))
                cut = response.cut or Cut(direction, upper)
            if not ellipsoid.cut(-cut.normal, -cut.offset):
                break
        return point, cuts

    def _deepest_cut(self, kept: Floats, move: Floats) -> Cut | None:
        excess = kept[:, :-1] @ move - kept[:, -1]
        if not len(excess) or excess[deepest := excess.argmax()] <= 0:
            return None
        return Cut(kept[deepest, :-1], float(kept[deepest, -1]))

    def _dual_bound(self, direction: Floats, cuts: Floats) -> tuple[float, Floats]:
        """Return a lower bound on ⟨c, δ⟩ over the set, and the cuts that it rests on.

        For cuts A δ <= b with unit normals, any y >= 0, and a set within distance R of x,

            ⟨c, δ⟩  >=  −⟨y, b⟩ − R ‖c + Aᵀy‖ − γ (⟨y, |b| + R⟩ + R),

        where γ bounds the relative rounding of those sums. A linear programme chooses y.
        """
        reach, count = _RADIUS_FACTOR * self.radius, len(direction)
        A, b = cuts[:, :-1], cuts[:, -1]
        system = ConicSystem(sparse.csr_array(A), ConeProduct((Zero(0), Nonnegative(len(b)))))
        sided, side = np.ones(count, dtype=bool), np.ones(count)
        solver = Highs(ConicProblem(system, direction, sided, sided, 1e-10, np.inf))
        y = np.maximum(solver.attempt(b / reach, Interval(-side, side)).y, 0.0)
        used = int(np.count_nonzero(y))
        rounding = gamma(used + count + EXTRA_ROUNDINGS) * (y @ (np.abs(b) + reach) + reach)
        bound = -(y @ b) - reach * float(norm(direction + y @ A)) - rounding
        return float(np.fmax(bound, -reach)), cuts[y > 0]

    def _require_near(self, member: Floats) -> None:
        distance = float(norm(member - self.x))
        if distance > self.radius * (1 + 1e-6) + gamma(EXTRA_ROUNDINGS) * float(norm(self.x)):
            raise self.function.radius_error(distance)

    def _require_consistent(self, cuts: Floats, member: Floats) -> None:
        allowed = self.tol + 1e-6 * self.radius + gamma(EXTRA_ROUNDINGS) * float(norm(self.x))
        if (cuts[:, :-1] @ (member - self.x) - cuts[:, -1] > allowed).any():
            raise self.function.error(
                "admitted a point that its other answers rule out. The set must be convex; for "
                "one that is not, describe its convex hull."
            )


@final
class SeparationMinimizer(EllipsoidMinimizer):
    """The minimiser for a `SeparationSet`. Each cut is moved outwards by its rounding error."""

    def __init__(self, function: UserFunction, radius: float, tol: float) -> None:
        super().__init__(function, radius, tol)
        self._rounding = gamma(len(self.x) + EXTRA_ROUNDINGS)
        if not self.contains(self.x):
            raise function.outside_error(
                "returned a hyperplane for x itself. Return None for a point inside."
            )

    def contains(self, z: Floats) -> bool:
        return self._separate(z).cut is None

    def _separate(self, z: Floats) -> OracleResponse:
        function = self.function
        if (returned := function(self.x, z)) is None:
            return OracleResponse(member=z)
        normal = function.vector(returned.normal if isinstance(returned, Cut) else returned)
        if not (length := float(norm(normal))):
            raise function.error(
                "returned a zero normal, which separates nothing. Return None for a point inside."
            )
        normal /= length
        error = float(self._rounding * (np.abs(normal) @ (np.abs(z) + np.abs(self.x))))
        offset = through_z = float(normal @ (z - self.x))
        if isinstance(returned, Cut):
            if (given := function.numbers(returned.offset)).shape:
                raise function.error(f"returned an offset of shape {given.shape}. Give one number.")
            offset = float(given) / length - float(normal @ self.x)
        if offset < -error - self.tol:
            raise function.outside_error(
                "returned a hyperplane that excludes x. A normal must point from the set towards z."
            )
        if offset > through_z + error + self.tol:
            raise function.error(
                "returned a hyperplane that does not exclude z. It needs normal @ z > offset."
            )
        return OracleResponse(cut=Cut(normal, max(offset, 0.0) + error))
