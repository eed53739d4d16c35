"""The `rebuild` route: the threat is declared afresh for each row, with x as an array."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar, final

import numpy as np

from rerm.data.table import Table
from rerm.errors import InputError, OutsideSetError
from rerm.numerics.arrays import Floats, Mask
from rerm.oracles.distance import Nearest
from rerm.oracles.interface import BatchOracle, Cut, ExportedPiece, Route, ShardSize, true_of_all
from rerm.oracles.query import Query
from rerm.oracles.results import OracleResult, concatenate
from rerm.proofs.kinds import Proof, proofs_of_part

_Result = TypeVar("_Result")


def rebuild_route(route_at: Callable[[Floats], Route], sign: Callable[[Floats], bytes]) -> Route:
    """Return the route, given functions that compile and digest the threat for one row."""

    def signature(table: Table) -> bytes:
        return b"".join(at_row(sign, table.take(row)) for row in np.arange(len(table))[:, None])

    oracle_for = partial(RebuildOracle, route_at)
    return Route("rebuild", oracle_for, signature=signature, shard_size=ShardSize(4, 64))


@final
class RebuildOracle(BatchOracle):
    """Hands each row to the route that its own declaration takes."""

    def __init__(self, route_at: Callable[[Floats], Route], table: Table) -> None:
        super().__init__(table)
        self._route_at = route_at
        self._oracles: dict[int, BatchOracle] = {}

    def minimize(self, query: Query) -> OracleResult:
        due = (row for row in range(len(self.table)) if not query.clock.is_spent())
        results = [self._oracle(row).minimize(query) for row in due]
        if len(results) < len(self.table):
            results += [OracleResult.out_of_time(self.table, slice(len(results), len(self.table)))]
        return concatenate(results, self.table.features.count)

    def contains(self, z: Floats) -> bool:
        return self._oracle(0).contains(z)

    def member_near(self, z: Floats, allowance: Floats) -> Floats | None:
        return self._oracle(0).member_near(z, allowance)

    def nearest(self, z: Floats) -> Nearest:
        return self._oracle(0).nearest(z)

    def project(self, z: Floats) -> Floats:
        return self._oracle(0).project(z)

    def separate(self, z: Floats) -> Cut | None:
        return self._oracle(0).separate(z)

    def unlimited(self) -> Mask:
        return true_of_all(self._oracle(row).unlimited() for row in range(len(self.table)))

    def pieces(self, proofs: Sequence[Proof]) -> list[ExportedPiece]:
        return [
            piece.within(np.array([row]))
            for row in range(len(self.table))
            for piece in self._oracle(row).pieces(proofs_of_part(proofs, row))
        ]

    def _oracle(self, row: int) -> BatchOracle:
        if row not in self._oracles:
            lone = self.table.take(np.array([row]))
            self._oracles[row] = at_row(self._route_at, lone).oracle_for(lone)
        return self._oracles[row]


def at_row(function: Callable[[Floats], _Result], row: Table) -> _Result:
    """Apply a function to the one row of a table, and name that row in any error."""
    name = row.describe(0)
    try:
        return function(row.dense(slice(None))[0])
    except OutsideSetError as error:
        raise OutsideSetError(f"{name} is outside its own perturbation set. {error}") from None
    except InputError as error:
        raise type(error)(f"{name}: {error}") from error.__cause__
