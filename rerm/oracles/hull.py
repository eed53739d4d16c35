"""Projection on the convex hull of a set, and separation from it, by minimising alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import final

import numpy as np

from rerm.errors import SolverError
from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.numerics.simplex import minimize_on_simplex
from rerm.oracles.interface import BatchOracle, Cut
from rerm.oracles.query import Query, Workspace

_NOISE = 1e-11  # of the size of the problem; a new point that gains less is only rounding
_LARGEST_DOUBT = 1e-5  # and a distance that is in more doubt than this is not known


@final
@dataclass(frozen=True)
class _WolfeIterate:
    """A point of the hull at `distance` from z, and a cut that is `depth` short of z."""

    point: Floats
    distance: float
    cut: Cut | None
    depth: float
    size: float


class ConvexHullOracle(BatchOracle):
    """An oracle that derives `project` and `separate` from `minimize`, for the convex hull."""

    def project(self, z: Floats) -> Floats:
        if self._is_known_inside(z):
            return z
        *_, last = self._wolfe_iterates(z)
        self._require_settled(last)
        return last.point

    def separate(self, z: Floats) -> Cut | None:
        if self._is_known_inside(z):
            return None
        for last in self._wolfe_iterates(z):
            if last.depth > 0.9 * last.distance:
                break
        if last.cut is None:
            self._require_settled(last)
        return last.cut

    def _is_known_inside(self, z: Floats) -> bool:
        return self.contains(z)

    def _wolfe_iterates(self, z: Floats) -> Iterator[_WolfeIterate]:
        """Wolfe's method: add the point of the set that lies farthest towards z, and mix anew."""
        x = self.table.dense(slice(0, 1))[0]
        weights: Floats = np.ones(1)
        points, offset = x[None], x - z
        cut, depth, size, workspace = None, 0.0, float(norm(offset)), Workspace()
        for _ in range(200 + 50 * len(z)):
            nearest, distance = weights @ points, float(norm(offset))
            noise = _NOISE * size + gamma(EXTRA_ROUNDINGS) * float(norm(z)) + self.accuracy() / 4
            if distance <= noise:
                yield _WolfeIterate(nearest, 0.0, cut, depth, size)
                return
            normal = -offset / distance
            # The threshold makes an unbounded set give a finite point well beyond z.
            result = self.minimize(
                Query(-normal, -float(normal @ z) - 2 * size, workspace=workspace)
            )
            if (gap := float(normal @ z + result.lower[0])) > depth:
                cut, depth = Cut(normal, -float(result.lower[0])), gap
            yield _WolfeIterate(nearest, distance, cut, depth, size)
            point = result.points(np.zeros(1, dtype=np.intp))
            if normal @ (point[0] - nearest) <= noise:
                return
            size = max(size, float(norm(point[0] - x)))
            points = np.vstack([points[weights > 0], point])
            start = np.append(weights[weights > 0], 0.0)
            weights, offset = minimize_on_simplex(points - z, start=start)
            if not weights[-1]:
                return

    def _require_settled(self, last: _WolfeIterate) -> None:
        if last.distance - last.depth > _LARGEST_DOUBT * last.size + 2 * self.accuracy():
            raise SolverError(
                f"z is between {last.depth:.3g} and {last.distance:.3g} from the set's convex "
                "hull, and the minima over this set are not exact enough to say more. That is so "
                "for flat black boxes, and for integers under a curved constraint."
            )
