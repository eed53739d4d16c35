"""Bounding the distance to a misclassified point, in each kind of set."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import final

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.radii.bounds import Metric, RadiusBounds
from rerm.certify.radii.bracketing import search_brackets
from rerm.certify.radii.counting import bisect_changes
from rerm.certify.radii.root_finding import RadiusTrials, SecantSearch, with_radius, within_radius
from rerm.certify.sample import Sample
from rerm.certify.verdicts import RivalMargins, certify_sample
from rerm.data.blocks import CACHE_CELLS, row_blocks
from rerm.data.table import Table
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.rounding import EXTRA_ROUNDINGS, TINY, gamma
from rerm.oracles.finite.listing import list_points
from rerm.oracles.interface import Route
from rerm.oracles.routing import compiled_route, probed, route_compiler
from rerm.runtime.clock import Clock
from rerm.sets.algebra import simplify
from rerm.sets.base import DeclaredSet, PerturbationSet, Union, parts_of
from rerm.sets.by_class import Labels, class_threats, members_of
from rerm.sets.finite import ListedSet
from rerm.sets.row_data import require_row_data
from rerm.sets.standard import Ball, Bounds, Frozen, Only

_BLOCK_CELLS = 2**21  # of the rows that are searched together
_LISTED_ROWS = 64  # whose points are listed together
_BISECTIONS = 50


@final
@dataclass
class RadiusSearch:
    """The search for the radii of labelled rows, which `run` carries out."""

    scores: Scores
    table: Table
    positions: Indices
    metric: Metric
    solver: str | None
    n_jobs: int | None
    clock: Clock

    def run(self, within: PerturbationSet) -> RadiusBounds:
        """Search each row's own set, which may depend on its class."""
        require_row_data(members_of(within), self.table.features)
        labels = Labels(self.positions, self.scores.classes, self.scores.weight_rows)
        if (split := class_threats(within, labels)) is None:
            return self._run(within)
        bounds = RadiusBounds(self.table, self.metric)
        for at, rows in _by_class(split.of_rows(labels), np.arange(len(self.table))):
            part = replace(self, table=self.table.take(rows), positions=self.positions[rows])
            found = part._run(split.threats[at])
            for name in ("lower", "upper", "points", "checked"):
                getattr(bounds, name)[rows] = getattr(found, name)
        return bounds

    def _route(self, threat: PerturbationSet) -> Route:
        return route_compiler(threat, self.table.features, self.table, self.solver, self.n_jobs)()

    def _run(self, within: PerturbationSet) -> RadiusBounds:
        self._bounds = RadiusBounds(self.table, self.metric)
        margins, self._likeliest_rival = self._margins(self.table, self.positions)
        self._bounds.lower[margins <= 0] = self._bounds.upper[margins <= 0] = 0.0
        self._search(within)
        return self._bounds

    def _search(self, within: PerturbationSet) -> None:
        parts = parts_of(within := simplify(within))
        if isinstance(within, Union):
            for option in within.options:
                self._search(option)
        elif isinstance(within, ListedSet):
            self._search_listed(within)
        elif all(isinstance(part, DeclaredSet) for part in parts):
            frozen = np.flatnonzero(self.metric.scale == 0)
            rows = self._rows_to_search(within & Frozen(frozen) if len(frozen) else within)
            if self.metric.p == 0:
                self._count_changes(within, rows)
            else:
                self._search_declared(within, rows)
        else:
            self._search_opaque(within)

    def _margins(self, table: Table, positions: Indices) -> tuple[Floats, Indices]:
        """Bound each row's margin from above, and guess which rival is the nearest to it."""
        least, likeliest = np.empty(len(table)), np.empty(len(table), dtype=np.intp)
        for own, rows in _by_class(positions, np.arange(len(table))):
            margins = RivalMargins(self.scores, own)
            slopes, width = self.metric.dual_norm(margins.pairwise.c), max(margins.pairwise.c.shape)
            for span in row_blocks(len(rows), width=width, cells=CACHE_CELLS):
                upper = margins.upper_at(table.dense(rows[span]))
                distances = np.where(np.isfinite(upper), np.minimum(upper / slopes, 1e308), np.inf)
                least[rows[span]] = np.fmin.reduce(upper, axis=1)
                likeliest[rows[span]] = margins.rivals[distances.argmin(axis=1)]
        return least, likeliest

    def _rows_to_search(self, threat: PerturbationSet) -> Indices:
        """Certify a whole set, and return the correct rows that are not robust on all of it."""
        sample = Sample.by_class(self.table, self.positions, self._route(threat))
        found = certify_sample(self.scores, sample, tight=False, clock=self.clock.silent())
        self._bounds.offer_attacks(np.arange(len(self.table)), found)
        return np.flatnonzero(~found.robust & (self._bounds.upper > 0))

    def _count_changes(self, within: PerturbationSet, rows: Indices) -> None:
        features = self.table.features
        checked = probed(within, features, self.table)

        def certify(most: int, chosen: Indices) -> Certificate:
            threat = checked & Ball(most, 0, scale=self.metric.scale)
            route = compiled_route(threat, features, self.solver, self.n_jobs, repr(within))
            sample = Sample.by_class(self.table.take(chosen), self.positions[chosen], route)
            return certify_sample(self.scores, sample, tight=False, clock=self.clock.silent())

        bisect_changes(certify, self._bounds, rows, self.clock)
        self.clock.advance(len(self.table) * (len(self.scores.coef) - 1))

    def _search_declared(self, within: PerturbationSet, rows: Indices) -> None:
        """Find the root of the margin for each rival that could be the nearest."""
        (classes, width), clock = self.scores.coef.shape, self.clock
        own_features = self.table.features
        threat = within_radius(probed(within, own_features, self.table), self.metric, own_features)
        features = with_radius(own_features)
        route = compiled_route(threat, features, self.solver, self.n_jobs, repr(within))
        clock.advance((len(self.table) - len(rows)) * (classes - 1))
        # Once the likeliest rival has been searched, most of the others are plainly farther.
        for is_first in (True, False)[: classes - 1]:
            for own, members in _by_class(self.positions, rows):
                for span in row_blocks(len(members), width=max(classes, width), cells=_BLOCK_CELLS):
                    block = members[span]
                    likeliest = _by_class(self._likeliest_rival, block)
                    for rival, chosen in likeliest if is_first else self._other_rivals(own, block):
                        if clock.is_spent():
                            self._bounds.cap_lower(chosen, 0.0)
                            continue
                        pair = self.scores.between(own, rival, extra_features=1)
                        trials = RadiusTrials(route, features, pair, self._bounds, chosen, clock)
                        _find_roots(trials, expects_farther=not is_first)
                    clock.advance(len(block) * (1 if is_first else classes - 2))

    def _other_rivals(self, own: int, rows: Indices) -> Iterator[tuple[int, Indices]]:
        """Yield each rival but the likeliest, with the rows to which it may be nearer.

        It is no nearer than the radius r found so far if Hölder's inequality proves the row robust
        on the whole ball:  ⟨c, z⟩ >= ⟨c, x⟩ − r ‖c‖*,  where ‖·‖* is the metric's dual norm.
        """
        margins, dual_norm = RivalMargins(self.scores, own), self.metric.dual_norm
        X, radius = self.table.dense(rows), self._bounds.upper[rows, None]
        c, c_error, width = margins.pairwise.c, margins.pairwise.direction_error, X.shape[1]
        fall = radius * (dual_norm(c) + TINY * width)
        error = gamma(2 * (width + EXTRA_ROUNDINGS)) * (np.abs(X) @ np.abs(c).T + fall)
        least = X @ c.T - fall - (error + TINY * width)
        objective_error = np.abs(X) @ c_error.T + 2 * radius * dual_norm(c_error)
        lower, evaluation_error = margins.pairwise.lower_from(least, objective_error)
        is_other = margins.rivals != self._likeliest_rival[rows, None]
        matters = ~((lower > evaluation_error) & self.metric.is_a_norm) & is_other
        for at in np.flatnonzero(matters.any(axis=0)):
            if self.clock.is_spent():
                self._bounds.cap_lower(rows[matters[:, at:].any(axis=1)], 0.0)
                return
            yield int(margins.rivals[at]), rows[matters[:, at]]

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
            distance, _ = self.metric.between(table.dense(owners), Z)
            bounds.cap_lower(owners[~found.robust], distance[~found.robust])
            for at in np.flatnonzero(found.attacked)[:, None]:
                bounds.offer_points(owners[at], Z[at])
            self.clock.advance((span.stop - span.start) * (len(self.scores.coef) - 1))

    def _search_opaque(self, within: PerturbationSet) -> None:
        """Bound the radius in a set that cannot be intersected with a ball, by that in no set."""
        rows, bounds = self._rows_to_search(within), self._bounds
        unconstrained = replace(self, solver=None)._run(Bounds())
        bounds.cap_lower(rows, unconstrained.lower[rows])
        route = self._route(within)
        for row in rows[:, None]:
            if self.clock.is_spent():
                return
            oracle = route.oracle_for(self.table.take(row))
            # A point between two rows with levels or curves is no row.
            between = [self._bisect(row, bounds.points[row])] if self.metric.is_a_norm else []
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


def _find_roots(trials: RadiusTrials, *, expects_farther: bool) -> None:
    """Search by secants, unless the set may move along curves, which no closed form does."""
    layout = trials.table.features.layout
    if layout is None or layout.feature_map is None or trials.route.name != "separable":
        SecantSearch(trials).run(expects_farther=expects_farther)
    else:
        search_brackets(trials, expects_farther=expects_farther)


def _by_class(positions: Indices, rows: Indices) -> Iterator[tuple[int, Indices]]:
    """Yield each class among the rows, with the rows of that class."""
    for own in np.unique(positions[rows]).tolist():
        yield own, rows[positions[rows] == own]
