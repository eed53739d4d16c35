"""The routes that work row by row, cut into shards: for bounded memory, and for several cores.

Where the cuts fall does not depend on the number of jobs, and shards share nothing, so each row
meets the same solves however the work is spread.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast, final

import numpy as np

from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.answers import OUT_OF_TIME, Answer, Query, Regions, Route, no_reasons
from rerm.oracles.export import Export
from rerm.oracles.hull import HullRegions
from rerm.oracles.routes.merging import end_to_end
from rerm.oracles.spool import Spool
from rerm.oracles.storage import spans_of
from rerm.oracles.table import Table
from rerm.oracles.travel import Recipe, require_signature
from rerm.parallel import in_processes

# The least and the most rows in a shard. Rows that borrow each other's solutions want many, and
# the user's own functions few, since the time limit is looked at between shards.
_ROWS = {
    "conic": (128, 1024),
    "integer": (256, 512),
    "images": (256, 1024),
    "points": (32, 64),
    "rebuild": (4, 64),
    "callback": (1, 64),
}
_SHARDS = 8  # that a table is cut into, between those limits
_CELLS = 2**17  # the most in a shard
_MOST_KEPT_SHARDS = 64
_NO_PROOF = object()


@final
@dataclass(frozen=True)
class Sharding:
    """A route, with what compiles it again in a worker."""

    route: Route
    compile_: Callable[[], Route]
    jobs: int
    kind: str

    def around(self, table: Table) -> Regions:
        least, most = _ROWS[self.kind]
        most = min(most, max(_CELLS // table.features.count, 1))
        shards = max(min(len(table) // least, _SHARDS), -(-len(table) // most))
        if shards == 1:
            return self.route.around(table)
        shards += shards % 2  # so that two cores finish together
        self.route.screen(table)
        return ShardedRegions(self, table, list(spans_of(len(table), -(-len(table) // shards))))


def in_shards(route: Route, compile_: Callable[[], Route], jobs: int, kind: str) -> Route:
    if kind not in _ROWS:
        return route
    return replace(route, around=Sharding(route, compile_, jobs, kind).around)


@final
class ShardedRegions(HullRegions):
    """A small table keeps its shards at work between queries. A large one makes them anew."""

    def __init__(self, sharding: Sharding, table: Table, spans: list[slice]) -> None:
        super().__init__(table)
        self._sharding, self._route, self._spans = sharding, sharding.route, spans
        is_small = table.is_small and not table.storage.is_borrowed
        self._is_kept = is_small and len(spans) <= _MOST_KEPT_SHARDS
        self._kept: dict[int, Regions] = {}
        self._signature: bytes | None = None

    def minimize(self, query: Query) -> Answer:
        # Once the time is up, no more shards are begun.
        due = (span for span in self._spans if not query.clock.is_spent())
        if self._is_kept and self._sharding.jobs == 1:
            answers = [self._shard(span).minimize(query) for span in due]
        else:
            self._signature = self._signature or self._sign()
            answers = self._spooled(due, query)
        answers += map(self._unreached, self._spans[len(answers) :])
        return end_to_end(answers, self.table)

    def contains(self, z: Floats) -> bool:
        return self._shard(self._spans[0]).contains(z)

    def accuracy(self) -> float:
        return self._shard(self._spans[0]).accuracy()

    def unlimited(self) -> Mask:
        return self._in_every_shard(lambda regions: regions.unlimited())

    def unbounded(self) -> Mask:
        return self._in_every_shard(lambda regions: regions.unbounded())

    def pieces(self, answers: Sequence[Answer | None]) -> list[Export]:
        if self._signature is not None and self._signature != self._sign():
            raise InputError(
                "The threat has changed since this result was computed. Save the result before "
                "you change a Parameter, or anything else that the threat reads."
            )
        found = []
        for at, span in enumerate(self._spans):
            own = [None if a is None else _unshelved(cast(Any, a.proof)[at]) for a in answers]
            rows = np.arange(span.start, span.stop)
            found += [export.within(rows) for export in self._shard(span).pieces(own)]
        return found

    def _spooled(self, due: Iterator[slice], query: Query) -> list[Answer]:
        spool, jobs, answers = Spool(), self._sharding.jobs, []
        if jobs == 1:
            return [_shelved(*_in_numbers(self._shard(span), query), spool) for span in due]
        work = partial(_in_a_worker, self._recipe, query)
        signed = ((rows, self._route.signature(rows)) for rows in map(self._rows, due))
        with in_processes(work, signed, jobs) as outcomes:
            for found, span in zip(outcomes, self._spans, strict=False):
                answers.append(self._unreached(span) if found is None else _shelved(*found, spool))
                query.clock.advance(span.stop - span.start)
        return answers

    def _unreached(self, span: slice) -> Answer:
        count = span.stop - span.start
        reason = no_reasons(count)
        reason.fill(OUT_OF_TIME)
        return Answer(
            *(np.full(count, -np.inf), np.full(count, np.inf), np.zeros(count)),
            *(np.ones(count, dtype=bool), reason),
            points=lambda rows: self.table.dense(span.start + rows),
            exact_points=True,
            calls=0,
            proof=_NO_PROOF,
        )

    def _shard(self, span: slice) -> Regions:
        regions = self._kept.get(span.start) or self._route.around(self._rows(span))
        if self._is_kept:
            self._kept[span.start] = regions
        return regions

    def _rows(self, span: slice) -> Table:
        return self.table.copy(np.arange(span.start, span.stop))

    def _sign(self) -> bytes:
        return self._route.signature(self._rows(slice(0, 1)))

    @cached_property
    def _recipe(self) -> Recipe:
        return Recipe.of(self._route, self._sharding.compile_, self._rows(slice(0, 1)))

    def _in_every_shard(self, holds: Callable[[Regions], Mask]) -> Mask:
        found = holds(self._shard(self._spans[0]))
        for span in self._spans[1:]:
            if found.any():
                found = found & holds(self._shard(span))
        return found


def _in_a_worker(
    recipe: Recipe, query: Query, signed: tuple[Table, bytes]
) -> tuple[Answer, Floats] | None:
    if query.clock.is_spent():
        return None
    require_signature(route := recipe.follow(), *signed)
    return _in_numbers(route.around(signed[0]), query)


def _in_numbers(regions: Regions, query: Query) -> tuple[Answer, Floats]:
    """Return an answer that holds nothing compiled, and its points."""
    answer = regions.minimize(query)
    return _pointless(answer), answer.points(np.arange(len(regions.table)))


def _pointless(proof: Any) -> Any:
    """Drop the functions that build points, also from the answers that stand as a proof."""
    if isinstance(proof, Answer):
        return replace(proof, points=_no_points, total=None, proof=_pointless(proof.proof))
    return [*map(_pointless, proof)] if type(proof) in (list, tuple) else proof


def _no_points(rows: Indices) -> Floats:
    raise AssertionError("The points of a proof are kept apart from it.")


def _shelved(answer: Answer, Z: Floats, spool: Spool) -> Answer:
    points = spool.keep(Z)
    return replace(answer, points=lambda rows: points()[rows], proof=spool.keep(answer.proof))


def _unshelved(answer: Answer) -> Answer | None:
    if answer.proof is _NO_PROOF:
        return None
    return replace(answer, proof=answer.proof()) if callable(answer.proof) else answer
