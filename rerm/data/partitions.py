"""X as one or more partitions, so that a job need not know where its rows are.

Rows in memory or on disk are one partition (`LocalRows`). A Dask collection has one for each block
(`RemoteRows`). A job is written as a task for one partition, which `map` runs on each.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias, TypeVar, final

from rerm.data.reading import read_stored
from rerm.data.remote import RemoteRows
from rerm.data.row_order import RowOrder
from rerm.data.table import Table
from rerm.numerics.arrays import Indices
from rerm.runtime.clock import Clock
from rerm.runtime.cluster import DaskBlocks, is_dask

_Result = TypeVar("_Result")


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


Partitions: TypeAlias = LocalRows | RemoteRows


def read_partitions(X: Any) -> Partitions:
    """Check X where it lies, without bringing it to this process."""
    return RemoteRows.of(DaskBlocks.of(X)) if is_dask(X) else LocalRows(*read_stored(X))
