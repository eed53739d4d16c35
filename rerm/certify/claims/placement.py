"""Finding how far a claimed point is from its set, and moving it inside if that is near enough."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, final

import numpy as np

from rerm.errors import SolverError
from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.oracles.distance import Nearest
from rerm.oracles.interface import BatchOracle

# So that 1.05 − 1 is within a `tol` of 0.05, although in floating point it is more.
_TOL_ROUNDING = 1e-9


@final
class Placement(NamedTuple):
    """Where a claimed point is judged.

    Attributes
    ----------
    point
        A checked member of the set, or None if the claimed point is too far from it or in doubt.
    miss, least_miss
        Bounds on the claimed point's ℓ∞ distance from the set. The first is that of a member.
    doubt
        Why it is not known whether the point is near enough, or "".
    """

    point: Floats | None
    miss: float
    least_miss: float
    doubt: str = ""


@np.errstate(over="ignore", invalid="ignore")  # a claimed point may be absurdly far away
def place(
    oracle: BatchOracle, z: Floats, tol: float | None, rounding: Callable[[], Floats]
) -> Placement:
    """Move z into the oracle's one set by at most `tol`, or with no `tol` by its `rounding`."""
    search = _MemberSearch(oracle, z)
    try:
        if oracle.contains(z):
            return Placement(z, 0.0, 0.0)
        search.find_nearest()
        allowance = rounding()
        point = search.within_rounding(allowance) if tol is None else search.within(tol, allowance)
    except SolverError as error:
        return Placement(None, search.best.distance, search.best.lower, str(error))
    return Placement(point, search.best.distance, search.best.lower)


@final
class _MemberSearch:
    """The `best` bounds so far on the distance from z to a set. Only visible features count."""

    def __init__(self, oracle: BatchOracle, z: Floats) -> None:
        self._oracle, self._z, self._visible = oracle, z, z[: oracle.table.features.visible]
        self._x, self.best = oracle.table.dense(slice(None))[0], Nearest(z, np.nan, 0.0)

    def find_nearest(self) -> None:
        self.best = Nearest.at(self._x, self._visible, 0.0)
        with suppress(SolverError):  # x is a member too, and a nearer one may yet be found
            found = self._oracle.nearest(self._z)
            self.best = Nearest.at(found.point, self._visible, found.lower)

    def within_rounding(self, allowance: Floats) -> Floats | None:
        """Return a member that z could be a rounding of."""
        width = len(self._visible)
        if self.best.lower > norm(allowance):
            return None
        if (np.abs(self.best.point[:width] - self._visible) <= allowance[:width]).all():
            return self.best.point
        return self._member_near(allowance)

    def within(self, tol: float, rounding: Floats) -> Floats | None:
        """Return a member within `tol` of z, or None if it is known that there is none."""
        reach, allowance = tol * (1 + _TOL_ROUNDING), np.zeros_like(self._z)
        allowance[: len(self._visible)] = tol
        if self.best.lower < self.best.distance:  # a rounding is finer than a solver can see
            with suppress(SolverError):
                self.within_rounding(rounding)
        for refine in (partial(self._member_near, allowance), self._separate, self._project):
            if tol and self.best.lower <= reach < self.best.distance:
                refine()
        if tol and self.best.lower <= reach < self.best.distance:
            raise SolverError("no point of the set was found within tol of it, or ruled out")
        return self.best.point if self.best.distance <= reach else None

    def _member_near(self, allowance: Floats) -> Floats | None:
        if (member := self._oracle.member_near(self._z, allowance)) is not None:
            self._offer(member)
        return member

    def _separate(self) -> None:
        """Bound the distance from below, by that from a halfspace which holds the set."""
        if (cut := self._oracle.separate(z := self._with_images_of_x())) is not None:
            depth = float((cut.normal @ z - cut.offset) / norm(cut.normal, 1))
            self.best = Nearest.at(self.best.point, self._visible, max(self.best.lower, depth))

    def _project(self) -> None:
        if self._oracle.contains(point := self._oracle.project(self._with_images_of_x())):
            self._offer(point)

    def _offer(self, member: Floats) -> None:
        found = Nearest.at(member, self._visible, self.best.lower)
        self.best = min(self.best, found, key=lambda each: each.distance)

    def _with_images_of_x(self) -> Floats:
        """Return z as a declaration sees it, which freezes the images of a feature map."""
        layout = self._oracle.table.features.layout
        if layout is None or layout.feature_map is None:
            return self._z.copy()
        return layout.feature_map.with_images_of(self._x, self._z)
