"""Undoing the changes that a misclassified point can do without."""

import numpy as np

from rerm.certify.changes import UnhelpfulChanges
from rerm.certify.cheapest.bounds import CostBounds
from rerm.certify.cheapest.budgets import with_budgets
from rerm.certify.sample import Sample
from rerm.models.job import Job
from rerm.models.scores import Scores
from rerm.numerics.arrays import Indices
from rerm.oracles.interface import Route
from rerm.proofs.checker import upper_at

_SHARE = 0.999  # of the margin to spare, so that a point stays clear of the boundary


def prune(
    bounds: CostBounds, rows: Indices, positions: Indices, scores: Scores, route: Route
) -> None:
    """Simplify the points of some rows, all of which are in the route's sets.

    If `scores` has a feature for a budget, so has the route.
    """
    for at in (rows[span] for span in bounds.table.dense_blocks(len(rows))):
        table, Z = bounds.table.take(at), bounds.points[at]
        if scores.features.count > table.features.count:
            table = with_budgets(table, bounds.upper[at], scores.features)
            Z = np.column_stack([Z, bounds.upper[at]])
        changes = UnhelpfulChanges(Job(scores, table), Sample(table, positions[at], (), route))
        X, spare = table.dense(slice(None)), -upper_at(scores, positions[at], Z)
        kept = changes.undo(np.arange(len(at)), X, Z, np.ones(len(at), dtype=bool), _SHARE * spare)
        edited = (kept != Z).any(axis=1)
        bounds.offer_points(at[edited], kept[edited])
