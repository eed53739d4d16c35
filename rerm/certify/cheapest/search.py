"""Bounding the cost of a misclassified point, in each kind of set."""

from dataclasses import dataclass, replace
from typing import final

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.cheapest.bounds import CostBounds
from rerm.certify.cheapest.bracketing import search_brackets
from rerm.certify.cheapest.budgets import with_budget
from rerm.certify.cheapest.costs import Cost, Distance
from rerm.certify.cheapest.counting import bisect_changes
from rerm.certify.cheapest.pruning import prune
from rerm.certify.cheapest.rivals import at_x, other_rivals, rows_by_class
from rerm.certify.cheapest.samples import is_declared
from rerm.certify.cheapest.secant import SecantSearch
from rerm.certify.cheapest.trials import BudgetTrials
from rerm.certify.sample import Sample
from rerm.certify.verdicts import RivalMargins, certify_sample
from rerm.data.blocks import row_blocks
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

_BLOCK_CELLS = 2**21  # of the rows that are searched together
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
        margins, self._likeliest_rival = at_x(self.scores, self.table, self.positions, self.cost)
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

    def _compiled(self, threat: PerturbationSet, scores: Scores, within: PerturbationSet) -> Route:
        return compiled_route(threat, scores.features, self.solver, self.n_jobs, repr(within))

    def _certify(self, route: Route, rows: Indices) -> Certificate:
        sample = Sample.by_class(self.table.take(rows), self.positions[rows], route)
        return certify_sample(self.scores, sample, tight=False, clock=self.clock.silent())

    def _rows_to_search(self, route: Route) -> Indices:
        """Certify a whole set, and return the correct rows that are not robust on all of it."""
        found = self._certify(route, every := np.arange(len(self.table)))
        self._bounds.offer_attacks(every, found)
        return np.flatnonzero(~found.robust & (self._bounds.upper > 0))

    def _search_declared(self, within: PerturbationSet) -> None:
        bounds, cost = self._bounds, self.cost
        before, checked = bounds.upper.copy(), probed(within, self.table.features, self.table)
        scores = replace(self.scores, features=self.table.features)
        route = self._compiled(cost.finite(checked), scores, within)
        rows = self._rows_to_search(route)
        if isinstance(cost, Distance) and cost.counts:

            def certify(most: int, chosen: Indices) -> Certificate:
                return self._certify(
                    self._compiled(cost.at_most(most, checked), scores, within), chosen
                )

            bisect_changes(certify, bounds, rows, self.clock)
            self.clock.advance(len(self.table) * self._rivals)
        else:
            scores = scores.padded(with_budget(self.table.features))
            route = self._compiled(cost.affordable(checked), scores, within)
            self._search_rivals(route, scores, rows)
        if not self.clock.is_spent():
            prune(bounds, np.flatnonzero(bounds.upper < before), self.positions, scores, route)

    def _search_rivals(self, route: Route, scores: Scores, rows: Indices) -> None:
        """Find the least cost of losing to each rival that could be the cheapest."""
        bounds, clock, width = self._bounds, self.clock, max(scores.coef.shape)
        clock.advance((len(self.table) - len(rows)) * self._rivals)
        # Once the likeliest rival has been searched, most of the others plainly cost more.
        for is_first in (True, False)[: self._rivals]:
            for own, members in rows_by_class(self.positions, rows):
                for span in row_blocks(len(members), width=width, cells=_BLOCK_CELLS):
                    block, likeliest = members[span], self._likeliest_rival
                    others = other_rivals(self.scores, own, block, likeliest, bounds, clock)
                    for rival, chosen in rows_by_class(likeliest, block) if is_first else others:
                        pair = scores.between(own, rival)
                        trials = BudgetTrials(route, pair, bounds, chosen, clock)
                        if not clock.is_spent():
                            _settle(trials, expects_dearer=not is_first)
                        bounds.cap_lower(chosen, trials.proven)
                    clock.advance(len(block) * (1 if is_first else self._rivals - 1))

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
        rows = self._rows_to_search(route)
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


def _settle(trials: BudgetTrials, *, expects_dearer: bool) -> None:
    """Minimise the cost if the route can. What is left takes one trial budget after another."""
    if expects_dearer:
        trials.rule_out()
    layout, finds_cheapest = trials.table.features.layout, trials.route.finds_cheapest
    if finds_cheapest:
        trials.minimize()
    if finds_cheapest and layout is not None and layout.feature_map is not None:
        search_brackets(trials)
    else:
        SecantSearch(trials).run()
