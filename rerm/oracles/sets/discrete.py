"""Counts and categories."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, final

import cvxpy as cp

from rerm.errors import InputError
from rerm.numerics.arrays import Indices
from rerm.oracles.features import Features
from rerm.oracles.sets.base import DeclaredSet
from rerm.oracles.sets.values import Selection


@dataclass(frozen=True, init=False, repr=False)
class DiscreteSet(DeclaredSet):
    """Keeps some features whole. Its constraints are those of its convex hull."""

    _features: Selection

    def __init__(self, features: Hashable | Iterable[Hashable]) -> None:
        vars(self).update(_features=Selection.read(features))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._features})"

    def _whole(self, features: Features) -> Indices:
        return self._features.resolve(type(self).__name__, features)


@final
@dataclass(frozen=True, init=False, repr=False)
class Integer(DiscreteSet):
    """These `features`, given as names or positions, stay whole. They must be whole in X."""

    def _constraints(self, z: Any, x: Any, features: Features) -> object:
        return []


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
        group = z[self._whole(features)]
        return [group >= 0, group <= 1, cp.sum(group) == 1]
