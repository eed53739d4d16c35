"""Checking that values which come one per row are in the order of the rows."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np

from rerm.errors import InputError
from rerm.runtime.cluster import ORDERED_SHUFFLES, PERSIST_ADVICE, computed, has_task, is_dask


def index_of(X: Any) -> Any:
    """Return the index of a pandas object, and None for anything else."""
    return X.index if hasattr(X, "iloc") else None


@final
@dataclass(frozen=True)
class RowOrder:
    """What is known of the order of X's rows, for checking values that are passed one per row.

    Attributes
    ----------
    index
        A DataFrame's, as computed, or None.
    is_lazy, is_shuffled
        Whether X is a Dask collection, and whether computing it shuffles its rows.
    """

    index: Any = None
    is_lazy: bool = False
    is_shuffled: bool = False

    @classmethod
    def of(cls, X: Any, index: Any) -> "RowOrder":
        return cls(index, is_dask(X), has_task(X, ORDERED_SHUFFLES))

    def fetch(self, name: str, given: Any) -> Any:
        """Bring per-row values to this process, unless they are plainly out of step with X."""
        column, lazy = computed(name, given), self.is_lazy + is_dask(given)
        if not lazy or column is None or np.isscalar(column):
            return column  # in memory, values pair up by position, as they do in scikit-learn
        ours, theirs = self.index, index_of(column)
        is_same = ours is not None and ours.equals(theirs)
        if self.is_shuffled != has_task(given, ORDERED_SHUFFLES) and not (
            is_same and ours.is_unique and not _counting_runs(ours)
        ):
            raise InputError(
                f"Only one of X and {name} is shuffled when Dask computes it, so their rows need "
                f"not come in the same order. {PERSIST_ADVICE}"
            )
        if is_same or ours is None or theirs is None or len(ours) != len(theirs):
            return column
        remedy = f"Take both from one Dask frame, or pass {name} as an array if its order is right."
        if self.is_reordered(column):
            raise InputError(
                f"{name} has X's index in another order, as happens when from_pandas sorts X. "
                + remedy
            )
        # An index that only counts the rows of each file says nothing about their order. But two
        # frames with equally many partitions, of other lengths, have lost different rows.
        runs = _counting_runs(ours), _counting_runs(theirs)
        if not (all(runs) and runs[0] != runs[1] if lazy == 2 else any(runs)):
            raise InputError(
                f"{name} has another index than X, as happens when dropna or a filter is applied "
                f"to each apart, so it belongs to other rows. {remedy}"
            )
        return column

    def is_reordered(self, column: Any) -> bool:
        """Say whether some values are labelled as X's rows are, but in another order."""
        ours, theirs = self.index, index_of(column)
        if ours is None or theirs is None or len(ours) != len(theirs):
            return False
        if ours.nlevels != theirs.nlevels or ours.equals(theirs):
            return False
        return bool(ours.isin(theirs).all() and theirs.isin(ours).all())


def _counting_runs(index: Any) -> int:
    """Return how many runs 0, 1, 2, ... an index consists of, or 0 if it is anything else."""
    values = np.asarray(index)
    if values.dtype.kind not in "iu":
        return 0
    starts = values == 0
    return int(starts.sum()) if (starts | (np.diff(values, prepend=-1) == 1)).all() else 0
