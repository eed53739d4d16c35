"""Compiling a threat for the workers that hold the rows, and checking that they agree with us."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np

from rerm.data.blocks import row_blocks
from rerm.data.partitions import PROBE_ROWS, Partitions, RemoteRows
from rerm.data.table import Table
from rerm.oracles.interface import Route
from rerm.oracles.routing import route_compiler, route_of
from rerm.oracles.serialization import SerializedRoute, require_signature
from rerm.runtime.clock import Clock
from rerm.runtime.cluster import DaskBlocks
from rerm.runtime.parallel import count_jobs
from rerm.sets.base import Threat


def route_loader(
    threat: Threat, rows: Partitions, solver: str | None, n_jobs: int | None, clock: Clock
) -> Callable[[], Route]:
    """Compile a threat, and return a function that gives its route inside a task of `rows.map`."""
    if isinstance(rows, RemoteRows):
        count_jobs(n_jobs)  # Dask does not use it, but a bad value is still an error
        return RemoteRoute.of(threat, rows, solver, clock).serialized.load
    route = route_of(threat, rows.template, solver, n_jobs)
    return lambda: route


@final
@dataclass(frozen=True)
class RemoteRoute:
    """What a worker needs to read its block, and to compile the threat."""

    table: Callable[[Any, int], Table]
    serialized: SerializedRoute

    @classmethod
    def of(
        cls, threat: Threat, rows: RemoteRows, solver: str | None, clock: Clock
    ) -> "RemoteRoute":
        # Compiling it here first brings up any mistake in the threat at once.
        probes = replace(rows.probes, features=rows.template.features)
        compile_ = route_compiler(threat, probes, solver)
        compared = probes.copy(probes.probe_rows(PROBE_ROWS))
        route = compile_()
        sets = cls(rows.block_reader(), SerializedRoute.of(route, compile_, compared))
        if sets.serialized.signature != route.signature(probes.copy(np.zeros(1, dtype=np.intp))):
            sets._compare_every_row(rows.blocks, clock)
        return sets

    def _compare_every_row(self, blocks: DaskBlocks, clock: Clock) -> None:
        """Compare on all rows, since a threat that is declared row by row may differ on one."""
        if blocks.map(lambda *_: self.serialized.is_in_sender(), among=[0])[0]:
            return
        signatures: list[list[bytes]] = []
        for part, first in zip(blocks.parts, blocks.starts.tolist(), strict=False):
            signatures.append([])
            for rows in self._slices(part.compute(), first):
                if clock.is_spent():
                    return  # and then no row gets a verdict from its set
                signatures[-1].append(self.route().signature(rows))
        blocks.map(self._require_signatures, signatures)

    def _require_signatures(self, block: Any, first: int, signatures: list[bytes]) -> None:
        for rows, signature in zip(self._slices(block, first), signatures, strict=True):
            require_signature(self.route(), rows, signature)

    def _slices(self, block: Any, first: int) -> Iterator[Table]:
        table = self.table(block, first)
        return (table.copy(np.arange(s.start, s.stop)) for s in row_blocks(len(table), PROBE_ROWS))

    def route(self) -> Route:
        return self.serialized.load()
