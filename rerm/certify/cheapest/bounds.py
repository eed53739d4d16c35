"""The bounds on each row's least cost, and the cheapest misclassified points found so far."""

from typing import final

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.cheapest.costs import Cost
from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices, Mask


@final
class CostBounds:
    """The least over the rivals, and over the parts of a set, so far.

    Attributes
    ----------
    spent, upper
        The cost of each row's point, rounded down and rounded up.
    lower
        What each row is proven to cost at least.
    """

    def __init__(self, table: Table, cost: Cost, is_wrong: Mask | bool = False) -> None:
        """A row that `is_wrong` already needs no change."""
        self.table, self.cost, self._is_wrong = table, cost, np.full(len(table), is_wrong)
        self.lower, self.spent, self.upper = np.tile(np.where(self._is_wrong, 0, np.inf), (3, 1))
        self.points = table.dense(np.arange(len(table)))
        self.checked = np.ones(len(table), dtype=bool)

    def cap_lower(self, rows: Indices, lower: Floats | float) -> None:
        """Record that one rival, in one part of the set, is proven to cost only this much."""
        np.minimum.at(self.lower, rows, lower)

    def offer_points(self, rows: Indices, Z: Floats) -> None:
        """Keep those of these checked, misclassified points that cost no more than the last."""
        for span in self.table.dense_blocks(len(rows)):
            at, points = rows[span], Z[span, : self.table.features.count]
            spent, upper = self.cost.between(self.table.dense(at), points)
            is_kept = (upper <= self.upper[at]) & (upper < np.inf) & ~self._is_wrong[at]
            at, points = at[is_kept], points[is_kept]
            self.spent[at], self.upper[at], self.points[at] = spent[is_kept], upper[is_kept], points

    def offer_attacks(self, rows: Indices, found: Certificate) -> None:
        """Offer the attacks of a certificate for these rows, and note its unchecked verdicts."""
        self.checked[rows] &= found.checked | found.unknown
        if found.attacked.any():
            self.offer_points(rows[found.attacked], found.adversarial_at(found.attacked))

    def forget_points(self, rows: Indices) -> None:
        self.spent[rows], self.upper[rows], self._is_wrong[rows] = np.inf, np.inf, False
        self.points[rows] = self.table.dense(rows)

    def put(self, rows: Indices, found: "CostBounds") -> None:
        for name in ("lower", "spent", "upper", "points", "checked"):
            getattr(self, name)[rows] = getattr(found, name)
