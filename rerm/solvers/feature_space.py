"""The sets φ(U(x)), which a halfspace over a feature map φ is trained against.

With φ(z) = M z + m on the encoded features z,

    min ⟨c, ·⟩ over φ(U(x))  =  min ⟨Mᵀc, z⟩ over U(x)  +  ⟨c, m⟩.

So the threat's own oracle answers each query, and the solvers see only ordinary rows and sets.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import final

import numpy as np
from scipy import sparse

from rerm.data.table import Table
from rerm.errors import DeclarationError
from rerm.models.lifted_map import LiftedMap
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.rounding import add_down, add_up
from rerm.oracles.corners import CornerRows, Corners
from rerm.oracles.hull import ConvexHullOracle
from rerm.oracles.interface import BatchOracle, Route
from rerm.oracles.query import Query
from rerm.oracles.remote import RemoteRoute
from rerm.oracles.results import Minimizers, OracleResult

_MOST_CORNER_CELLS = 2**24
_UNDEFINED = "is not defined"  # in the reason that an oracle gives for such a row


def image_route(route: Route, lifted: LiftedMap) -> Route:
    """Return the route of the images of a route's sets, for the tables that `lifted` makes."""
    images = {id(own): image_route(own, lifted) for own in route.by_class}
    is_shift = route.is_shift and not lifted.has_curves  # φ(x + B) = φ(x) + MB
    return Route(
        route.name,
        lambda table: ImageOracle(table, route.oracle_for(_preimage(table)), lifted),
        corners=partial(_corners, route, lifted),
        is_tight_to_rounding=route.is_tight_to_rounding,
        is_cheap=route.is_cheap,
        is_shift=is_shift,
        ellipsoid_axes=_image_axes(route.ellipsoid_axes, lifted) if is_shift else None,
        checks_membership=route.checks_membership,
        threat=route.threat,
        solver=route.solver,
        by_class=[images[id(own)] for own in route.by_class],
    )


def image_sets(sets: RemoteRoute, lifted: LiftedMap) -> RemoteRoute:
    """Return the same for the workers of a cluster, each of which maps its own block."""
    return RemoteRoute(
        lambda block, first: lifted.table(sets.table(block, first)),
        lambda: image_route(sets.route(), lifted),
    )


def _preimage(table: Table) -> Table:
    assert table.preimage is not None
    return table.preimage


@final
@dataclass(frozen=True)
class Images:
    """Builds the images of an oracle's points, and keeps the way to those `preimages`."""

    preimages: Callable[[Indices], Floats]
    lifted: LiftedMap
    numbers: Indices | None

    def __call__(self, rows: Indices) -> Floats:
        numbers = None if self.numbers is None else self.numbers[rows]
        return self.lifted.images(self.preimages(rows), numbers)


