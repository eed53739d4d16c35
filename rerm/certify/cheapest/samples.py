"""Rows with budgets, and oracles for all the points that those pay for, in any kind of set."""

from functools import cache, partial
from typing import final

import numpy as np

from rerm.certify.cheapest.budgets import budgeted_features, with_budgets
from rerm.certify.cheapest.costs import Cost, Distance
from rerm.certify.sample import ClassRows, Sample
from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.interface import Route
from rerm.oracles.routing import compiled_route, probed
from rerm.proofs.costs import NO_LIMIT
from rerm.sets.algebra import simplify
from rerm.sets.base import DeclaredSet, PerturbationSet, Union, parts_of
from rerm.sets.budgets import ListedWithinBudget
from rerm.sets.by_class import ClassThreats, Labels, class_threats
from rerm.sets.finite import ListedSet
from rerm.sets.standard import Bounds


@final
class BudgetedSamples:
    """Compiles a route for each class's set and each kind of budget, when it is first needed."""

    def __init__(
        self,
        cost: Cost,
        within: PerturbationSet,
        table: Table,
        labels: Labels,
        solver: str | None,
        n_jobs: int | None = 1,
    ) -> None:
        self._cost, self._table, self._labels = cost, table, labels
        self._split = class_threats(within, labels) or ClassThreats(
            (within,), np.zeros(len(labels.known), dtype=np.intp)
        )
        self.features, self._route = budgeted_features(table.features), cache(self._compile)
        name = repr(cost) if repr(within) == repr(Bounds()) else f"{cost!r}, within {within!r}"
        self._options = solver, n_jobs, name
        self._probed = cache(self._probe)

    @property
    def are_exact(self) -> bool:
        """Whether the oracles' sets hold no other points, as they do in place of a black box."""
        return not any(map(_is_opaque, self._split.threats))

    def of(self, rows: Indices, budgets: Floats) -> Sample:
        table = with_budgets(self._table.take(rows), budgets, self.features)
        # One route serves every finite budget, unless the budget is a count.
        kinds = budgets if self._cost.counts else np.minimum(budgets, 0.0)
        positions, groups = self._labels.positions[rows], []
        for position, kind in np.unique(np.column_stack([positions, kinds]), axis=0).tolist():
            members = np.flatnonzero((positions == position) & (kinds == kind))
            route = self._route(int(self._split.of_class[int(position)]), kind)
            groups.append(ClassRows(int(position), members, route.oracle_for(table.take(members))))
        return Sample(table, positions, tuple(groups), route)

    def _probe(self, at: int) -> PerturbationSet:
        rows = np.flatnonzero(self._split.of_rows(self._labels) == at)
        return probed(self._split.threats[at], self._table.features, self._table.take(rows))

    def _compile(self, at: int, kind: float) -> Route:
        threat = _limited(self._cost, self._probed(at), kind)
        return compiled_route(threat, self.features, *self._options)


def is_declared(within: PerturbationSet) -> bool:
    return all(isinstance(part, DeclaredSet) for part in parts_of(within))


def _is_opaque(within: PerturbationSet) -> bool:
    if isinstance(within := simplify(within), Union):
        return any(map(_is_opaque, within.options))
    return not (isinstance(within, ListedSet) or is_declared(within))


def _limited(cost: Cost, within: PerturbationSet, kind: float) -> PerturbationSet:
    """Return a set that holds all the points of `within` that a budget of this kind pays for."""
    if isinstance(within := simplify(within), Union):
        return Union(tuple(_limited(cost, option, kind) for option in within.options))
    if isinstance(within, ListedSet):
        return ListedWithinBudget(within, partial(_affords, cost))
    if kind == NO_LIMIT:
        return cost.finite(within) if is_declared(within) else within
    declared = within if is_declared(within) else Bounds()  # a black box cannot be intersected
    if isinstance(cost, Distance) and cost.counts:
        return cost.at_most(int(kind), declared)
    return cost.affordable(declared)


def _affords(cost: Cost, X: Floats, Z: Floats) -> Mask:
    least, _ = cost.between(X[:, :-1], Z[:, :-1])
    return np.asarray(least < np.where(X[:, -1] == NO_LIMIT, np.inf, X[:, -1] + cost.counts))
