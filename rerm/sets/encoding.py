"""The sets that every declared threat is joined to on an encoded table."""

from dataclasses import dataclass
from typing import Any, final

import cvxpy as cp
import numpy as np

from rerm.data.features import Features
from rerm.numerics.arrays import Indices
from rerm.sets.base import DeclaredSet


@final
@dataclass(frozen=True, repr=False)
class HiddenFeatures(DeclaredSet):
    """Freezes the hidden features, but for the indicators of unknown levels."""

    def __repr__(self) -> str:
        return "the table's encoding"

    def _constraints(self, z: Any, x: Any, features: Features) -> object:
        hidden = np.flatnonzero(features.owners < 0)
        return [z[hidden] == x[hidden]] if len(hidden) else []


@final
@dataclass(frozen=True, repr=False)
class Categories(DeclaredSet):
    """Each of the `switching` columns has one level, and the other categorical ones are frozen."""

    switching: tuple[int, ...]

    def __repr__(self) -> str:
        return "the rule that a categorical column has one level"

    def _whole(self, features: Features) -> Indices:
        return np.flatnonzero(np.isin(features.owners, self.switching))

    def _constraints(self, z: Any, x: Any, features: Features) -> object:
        free = self._whole(features)
        frozen = np.setdiff1d(np.flatnonzero(features.is_indicator), free)
        unknown = free[free >= features.visible]
        declared = [z[frozen] == x[frozen]] if len(frozen) else []
        declared += [z[free] >= 0, z[free] <= 1] if len(free) else []
        declared += [z[unknown] <= x[unknown]] if len(unknown) else []
        # The indicator of a missing cell is frozen, so such a row has no 1 to move.
        groups = (np.flatnonzero(features.owners == column) for column in self.switching)
        return declared + [cp.sum(z[group]) == cp.sum(x[group]) for group in groups]
