"""Means and standard deviations of the features, without overflow or cancellation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rerm.data.storage import column_ranges
from rerm.data.table import Table
from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.numerics.rounding import power_of_two


class Moments(NamedTuple):
    """The total weight, and each feature's mean and deviation, which is exactly 0 if constant."""

    weight: float
    mean: Floats
    deviation: Floats


def moments(table: Table, weights: Floats | None = None, *, spread: bool = True) -> Moments:
    """Measure each feature, under positive weights. With no `spread`, deviations are left at 0."""
    weights = np.ones(len(table)) if weights is None else weights
    total = float(weights.sum())
    # Counted from one of the rows, the mean is within the spread, so the squares do not cancel.
    first, shares = table.dense(np.zeros(1, dtype=np.intp))[0], weights / total
    is_sparse = table.storage.is_sparse
    if not spread:
        if is_sparse:
            return Moments(total, table.weighted_sum(shares), 0 * first)
        moved = sum(shares[span] @ (table.dense(span) - first) for span in table.dense_blocks())
        return Moments(total, first + moved, 0 * first)
    farthest = np.zeros_like(first)
    for span in table.stored_blocks():
        farthest = np.maximum(
            farthest, np.abs(column_ranges(table.block(span)) - first).max(axis=0)
        )
    unit = power_of_two(farthest)
    linear, square = (_sparse_sums if is_sparse else _dense_sums)(table, shares, first, unit)
    return Moments(total, first + unit * linear, unit * np.sqrt(np.maximum(square - linear**2, 0)))


def pooled(parts: Sequence[Moments]) -> Moments:
    """Return the moments of several groups of rows together."""
    weights, means, deviations = map(np.array, zip(*parts, strict=True))
    shares = weights / weights.sum()
    mean = means[0] + shares @ (means - means[0])
    terms = np.sqrt(np.tile(shares, 2)) * np.vstack([deviations, means - mean]).T
    return Moments(float(weights.sum()), mean, norm(terms))


def _dense_sums(table: Table, shares: Floats, first: Floats, unit: Floats) -> Floats:
    sums = np.zeros((2, len(first)))
    for span in table.dense_blocks():
        block = (table.dense(span) - first) / unit
        sums += shares[span] @ block, shares[span] @ (block * block)
    return sums


def _sparse_sums(table: Table, shares: Floats, first: Floats, unit: Floats) -> Floats:
    sums = np.zeros((4, len(first)))
    for span in table.stored_blocks():
        block = table.block(span)
        at, share = block.indices, np.repeat(shares[span], np.diff(block.indptr))
        moved = (block.data - first[at]) / unit[at]
        for total, terms in zip(sums, (share * moved, share * moved**2, share, None), strict=True):
            total += np.bincount(at, terms, len(first))
    linear, square, stored, count = sums
    zero = np.where(count < len(table), -first, 0.0) / unit
    return np.stack([linear + (1 - stored) * zero, square + (1 - stored) * zero**2])
