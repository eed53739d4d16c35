"""The sets around rows that lie on a cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, final

import numpy as np

from rerm.cluster import Blocks, RowOrder
from rerm.errors import InputError
from rerm.oracles.answers import Route
from rerm.oracles.features import Features
from rerm.oracles.oracle import route_of
from rerm.oracles.sets.base import Threat, as_set
from rerm.oracles.table import Table, index_of, read_table
from rerm.oracles.travel import Recipe


@final
@dataclass(frozen=True)
class RemoteRows:
    """X as it was before its labels were fetched, so that any later change in its order shows.

    Attributes
    ----------
    row
        The first, which stands for X wherever only its features and its type matter.
    digests
        Of each block, by its first row.
    """

    blocks: Blocks
    row: Table
    digests: Mapping[int, int]
    order: RowOrder

    @classmethod
    def of(cls, blocks: Blocks) -> "RemoteRows":
        digests, rows, (index, *others) = zip(*blocks.map(_survey), strict=True)
        row = replace(rows[0], features=Features(blocks.columns, blocks.names))
        by_start = dict(zip(blocks.starts[:-1].tolist(), digests, strict=True))
        return cls(
            blocks, row, by_start, blocks.order(None if index is None else index.append(others))
        )

    def __len__(self) -> int:
        return len(self.blocks)


def _survey(block: Any, first: int) -> tuple[int, Table | None, Any]:
    table = read_table(block, first=first)
    row = None if first else table.copy(np.zeros(1, dtype=np.intp))
    return table.storage.digest(), row, index_of(block)


@final
@dataclass(frozen=True)
class RemoteSets:
    """What a worker needs to read its block, and to compile the threat."""

    row: Table
    digests: Mapping[int, int]
    recipe: Recipe

    @classmethod
    def of(cls, threat: Threat, rows: RemoteRows, solver: str | None) -> "RemoteSets":
        # Compiling it here first brings up any mistake in the threat at once.
        compile_ = partial(route_of, as_set(threat), rows.row.features, solver)
        return cls(rows.row, rows.digests, Recipe.of(compile_(), compile_, rows.row))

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
