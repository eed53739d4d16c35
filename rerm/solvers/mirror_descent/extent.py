"""Where the rows lie, summarised in constant memory."""

from dataclasses import dataclass
from functools import reduce
from typing import Self, final

import numpy as np
from scipy import sparse

from rerm.data.blocks import row_blocks
from rerm.data.storage import column_ranges
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Matrix
from rerm.numerics.norms import norm
from rerm.solvers.mirror_descent.state import read_only

_LARGEST_VALUE = 1e280
_BLOCKS_AT_ONCE = 8


@final
@dataclass(frozen=True)
class Extent:
    """The mean and the range, each of shape (d,), of `n_rows` rows."""

    n_rows: int
    mean: Floats
    lowest: Floats
    highest: Floats

    @classmethod
    def of(cls, X: Table) -> "Extent":
        """Summarise the rows of X."""
        blocks = (
            X.block(span) for span in row_blocks(len(X), _BLOCKS_AT_ONCE * X.storage.block_rows)
        )
        largest = max(map(abs, X.storage.extremes))
        if largest > _LARGEST_VALUE:
            raise InputError(
                f"X holds a value of size {largest:.3g}, and sums of such values overflow. Rescale "
                f"X, radius and margin together, so that no value exceeds {_LARGEST_VALUE:g}."
            )
        return reduce(cls.merged, (cls(block.shape[0], *_summary(block)) for block in blocks))

    @classmethod
    def empty(cls, n_features: int) -> Self:
        """Return the summary of no rows."""
        infinite = np.full(n_features, np.inf)
        return cls(0, np.zeros(n_features), infinite, -infinite)

    def merged(self, other: "Extent") -> "Extent":
        """Return the summary of both sets of rows."""
        n_rows = self.n_rows + other.n_rows
        return Extent(
            n_rows,
            self.mean + other.n_rows / n_rows * (other.mean - self.mean),
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
        )

    def reach(self, centre: Floats, p: float) -> float:
        """Return a bound on every row's ℓp distance from `centre`."""
        return float(norm(np.maximum(self.highest - centre, centre - self.lowest), p))


def _summary(X: Matrix) -> tuple[Floats, Floats, Floats]:
    from rerm.solvers.mirror_descent.columns import summarize_columns  # imports Numba

    if sparse.issparse(X):
        total, (lowest, highest) = X.sum(axis=0), column_ranges(X)
    else:
        total, lowest, highest = summarize_columns(read_only(X, np.float64))
    return total / X.shape[0], lowest, highest
