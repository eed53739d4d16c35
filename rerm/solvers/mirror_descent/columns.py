"""Column statistics of a dense matrix, compiled."""

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.solvers.compiler import compiled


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
