"""The sets around rows that lie on a cluster."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, final

import numpy as np

from rerm.cluster import Blocks
from rerm.errors import InputError
from rerm.oracles.answers import Route
from rerm.oracles.features import Features
from rerm.oracles.oracle import route_of
from rerm.oracles.sets.base import Threat, as_set
from rerm.oracles.table import Table, read_table
from rerm.oracles.travel import Recipe


def first_row(blocks: Blocks) -> Table:
    """Fetch one row, which stands for X wherever only its features and its type matter."""
    (row,) = blocks.map(_first_row, among=[0])
    return replace(row, features=Features(blocks.columns, blocks.names))


def _first_row(block: Any, first: int) -> Table:
    return read_table(block).copy(np.zeros(1, dtype=np.intp))


@final
@dataclass(frozen=True)
class RemoteSets:
    """What a worker needs to read its block, and to compile the threat."""

    row: Table
    recipe: Recipe

    @classmethod
    def of(cls, threat: Threat, row: Table, solver: str | None) -> "RemoteSets":
        # Compiling it here first brings up any mistake in the threat at once.
        compile_ = partial(route_of, as_set(threat), row.features, solver)
        return cls(row, Recipe.of(compile_(), compile_, row))

    def route(self) -> Route:
        return self.recipe.follow()

    def table(self, block: Any, first: int) -> Table:
        table, expected = read_table(block, first=first), self.row
        expected.features.require_same(table.features, "the rest of X")
        if table.precision.itemsize < expected.precision.itemsize:
            raise InputError(
                f"The block of X from row {first:,} holds {table.precision} values, but the first "
                f"holds {expected.precision}. Give them one type, as with X.astype(float)."
            )
        return replace(table, features=expected.features)
