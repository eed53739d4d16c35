"""The `callback` route: the user's own oracle, row by row."""

from dataclasses import replace
from functools import partial
from typing import Any, final

import numpy as np

from rerm.data.features import Features
from rerm.data.table import Table
from rerm.errors import DeclarationError
from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.numerics.rounding import (
    EXTRA_ROUNDINGS,
    add_down,
    add_up,
    extended_product,
    gamma,
    values_at,
)
from rerm.oracles.black_box.distance import nearest_in_black_box
from rerm.oracles.black_box.ellipsoid import SeparationMinimizer
from rerm.oracles.black_box.evaluation import RobustLossMinimizer
from rerm.oracles.black_box.membership import MembershipMinimizer
from rerm.oracles.black_box.minimizer import RowMinimizer, RowQuery, RowResult, SupportMinimizer
from rerm.oracles.distance import Nearest
from rerm.oracles.hull import ConvexHullOracle
from rerm.oracles.interface import Cut, Route, ShardSize
from rerm.oracles.query import Query, StoppingRule
from rerm.oracles.results import OUT_OF_TIME, Minimizers, OracleResult, no_reasons
from rerm.oracles.user_function import UserFunction
from rerm.sets import black_box


def black_box_route(threat: black_box.BlackBoxSet, features: Features) -> Route:
    _require_plain_numbers(threat, features)
    return Route(
        "callback",
        partial(BlackBoxOracle, threat),
        shard_size=ShardSize(1, 64),
        is_convex=isinstance(threat, black_box.SeparationSet | black_box.MembershipSet),
        checks_membership=False,
    )


def _require_plain_numbers(threat: black_box.BlackBoxSet, features: Features) -> None:
    """Refuse columns that must be kept in check, since nothing says what a black box may move."""
    if (layout := features.layout) is None:
        return
    sources = () if layout.feature_map is None else features.owners[layout.feature_map.sources]
    obstacles: dict[str, Any] = {
        "is categorical": np.flatnonzero(features.is_categorical),
        "has missing cells": features.owners[features.missing_indicators[0]],
        "is one that the model is not affine in": [*sources, *layout.not_additive],
    }
    for obstacle, columns in obstacles.items():
        for column in columns[:1]:
            raise DeclarationError(
                f"{threat!r} is a black box, which needs an affine model of plain numbers, but "
                f"{features.columns.describe(column)} {obstacle}. Declare the set in CVXPY, or "
                "list its points in a PointSet."
            )


