"""The linear systems of an interior-point step, for many rows at once.

Every array has the rows on its last axis. So each innermost loop does the same thing for all of
them, and vectorises however small or sparse the system is.
"""

from typing import final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.cones import Nonnegative, Zero
from rerm.proofs.duality import ConicSystem
from rerm.runtime.compiler import compiled_as_written

_LEAST_PIVOT = 1e-15  # as a share of its diagonal entry. A smaller one is rounding noise.


@final
class NormalEquations:
    """The matrices H = Aᵀ D A, where D has a block for each cone and differs by row.

    A linear constraint's block is a number d. A second-order cone's is d diag(−1, 1, …, 1) + uuᵀ.
    So a cone's part of H is d times a matrix that all rows share, plus one of rank 1.
    """

    def __init__(self, system: ConicSystem) -> None:
        entries, (height, self._width) = system.A.tocoo(), system.A.shape
        _, tops, cone = np.unique(system.cones.cone_of_row, return_index=True, return_inverse=True)
        linear = system.cones.count(Zero) + system.cones.count(Nonnegative)
        # Aᵀ, with a row for each pair of a cone and a variable in it.
        pairs, at = np.unique(cone[entries.row] * self._width + entries.col, return_inverse=True)
        by_cone = sparse.csr_array((entries.data, (at, entries.row)), shape=(len(pairs), height))
        owners, columns = np.divmod(pairs, self._width)
        signs = np.ones(height)
        signs[tops[linear:]] = -1
        shared = sparse.tril((by_cone * signs) @ by_cone.T, format="coo")
        self._places = np.stack([owners[shared.row], columns[shared.row], columns[shared.col]], 1)
        self._shared, first = shared.data, np.searchsorted(owners, linear)
        self._curved, self._columns = by_cone[first:, linear:], columns[first:]
        self._starts = np.searchsorted(owners[first:], np.arange(linear, len(tops) + 1))

    def factor(self, d: Floats, u: Floats) -> Floats:
        """Return the Cholesky factors, given d for every cone and u for the second-order ones."""
        H = np.empty((self._width, self._width, d.shape[1]))
        _set_shared_parts(H, self._places, self._shared, d)
        _add_rank_ones(H, self._starts, self._columns, self._curved @ u)
        _cholesky(H)
        return H

    def solve(self, factors: Floats, v: Floats) -> None:
        """Overwrite v with H⁻¹ v."""
        substitute(factors, v)


@compiled_as_written
def _set_shared_parts(H: Floats, places: Indices, values: Floats, d: Floats) -> None:
    for i in range(len(H)):
        for j in range(i + 1):
            for row in range(H.shape[2]):
                H[i, j, row] = 0.0
    for at in range(len(values)):
        entry, weights, value = H[places[at, 1], places[at, 2]], d[places[at, 0]], values[at]
        for row in range(len(entry)):
            entry[row] += value * weights[row]


@compiled_as_written
def _add_rank_ones(H: Floats, starts: Indices, columns: Indices, vectors: Floats) -> None:
    for cone in range(len(starts) - 1):
        for i in range(starts[cone], starts[cone + 1]):
            for j in range(starts[cone], i + 1):
                entry, one, other = H[columns[i], columns[j]], vectors[i], vectors[j]
                for row in range(len(entry)):
                    entry[row] += one[row] * other[row]


@compiled_as_written
def _cholesky(H: Floats) -> None:
    """Overwrite the lower triangle with L, where H = LLᵀ, and its diagonal with 1 / L's.

    A variable with no usable pivot gets 0 there, so that it stays where it is for this step.
    """
    least = np.empty(H.shape[2])
    for i in range(len(H)):
        for row in range(len(least)):
            least[row] = _LEAST_PIVOT * abs(H[i, i, row])
        for j in range(i + 1):
            entry, pivot = H[i, j], H[j, j]
            _subtract_products(entry, H[i], H[j], j)
            if j < i:
                for row in range(len(entry)):
                    entry[row] *= pivot[row]
            else:
                for row in range(len(entry)):
                    entry[row] = 1 / np.sqrt(entry[row]) if entry[row] > least[row] else 0.0


@compiled_as_written
def _subtract_products(total: Floats, a: Floats, b: Floats, count: int) -> None:
    """Subtract a[k] · b[k] for each k below `count`: four at a time, to spare loads and stores."""
    for k in range(0, count - 3, 4):
        for row in range(len(total)):
            total[row] -= (a[k, row] * b[k, row] + a[k + 1, row] * b[k + 1, row]) + (
                a[k + 2, row] * b[k + 2, row] + a[k + 3, row] * b[k + 3, row]
            )
    for k in range(count - count % 4, count):
        for row in range(len(total)):
            total[row] -= a[k, row] * b[k, row]


@compiled_as_written
def substitute(L: Floats, v: Floats) -> None:
    """Overwrite v with H⁻¹v, given the factors of H."""
    for i in range(len(v)):
        _subtract_products(v[i], L[i], v, i)
        for row in range(v.shape[1]):
            v[i, row] *= L[i, i, row]
    for i in range(len(v) - 1, -1, -1):
        known = v[i]
        for row in range(len(known)):
            known[row] *= L[i, i, row]
        for j in range(i):
            total, entry = v[j], L[i, j]
            for row in range(len(known)):
                total[row] -= entry[row] * known[row]