@final
class ImageOracle(ConvexHullOracle):
    """The oracle of φ(U(x)), given the `inner` one of U(x). It only minimises, as training does."""

    def __init__(self, table: Table, inner: BatchOracle, lifted: LiftedMap) -> None:
        super().__init__(table)
        self.inner, self.lifted = inner, lifted
        self._frozen = None if lifted.frozen is None else lifted.frozen[table.numbers]
        self._error_by_feature = sparse.csr_array(lifted.matrix_error.T)

    def minimize(self, query: Query) -> OracleResult:
        assert query.direction_error is None  # verdicts are for the certifier, on the real model
        lifted, c = self.lifted, query.c
        shifts = lifted.offset @ c + (0.0 if self._frozen is None else self._frozen @ c)
        error, shift_error = self._error_by_feature @ np.abs(c), lifted.offset_error @ np.abs(c)
        own = replace(
            query, c=lifted.transposed @ c, direction_error=error if error.any() else None
        )
        found = self.inner.minimize(_shifted(own, shifts))
        self._require_defined(found)
        with np.errstate(invalid="ignore"):
            slack = found.objective_error * bool(error.any()) + shift_error
        slack = np.where(np.isnan(slack), np.inf if error.any() else shift_error, slack)

        def lowered(bound: Floats) -> Floats:
            return np.asarray(add_down(add_down(bound, shifts), -slack))

        return OracleResult(
            lowered(found.lower),
            add_up(found.upper, shifts),
            np.zeros(len(slack)),
            found.reason,
            Minimizers(
                Images(found.points, lifted, self.table.numbers),
                are_exact=False,
                checked=found.points.checked,
                weighted_sum=partial(self._weighted_sum, found),
            ),
            calls=found.calls,
            checked_lower=None if found.checked_lower is None else lowered(found.checked_lower),
        )

    def contains(self, z: Floats) -> bool:
        raise AssertionError("Ask the inner oracle about the point's preimage.")

    def unlimited(self) -> Mask:
        return self.lifted.unlimited(self.inner.unlimited())

    def accuracy(self) -> float:
        if not (distance := self.inner.accuracy()):
            return 0.0
        sizes = abs(self.lifted.matrix)  # ‖M‖₂² <= ‖M‖₁ ‖M‖∞
        return distance * float(np.sqrt(sizes.sum(axis=0).max() * sizes.sum(axis=1).max()))

    def _require_defined(self, found: OracleResult) -> None:
        """Refuse a set that reaches beyond φ's domain, on which no model could be certified."""
        for row in np.flatnonzero(found.lower == -np.inf).tolist():
            if _UNDEFINED in found.reason[row]:
                raise DeclarationError(
                    f"{self.table.describe(row)} cannot be trained on through the feature map: "
                    f"{found.reason[row]}."
                )

    def _weighted_sum(self, found: OracleResult, weights: Floats) -> Floats:
        total = self.lifted.matrix @ self.inner.weighted_sum(found, weights)
        total += weights.sum() * self.lifted.offset
        return np.asarray(total if self._frozen is None else total + weights @ self._frozen)


def _shifted(query: Query, shifts: Floats) -> Query:
    """Move the threshold by what the rows add to their values. No row may stop on a wrong side."""
    if query.threshold is None:
        return query
    least, most = float(np.min(shifts)), float(np.max(shifts))
    threshold = query.threshold - (least if query.flat_above else most)
    return replace(query, threshold=threshold, tight=query.tight or least < most)


def _image_axes(axes: Floats | None, lifted: LiftedMap) -> Floats | None:
    """Return the semi-axes of an ellipsoid's image, if φ only scales the features that move."""
    if axes is None:
        return None
    scales = abs(lifted.matrix[:, np.flatnonzero(axes)])
    if max((scales > 0).sum(axis=side).max(initial=0) for side in (0, 1)) > 1:
        return None
    image = scales @ axes[axes != 0]
    return np.asarray(np.maximum(np.nextafter(image - lifted.matrix_error @ axes, 0), 0))


def _corners(route: Route, lifted: LiftedMap, table: Table) -> Corners | None:
    """The image of a box is a box, if each feature that moves takes part in one output at most."""
    preimage = _preimage(table)
    if len(table) * max(table.features.count, preimage.features.count) > _MOST_CORNER_CELLS:
        return None
    if (corners := route.corners(preimage)) is None:
        return None
    low, high = ends = np.empty((2, len(table), preimage.features.count))
    for at, block in corners.blocks(slice(0, len(table))):
        for end, rows, base in zip(ends, block, corners.base, strict=True):
            end[at] = (rows.toarray() if sparse.issparse(rows) else rows) + base
    moves = (low < high).any(axis=0) | route.oracle_for(preimage).unlimited().any(axis=0)
    if (lifted.fan_out[moves] > 1).any():
        return None
    widths, at_low = high - low, lifted.images(low, table.numbers)
    falling, rising = lifted.transposed.minimum(0), lifted.transposed.maximum(0)
    known = CornerRows(at_low + widths @ falling, at_low + widths @ rising)
    return Corners(table, np.zeros((2, table.features.count)), lambda _: known, known)
