"""What it costs to turn a row x into a point z: an ℓp distance, or the user's own expression."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, final

import numpy as np

from rerm.certify.cheapest.budgets import LARGEST_BUDGET, budgeted_features, with_budgets
from rerm.data.features import Features
from rerm.data.table import Table
from rerm.errors import DeclarationError
from rerm.numerics.arrays import Floats
from rerm.numerics.norms import dual_exponent, norm
from rerm.numerics.options import require_exponent
from rerm.numerics.rounding import EXTRA_ROUNDINGS, TINY, gamma
from rerm.oracles.canonical.declaration import declare
from rerm.oracles.canonical.evaluation import error_evaluator
from rerm.oracles.canonical.membership import Membership
from rerm.oracles.canonical.probes import RowByRow
from rerm.oracles.canonical.trees import cvxpy_guard
from rerm.oracles.routing import probed
from rerm.proofs.duality import EQUALITY_TOLERANCE
from rerm.sets.base import PerturbationSet, parts_of, require_function
from rerm.sets.budgets import WithinCost, WithinRadius
from rerm.sets.standard import Ball, Frozen, Only
from rerm.sets.values import PerFeature

_UNDEFINED = (
    "Look for a division by 0, a value outside an atom's domain, or an infinite price. To forbid a "
    "change, use `within`."
)


class Cost(ABC):
    """A function of z and x that is 0 at x, and never less. It is about rows with `features`."""

    features: Features
    counts: bool = False  # whether it is a number of changes, which no convex constraint limits

    functions: tuple[PerturbationSet, ...] = ()  # the sets whose functions may take `row_data`

    def require_zero_at_x(self) -> None:  # noqa: B027
        """Refuse a cost that some row pays without changing."""

    @abstractmethod
    def between(self, X: Floats, Z: Floats) -> tuple[Floats, Floats]:
        """Bound the cost of each row's point from below and from above."""

    @abstractmethod
    def affordable(self, within: PerturbationSet) -> PerturbationSet:
        """Return the points that a row's budget pays for, as far as they are `within` a set."""

    def finite(self, within: PerturbationSet) -> PerturbationSet:
        """Return the points of a declared set that some budget pays for."""
        return within

    def slopes(self, c: Floats) -> Floats:
        """Guess how far ⟨c, z⟩ falls for one unit of cost, for each row of c, up to one factor."""
        return norm(c, 2)

    @abstractmethod
    def to_lower(self, X: Floats, c: Floats, falls: Floats) -> Floats:
        """Guess what it costs each row to lower ⟨c, z⟩ by so much."""

    @property
    def is_a_norm(self) -> bool:
        """Whether `slopes` is a dual norm, and so a proven bound."""
        return False

    @property
    def has_segments(self) -> bool:
        """Whether the points between two rows are rows, as they are not with levels or curves."""
        layout = self.features.layout
        return layout is None or not (layout.feature_map or self.features.is_categorical.any())


@final
class Distance(Cost):
    """The distance ‖(z − x) / scale‖_p. A feature of scale 0 is infinitely far from moving.

    For p = 0 it is the number of features that differ. A switch of level is a move of 1, and
    `scale` has a value for each column of X.
    """

    def __init__(self, p: object, scale: Any, features: Features) -> None:
        units = PerFeature.read("scale", 1.0 if scale is None else scale, nonnegative=True)
        self.p, self.scale = require_exponent(p, or_zero=True), units.resolve("scale", features)
        self.features, self.counts = features, self.p == 0
        self._units: Floats = np.asarray(features.spread(self.scale, 0.0))

    def __repr__(self) -> str:
        return f"the {'' if (self.scale == 1).all() else 'scaled '}ℓ{self.p:g} distance"

    def between(self, X: Floats, Z: Floats) -> tuple[Floats, Floats]:
        moved, share = X != Z, gamma(X.shape[1] + EXTRA_ROUNDINGS)
        if self.features.layout is not None:
            moved[:, self.features.visible :] = False
            moved &= ~self.features.is_indicator | (Z > X)
        if self.counts:
            changes = np.where(moved[:, self._units == 0].any(axis=1), np.inf, moved.sum(axis=1))
            return changes, changes
        with np.errstate(all="ignore"):
            length = norm(np.where(moved, (Z - X) / self._units, 0.0), self.p)
            underflow = TINY * X.shape[1] * moved.any(axis=1)
            return np.maximum(length * (1 - share) - underflow, 0), length * (1 + share) + underflow

    def affordable(self, within: PerturbationSet) -> PerturbationSet:
        scale, owners = self.scale.copy(), self.features.owners
        for part in parts_of(within):
            if isinstance(part, Frozen | Only):
                # Out of the ball, their weights add nothing to its allowance for rounding.
                scale[np.setdiff1d(np.arange(len(scale)), owners[part._free(self.features)])] = 0
        return WithinRadius(self.p, scale) & within

    def at_most(self, changes: int, within: PerturbationSet) -> PerturbationSet:
        """Return the points of a set with at most so many changes. It is `affordable` for p = 0."""
        return within & Ball(changes, 0, scale=self.scale)

    def finite(self, within: PerturbationSet) -> PerturbationSet:
        frozen = np.flatnonzero(self.scale == 0)
        return within & Frozen(frozen) if len(frozen) else within

    def slopes(self, c: Floats) -> Floats:
        if self.counts:
            return np.where((c * self._units).any(axis=-1), np.inf, 0.0)
        with np.errstate(all="ignore"):
            return norm(c * self._units, dual_exponent(self.p))

    def to_lower(self, X: Floats, c: Floats, falls: Floats) -> Floats:
        return np.asarray(falls / self.slopes(c))

    @property
    def is_a_norm(self) -> bool:
        return self.has_segments


