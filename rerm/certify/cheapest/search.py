"""Bounding the cost of a misclassified point, in each kind of set."""

from dataclasses import dataclass, replace
from typing import final

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.cheapest.bounds import CostBounds
from rerm.certify.cheapest.budgets import budgeted_features
from rerm.certify.cheapest.costs import Cost, Distance
from rerm.certify.cheapest.counting import bisect_changes
from rerm.certify.cheapest.pruning import prune
from rerm.certify.cheapest.rivals import RivalSearch, margins_and_likeliest_rivals, rows_by_class
from rerm.certify.cheapest.samples import is_declared
from rerm.certify.sample import Sample
from rerm.certify.verdicts import RivalMargins, certify_sample
from rerm.data.blocks import row_blocks
from rerm.data.features import Features
from rerm.data.table import Table
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices
from rerm.oracles.finite.listing import list_points
from rerm.oracles.interface import Route
from rerm.oracles.routing import compiled_route, probed, route_compiler
from rerm.runtime.clock import Clock
from rerm.sets.algebra import simplify
from rerm.sets.base import PerturbationSet, Union
from rerm.sets.by_class import Labels, class_threats
from rerm.sets.finite import ListedSet
from rerm.sets.standard import Bounds, Only

_LISTED_ROWS = 64  # whose points are listed together
_BISECTIONS = 50


@final
@dataclass
class CostSearch:
    """The search for the cheapest changes to labelled rows, which `run` carries out."""

    scores: Scores
    table: Table
    positions: Indices
    cost: Cost
    solver: str | None
    n_jobs: int | None
    clock: Clock

    def run(self, within: PerturbationSet) -> CostBounds:
        """Search each row's own set, which may depend on its class."""
        labels = Labels(self.positions, self.scores.classes, self.scores.weight_rows)
        if (split := class_threats(within, labels)) is None:
            return self._run(within)
        bounds = CostBounds(self.table, self.cost)
        for at, rows in rows_by_class(split.of_rows(labels), np.arange(len(self.table))):
            part = replace(self, table=self.table.take(rows), positions=self.positions[rows])
            bounds.put(rows, part._run(split.threats[at]))
        return bounds

    @property
    def _rivals(self) -> int:
        return self.scores.class_count - 1

    def _run(self, within: PerturbationSet) -> CostBounds:
        margins, self._likeliest = margins_and_likeliest_rivals(
            self.scores, self.table, self.positions, self.cost
        )
        self._bounds = CostBounds(self.table, self.cost, margins <= 0)
        self._search(within)
        return self._bounds

    def _search(self, within: PerturbationSet) -> None:
        if isinstance(within := simplify(within), Union):
            for option in within.options:
                self._search(option)
        elif isinstance(within, ListedSet):
            self._search_listed(within)
        elif is_declared(within):
            self._search_declared(within)
        else:
            self._search_opaque(within)

    def _certify(self, route: Route, rows: Indices) -> Certificate:
        sample = Sample.by_class(self.table.take(rows), self.positions[rows], route)
        return certify_sample(self.scores, sample, tight=False, clock=self.clock.silent())

    def _rows_to_search(self, route: Route, rows: Indices) -> Indices:
        """Certify some rows on a whole set. Return the correct ones that are not robust on it."""
        found = self._certify(route, rows)
        self._bounds.offer_attacks(rows, found)
        return np.asarray(rows[~found.robust & (self._bounds.upper[rows] > 0)])

    def _search_declared(self, within: PerturbationSet) -> None:
        bounds, cost, features = self._bounds, self.cost, self.table.features
        before, checked = bounds.upper.copy(), probed(within, features, self.table)
        scores, every = replace(self.scores, features=features), np.arange(len(self.table))

        def compiled(threat: PerturbationSet, own: Features = features) -> Route:
            return compiled_route(threat, own, self.solver, self.n_jobs, repr(within))

        def certify(most: int, rows: Indices) -> Certificate:
            assert isinstance(cost, Distance)
            return self._certify(compiled(cost.at_most(most, checked)), rows)

        if cost.counts:
            rows = self._rows_to_search(route := compiled(cost.finite(checked)), every)
            bisect_changes(certify, bounds, rows, self.clock)
            self.clock.advance(len(self.table) * self._rivals)
        else:
            scores = scores.padded(budgeted_features(features))
            route = compiled(cost.affordable(checked), scores.features)
            rivals = RivalSearch(route, scores, self.positions, self._likeliest, bounds, self.clock)
            # A row with an attack has no use for a verdict on the whole set.
            rows = rivals.attack_directly()
            others = np.setdiff1d(every, rows)
            if not len(rows) or bounds.upper[others].any():
                unsafe = self._rows_to_search(compiled(cost.finite(checked)), others)
                rows = np.union1d(rows, unsafe)
            rivals.settle(rows)
        if not self.clock.is_spent():
            prune(bounds, np.flatnonzero(bounds.upper < before), self.positions, scores, route)

    def _search_listed(self, within: ListedSet) -> None:
        """Certify each point of a finite set by itself."""
        table, bounds = self.table, self._bounds
        within._require_fit(table.features)
        no_move = route_compiler(Only([]), table.features, table, None)()
        for span in row_blocks(len(table), _LISTED_ROWS):
            if self.clock.is_spent():
                bounds.cap_lower(np.arange(span.start, len(table)), 0.0)
                return
            listed, owners = list_points(within, table.take(np.arange(span.start, span.stop)))
            Z, owners = listed.dense(slice(None)), owners + span.start
            sample = Sample.by_class(listed, self.positions[owners], no_move)
            found = certify_sample(self.scores, sample, tight=False, clock=self.clock.silent())
            least, _ = self.cost.between(table.dense(owners), Z)
            bounds.cap_lower(owners[~found.robust], least[~found.robust])
            for at in np.flatnonzero(found.attacked)[:, None]:
                bounds.offer_points(owners[at], Z[at])
            self.clock.advance((span.stop - span.start) * self._rivals)

    def _search_opaque(self, within: PerturbationSet) -> None:
        """Bound the cost in a set that cannot be intersected with a budget, by that in no set."""
        table, bounds = self.table, self._bounds
        route = route_compiler(within, table.features, table, self.solver, self.n_jobs)()
        rows = self._rows_to_search(route, np.arange(len(table)))
        unconstrained = replace(self, solver=None)._run(Bounds())
        bounds.cap_lower(rows, unconstrained.lower[rows])
        for row in rows[:, None]:
            if self.clock.is_spent():
                return
            oracle = route.oracle_for(table.take(row))
            between = [self._bisect(row, bounds.points[row])] if self.cost.has_segments else []
            for Z in (unconstrained.points[row], *between):
                if self._is_misclassified(row, Z) and oracle.contains(Z[0]):
                    bounds.offer_points(row, Z)
                    bounds.checked[row] &= route.checks_membership

    def _bisect(self, row: Indices, far: Floats) -> Floats:
        """Return the first misclassified point on the segment from a row to one that is."""
        near = self.table.dense(row)
        for _ in range(_BISECTIONS):
            middle = near + (far - near) / 2
            near, far = (near, middle) if self._is_misclassified(row, middle) else (middle, far)
        return far

    def _is_misclassified(self, row: Indices, Z: Floats) -> bool:
        return bool((RivalMargins(self.scores, self.positions[row[0]]).upper_at(Z) <= 0).any())
