"""The `union` route: the least of the parts' minima."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import final

import numpy as np

from rerm.data.table import Table
from rerm.errors import OutsideSetError
from rerm.numerics.arrays import Floats, Mask
from rerm.oracles.distance import Nearest, nearest_of_union
from rerm.oracles.hull import ConvexHullOracle
from rerm.oracles.interface import ExportedPiece, Route, member_of_any
from rerm.oracles.query import Query
from rerm.oracles.results import OracleResult, concatenate, least_by_row
from rerm.proofs.kinds import Proof, proofs_of_part


def union_route(routes: Sequence[Route]) -> Route:
    return Route(
        "union",
        partial(UnionOracle, routes),
        signature=lambda rows: b"".join(route.signature(rows) for route in routes),
        checks_membership=all(route.checks_membership for route in routes),
    )


@final
class UnionOracle(ConvexHullOracle):
    """Asks every part about every row, and takes the least of their bounds."""

    def __init__(self, routes: Sequence[Route], table: Table) -> None:
        super().__init__(table)
        try:
            self._parts = tuple(route.oracle_for(table) for route in routes)
        except OutsideSetError as error:
            raise OutsideSetError(f"{error} Every part of a union must hold x.") from None

    def minimize(self, query: Query) -> OracleResult:
        quiet = replace(query, clock=query.clock.silent())
        results = tuple(part.minimize(quiet) for part in self._parts)
        query.clock.advance(len(self.table))
        owners = np.tile(np.arange(len(self.table)), len(results))
        each = concatenate(results, self.table.features.count)
        return least_by_row(each, owners, len(self.table))

    def contains(self, z: Floats) -> bool:
        return any(part.contains(z) for part in self._parts)

    def member_near(self, z: Floats, allowance: Floats) -> Floats | None:
        return member_of_any(self._parts, z, allowance)

    def nearest(self, z: Floats) -> Nearest:
        return nearest_of_union(part.nearest(z) for part in self._parts)

    def unlimited(self) -> Mask:
        # Callers move any point of the set along these features, whichever part it is from.
        return np.asarray(np.logical_and.reduce([part.unlimited() for part in self._parts]))

    def unbounded(self) -> Mask:
        return np.asarray(np.logical_or.reduce([part.unbounded() for part in self._parts]))

    def pieces(self, proofs: Sequence[Proof]) -> list[ExportedPiece]:
        each = (part.pieces(proofs_of_part(proofs, at)) for at, part in enumerate(self._parts))
        return [piece for pieces in each for piece in pieces]

    def accuracy(self) -> float:
        return max(part.accuracy() for part in self._parts)