@final
class BlackBoxOracle(ConvexHullOracle):
    """Asks each row's minimiser, which works with z − x and with ĉ = c / ‖c‖₂, both rounded.

    With m its lower bound, R the set's radius and γ the relative rounding of an inner product,

        lower = ⟨c, x⟩ + ‖c‖₂ (m − γ (|m| + R ‖ĉ‖₁)).
    """

    def __init__(self, threat: black_box.BlackBoxSet, table: Table) -> None:
        super().__init__(table)
        self._threat, self._visible = threat, slice(table.features.visible)
        self._rows = [_minimizer(threat, table, row) for row in range(len(table))]
        self._reported_calls = 0

    def minimize(self, query: Query) -> OracleResult:
        with np.errstate(over="ignore"):
            X, length = self.table.dense(slice(None)), float(norm(query.c[self._visible]))
        at_x, radii = values_at(X, query.c), np.array([row.radius for row in self._rows])
        error = _objective_error(query, X, radii)
        found = self._row_results(query, length, query.stopping_rule(at_x, error, error))
        Z, direction = X.copy(), query.c[self._visible] / (length or 1.0)
        Z[:, self._visible] = [row.point for row in found]
        least, most = np.array([[row.lower, row.upper] for row in found]).T
        radii = np.maximum(radii, norm(Z - X) * (radii == 0))  # a SupportSet states no radius
        largest_value = extended_product(radii, np.abs(direction).sum())
        rounding = gamma(X.shape[1] + EXTRA_ROUNDINGS) * (np.abs(least) + largest_value)
        lower = add_down(at_x[0], extended_product(least - rounding, np.array(length)))
        upper = add_up(at_x[1], extended_product(most, np.array(length)))
        upper = np.maximum(values_at(Z, query.c)[1], upper)
        reason = no_reasons(len(X))
        reason[:] = [row.reason for row in found]
        # Counting from the last result takes in the calls that checked the rows.
        before, self._reported_calls = self._reported_calls, self._calls()
        are_exact = not isinstance(self._threat, black_box.EvaluationSet)
        return OracleResult(
            np.minimum(lower, upper),
            upper,
            _objective_error(query, X, radii),
            reason,
            points=Minimizers(Z.__getitem__, are_exact, checked=False),
            calls=self._calls() - before,
            checked_lower=np.full(len(X), -np.inf),
        )

    def contains(self, z: Floats) -> bool:
        known = self._rows[0].contains(z[self._visible])
        return self.separate(z) is None if known is None else known

    def separate(self, z: Floats) -> Cut | None:
        if (cut := self._rows[0].cut(z[self._visible])) is not None:
            cut = Cut(np.pad(cut.normal, (0, len(z) - len(cut.normal))), cut.offset)
        if cut is not None and cut.normal @ z <= cut.offset:
            # A normal that comes with no offset says only that the set ends at z or before.
            cut = Cut(cut.normal, -float(self.minimize(Query(-cut.normal)).lower[0]))
        return cut if cut is not None and cut.normal @ z > cut.offset else super().separate(z)

    def nearest(self, z: Floats) -> Nearest:
        return nearest_in_black_box(self, self._rows[0], z)

    def accuracy(self) -> float:
        return self._rows[0].tol

    def _is_known_inside(self, z: Floats) -> bool:
        # Wolfe's method is at its slowest just outside a curved boundary, where it has no cut.
        row, z = self._rows[0], z[self._visible]
        share = row.tol / max(float(norm(z - row.x)), row.tol) if row.tol else 0.0
        return bool(row.contains(z + share * (row.x - z)))

    def _row_results(self, query: Query, length: float, rule: StoppingRule) -> list[RowResult]:
        found, query = [], replace(query, c=query.c[self._visible])
        thresholds = zip(rule.below.tolist(), rule.above.tolist(), strict=True)
        for row, (low, high) in zip(self._rows, thresholds, strict=True):
            if not length:
                found.append(RowResult(0.0, row.x))
            elif np.isinf(length):
                found.append(RowResult(-np.inf, row.x, reason="the value overflows"))
            elif query.clock.is_spent():
                found.append(RowResult(-np.inf, row.x, reason=OUT_OF_TIME))
            else:
                own = replace(rule, below=low / length, above=high / length, accuracy=0.0)
                found.append(row.minimize(RowQuery(query, query.c / length, own)))
            query.clock.advance()
        return found

    def _calls(self) -> int:
        return sum(row.function.calls for row in self._rows)


def _objective_error(query: Query, X: Floats, radii: Floats) -> Floats:
    if query.direction_error is None:
        return np.zeros(len(X))
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(X) @ query.direction_error + radii * norm(query.direction_error))


def _minimizer(threat: black_box.BlackBoxSet, table: Table, row: int) -> RowMinimizer:
    for_row = partial(UserFunction, threat, table=table, row=row)
    if isinstance(threat, black_box.SupportSet):
        return SupportMinimizer(for_row(threat.minimize))
    if isinstance(threat, black_box.SeparationSet):
        return SeparationMinimizer(for_row(threat.separate), threat.outer_radius, threat.tol)
    if isinstance(threat, black_box.EvaluationSet):
        return RobustLossMinimizer(for_row(threat.robust_loss), threat.outer_radius, threat.tol)
    assert isinstance(threat, black_box.MembershipSet)
    function = for_row(threat.contains)
    return MembershipMinimizer(function, threat.inner_radius, threat.outer_radius, threat.tol)
