"""The ready-made sets. Each is only a declaration, and takes the same routes as a user's own."""

import operator
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias, final

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from rerm.compatibility import public
from rerm.data.features import Features
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.options import require_exponent, require_number
from rerm.sets.base import DeclaredSet
from rerm.sets.distance import held_still, p_norm, within_distance
from rerm.sets.values import PerFeature, Selection

FeatureValues: TypeAlias = ArrayLike | Mapping[Any, float]


class _StandardSet(DeclaredSet):
    """A set whose per-feature arguments are pickled as plain dicts."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: vars(value) if isinstance(value, PerFeature | Selection) else value
            for name, value in vars(self).items()
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            if isinstance(value, Mapping):
                value = (PerFeature if "values" in value else Selection)(**value)
            vars(self)[name] = value


@public
@final
@dataclass(frozen=True, init=False, repr=False)
class Ball(_StandardSet):
    """The points with ‖(z − x) / scale‖_p <= radius.

    With p = 0, at most `radius` features change, each by any amount that the other sets allow.
    A categorical column that switches its level has moved by 1.

    Parameters
    ----------
    radius : float
        With p = 0 it limits a count, so 2.5 allows what 2 does.
    p : 0, float in [1, inf], or "inf"
    scale : float, array of shape (n_features,), Series or dict, optional
        The unit in which each feature's move is counted. A zero freezes its feature. With p = 0
        only the zeros matter, since a change is one change in any unit.
    """

    radius: float
    p: float
    _scale: PerFeature | None

    def __init__(
        self, radius: float, p: float | str, *, scale: FeatureValues | None = None
    ) -> None:
        units = None if scale is None else PerFeature.read("scale", scale, nonnegative=True)
        radius, p = require_number("radius", radius), require_exponent(p, or_zero=True)
        vars(self).update(radius=radius, p=p, _scale=units)

    def __repr__(self) -> str:
        scale = "" if self._scale is None else f", scale={self._scale}"
        return f"Ball({self.radius!r}, {self.p:g}{scale})"

    def _constraints(self, z: Any, x: Any, features: Features) -> object:
        if self.p == 0:
            return held_still(z, x, (features.owners >= 0) & ~self._may_change(features))
        if self._scale is None and features.layout is None:
            return [p_norm(z - x, self.p) <= self.radius]
        return within_distance(z, x, features, self.p, self._units(features), self.radius)

    def _units(self, features: Features) -> Floats:
        """Return the scale of each column, or 0 if the column plainly cannot move."""
        scale = (self._scale or PerFeature(1.0)).resolve("Ball's scale", features)
        if self.p == 0 or features.layout is None:
            return scale
        reach = self.radius * scale
        return np.where(np.where(features.is_categorical, reach >= 1, self.radius > 0), scale, 0.0)

    def _may_change(self, features: Features) -> Mask:
        """Say which features may change, for p = 0. No convex constraint can count them."""
        return np.asarray(features.spread((self._units(features) > 0) & (self.radius >= 1), False))

    def _given_frozen(self, columns: Mask, features: Features) -> "Ball":
        return Ball(self.radius, self.p, scale=np.where(columns, 0.0, self._units(features)))


@public
@final
@dataclass(frozen=True, init=False, repr=False)
class Bounds(_StandardSet):
    """The valid range of the features, lower <= z <= upper.

    Parameters
    ----------
    lower, upper : float, array of shape (n_features,), Series or dict
        A feature that a Series or dict leaves out has no bound on that side. A single number
        passes categorical columns by.
    """

    _lower: PerFeature
    _upper: PerFeature

    def __init__(self, lower: FeatureValues = -np.inf, upper: FeatureValues = np.inf) -> None:
        low, high = PerFeature.read("lower", lower), PerFeature.read("upper", upper)
        vars(self).update(_lower=low, _upper=high)
        sizes = {len(side.values) for side in (low, high) if isinstance(side.values, tuple)}
        if low.keys is None and high.keys is None and len(sizes) <= 1 and 0 not in sizes:
            self._range(Features(max(sizes, default=1)))

    def __repr__(self) -> str:
        sides = [("lower", self._lower, -np.inf), ("upper", self._upper, np.inf)]
        shown = [f"{name}={side}" for name, side, default in sides if side.values != default]
        return f"Bounds({', '.join(shown)})"

    def _range(self, features: Features) -> tuple[Floats, Floats]:
        lower = self._lower.resolve("Bounds' lower", features, -np.inf)
        upper = self._upper.resolve("Bounds' upper", features, np.inf)
        for j in np.flatnonzero((lower > upper) | (lower == np.inf) | (upper == -np.inf))[:1]:
            raise InputError(
                f"{self} leaves {features.columns.describe(j)} no value: lower is {lower[j]:g} and "
                f"upper is {upper[j]:g}. Check that they are the right way round."
            )
        return self._for_numbers(self._lower, lower, -np.inf, features), self._for_numbers(
            self._upper, upper, np.inf, features
        )

    def _for_numbers(
        self, given: PerFeature, limits: Floats, no_limit: float, features: Features
    ) -> Floats:
        """Return a limit for each feature, with none on an indicator or a hidden feature."""
        is_idle = features.is_categorical & (limits != no_limit) & isinstance(given.values, tuple)
        for column in np.flatnonzero(is_idle)[:1]:
            raise InputError(
                f"{self} limits {features.columns.describe(column)}, which is categorical. Leave "
                "it out, or give it an infinite limit. To hold it still, use Frozen."
            )
        numeric = np.where(features.is_categorical, no_limit, limits)
        return np.asarray(features.spread(numeric, no_limit))

    def _constraints(self, z: Any, x: Any, features: Features) -> object:
        lower, upper = self._range(features)
        return [z >= lower, z <= upper]


@public
@final
@dataclass(frozen=True, init=False, repr=False)
class Relative(_StandardSet):
    """Each feature may move by `fraction` of its own size, so a zero stays zero.

    A categorical column has no size, and is frozen.

    Parameters
    ----------
    fraction : float, array of shape (n_features,), Series or dict
    """

    _fraction: PerFeature

    def __init__(self, fraction: FeatureValues) -> None:
        vars(self).update(_fraction=PerFeature.read("fraction", fraction, nonnegative=True))

    def __repr__(self) -> str:
        return f"Relative({self._fraction})"

    def _constraints(self, z: Any, x: Any, features: Features) -> object:
        is_categorical = features.is_categorical
        default = np.where(is_categorical, 0.0, np.nan)
        given = self._fraction.resolve("Relative's fraction", features, default)
        fraction = features.spread(np.where(is_categorical, 0.0, given), 0.0)
        return [cp.abs(z - x) <= cp.multiply(fraction, cp.abs(x))]


@dataclass(frozen=True, init=False, repr=False)
class SelectionSet(_StandardSet):
    """A set that is about some of the features."""

    _features: Selection

    def __init__(self, features: Hashable | Iterable[Hashable]) -> None:
        vars(self).update(_features=Selection.read(features))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._features})"

    def _chosen(self, features: Features) -> Indices:
        return self._features.resolve(type(self).__name__, features)

    def _require_numbers(self, features: Features, cause: str) -> None:
        """Refuse a categorical column that is named as a whole."""
        if features.layout is None:
            return
        columns = Selection(self._features.whole_columns(features))
        named = columns.resolve(type(self).__name__, features.columns)
        for column in named[features.is_categorical[named]][:1]:
            name = features.columns.describe(column)
            raise InputError(f"{self} names {name}, which is categorical. {cause}")


@dataclass(frozen=True, init=False, repr=False)
class _Restriction(SelectionSet):
    """Compares some features with their values in x, and leaves the others alone."""

    _relation: ClassVar[Any]  # between z and x

    def _constraints(self, z: Any, x: Any, features: Features) -> object:
        if self._relation is not operator.eq:
            remedy = "Name one level, as in [('purpose', 'car')], or use Frozen."
            self._require_numbers(features, f"Its levels have no order. {remedy}")
        chosen = self._chosen(features)
        return [self._relation(z[chosen], x[chosen]) if len(chosen) else True]


@public
@final
@dataclass(frozen=True, init=False, repr=False)
class Frozen(_Restriction):
    """These `features`, given as names or positions, cannot change."""

    _relation = operator.eq

    def _free(self, features: Features) -> Mask:
        is_free = features.owners >= 0
        is_free[self._chosen(features)] = False
        return is_free


@public
@final
@dataclass(frozen=True, init=False, repr=False)
class Only(SelectionSet):
    """Only these `features`, given as names or positions, can change."""

    def _free(self, features: Features) -> Mask:
        return np.isin(np.arange(features.count), self._chosen(features))

    def _constraints(self, z: Any, x: Any, features: Features) -> object:
        return held_still(z, x, (features.owners >= 0) & ~self._free(features))


@public
@final
@dataclass(frozen=True, init=False, repr=False)
class IncreaseOnly(_Restriction):
    """These `features`, given as names or positions, cannot fall."""

    _relation = operator.ge


@public
@final
@dataclass(frozen=True, init=False, repr=False)
class DecreaseOnly(_Restriction):
    """These `features`, given as names or positions, cannot rise."""

    _relation = operator.le


@dataclass(frozen=True, init=False, repr=False)
class DiscreteSet(SelectionSet):
    """Keeps some features whole. Its constraints are those of its convex hull."""

    def _whole(self, features: Features) -> Indices:
        chosen = self._chosen(features)
        return chosen[~features.is_indicator[chosen]]  # those are whole if they can move at all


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
        self._require_numbers(features, "It has exactly one level already, so leave it out.")
        group = z[self._chosen(features)]
        return [group >= 0, group <= 1, cp.sum(group) == 1]
