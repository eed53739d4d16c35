"""The sets around rows that lie on a cluster."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, final

import numpy as np
from scipy import sparse

from rerm.clock import Clock
from rerm.cluster import Blocks, RowOrder
from rerm.errors import InputError
from rerm.oracles.answers import Route
from rerm.oracles.features import Features
from rerm.oracles.oracle import compiled_route
from rerm.oracles.reading.probes import probed
from rerm.oracles.sets.base import Threat, as_set
from rerm.oracles.storage import spans_of
from rerm.oracles.table import Table, index_of, read_table
from rerm.oracles.travel import Recipe, require_signature

_PROBES = 64  # rows of each block


@final
@dataclass(frozen=True)
class RemoteRows:
    """X as it was before its labels were fetched, so that any later change in its order shows.

    Attributes
    ----------
    row
        The first, which stands for X wherever only its features and its type matter.
    probes
        Rows of every block, on which a threat's functions are compared.
    digests
        Of each block, by its first row.
    """

    blocks: Blocks
    row: Table
    probes: Table
    digests: Mapping[int, int]
    order: RowOrder

    @classmethod
    def of(cls, blocks: Blocks) -> "RemoteRows":
        digests, rows, parts, (index, *others) = zip(*blocks.map(_survey), strict=True)
        row = replace(rows[0], features=Features(blocks.columns, blocks.names))
        by_start = dict(zip(blocks.starts[:-1].tolist(), digests, strict=True))
        stack = sparse.vstack if row.storage.is_sparse else np.vstack
        values = stack([part.block(slice(None)) for part in parts])
        probes = replace(row.with_values(values), numbers=np.hstack([p.numbers for p in parts]))
        order = blocks.order(None if index is None else index.append(others))
        return cls(blocks, row, probes, by_start, order)

    def __len__(self) -> int:
        return len(self.blocks)


def _survey(block: Any, first: int) -> tuple[int, Table | None, Table, Any]:
    table = read_table(block, first=first)
    row = None if first else table.copy(np.zeros(1, dtype=np.intp))
    return table.storage.digest(), row, table.copy(table.probe_rows(_PROBES)), index_of(block)


@final
@dataclass(frozen=True)
class RemoteSets:
    """What a worker needs to read its block, and to compile the threat."""

    row: Table
    digests: Mapping[int, int]
    recipe: Recipe

    @classmethod
    def of(cls, threat: Threat, rows: RemoteRows, solver: str | None, clock: Clock) -> "RemoteSets":
        # Compiling it here first brings up any mistake in the threat at once.
        features = rows.row.features
        probes = replace(rows.probes, features=features)
        compile_ = partial(
            compiled_route, probed(as_set(threat), features, probes), features, solver
        )
        compared = probes.copy(probes.probe_rows(_PROBES))
        route = compile_()
        sets = cls(rows.row, rows.digests, Recipe.of(route, compile_, compared))
        if sets.recipe.signature != route.signature(probes.copy(np.zeros(1, dtype=np.intp))):
            sets._compare_every_row(rows.blocks, clock)
        return sets

    def _compare_every_row(self, blocks: Blocks, clock: Clock) -> None:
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
        return (table.copy(np.arange(s.start, s.stop)) for s in spans_of(len(table), _PROBES))

    def route(self) -> Route:
        return self.recipe.follow()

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
