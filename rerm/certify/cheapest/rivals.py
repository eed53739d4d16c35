"""Which rival classes may be the cheapest for a row to lose to."""

from collections.abc import Iterator

import numpy as np

from rerm.certify.cheapest.bounds import CostBounds
from rerm.certify.cheapest.costs import Cost
from rerm.certify.verdicts import RivalMargins
from rerm.data.blocks import CACHE_CELLS, row_blocks
from rerm.data.table import Table
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.rounding import EXTRA_ROUNDINGS, TINY, gamma
from rerm.runtime.clock import Clock


def at_x(scores: Scores, table: Table, positions: Indices, cost: Cost) -> tuple[Floats, Indices]:
    """Bound each row's margin from above, and guess which rival is the cheapest for it."""
    least, likeliest = np.empty(len(table)), np.empty(len(table), dtype=np.intp)
    for own, rows in rows_by_class(positions, np.arange(len(table))):
        margins = RivalMargins(scores, own)
        slopes, width = cost.slopes(margins.pairwise.c), max(margins.pairwise.c.shape)
        for span in row_blocks(len(rows), width=width, cells=CACHE_CELLS):
            upper = margins.upper_at(table.dense(rows[span]))
            costs = np.where(np.isfinite(upper), np.minimum(upper / slopes, 1e308), np.inf)
            least[rows[span]] = np.fmin.reduce(upper, axis=1)
            likeliest[rows[span]] = margins.rivals[costs.argmin(axis=1)]
    return least, likeliest


def other_rivals(
    scores: Scores, own: int, rows: Indices, likeliest: Indices, bounds: CostBounds, clock: Clock
) -> Iterator[tuple[int, Indices]]:
    """Yield each rival but the likeliest, with the rows for which it may be cheaper.

    For a norm, it is no nearer than the radius r found so far if Hölder's inequality proves the row
    robust on the whole ball:  ⟨c, z⟩ >= ⟨c, x⟩ − r ‖c‖*,  where ‖·‖* is the dual norm.
    """
    margins, dual_norm = RivalMargins(scores, own), bounds.cost.slopes
    X, radius = bounds.table.dense(rows), bounds.upper[rows, None]
    c, c_error, width = margins.pairwise.c, margins.pairwise.direction_error, X.shape[1]
    fall = radius * (dual_norm(c) + TINY * width)
    error = gamma(2 * (width + EXTRA_ROUNDINGS)) * (np.abs(X) @ np.abs(c).T + fall)
    least = X @ c.T - fall - (error + TINY * width)
    objective_error = np.abs(X) @ c_error.T + 2 * radius * dual_norm(c_error)
    lower, evaluation_error = margins.pairwise.lower_from(least, objective_error)
    is_other = margins.rivals != likeliest[rows, None]
    matters = ~((lower > evaluation_error) & bounds.cost.is_a_norm) & is_other
    for at in np.flatnonzero(matters.any(axis=0)):
        if clock.is_spent():
            bounds.cap_lower(rows[matters[:, at:].any(axis=1)], 0.0)
            return
        yield int(margins.rivals[at]), rows[matters[:, at]]


def rows_by_class(positions: Indices, rows: Indices) -> Iterator[tuple[int, Indices]]:
    """Yield each class among the rows, with the rows of that class."""
    for own in np.unique(positions[rows]).tolist():
        yield own, rows[positions[rows] == own]
