"""Means and standard deviations that survive any scale."""

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.rounding import power_of_two
from rerm.oracles.table import Table


def moments(table: Table, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """Return each feature's mean and standard deviation, which is exactly 0 for a constant one."""
    shares = np.full(len(table), 1 / len(table)) if weights is None else weights / weights.sum()
    first = table.dense(np.flatnonzero(shares)[:1])[0]
    spread = np.zeros_like(first)
    for span in table.spans():
        spread = np.maximum(spread, np.abs(table.dense(span) - first).max(axis=0))
    unit = power_of_two(spread)
    # Counted from one of the rows, the mean is within the spread, so the squares do not cancel.
    sums = np.zeros((2, len(first)))
    for span in table.spans():
        block = (table.dense(span) - first) / unit
        sums += shares[span] @ block, shares[span] @ (block * block)
    return first + unit * sums[0], unit * np.sqrt(np.maximum(sums[1] - sums[0] ** 2, 0.0))
