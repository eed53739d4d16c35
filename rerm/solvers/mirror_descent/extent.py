"""Where the rows lie, summarised in constant memory."""

from dataclasses import dataclass
from typing import Self, final

import numpy as np
from scipy import sparse

from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Sparse
from rerm.numerics.norms import norm
from rerm.solvers.mirror_descent.state import Matrix, read_only

_LARGEST_VALUE = 1e280


@final
@dataclass(frozen=True)
class Extent:
    """The mean and the range, each of shape (d,), of `n_rows` rows."""

    n_rows: int
    mean: Floats
    lowest: Floats
    highest: Floats

    @classmethod
    def of(cls, X: Matrix) -> Self:
        """Summarise the rows of X."""
        from rerm.solvers.mirror_descent.columns import summarize_columns  # imports Numba

        if sparse.issparse(X):
            total, lowest, highest = X.sum(axis=0), X.min(axis=0), X.max(axis=0)
        else:
            total, lowest, highest = summarize_columns(read_only(X, np.float64))
        extent = cls(X.shape[0], _flat(total) / X.shape[0], _flat(lowest), _flat(highest))
        largest = max(extent.highest.max(), -extent.lowest.min())
        if largest > _LARGEST_VALUE:
            raise InputError(
                f"X holds a value of size {largest:.3g}, and sums of such values overflow. Rescale "
                f"X, radius and margin together, so that no value exceeds {_LARGEST_VALUE:g}."
            )
        return extent

    @classmethod
    def empty(cls, n_features: int) -> Self:
        """Return the summary of no rows."""
        infinite = np.full(n_features, np.inf)
        return cls(0, np.zeros(n_features), infinite, -infinite)

    def merged(self, other: Self) -> Self:
        """Return the summary of both sets of rows."""
        n_rows = self.n_rows + other.n_rows
        return type(self)(
            n_rows,
            self.mean + other.n_rows / n_rows * (other.mean - self.mean),
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
        )

    def reach(self, centre: Floats, p: float) -> float:
        """Return a bound on every row's ℓp distance from `centre`."""
        return float(norm(np.maximum(self.highest - centre, centre - self.lowest), p))


def _flat(values: Sparse) -> Floats:
    return np.asarray(values.toarray() if sparse.issparse(values) else values).ravel()
