"""The points that a row can afford. Its budget is x's last feature, which is hidden and frozen.

So one compilation serves every row and every budget, on whichever route the set allows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, final

import cvxpy as cp
import numpy as np

from rerm.data.features import Features
from rerm.errors import DeclarationError
from rerm.numerics.arrays import Floats, Mask
from rerm.sets.base import ConstraintSet, DeclaredSet, name_of
from rerm.sets.distance import within_distance
from rerm.sets.finite import ListedSet

_BUDGET = "the budget"  # no parameter of the user's function can have this name
_EXAMPLE = "cp.norm1(z - x)"


@final
@dataclass(frozen=True, eq=False, repr=False)
class WithinRadius(DeclaredSet):
    """The points with ‖(z − x) / scale‖_p at most the budget."""

    p: float
    scale: Floats

    def __repr__(self) -> str:
        return "the search radius"

    def _constraints(self, z: Any, x: Any, features: Features) -> object:
        return within_distance(z, x, features, self.p, self.scale, cp.abs(x[features.count - 1]))

    def _given_frozen(self, columns: Mask, features: Features) -> DeclaredSet:
        return replace(self, scale=np.where(columns, 0.0, self.scale))


@final
@dataclass(frozen=True, repr=False)
class WithinCost(ConstraintSet):
    """The points with `declare(z, x)`, the user's cost, at most the budget."""

    def __repr__(self) -> str:
        return f"the cost {name_of(self.declare)}"

    def _hidden_arguments(self, x: Any, features: Features) -> dict[str, Any]:
        return {_BUDGET: x[features.count - 1]}

    def _constraints(self, z: Any, x: Any, features: Features, /, **row_data: Any) -> object:
        budget = row_data.pop(_BUDGET)
        cost = self.declare(z, x, **row_data)
        if not isinstance(cost, cp.Expression):
            raise DeclarationError(
                f"it must return one CVXPY expression, such as {_EXAMPLE}, not {cost!r:.60}. "
                "Constraints go in `within`."
            )
        if cost.size != 1:
            raise DeclarationError(
                f"it must return one number, not shape {cost.shape}. Add them up with cp.sum."
            )
        return [cp.sum(cost) <= cp.abs(budget) if cost.ndim else cost <= cp.abs(budget)]


@final
@dataclass(frozen=True, repr=False)
class ListedWithinBudget(ListedSet):
    """x, and the points Z of a finite set that their rows X can afford."""

    listed: ListedSet
    affords: Callable[[Floats, Floats], Mask]

    def __repr__(self) -> str:
        return repr(self.listed)

    def _require_fit(self, features: Features) -> None:
        self.listed._require_fit(features)
