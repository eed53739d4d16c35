"""Undoing the changes, and the parts of changes, that a misclassified point can do without."""

import numpy as np

from rerm.certify.changes import UnhelpfulChanges
from rerm.certify.cheapest.bounds import CostBounds
from rerm.certify.cheapest.budgets import with_budgets
from rerm.certify.sample import Sample
from rerm.data.table import Table
from rerm.models.job import Job
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices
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
        for points in (kept, _shortened(table, kept, positions[at], scores, route)):
            edited = (points != Z).any(axis=1)
            bounds.offer_points(at[edited], points[edited])


def _shortened(table: Table, Z: Floats, positions: Indices, scores: Scores, route: Route) -> Floats:
    """Draw in the points that go far past the boundary, as they may where a move's size is free."""
    X, layout = table.dense(slice(None)), table.features.layout
    at_x, at_z = upper_at(scores, positions, X), upper_at(scores, positions, Z)
    shares = at_x / (at_x - at_z) / _SHARE
    rows = np.flatnonzero((shares > 0) & (shares < _SHARE))
    if route.meets_clauses is None or not len(rows):
        return Z
    X, moves = X[rows], (Z - X)[rows]
    # Between x and z, a box holds every point. A move that was whole stays so.
    shorter = shares[rows, None] * moves
    shorter = np.where(moves == np.rint(moves), np.sign(moves) * np.ceil(np.abs(shorter)), shorter)
    points = np.clip(X + shorter, np.minimum(X, Z[rows]), np.maximum(X, Z[rows]))
    if layout is not None and layout.feature_map is not None:
        layout.feature_map.update(points, X)
    is_attack = route.meets_clauses(X, points) & scores.misclassifies(positions[rows], points)
    drawn = Z.copy()
    drawn[rows[is_attack]] = points[is_attack]
    return drawn
