"""Compiling a threat for the workers that hold the rows, and checking that they agree with us."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, final

import numpy as np

from rerm.data.blocks import row_blocks
from rerm.data.partitions import PROBE_ROWS, Partitions, RemoteRows, stacked_rows
from rerm.data.table import Table
from rerm.numerics.arrays import Indices, Mask
from rerm.oracles.by_class import probes_by_threat, route_by_class
from rerm.oracles.interface import Route
from rerm.oracles.routing import route_compiler, route_of
from rerm.oracles.serialization import SerializedRoute, require_signature
from rerm.runtime.clock import Clock
from rerm.runtime.cluster import DaskBlocks
from rerm.runtime.parallel import count_jobs
from rerm.sets.base import PerturbationSet, Threat, as_set
from rerm.sets.by_class import Labels, class_threats, members_of
from rerm.sets.row_data import require_row_data
from rerm.sets.standard import Only


def route_loader(
    threat: Threat,
    rows: Partitions,
    solver: str | None,
    n_jobs: int | None,
    clock: Clock,
    labels: Labels | None = None,
) -> Callable[[], Route]:
    """Compile a threat, and return a function that gives its route inside a task of `rows.map`."""
    if isinstance(rows, RemoteRows):
        count_jobs(n_jobs)  # Dask does not use it, but a bad value is still an error
        return RemoteRoute.of(threat, rows, solver, clock, labels).route
    route = route_of(threat, rows.template, solver, n_jobs, labels=labels)
    return lambda: route


@final
@dataclass(frozen=True)
class RemoteRoute:
    """What a worker needs to read its block, and to compile the threat."""

    table: Callable[[Any, int], Table]
    route: Callable[[], Route]

    @classmethod
    def of(
        cls,
        threat: Threat,
        rows: RemoteRows,
        solver: str | None,
        clock: Clock,
        labels: Labels | None = None,
    ) -> "RemoteRoute":
        features = rows.template.features
        require_row_data(members_of(threat := as_set(threat)), features)
        if (split := class_threats(threat, labels)) is None or labels is None:
            probes = replace(rows.probes, features=features)
            return cls(rows.block_reader(), _serialized(threat, rows, probes, None, solver, clock))
        of_rows, loaders = split.of_rows(labels), []
        found = rows.map(partial(_block_probes, len(split.threats)), of_rows, clock=clock.silent())
        for at, (own, *parts) in enumerate(zip(split.threats, *found, strict=True)):
            if parts := [part for part in parts if part is not None]:
                probes = stacked_rows(rows.template, parts)
                loaders.append(_serialized(own, rows, probes, of_rows == at, solver, clock))
            else:  # no row has it, so it is compiled only to bring up any mistake in it
                route_compiler(own, features, None, solver)()
                loaders.append(route_compiler(Only([]), features, None, solver))
        return cls(rows.block_reader(), partial(_joined, loaders, split.of_class, repr(threat)))


def _block_probes(count: int, table: Table, _: Any, __: Clock, of_rows: Indices) -> list[Any]:
    each = probes_by_threat(table, of_rows, count)
    return [None if own is None else own.copy(own.probe_rows(PROBE_ROWS)) for own in each]


def _joined(loaders: list[Callable[[], Route]], of_class: Indices, threat: str) -> Route:
    return route_by_class([load() for load in loaders], of_class, threat)


def _serialized(
    threat: PerturbationSet,
    rows: RemoteRows,
    probes: Table,
    among: Mask | None,
    solver: str | None,
    clock: Clock,
) -> Callable[[], Route]:
    """Return what loads a threat's route in a worker, for all the rows or those `among` them."""
    # Compiling it here first brings up any mistake in the threat at once.
    compile_ = route_compiler(threat, probes.features, probes, solver)
    route = compile_()
    serialized = SerializedRoute.of(route, compile_, probes.copy(probes.probe_rows(PROBE_ROWS)))
    is_by_row = serialized.signature != route.signature(probes.copy(np.zeros(1, dtype=np.intp)))
    if is_by_row or (among is not None and len(probes) == 1):
        _Comparison(rows.block_reader(), serialized, among).run(rows.blocks, clock)
    return serialized.load


@final
@dataclass(frozen=True)
class _Comparison:
    """A comparison on every row, since a threat that is declared row by row may differ on one."""

    table: Callable[[Any, int], Table]
    serialized: SerializedRoute
    among: Mask | None

    def run(self, blocks: DaskBlocks, clock: Clock) -> None:
        if blocks.map(lambda *_: self.serialized.is_in_sender(), among=[0])[0]:
            return
        signatures: list[list[bytes]] = []
        for part, first in zip(blocks.parts, blocks.starts.tolist(), strict=False):
            signatures.append([])
            for rows in self._slices(part.compute(), first):
                if clock.is_spent():
                    return  # and then no row gets a verdict from its set
                signatures[-1].append(self.serialized.load().signature(rows))
        blocks.map(self._require_signatures, signatures)

    def _require_signatures(self, block: Any, first: int, signatures: list[bytes]) -> None:
        for rows, signature in zip(self._slices(block, first), signatures, strict=True):
            require_signature(self.serialized.load(), rows, signature)

    def _slices(self, block: Any, first: int) -> Iterator[Table]:
        table = self.table(block, first)
        rows = np.arange(len(table))
        rows = rows if self.among is None else rows[self.among[first + rows]]
        return (table.copy(rows[span]) for span in row_blocks(len(rows), PROBE_ROWS))
