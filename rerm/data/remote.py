"""Rows that lie on a cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np
from scipy import sparse

from rerm.data.features import Features
from rerm.data.reading import read_table
from rerm.data.row_order import RowOrder, index_of
from rerm.data.table import Table
from rerm.runtime.cluster import DaskBlocks

PROBE_ROWS = 64  # rows of each block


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

    blocks: DaskBlocks
    row: Table
    probes: Table
    digests: Mapping[int, int]
    order: RowOrder

    @classmethod
    def of(cls, blocks: DaskBlocks) -> "RemoteRows":
        digests, rows, parts, (index, *others) = zip(*blocks.map(_survey), strict=True)
        row = replace(rows[0], features=Features(blocks.columns, blocks.names))
        by_start = dict(zip(blocks.starts[:-1].tolist(), digests, strict=True))
        stack = sparse.vstack if row.storage.is_sparse else np.vstack
        values = stack([part.block(slice(None)) for part in parts])
        probes = replace(row.with_values(values), numbers=np.hstack([p.numbers for p in parts]))
        order = RowOrder.of(blocks.given, None if index is None else index.append(others))
        return cls(blocks, row, probes, by_start, order)

    def __len__(self) -> int:
        return len(self.blocks)


def _survey(block: Any, first: int) -> tuple[int, Table | None, Table, Any]:
    table = read_table(block, first=first)
    row = None if first else table.copy(np.zeros(1, dtype=np.intp))
    return table.storage.digest(), row, table.copy(table.probe_rows(PROBE_ROWS)), index_of(block)
