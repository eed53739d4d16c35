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
from rerm.oracles.black_box.reduction import Finding, Goal, Reduction
from rerm.oracles.interface import Cut
from rerm.oracles.results import OUT_OF_TIME
from rerm.oracles.user_function import UserFunction
from rerm.proofs.duality import ConicSystem

_BEYOND = 1.0625  # the search goes past outer_radius, to notice a set that is larger
_FINER = 1e-3  # of tol; a feature whose range is narrower than this is taken to be frozen
_STUCK = (
    "the ellipsoid method could not close the gap; the set may be flat, or tol too fine for the "
    "size of x"
)


@final
@dataclass(frozen=True)
class Reply:
    """A point that the oracle admitted, or a cut on z − x with a normal of length 1, or both."""

    member: Floats | None = None
    cut: Cut | None = None


class ByCutting(Reduction):
    """Keeps the cuts that proved its last bounds, since they often answer the next questions."""

    @abstractmethod
    def _ask(self, z: Floats) -> Reply: ...

    def cut(self, z: Floats) -> Cut | None:
        if (found := self._ask(z).cut) is None:
            return None
        size = np.abs(found.normal) @ np.abs(self.x) + abs(found.offset)
        offset = found.offset + found.normal @ self.x + gamma(len(z) + EXTRA_ROUNDINGS) * size
        return Cut(found.normal, float(offset))

    def minimize(self, goal: Goal) -> Finding:
        if goal.rule.stops_above and -self.radius * _BEYOND > goal.rule.above:
            return Finding(-self.radius * _BEYOND, self.x)
        # Each row of cuts is a normal and then an offset.
        kept = goal.query.workspace.state_of(self, lambda: [np.empty((0, len(self.x) + 1))])
        point, fresh = self._search(goal, kept[0])
        cuts = np.vstack([kept[0], *fresh])
        most = float(goal.direction @ (point - self.x))
        self._require_consistent(cuts, point)
        bound, active = self._bound(goal.direction, cuts)
        least, kept[0] = min(bound, most), np.vstack([kept[0], active])[-8 * len(self.x) :]
        if goal.is_met(least, most, self.tol, self.tol):
            return Finding(least, point)
        return Finding(least, point, reason=OUT_OF_TIME if goal.query.clock.is_spent() else _STUCK)

    def _search(self, goal: Goal, kept: Floats) -> tuple[Floats, list[Floats]]:
        """Shrink an ellipsoid around the moves that beat the best so far. Return that, and cuts."""
        count, direction, finest = len(self.x), goal.direction, _FINER * self.tol
        reach = _BEYOND * self.radius * math.sqrt(count)
        ellipsoid = Ellipsoid(np.zeros(count), np.full(count, reach))
        point, most, cuts = self.x, 0.0, []
        # Each cut shrinks the volume by exp(−1 / 2(n + 1)) or more.
        for step in range(math.ceil(2 * count * (count + 1) * (abs(math.log(reach / finest)) + 5))):
            least = -ellipsoid.highest(-direction)
            if (
                goal.is_met(least - finest, most, self.tol / 4, 2 * finest)
                or goal.query.clock.is_spent()
            ):
                break
            if step % count == 0:
                ellipsoid.flatten(finest)
            cut = Cut(direction, most) if direction @ ellipsoid.centre >= most else None
            if (cut := cut or self._recall(kept, ellipsoid.centre)) is None:
                reply = self._ask(self.x + ellipsoid.centre)
                if reply.member is not None:
                    self._require_near(reply.member)
                    if (value := float(direction @ (reply.member - self.x))) < most:
                        point, most = reply.member, value
                if reply.cut is not None:
                    cuts.append(np.append(reply.cut.normal, reply.cut.offset))
                cut = reply.cut or Cut(direction, most)
            if not ellipsoid.cut(-cut.normal, -cut.offset):
                break
        return point, cuts

    def _recall(self, kept: Floats, move: Floats) -> Cut | None:
        excess = kept[:, :-1] @ move - kept[:, -1]
        if not len(excess) or excess[deepest := excess.argmax()] <= 0:
            return None
        return Cut(kept[deepest, :-1], float(kept[deepest, -1]))

    def _bound(self, direction: Floats, cuts: Floats) -> tuple[float, Floats]:
        """For prices y >= 0 on the cuts A δ <= b, ⟨c, δ⟩ >= −⟨y, b⟩ − ‖c + Aᵀy‖ ‖δ‖."""
        reach, count = _BEYOND * self.radius, len(direction)
        A, b = cuts[:, :-1], cuts[:, -1]
        system = ConicSystem(sparse.csr_array(A), ConeProduct((Zero(0), Nonnegative(len(b)))))
        sided, side = np.ones(count, dtype=bool), np.ones(count)
        solver = Highs(ConicProblem(system, direction, sided, sided, 1e-10, np.inf))
        prices = np.maximum(solver.attempt(b / reach, Interval(-side, side)).y, 0.0)
        used = int(np.count_nonzero(prices))
        rounding = gamma(used + count + EXTRA_ROUNDINGS) * (prices @ (np.abs(b) + reach) + reach)
        bound = -(prices @ b) - reach * float(norm(direction + prices @ A)) - rounding
        return float(np.fmax(bound, -reach)), cuts[prices > 0]

    def _require_near(self, member: Floats) -> None:
        distance = float(norm(member - self.x))
        if distance > self.radius * (1 + 1e-6) + gamma(EXTRA_ROUNDINGS) * float(norm(self.x)):
            raise self.function.too_far(distance)

    def _require_consistent(self, cuts: Floats, member: Floats) -> None:
        allowed = self.tol + 1e-6 * self.radius + gamma(EXTRA_ROUNDINGS) * float(norm(self.x))
        if (cuts[:, :-1] @ (member - self.x) - cuts[:, -1] > allowed).any():
            raise self.function.fault(
                "admitted a point that its other answers rule out. The set must be convex; for "
                "one that is not, describe its convex hull."
            )


@final
class BySeparation(ByCutting):
    def __init__(self, function: UserFunction, radius: float, tol: float) -> None:
        super().__init__(function, radius, tol)
        self._rounding = gamma(len(self.x) + EXTRA_ROUNDINGS)
        if not self.contains(self.x):
            raise function.outside("returned a cut for x itself. Return None for a point inside.")

    def contains(self, z: Floats) -> bool:
        return self._ask(z).cut is None

    def _ask(self, z: Floats) -> Reply:
        function = self.function
        if (returned := function(self.x, z)) is None:
            return Reply(member=z)
        normal = function.vector(returned.normal if isinstance(returned, Cut) else returned)
        if not (length := float(norm(normal))):
            raise function.fault(
                "returned a zero normal, which separates nothing. Return None for a point inside."
            )
        normal /= length
        error = float(self._rounding * (np.abs(normal) @ (np.abs(z) + np.abs(self.x))))
        offset = through_z = float(normal @ (z - self.x))
        if isinstance(returned, Cut):
            offset = self._offset(returned) / length - float(normal @ self.x)
        if offset < -error - self.tol:
            raise function.outside(
                "returned a cut that excludes x. A normal must point from the set towards z."
            )
        if offset > through_z + error + self.tol:
            raise function.fault(
                "returned a cut that does not exclude z. It needs normal @ z > offset."
            )
        return Reply(cut=Cut(normal, max(offset, 0.0) + error))

    def _offset(self, cut: Cut) -> float:
        offset = self.function.numbers(cut.offset)
        if offset.shape:
            raise self.function.fault(
                f"returned an offset of shape {offset.shape}. Give one number."
            )
        return float(offset)
