"""The user's rows, checked once and then read in blocks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, final

import numpy as np

from rerm.data.blocks import CACHE_CELLS, SMALL_CELLS, row_blocks
from rerm.data.features import Features
from rerm.data.row_order import RowOrder
from rerm.data.storage import Storage
from rerm.data.tensors import ImageLayout
from rerm.numerics.arrays import Floats, Indices, Matrix


@final
@dataclass(frozen=True)
class Table:
    """Finite rows, which are read as float64.

    A large X is not copied, so whatever reads it after the user's call has returned must first
    `require_unchanged`.

    Attributes
    ----------
    precision
        The coarsest floating-point type of any column of X.
    largest_integer
        The greatest value that every integer column of X can hold, or inf if there is none.
    order
        What to check the labels, and other values that come one per row, against.
    preimage
        If these rows are φ(x) for a feature map φ, the encoded rows x that the threat acts on.
        Rows that are equal here may differ there, and so have different sets.
    """

    storage: Storage
    features: Features
    numbers: Indices | None  # each row's position in the user's X; None for a lone x
    precision: np.dtype[Any]
    storage_rows: Indices | None = None  # each row's position in the storage, unless it is its own
    largest_integer: float = math.inf
    order: RowOrder = field(default_factory=RowOrder)
    preimage: "Table | None" = None

    def __len__(self) -> int:
        return self.storage.rows if self.storage_rows is None else len(self.storage_rows)

    @property
    def is_small(self) -> bool:
        """Whether a few dense copies do no harm."""
        return len(self) * self.features.count <= SMALL_CELLS

    def take(self, rows: Indices) -> "Table":
        """Return a table of some rows, which shares the storage if that is borrowed."""
        if not self.storage.is_borrowed:
            return self.copy(rows)
        return replace(self, storage_rows=self.stored(rows), order=RowOrder())._labelled(self, rows)

    def copy(self, rows: Indices) -> "Table":
        return self.with_values(self.block(rows))._labelled(self, rows)

    def with_values(self, values: Matrix) -> "Table":
        return replace(self, storage=Storage(values), storage_rows=None, order=RowOrder())

    def with_image(self, image: ImageLayout | None) -> "Table":
        return (
            self if image is None else replace(self, features=replace(self.features, image=image))
        )

    def block(self, rows: Indices | slice) -> Matrix:
        """Return some rows, sparse if X is. Do not write to those of a slice."""
        return self.storage.read(self.stored(rows))

    def dense(self, rows: Indices | slice) -> Floats:
        block = self.block(rows)
        return np.asarray(block.toarray() if self.storage.is_sparse else block)

    def dense_blocks(self, rows: int | None = None) -> Iterator[slice]:
        """Cut the table's rows, or so many of them, into blocks that fit in the cache if dense."""
        count = len(self) if rows is None else rows
        return row_blocks(count, width=self.features.count, cells=CACHE_CELLS)

    def stored_blocks(self, length: int | None = None) -> Iterator[slice]:
        """Cut rows into blocks for `block`. Sparse rows take less room, so more fit in one."""
        return row_blocks(len(self) if length is None else length, self.storage.block_rows)

    def times(self, columns: Floats) -> Floats:
        """Return `X @ columns`."""
        if self.storage_rows is None:
            return self.storage.times(columns)
        return np.concatenate([self.block(span) @ columns for span in self.stored_blocks()])

    def weighted_sum(self, weights: Floats) -> Floats:
        """Return `weights @ X`."""
        return np.asarray(sum(weights[..., at] @ self.block(at) for at in self.stored_blocks()))

    def probe_rows(self, most: int) -> Indices:
        """Return the sorted positions of rows on which to compare two computations.

        They are all the rows, if there are at most `most`. Otherwise they are a fixed sample of
        `most` rows, and also the rows that hold each feature's least and greatest value.
        """
        if len(self) <= most:
            return np.arange(len(self))
        sample = np.random.default_rng(0).choice(len(self), most, replace=False)
        own = self if self.storage_rows is None else self.copy(np.arange(len(self)))
        return np.union1d(sample, own.storage.extreme_rows)

    def require_unchanged(self, rows: Indices | None = None) -> None:
        self.storage.require_unchanged(self.storage_rows if rows is None else self.stored(rows))

    def describe(self, row: int) -> str:
        return "x" if self.numbers is None else f"Row {self.numbers[row]}"

    def _labelled(self, whole: "Table", rows: Indices) -> "Table":
        """Return this table with the numbers and preimages of the rows that it was taken from."""
        numbers = None if whole.numbers is None else whole.numbers[rows]
        preimage = None if whole.preimage is None else whole.preimage.take(rows)
        return replace(self, numbers=numbers, preimage=preimage)

    def stored(self, rows: Any) -> Any:
        """Return where some rows are in the storage."""
        return rows if self.storage_rows is None else self.storage_rows[rows]


def lone_row(x: Floats, features: Features) -> Table:
    return Table(Storage(x[None]), features, None, x.dtype)
