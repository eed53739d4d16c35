"""Cutting a table into shards, each with an oracle of its own: for memory, and for several cores.

Where the cuts fall does not depend on the number of jobs, and shards share nothing, so each row
meets the same solves however the work is spread.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import final

import numpy as np

from rerm.data.blocks import row_blocks
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.hull import ConvexHullOracle
from rerm.oracles.interface import BatchOracle, ExportedPiece, Route, ShardSize, true_of_all
from rerm.oracles.query import Query
from rerm.oracles.results import OracleResult, concatenate
from rerm.oracles.serialization import SerializedRoute, require_signature
from rerm.proofs.kinds import Proof, ProofsByPart, proofs_of_part
from rerm.runtime.parallel import in_processes
from rerm.runtime.spool import Spool

_USUAL_SHARDS = 8  # that a table is cut into, as far as the route's `ShardSize` allows
_MOST_CELLS = 2**17  # in a shard
_MOST_KEPT_SHARDS = 64


def in_shards(route: Route, compile_: Callable[[], Route], jobs: int) -> Route:
    """Return the route, taking its rows in shards. `compile_` makes it anew in a worker."""
    if (size := route.shard_size) is None:
        return route

    def oracle_for(table: Table) -> BatchOracle:
        if len(shards := list(row_blocks(len(table), _rows_per_shard(size, table)))) == 1:
            return route.oracle_for(table)
        route.check_rows(table)
        return ShardedOracle(route, compile_, jobs if size.in_workers else 1, table, shards)

    return replace(route, oracle_for=oracle_for)


def _rows_per_shard(size: ShardSize, table: Table) -> int:
    most = min(size.most, max(_MOST_CELLS // table.features.count, 1))
    shards = max(min(len(table) // size.least, _USUAL_SHARDS), -(-len(table) // most))
    shards += shards % 2 if shards > 1 else 0  # so that two cores finish together
    return -(-len(table) // shards)


@final
class ShardedOracle(ConvexHullOracle):
    """Puts a query to each shard's oracle, here or in worker processes, and joins the results.

    A small table keeps its shards' oracles between queries. A large one makes each when it is
    needed, and spools its points and proofs to a temporary file.
    """

    def __init__(
        self,
        route: Route,
        compile_: Callable[[], Route],
        jobs: int,
        table: Table,
        shards: list[slice],
    ) -> None:
        super().__init__(table)
        self._route, self._compile, self._jobs, self._shards = route, compile_, jobs, shards
        is_small = table.is_small and not table.storage.is_borrowed
        self._keeps_oracles = is_small and len(shards) <= _MOST_KEPT_SHARDS
        self._oracles: dict[int, BatchOracle] = {}
        self._signature: bytes | None = None

    def minimize(self, query: Query) -> OracleResult:
        due = (shard for shard in self._shards if not query.clock.is_spent())
        spool, is_here = None, self._jobs == 1
        if not (self._keeps_oracles and is_here):
            # `pieces` will make the oracles anew, and must then find the same threat.
            spool, self._signature = Spool(), self._signature or self._present_signature()
        found = (self._oracle(s).minimize(query) for s in due) if is_here else self._map(query, due)
        results, proofs = [], list[Proof | Callable[[], Proof]]()
        for result in found:
            proofs.append(result.proof if spool is None else spool.keep(result.proof))
            results.append(result if spool is None else _with_spooled_points(result, spool))
        results += [OracleResult.out_of_time(self.table, s) for s in self._shards[len(results) :]]
        return replace(concatenate(results, self.table.features.count), proof=ProofsByPart(proofs))

    def contains(self, z: Floats) -> bool:
        return self._oracle(self._shards[0]).contains(z)

    def accuracy(self) -> float:
        return self._oracle(self._shards[0]).accuracy()

    def unlimited(self) -> Mask:
        return true_of_all(self._oracle(shard).unlimited() for shard in self._shards)

    def unbounded(self) -> Mask:
        return true_of_all(self._oracle(shard).unbounded() for shard in self._shards)

    def pieces(self, proofs: Sequence[Proof]) -> list[ExportedPiece]:
        if self._signature is not None and self._signature != self._present_signature():
            raise InputError(
                "The threat has changed since this result was computed. Save the result before "
                "you change a Parameter, or anything else that the threat reads."
            )
        pieces = []
        for at, shard in enumerate(self._shards):
            # A piece may hold on to its oracle's rows, so those of a large X are not copied.
            rows = np.arange(shard.start, shard.stop)
            oracle = self._oracles.get(shard.start) or self._route.oracle_for(self.table.take(rows))
            pieces += [piece.within(rows) for piece in oracle.pieces(proofs_of_part(proofs, at))]
        return pieces

    def _map(self, query: Query, due: Iterator[slice]) -> Iterator[OracleResult]:
        work = partial(_minimize_in_worker, self._serialized, query)
        signed = ((rows, self._route.signature(rows)) for rows in map(self._rows, due))
        with in_processes(work, signed, self._jobs) as results:
            for result, shard in zip(results, self._shards, strict=False):
                query.clock.advance(shard.stop - shard.start)
                yield OracleResult.out_of_time(self.table, shard) if result is None else result

    def _oracle(self, shard: slice) -> BatchOracle:
        oracle = self._oracles.get(shard.start) or self._route.oracle_for(self._rows(shard))
        if self._keeps_oracles:
            self._oracles[shard.start] = oracle
        return oracle

    def _rows(self, shard: slice) -> Table:
        return self.table.copy(np.arange(shard.start, shard.stop))

    def _present_signature(self) -> bytes:
        return self._route.signature(self._rows(slice(0, 1)))

    @cached_property
    def _serialized(self) -> SerializedRoute:
        return SerializedRoute.of(self._route, self._compile, self._rows(slice(0, 1)))


def _minimize_in_worker(
    serialized: SerializedRoute, query: Query, signed: tuple[Table, bytes]
) -> OracleResult | None:
    if query.clock.is_spent():
        return None
    require_signature(route := serialized.load(), *signed)
    result = route.oracle_for(signed[0]).minimize(query)
    return _with_points(result, result.points(np.arange(len(result.lower))).__getitem__)


def _with_spooled_points(result: OracleResult, spool: Spool) -> OracleResult:
    fetch = spool.keep(result.points(np.arange(len(result.lower))))
    return replace(_with_points(result, lambda rows: fetch()[rows]), proof=None)


def _with_points(result: OracleResult, build: Callable[[Indices], Floats]) -> OracleResult:
    """Return the result with nothing in it that refers to the oracle."""
    return replace(result, points=replace(result.points, build=build, weighted_sum=None))
