"""Where the rows lie: their mean, their bounding box, and how far they reach from a centre."""

import math
from dataclasses import dataclass, replace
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

_LARGEST_VALUE = 1e280
_BLOCKS_AT_ONCE = 8


@final
@dataclass(frozen=True)
class Extent:
    """The mean and the range, each of shape (d,), of `n_rows` rows.

    `reach` is the ℓp distance from the centre to the farthest row. A stream cannot look at earlier
    rows again, so there it also counts how far the centre has moved since. It is inf if unknown.
    """

    n_rows: int
    mean: Floats
    lowest: Floats
    highest: Floats
    reach: float = math.inf

    @classmethod
    def empty(cls, n_features: int) -> Self:
        """Return the extent of no rows."""
        infinite = np.full(n_features, np.inf)
        return cls(0, np.zeros(n_features), infinite, -infinite, -math.inf)

    def with_rows(self, X: Table, p: float, *, centred: bool) -> "Extent":
        """Return the extent of these rows too, about their common mean or else about the origin."""
        if (largest := max(map(abs, X.storage.extremes))) > _LARGEST_VALUE:
            raise InputError(
                f"X holds a value of size {largest:.3g}, and sums of such values overflow. Rescale "
                f"X, radius and margin together, so that no value exceeds {_LARGEST_VALUE:g}."
            )
        spans = list(row_blocks(len(X), _BLOCKS_AT_ONCE * X.storage.block_rows))
        both = reduce(Extent._with_block, map(X.block, spans), self)
        centre = both.centre(centred)
        unit = both.corner(centre, math.inf)
        if p == math.inf or unit == 0:  # in this norm, some row is as far away as the corner
            return replace(both, reach=unit)
        farthest = max(_farthest(X.block(span), centre, unit, p) for span in spans)
        shift = float(norm(centre - self.centre(centred), p))
        return replace(both, reach=max(farthest, self.reach + shift))

    def centre(self, centred: bool) -> Floats:
        """Return the mean, or else the origin."""
        return self.mean if centred else np.zeros_like(self.mean)

    def corner(self, centre: Floats, p: float) -> float:
        """Return the ℓp distance from `centre` to the farthest corner of the bounding box."""
        return float(norm(np.maximum(self.highest - centre, centre - self.lowest), p))

    def _with_block(self, X: Matrix) -> "Extent":
        from rerm.solvers.mirror_descent.row_kernel import read_only, summarize_columns

        if sparse.issparse(X):
            total, (lowest, highest) = X.sum(axis=0), column_ranges(X)
        else:
            total, lowest, highest = summarize_columns(read_only(X, np.float64))
        count = X.shape[0]
        mean = self.mean + count / (self.n_rows + count) * (total / count - self.mean)
        ends = np.minimum(self.lowest, lowest), np.maximum(self.highest, highest)
        return Extent(self.n_rows + count, mean, *ends)


def _farthest(X: Matrix, centre: Floats, unit: float, p: float) -> float:
    """Return max ‖x − centre‖_p. No entry is farther than `unit`, so no power overflows."""
    from rerm.solvers.mirror_descent.row_kernel import PackedRows, largest_power_sum

    rows = PackedRows.of(X, np.zeros(X.shape[0], np.intp))
    return float(unit * largest_power_sum(rows, centre, unit, p) ** (1 / p))
