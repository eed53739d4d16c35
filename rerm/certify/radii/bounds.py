"""ℓp distances from the rows, and the nearest misclassified points found so far."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, final

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.data.features import Features
from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.norms import dual_exponent, norm
from rerm.numerics.options import require_exponent
from rerm.numerics.rounding import EXTRA_ROUNDINGS, TINY, gamma
from rerm.runtime.memory import require_memory
from rerm.sets.values import PerFeature


@final
@dataclass(frozen=True)
class Metric:
    """The distance ‖(z − x) / scale‖_p. A feature of scale 0 is infinitely far from moving.

    For p = 0 it is the number of features that differ. A switch of level is a move of 1, and
    `scale` has a value for each column of X.
    """

    p: float
    scale: Floats
    features: Features

    @classmethod
    def read(cls, p: object, scale: Any, features: Features) -> "Metric":
        units = PerFeature.read("scale", 1.0 if scale is None else scale, nonnegative=True)
        return cls(require_exponent(p, or_zero=True), units.resolve("scale", features), features)

    @cached_property
    def _units(self) -> Floats:
        return np.asarray(self.features.spread(self.scale, 0.0))

    @property
    def is_a_norm(self) -> bool:
        """Whether it is one of all the features that move, as it is not with levels or curves."""
        layout = self.features.layout
        return layout is None or not (layout.feature_map or self.features.is_categorical.any())

    def between(self, X: Floats, Z: Floats) -> tuple[Floats, Floats]:
        """Bound each row's distance by  d (1 ± γ) ± underflow,  where d is that as rounded."""
        moved, share = X != Z, gamma(X.shape[1] + EXTRA_ROUNDINGS)
        if self.features.layout is not None:
            moved[:, self.features.visible :] = False
            moved &= ~self.features.is_indicator | (Z > X)
        if self.p == 0:
            changes = np.where(moved[:, self._units == 0].any(axis=1), np.inf, moved.sum(axis=1))
            return changes, changes
        with np.errstate(all="ignore"):
            length = norm(np.where(moved, (Z - X) / self._units, 0.0), self.p)
            underflow = TINY * X.shape[1] * moved.any(axis=1)
            return np.maximum(length * (1 - share) - underflow, 0), length * (1 + share) + underflow

    def dual_norm(self, c: Floats) -> Floats:
        """Return ‖c × scale‖_q, the most that ⟨c, z⟩ can fall in one unit of distance, by rows.

        It is only a guess unless the metric `is_a_norm`.
        """
        if self.p == 0:
            return np.where((c * self._units).any(axis=-1), np.inf, 0.0)
        with np.errstate(all="ignore"):
            return norm(c * self._units, dual_exponent(self.p))


@final
class RadiusBounds:
    """Bounds on each row's radius: the least over the rivals, and the parts of a set, so far."""

    def __init__(self, table: Table, metric: Metric) -> None:
        self.table, self.metric = table, metric
        require_memory("The nearest points", (len(table), table.features.count), "Pass fewer rows.")
        self.lower, self.upper = np.full((2, len(table)), np.inf)
        self.points = table.dense(np.arange(len(table)))
        self.checked = np.ones(len(table), dtype=bool)

    def cap_lower(self, rows: Indices, lower: Floats | float) -> None:
        """Record that one rival, in one part of the set, is proven to be only this far away."""
        np.minimum.at(self.lower, rows, lower)

    def offer_points(self, rows: Indices, Z: Floats) -> None:
        """Keep those of these checked, misclassified points that are the nearest yet."""
        for span in self.table.dense_blocks(len(rows)):
            at, points = rows[span], Z[span]
            distance = self.metric.between(self.table.dense(at), points)[1]
            nearer = distance < self.upper[at]
            self.upper[at[nearer]], self.points[at[nearer]] = distance[nearer], points[nearer]

    def offer_attacks(self, rows: Indices, found: Certificate) -> None:
        """Offer the attacks of a certificate for these rows, and note its unchecked verdicts."""
        self.checked[rows] &= found.checked | found.unknown
        if found.attacked.any():
            points = found.adversarial_at(found.attacked)[:, : self.table.features.count]
            self.offer_points(rows[found.attacked], points)
