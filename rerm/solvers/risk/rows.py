"""Training rows in one canonical order."""

import numpy as np

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices


def training_rows(
    table: Table, targets: Floats | Indices, weights: Floats
) -> tuple[Indices, Floats]:
    """Return the rows with any weight, so that each class is one run of them, and their weights."""
    if table.is_small:
        return _distinct_rows(table, targets, weights)
    # A large X is best read in the order in which it lies, which may be on a disk.
    rows = np.flatnonzero(weights)
    if targets.dtype.kind == "i":  # classes
        rows = rows[np.argsort(targets[rows], kind="stable")]
    return rows, weights[rows]


def _distinct_rows(
    table: Table, targets: Floats | Indices, weights: Floats
) -> tuple[Indices, Floats]:
    """Return the distinct rows with any weight, and their total weights.

    A fit stops within `tol` of the optimum, at a place that depends on the order of its sums. In
    this order, shuffling the rows, or repeating one in place of a weight, gives the same model.
    """
    rows, stir = np.flatnonzero(weights), np.random.default_rng(0).random(table.features.count)
    with np.errstate(all="ignore"):
        # A matrix product would round equal rows differently in different places.
        keys = [
            (table.dense(rows[span]) * stir).sum(axis=1) for span in table.dense_blocks(len(rows))
        ]
    order = np.lexsort((np.concatenate(keys), targets[rows]))
    rows, key = rows[order], np.concatenate(keys)[order]
    alike = np.flatnonzero((key[1:] == key[:-1]) & (targets[rows[1:]] == targets[rows[:-1]]))
    is_first = np.ones(len(rows), dtype=bool)
    for span in table.dense_blocks(len(alike)):
        at = alike[span]
        is_first[at + 1] = (table.dense(rows[at]) != table.dense(rows[at + 1])).any(axis=1)
    return rows[is_first], np.add.reduceat(weights[rows], np.flatnonzero(is_first))
