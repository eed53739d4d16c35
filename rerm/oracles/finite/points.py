"""The `points` route: a finite set, alone or with another set around each of its points."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import final

import numpy as np

from rerm.data.features import Features
from rerm.data.table import Table
from rerm.errors import OutsideSetError
from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.rounding import values_at
from rerm.oracles.canonical.signature import digest_of
from rerm.oracles.distance import Nearest, nearest_of_points, nearest_of_union
from rerm.oracles.finite.listing import list_points
from rerm.oracles.hull import ConvexHullOracle
from rerm.oracles.interface import BatchOracle, ExportedPiece, Route, ShardSize, member_of_any
from rerm.oracles.query import Query
from rerm.oracles.results import OUT_OF_TIME, Minimizers, OracleResult, least_by_row, no_reasons
from rerm.proofs.convex_pieces import ConvexPiece
from rerm.proofs.kinds import Proof
from rerm.sets.finite import ListedSet, PointSet


def points_route(threat: ListedSet, features: Features, second: Route | None = None) -> Route:
    """Return the route for a finite set, with the sets of `second` around its points if given."""
    threat._require_fit(features)
    is_function = isinstance(threat, PointSet)

    def signature(rows: Table) -> bytes:
        if not is_function and second is None:
            return digest_of([repr(threat)])  # its arguments say all, whatever the rows
        listed, owners = list_points(threat, rows)
        own = digest_of([listed.dense(slice(None)), owners] if is_function else [repr(threat)])
        return own + (b"" if second is None else second.signature(listed))

    # A worker's points would have to be listed here too, to compare them, and that is the work.
    size = ShardSize(32, 64, in_workers=second is not None) if is_function else ShardSize(256, 1024)
    route = Route("points", partial(PointSetOracle, threat), signature=signature, shard_size=size)
    if second is None:
        return route
    oracle_for = partial(ThenOracle, threat, second)
    return replace(route, oracle_for=oracle_for, checks_membership=second.checks_membership)


class _ListedOracle(ConvexHullOracle):
    """Lists the points of all rows in one table. `_owners` gives the row of each point."""

    def __init__(self, threat: ListedSet, table: Table) -> None:
        super().__init__(table)
        self._listed, self._owners = list_points(threat, table)
        self._points = self._listed.dense(slice(None))


@final
class PointSetOracle(_ListedOracle):
    """Takes the least of ⟨c, z⟩ over each row's points, with its rounding error either way."""

    def minimize(self, query: Query) -> OracleResult:
        Z, count = self._points, len(self._points)
        lower, upper = np.full(count, -np.inf), np.full(count, np.inf)
        objective_error, reason = np.zeros(count), no_reasons(count)
        for span in self._listed.dense_blocks():
            if query.clock.is_spent():
                reason[span.start :] = OUT_OF_TIME
                break
            lower[span], upper[span] = values_at(Z[span], query.c)
            if query.direction_error is not None:
                with np.errstate(all="ignore"):
                    objective_error[span] = np.abs(Z[span]) @ query.direction_error
        reason[np.isinf(lower) & (reason == "")] = "the value overflows"
        query.clock.advance(len(self.table))
        points = Minimizers(Z.__getitem__, are_exact=True)
        each = OracleResult(lower, upper, objective_error, reason, points, checked_lower=None)
        return least_by_row(each, self._owners, len(self.table))

    def contains(self, z: Floats) -> bool:
        return bool((self._points == z)[:, : self.table.features.visible].all(axis=1).any())

    def member_near(self, z: Floats, allowance: Floats) -> Floats | None:
        is_near = (np.abs(self._points - z) <= allowance)[:, : self.table.features.visible]
        near = self._points[is_near.all(axis=1)]
        return z if self.contains(z) else next(iter(near), None)

    def nearest(self, z: Floats) -> Nearest:
        return nearest_of_points(self._points, z[: self.table.features.visible])

    def pieces(self, proofs: Sequence[Proof]) -> list[ExportedPiece]:
        piece = ConvexPiece.of_points(self._owners, self._points, self.table.features.count)
        return [ExportedPiece(piece)]


@final
class ThenOracle(_ListedOracle):
    """Takes the least of the minima over the sets of `second` around each row's points."""

    def __init__(self, threat: ListedSet, second: Route, table: Table) -> None:
        super().__init__(threat, table)
        self._second = second
        try:
            self._oracle = second.oracle_for(self._listed)
        except OutsideSetError as error:
            raise OutsideSetError(
                f"{error} The set after `then` must hold every point of {threat!r}."
            ) from None

    def minimize(self, query: Query) -> OracleResult:
        result = self._oracle.minimize(replace(query, clock=query.clock.silent()))
        query.clock.advance(len(self.table))
        return least_by_row(result, self._owners, len(self.table))

    def contains(self, z: Floats) -> bool:
        return any(part.contains(z) for part in self._around_each_point())

    def member_near(self, z: Floats, allowance: Floats) -> Floats | None:
        return member_of_any(self._around_each_point(), z, allowance)

    def nearest(self, z: Floats) -> Nearest:
        return nearest_of_union(part.nearest(z) for part in self._around_each_point())

    def _around_each_point(self) -> Iterator[BatchOracle]:
        rows = np.arange(len(self._points))[:, None]
        return (self._second.oracle_for(self._listed.take(row)) for row in rows)

    def unlimited(self) -> Mask:
        return self._oracle.unlimited()

    def pieces(self, proofs: Sequence[Proof]) -> list[ExportedPiece]:
        inner = self._oracle.pieces(proofs)
        return [export.within(self._owners, self._points) for export in inner]

    def accuracy(self) -> float:
        return self._oracle.accuracy()
