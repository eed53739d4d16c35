"""Sets that keep counts whole, and categories one-hot."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, final

import cvxpy as cp

from rerm.compatibility import public
from rerm.data.features import Features
from rerm.errors import InputError
from rerm.sets.standard import SelectionSet


@dataclass(frozen=True, init=False, repr=False)
class DiscreteSet(SelectionSet):
    """Keeps some features whole. Its constraints are those of its convex hull."""


@public
@final
@dataclass(frozen=True, init=False, repr=False)
class Integer(DiscreteSet):
    """These `features`, given as names or positions, stay whole. They must be whole in X."""

    def _constraints(self, z: Any, x: Any, features: Features) -> object:
        return []


@public
@final
@dataclass(frozen=True, init=False, repr=False)
class OneHot(DiscreteSet):
    """Of these `features`, given as names or positions, one is 1 and the others are 0.

    They are the columns of one categorical variable. Join one `OneHot` for each variable by `&`.
    """

    def __init__(self, features: Hashable | Iterable[Hashable]) -> None:
        super().__init__(features)
        if not self._features.keys:
            raise InputError("OneHot needs at least one feature to hold the 1, but got none.")

    def _constraints(self, z: Any, x: Any, features: Features) -> object:
        group = z[self._chosen(features)]
        return [group >= 0, group <= 1, cp.sum(group) == 1]
