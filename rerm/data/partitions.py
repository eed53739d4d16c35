"""X as one or more partitions, so that a job need not know where its rows are.

Rows in memory or on disk are one partition (`LocalRows`). A Dask collection has one for each block
(`RemoteRows`). A job is written as a task for one partition, which `map` runs on each.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, TypeAlias, TypeVar, final

import numpy as np
from scipy import sparse

from rerm.data.features import Features
from rerm.data.reading import read_stored, read_table
from rerm.data.row_order import RowOrder, index_of
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices
from rerm.runtime.clock import Clock
from rerm.runtime.cluster import DaskBlocks, is_dask

_Result = TypeVar("_Result")

BlockReader: TypeAlias = Callable[[Any, int], Table]

PROBE_ROWS = 64  # rows of each block


@final
@dataclass(frozen=True)
class LocalRows:
    """Rows that this process reads itself. See `RemoteRows` for the attributes and methods."""

    template: Table  # all of X
    stored: Any
    keeps_results: ClassVar[bool] = True

    def __len__(self) -> int:
        return len(self.template)

    @property
    def order(self) -> RowOrder:
        return self.template.order

    def compact(self) -> "LocalRows":
        return self

    def map(
        self, task: Callable[..., _Result], *columns: Any, clock: Clock, rows: Indices | None = None
    ) -> list[_Result]:
        return [task(self.template, self.stored, clock, *columns)]


@final
@dataclass(frozen=True)
class RemoteRows:
    """X as it was before its labels were fetched, so that any later change in its order shows.

    Attributes
    ----------
    template
        A table that stands for X wherever only its features and types matter: here, its first row.
    probes
        Rows of every block, on which a threat's functions are compared.
    digests
        The digest of each block, by the number of its first row.
    read
        Turns a block into a table, given the number of its first row.
    keeps_results
        Whether a task may return objects that hold on to its rows. Workers keep nothing.
    """

    blocks: DaskBlocks
    template: Table
    probes: Table
    digests: Mapping[int, int]
    order: RowOrder
    read: BlockReader
    keeps_results: ClassVar[bool] = False

    @classmethod
    def of(cls, blocks: DaskBlocks, encode: BlockReader | None = None) -> "RemoteRows":
        """Survey the blocks. They hold finite numbers, unless there is a way to `encode` them."""
        read = encode or _read_numbers
        surveys = blocks.map(partial(_survey, read))
        digests, rows, parts, (index, *others) = zip(*surveys, strict=True)
        row = (
            rows[0] if encode else replace(rows[0], features=Features(blocks.columns, blocks.names))
        )
        by_start = dict(zip(blocks.starts[:-1].tolist(), digests, strict=True))
        order = RowOrder.of(blocks.given, None if index is None else index.append(others))
        return cls(blocks, row, stacked_rows(row, parts), by_start, order, read)

    def __len__(self) -> int:
        return len(self.blocks)

    def compact(self) -> "RemoteRows":
        """Return these rows without the probes, which a result has no need to hold on to."""
        return replace(self, probes=self.template)

    def block_reader(self) -> BlockReader:
        """Return a function for workers, which reads a block given the number of its first row."""
        return partial(_read_block, self.read, self.template, self.digests)

    def map(
        self, task: Callable[..., _Result], *columns: Any, clock: Clock, rows: Indices | None = None
    ) -> list[_Result]:
        """Return `task(table, the rows as stored, clock, *columns)` for each partition, in order.

        `columns` have one entry for each row of X, and each task gets its own part of them. Given
        `rows`, only the partitions that hold any of those are visited.
        """
        starts, steps_per_row = self.blocks.starts, (clock.total or 0) // len(self)
        wanted = starts[:-1] if rows is None else rows
        return self.blocks.map(
            partial(_run_task, task, self.block_reader(), clock.silent()),
            *(np.split(column, starts[1:-1]) for column in columns),
            among=np.unique(np.searchsorted(starts, wanted, side="right") - 1).tolist(),
            on_done=lambda count: clock.advance(count * steps_per_row),
        )


def _read_numbers(block: Any, first: int) -> Table:
    return read_table(block, first=first)


def stacked_rows(template: Table, parts: Sequence[Any]) -> Table:
    """Return the rows of several tables as one, which is otherwise like the template."""
    stack = sparse.vstack if template.storage.is_sparse else np.vstack
    values = stack([part.block(slice(None)) for part in parts])
    return replace(template.with_values(values), numbers=np.hstack([p.numbers for p in parts]))


def _survey(read: BlockReader, block: Any, first: int) -> tuple[int, Table | None, Table, Any]:
    table = read(block, first)
    row = None if first else table.copy(np.zeros(1, dtype=np.intp))
    return table.storage.digest(), row, table.copy(table.probe_rows(PROBE_ROWS)), index_of(block)


def _run_task(task: Any, read: Any, clock: Clock, block: Any, first: int, *columns: Any) -> Any:
    return task(read(block, first), block, clock, *columns)


def _read_block(
    read: BlockReader, template: Table, digests: Mapping[int, int], block: Any, first: int
) -> Table:
    table = read(block, first)
    if table.storage.digest() != digests[first]:
        raise InputError(
            f"X has changed since it was first read, in the block from row {first:,}. It must "
            "give the same rows in the same order each time. Persist it; or, if a lost worker "
            "made Dask repeat a shuffle, run this again."
        )
    template.features.require_same(table.features, "the rest of X")
    if table.precision.itemsize < template.precision.itemsize:
        raise InputError(
            f"The block of X from row {first:,} holds {table.precision} values, but the first "
            f"holds {template.precision}. Give them one type, as with X.astype(float)."
        )
    return replace(table, features=template.features)


Partitions: TypeAlias = LocalRows | RemoteRows


def read_partitions(X: Any, direction: Floats | None = None, *, gather: bool = False) -> Partitions:
    """Check X where it lies, unless told to `gather` it. See `Storage.of_user` for `direction`."""
    if is_dask(X) and not gather:
        return RemoteRows.of(DaskBlocks.of(X))
    return LocalRows(*read_stored(X, direction=direction))
