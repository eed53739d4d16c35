"""Cutting rows into blocks, so that no array has to hold them all."""

import sys
from collections.abc import Iterator

CACHE_CELLS = 2**15  # a few arrays of this many numbers fit in a core's cache together
SMALL_CELLS = 2**20  # a copy of this many numbers is too small to matter


def row_blocks(
    rows: int, most: int = sys.maxsize, *, width: int = 1, cells: int = sys.maxsize
) -> Iterator[slice]:
    """Cut `range(rows)` into consecutive slices.

    Each has at most `most` rows, and at most `cells` numbers if a row takes `width` of them. A
    block always has one row, however wide that is.
    """
    size = max(min(most, cells // width), 1)
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))