@final
class DeclaredCost(Cost):
    """The user's expression in z and x. A point that costs less than nothing counts as free."""

    def __init__(self, function: Callable[..., Any], table: Table) -> None:
        require_function("cheapest_change", "cost(z, x)", function)
        self.features, self.set = table.features, WithinCost(function)
        self._table, self.functions = table, (self.set,)

    def __repr__(self) -> str:
        return repr(self.set)

    def require_zero_at_x(self) -> None:
        for span in self._table.dense_blocks():
            X = self._table.dense(span)
            value, error = self._evaluate(X, X)
            allowed = error + EQUALITY_TOLERANCE * error / gamma(EXTRA_ROUNDINGS)
            for row in np.flatnonzero(~(np.abs(value) <= allowed) | np.isinf(value))[:1]:
                remedy = "Write it in terms of z - x." if np.isfinite(value[row]) else _UNDEFINED
                raise DeclarationError(
                    f"{self._table.describe(span.start + row)}: {self!r} is {value[row]:.6g} at "
                    f"z = x, but changing nothing must cost 0. {remedy}"
                )

    def between(self, X: Floats, Z: Floats) -> tuple[Floats, Floats]:
        value, error = self._evaluate(X, Z)
        lower, upper = np.nextafter(value - error, -np.inf), np.nextafter(value + error, np.inf)
        is_still = (X == Z).all(axis=1)
        # Outside its domain a cost is infinite, but no lower bound may rest on a failed evaluation.
        lower, upper = np.fmax(lower, 0.0), np.where(upper < np.inf, np.maximum(upper, 0.0), np.inf)
        return np.where(is_still, 0.0, lower), np.where(is_still, 0.0, upper)

    def affordable(self, within: PerturbationSet) -> PerturbationSet:
        return self._probed & within

    def to_lower(self, X: Floats, c: Floats, falls: Floats) -> Floats:
        c = np.where(self.features.owners >= 0, c, 0.0)
        length = norm(c, 2)
        return self.between(X, X - (falls / length)[:, None] * (c / length))[1]

    @cached_property
    def _probed(self) -> PerturbationSet:
        rows = with_budgets(self._table, np.ones(len(self._table)))
        return probed(self.set, rows.features, rows)

    @np.errstate(all="ignore")
    def _evaluate(self, X: Floats, Z: Floats) -> tuple[Floats, Floats]:
        """Return the expression's values, and bounds on their errors."""
        X, Z = (np.pad(rows, ((0, 0), (0, 1)), constant_values=LARGEST_BUDGET) for rows in (X, Z))
        if RowByRow() not in parts_of(self._probed):
            return self._for_all_rows(X, Z)
        each = [self._evaluator(x)(x[None], z[None]) for x, z in zip(X, Z, strict=True)]
        value, error = np.reshape(each, (-1, 2)).T
        return value, error

    @cached_property
    def _for_all_rows(self) -> Callable[[Floats, Floats], tuple[Floats, Floats]]:
        return self._evaluator(None)

    def _evaluator(self, row: Floats | None) -> Callable[[Floats, Floats], tuple[Floats, Floats]]:
        with cvxpy_guard(self.set):
            declaration = declare(self.set, budgeted_features(self.features), row)
        z, x = declaration.z, declaration.x
        own = [clause for clause in declaration.clauses if clause.source is self.set]
        if any(variable is not z for clause in own for variable in clause.constraint.variables()):
            raise DeclarationError(
                f"{self!r} has a CVXPY variable of its own, so a point's cost cannot be evaluated. "
                "Write it in z and x alone."
            )
        # A cost that reads only a missing cell does not apply to the row.
        evaluate = error_evaluator(own[0].constraint.args[0]) if own else lambda _: (0.0, 0.0)
        domain = Membership(own)  # with so large a budget, only the atoms' domains can fail

        def at(X: Floats, Z: Floats) -> tuple[Floats, Floats]:
            value, error = map(np.ravel, evaluate(values := {x.id: X, z.id: Z}))
            value = np.where(domain.holds(values) | np.isnan(value), value, np.inf)
            return value, np.broadcast_to(error, len(X))

        return at
