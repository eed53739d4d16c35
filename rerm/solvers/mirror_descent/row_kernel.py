"""The compiled passes over rows, which are dense or sparse."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rerm.numerics.arrays import Floats, Indices, Matrix
from rerm.runtime.compiler import compiled


class PackedRows(NamedTuple):
    """Rows, with labels from 0 to K − 1. Either `dense` is empty, or the CSR form's arrays are."""

    dense: Floats
    values: Floats
    columns: Indices
    starts: Indices
    labels: Indices

    @classmethod
    def of(cls, X: Matrix, labels: Indices) -> Self:
        """Give every input the same types, so that the loop is compiled only once."""
        is_dense = isinstance(X, np.ndarray)
        parts = (X, (), (), ()) if is_dense else (np.empty((0, 0)), X.data, X.indices, X.indptr)
        types = (np.float64, np.float64, np.intp, np.intp, np.intp)
        return cls(*map(read_only, (*parts, labels), types))


def read_only(values: ArrayLike, dtype: type) -> NDArray[Any]:
    """Return a C-ordered, read-only view, since Numba compiles anew for each layout and flag."""
    view: NDArray[Any] = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view


# These two take whole batches, because a call counts references to every array in `rows`, which
# costs more than the arithmetic on one row.


@compiled
def add_products(rows: PackedRows, batch: Indices, w: Floats, totals: Floats) -> None:
    """Add X[batch] @ w.T to `totals`, of shape (len(batch), m), where w has shape (m, d)."""
    dense, values, columns, starts, _ = rows
    for place in range(len(batch)):
        for k in range(len(w)):
            row, total = batch[place], 0.0
            if len(starts) == 0:
                for index in range(w.shape[1]):
                    total += dense[row, index] * w[k, index]
            else:
                for entry in range(starts[row], starts[row + 1]):
                    total += values[entry] * w[k, columns[entry]]
            totals[place, k] += total


@compiled
def add_rows(rows: PackedRows, batch: Indices, factors: Floats, totals: Floats) -> None:
    """Add factors.T @ X[batch] to `totals`, of shape (m, d)."""
    dense, values, columns, starts, _ = rows
    for place in range(len(batch)):
        for k in range(len(totals)):
            row, factor = batch[place], factors[place, k]
            if factor == 0:
                continue
            if len(starts) == 0:
                for index in range(totals.shape[1]):
                    totals[k, index] += factor * dense[row, index]
            else:
                for entry in range(starts[row], starts[row + 1]):
                    totals[k, columns[entry]] += factor * values[entry]


@compiled
def summarize_columns(X: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the sums, minima and maxima. NumPy's three passes cost more than a pass of descent."""
    total, lowest, highest = np.zeros(X.shape[1]), X[0].copy(), X[0].copy()
    for row in range(X.shape[0]):
        for column in range(X.shape[1]):
            value = X[row, column]
            total[column] += value
            lowest[column] = min(lowest[column], value)
            highest[column] = max(highest[column], value)
    return total, lowest, highest


@compiled
def largest_power_sum(rows: PackedRows, centre: Floats, unit: float, p: float) -> float:
    """Return the largest Σⱼ |(xⱼ − centreⱼ) / unit|^p of any row."""
    dense, values, columns, starts, labels = rows
    at_zero, largest = np.abs(centre / unit), 0.0
    for index in range(len(centre)):
        at_zero[index] = min(at_zero[index], 1.0) ** p  # it is above 1 only if no row has a 0 there
    of_zeros = at_zero.sum()
    for row in range(len(labels)):
        total = 0.0
        if len(starts) > 0:
            total = of_zeros
            for entry in range(starts[row], starts[row + 1]):
                index = columns[entry]
                total += abs((values[entry] - centre[index]) / unit) ** p - at_zero[index]
        elif p == 2:
            for index in range(len(centre)):
                total += ((dense[row, index] - centre[index]) / unit) ** 2
        else:
            for index in range(len(centre)):
                total += abs((dense[row, index] - centre[index]) / unit) ** p
        largest = max(largest, total)
    return largest
