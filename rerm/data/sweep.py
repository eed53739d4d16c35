"""Sums over the features of every stored row, taken in the order that the rows lie in."""

from collections.abc import Callable
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Matrix


@final
class Sweep:
    """Two sums for each row of a large X, which serve the directions c and −c alike.

    Two classes ask about opposite directions, and their rows lie mixed. One pass in order then
    serves both, where picking out each class would read all the memory twice. A block is summed
    when it is first needed, so that a caller can stop in time, or share the work among threads.

    Parameters
    ----------
    fill
        `fill(block, first_sums, second_sums)` writes the sums of one block's rows.
    """

    def __init__(
        self, c: Floats, fill: Callable[[Matrix, Floats, Floats], None], rows: int, block_rows: int
    ) -> None:
        self._c, self._fill, self._block_rows = c.copy(), fill, block_rows
        self._sums = np.empty(rows), np.empty(rows)
        self._is_done = np.zeros(-(-rows // block_rows), dtype=bool)

    def sign_of(self, c: Floats) -> int:
        """Return 1 for the direction that this was made for, −1 for its opposite, and else 0."""
        return 1 if np.array_equal(c, self._c) else -1 if np.array_equal(-c, self._c) else 0

    def add(self, span: slice, block: Matrix) -> None:
        """Sum one of the storage's blocks. Two threads that both do so write the same numbers."""
        self._fill(block, self._sums[0][span], self._sums[1][span])
        self._is_done[span.start // self._block_rows] = True

    def sums(self, read: Callable[[slice], Matrix], rows: Indices | slice) -> tuple[Floats, Floats]:
        """Return both sums for all of X. Only those of `rows` are sure to be filled in."""
        if not self._is_done.all():
            ends = np.array([rows.start, rows.stop - 1]) if isinstance(rows, slice) else rows
            size = self._block_rows
            first, last = ends.min() // size, ends.max() // size
            for block in (first + np.flatnonzero(~self._is_done[first : last + 1])).tolist():
                span = slice(block * size, (block + 1) * size)
                self.add(span, read(span))
        return self._sums
