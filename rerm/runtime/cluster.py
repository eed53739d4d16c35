"""The row blocks of a Dask collection, and running a function where each of them lies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, final

import numpy as np
from scipy import sparse

from rerm.errors import InputError
from rerm.numerics.arrays import Indices

_Result = TypeVar("_Result")

# Dask's shuffles on disk and between workers put rows in the order in which they happen to arrive.
_UNORDERED_TASKS = ("shuffle-partition", "shuffle-transfer", "hash-join-transfer")
ORDERED_SHUFFLES = ("taskshuffle", "simpleshuffle")
PERSIST_ADVICE = "Call frame = frame.persist(), and then take X and y from that frame."


def is_dask(value: object) -> bool:
    return hasattr(type(value), "__dask_graph__")


def has_task(value: Any, words: Sequence[str]) -> bool:
    """Say whether this is a Dask collection with a task whose name holds one of the words."""
    keys = value.__dask_graph__() if is_dask(value) else ()
    tasks = {str(key[0] if isinstance(key, tuple) else key) for key in keys}
    return any(word in task for task in tasks for word in words)


def require_fixed_order(name: str, value: Any) -> None:
    """Refuse a collection whose order can change, since rows and labels are computed apart."""
    if has_task(value, _UNORDERED_TASKS):
        raise InputError(
            f"{name} comes from a Dask shuffle, such as set_index, merge or sort_values. Its "
            "rows change places each time it is computed, and would get each other's labels. "
            f"{PERSIST_ADVICE}"
        )


def computed(name: str, value: Any) -> Any:
    """Compute a Dask collection whole. Anything else stays as it is."""
    require_fixed_order(name, value)
    if not is_dask(value):
        return value
    if not hasattr(type(value), "dtypes"):
        return value.compute()
    import dask
    import pandas as pd

    # A frame's own `compute` sorts it as one partition, so ties get another order than in blocks.
    parts = dask.compute(*value.to_delayed())
    return pd.concat([part for part in parts if len(part)] or parts)


@final
@dataclass(frozen=True)
class DaskBlocks:
    """A Dask array or DataFrame, as blocks of whole rows.

    Our tasks are pure, so Dask runs those of a lost worker again, with the same results.

    Attributes
    ----------
    parts
        The blocks that hold any rows, as delayed objects.
    starts
        The first row of each, and then the number of rows.
    """

    parts: tuple[Any, ...]
    starts: Indices
    columns: int
    names: tuple[Any, ...] | None
    _collections: tuple[Any, ...]  # the workers drop persisted blocks once nothing holds these

    @classmethod
    def of(cls, X: Any, *, persist: bool = False) -> "DaskBlocks":
        """Cut X up. With `persist`, the workers keep the blocks while the result is held."""
        if not hasattr(type(X), "ndim"):
            raise InputError(
                f"X is a Dask {type(X).__name__}, which has no rows. Pass a Dask array or "
                "DataFrame, as from dask.array.from_delayed."
            )
        require_fixed_order("X", X)
        given, names = X, tuple(X.columns) if hasattr(X, "columns") else None
        if names is None and X.ndim != 2:
            raise InputError(f"X must have shape (rows, features), not {X.shape}.")
        if names is None and not np.isnan(X.shape).any():
            X = X if X.numblocks[1] == 1 else X.rechunk({1: -1})
            X = X.persist() if persist else X
            parts, shapes = X.to_delayed().ravel(), [(rows, X.shape[1]) for rows in X.chunks[0]]
        else:
            import dask

            parts = X.to_delayed()
            if names is None:
                parts = [dask.delayed(_side_by_side)(*row) for row in parts]
            parts = dask.persist(*parts) if persist else parts
            # Dask may fuse partitions, so the shapes come from the very blocks that tasks will get.
            shapes = list(dask.compute(*(dask.delayed(np.shape)(part) for part in parts)))
        sizes = np.array([shape[0] for shape in shapes])
        kept = np.flatnonzero(sizes)
        if not len(kept) or not (columns := int(shapes[kept[0]][1])):
            raise InputError(f"X has no {'features' if len(kept) else 'rows'}. Pass at least one.")
        starts = np.append(0, np.cumsum(sizes[kept]))
        return cls(tuple(parts[at] for at in kept), starts, columns, names, (given, X))

    @property
    def given(self) -> Any:
        """The collection as the user passed it."""
        return self._collections[0]

    def __len__(self) -> int:
        return int(self.starts[-1])

    def split(self, *columns: Any) -> list[Any]:
        """Cut arrays with one entry a row as X is cut, and leave the pieces with the workers."""
        import dask

        pieces = zip(*(np.split(column, self.starts[1:-1]) for column in columns), strict=True)
        return list(
            dask.persist(*(dask.delayed(_as_tuple)(*map(_untraversed, piece)) for piece in pieces))
        )

    def map(
        self,
        function: Callable[..., _Result],
        *each: Sequence[Any],
        among: Sequence[int] | None = None,
        on_done: Callable[[int], None] = lambda rows: None,
    ) -> list[_Result]:
        """Return `function(block, first row, *each)` for the blocks, or those `among`, in order.

        On a cluster, `on_done` is told how many rows each finished block had.
        """
        import dask

        among = range(len(self.parts)) if among is None else among
        shared, apply = _untraversed(function), dask.delayed(_apply)
        tasks = [
            apply(shared, self.parts[at], self.starts[at : at + 2], *(own[at] for own in each))
            for at in among
        ]
        if (client := _client()) is None:
            return list(dask.compute(*tasks))
        import distributed

        futures = client.compute(tasks)
        sizes = np.diff(self.starts)
        rows = {future.key: sizes[at] for future, at in zip(futures, among, strict=True)}
        try:
            for future in distributed.as_completed(futures):
                if future.status == "error":
                    future.result()
                on_done(int(rows[future.key]))
            return list(client.gather(futures))
        except BaseException:
            client.cancel(futures)
            raise


def _apply(function: Callable[..., _Result], block: Any, ends: Indices, *each: Any) -> _Result:
    # Dask takes the sizes of blocks on trust, and a wrong one would shift the labels.
    if block.shape[0] != ends[1] - ends[0]:
        raise InputError(
            f"The block of X from row {ends[0]:,} has {block.shape[0]:,} rows, where Dask expects "
            f"{ends[1] - ends[0]:,}. Call X.compute_chunk_sizes() first."
        )
    return function(block, int(ends[0]), *each)


def _side_by_side(*blocks: Any) -> Any:
    """Join the blocks that hold the columns of the same rows."""
    if len(heights := {block.shape[0] for block in blocks}) > 1:
        raise InputError(
            f"Blocks of X that lie side by side have {sorted(heights)} rows. Give each of them the "
            "same rows, or call X.rechunk({1: -1}) before you filter the rows."
        )
    if len(blocks) == 1:
        return blocks[0]
    return sparse.hstack(blocks) if sparse.issparse(blocks[0]) else np.hstack(blocks)


def _as_tuple(*values: Any) -> tuple[Any, ...]:
    return values


def _untraversed(value: object) -> Any:
    """Keep Dask from searching a value for tasks, which would take dataclasses apart."""
    import dask

    return dask.delayed(value, traverse=False)


def _client() -> Any:
    try:
        from distributed import get_client

        return get_client()
    except (ImportError, ValueError):
        return None
