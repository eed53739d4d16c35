"""The sets around rows that lie on a cluster."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, final

import numpy as np

from rerm.data.blocks import row_blocks
from rerm.data.reading import read_table
from rerm.data.remote import PROBE_ROWS, RemoteRows
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.oracles.interface import Route
from rerm.oracles.oracle import compiled_route
from rerm.oracles.routing import probed
from rerm.oracles.serialization import SerializedRoute, require_signature
from rerm.runtime.clock import Clock
from rerm.runtime.cluster import DaskBlocks
from rerm.sets.base import Threat, as_set


@final
@dataclass(frozen=True)
class RemoteSets:
    """What a worker needs to read its block, and to compile the threat."""

    row: Table
    digests: Mapping[int, int]
    recipe: SerializedRoute

    @classmethod
    def of(cls, threat: Threat, rows: RemoteRows, solver: str | None, clock: Clock) -> "RemoteSets":
        # Compiling it here first brings up any mistake in the threat at once.
        features = rows.row.features
        probes = replace(rows.probes, features=features)
        compile_ = partial(
            compiled_route, probed(as_set(threat), features, probes), features, solver
        )
        compared = probes.copy(probes.probe_rows(PROBE_ROWS))
        route = compile_()
        sets = cls(rows.row, rows.digests, SerializedRoute.of(route, compile_, compared))
        if sets.recipe.signature != route.signature(probes.copy(np.zeros(1, dtype=np.intp))):
            sets._compare_every_row(rows.blocks, clock)
        return sets

    def _compare_every_row(self, blocks: DaskBlocks, clock: Clock) -> None:
        """A threat that is declared row by row may differ in a worker on just one of them."""
        if blocks.map(lambda *_: self.recipe.is_at_home(), among=[0])[0]:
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
        return self.recipe.load()

    def table(self, block: Any, first: int) -> Table:
        table, expected = read_table(block, first=first), self.row
        if table.storage.digest() != self.digests[first]:
            raise InputError(
                f"X has changed since it was first read, in the block from row {first:,}. It must "
                "give the same rows in the same order each time. Persist it; or, if a lost worker "
                "made Dask repeat a shuffle, run this again."
            )
        expected.features.require_same(table.features, "the rest of X")
        if table.precision.itemsize < expected.precision.itemsize:
            raise InputError(
                f"The block of X from row {first:,} holds {table.precision} values, but the first "
                f"holds {expected.precision}. Give them one type, as with X.astype(float)."
            )
        return replace(table, features=expected.features)
