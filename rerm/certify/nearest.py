"""Bounding the distance to a misclassified point, in each kind of set."""

from collections.abc import Iterator
from typing import final

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.crossing import Crossing
from rerm.certify.distances import Bracket, Metric
from rerm.certify.neighbourhoods import Neighbourhoods
from rerm.certify.sample import Sample
from rerm.certify.verdicts import judge
from rerm.data.blocks import CACHE_CELLS, row_blocks
from rerm.data.table import Table
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.rounding import EXTRA_ROUNDINGS, TINY, gamma
from rerm.oracles.finite.listing import list_points
from rerm.oracles.oracle import route_of
from rerm.proofs.pairwise_margin import PairwiseMargin
from rerm.runtime.clock import Clock
from rerm.sets.algebra import simplify
from rerm.sets.base import DeclaredSet, PerturbationSet, Union, parts_of
from rerm.sets.finite import ListedSet
from rerm.sets.standard import Ball, Bounds, Frozen

_CELLS = 2**21  # of the rows that are searched together
_LISTED_ROWS = 64
_BISECTIONS = 50


@final
class NearestSearch:
    """Fills a `Bracket` for labelled rows, one part of a union at a time."""

    def __init__(
        self,
        scores: Scores,
        table: Table,
        positions: Indices,
        metric: Metric,
        solver: str | None,
        n_jobs: int | None,
        clock: Clock,
    ) -> None:
        self._scores, self._table, self._positions = scores, table, positions
        self._metric, self._solver, self._n_jobs, self._clock = metric, solver, n_jobs, clock
        self.bracket = Bracket(table, metric)
        least, self._likeliest = self._margins(table, positions)
        wrong = np.flatnonzero(least <= 0)
        self.bracket.lower[wrong] = self.bracket.upper[wrong] = 0.0

    def search(self, within: PerturbationSet) -> None:
        within = simplify(within)
        parts = parts_of(within)
        if isinstance(within, Union):
            for option in within.options:
                self.search(option)
        elif isinstance(within, ListedSet):
            self._listed(within)
        elif len(declared := tuple(p for p in parts if isinstance(p, DeclaredSet))) == len(parts):
            frozen = np.flatnonzero(self._metric.scale == 0)
            whole = self._judge(within & Frozen(frozen) if len(frozen) else within, self._solver)
            self._declared(declared, self._open_after(whole))
        else:
            self._opaque(within)

    def _margins(self, table: Table, positions: Indices) -> tuple[Floats, Indices]:
        """Bound each row's margin from above, and guess which rival is the nearest to it."""
        least, likeliest = np.empty(len(table)), np.empty(len(table), dtype=np.intp)
        for own, rows in _by_class(positions, np.arange(len(table))):
            rivals = np.delete(np.arange(len(self._scores.coef)), own)
            pairwise = PairwiseMargin(self._scores, own, rivals)
            slopes = self._metric.steepness(pairwise.c)
            for span in row_blocks(len(rows), CACHE_CELLS // max(pairwise.c.shape)):
                X = table.dense(rows[span])
                margins = pairwise.upper_if_clear(
                    X @ pairwise.c.T, np.abs(X) @ pairwise.direction_error.T
                )
                for at in np.flatnonzero((margins == np.inf).any(axis=0)):
                    if (margins.min(axis=1) > 0).any():
                        margins[:, at] = PairwiseMargin(self._scores, own, rivals[at]).upper_at(X)
                reach = np.where(np.isfinite(margins), np.minimum(margins / slopes, 1e308), np.inf)
                least[rows[span]] = np.fmin.reduce(margins, axis=1)
                likeliest[rows[span]] = rivals[reach.argmin(axis=1)]
        return least, likeliest

    def _judge(self, threat: PerturbationSet, solver: str | None) -> Certificate:
        route = route_of(threat, self._table, solver, self._n_jobs)
        sample = Sample.gather(self._table, self._positions, route)
        return judge(self._scores, sample, tight=False, clock=self._clock.silent())

    def _open_after(self, whole: Certificate) -> Indices:
        """Take in the verdicts on a whole set, and return the rows that still need a search."""
        self.bracket.absorb(np.arange(len(self._table)), whole)
        return np.flatnonzero(~whole.robust & (self.bracket.upper > 0))

    def _declared(self, parts: tuple[DeclaredSet, ...], rows: Indices) -> None:
        near = Neighbourhoods(parts, self._metric, self._table, self._solver, self._n_jobs)
        classes = len(self._scores.coef)
        self._clock.advance((len(self._table) - len(rows)) * (classes - 1))
        # Once the likeliest rival has been searched, most of the others are plainly farther.
        for first in (True, False)[: classes - 1]:
            for own, members in _by_class(self._positions, rows):
                for span in row_blocks(len(members), _CELLS // max(self._scores.coef.shape)):
                    for rival, chosen in self._contenders(own, members[span], first):
                        if self._clock.is_spent():
                            self.bracket.limit(chosen, 0.0)
                            continue
                        pair = self._scores.between(own, rival, extra_features=1)
                        crossing = Crossing(near, pair, self.bracket, chosen, self._clock)
                        if not first:
                            crossing.skip_if_farther()
                        crossing.run()
                    self._clock.advance(len(members[span]) * (1 if first else classes - 2))

    def _contenders(self, own: int, rows: Indices, first: bool) -> Iterator[tuple[int, Indices]]:
        """Yield rivals with their rows: the likeliest, or else the others that may be nearer."""
        if first:
            yield from _by_class(self._likeliest, rows)
            return
        rivals = np.delete(np.arange(len(self._scores.coef)), own)
        pairwise, metric = PairwiseMargin(self._scores, own, rivals), self._metric
        X, radius = self._table.dense(rows), self.bracket.upper[rows, None]
        fall, width = radius * (metric.steepness(pairwise.c) + TINY * X.shape[1]), X.shape[1]
        error = (
            gamma(2 * (width + EXTRA_ROUNDINGS)) * (np.abs(X) @ np.abs(pairwise.c).T + fall)
            + TINY * width
        )
        objective_error = np.abs(X) @ pairwise.direction_error.T + 2 * radius * metric.steepness(
            pairwise.direction_error
        )
        lower, evaluation = pairwise.lower_from(X @ pairwise.c.T - fall - error, objective_error)
        matters = ~(lower > evaluation) & (rivals != self._likeliest[rows, None])
        for at in np.flatnonzero(matters.any(axis=0)):
            if self._clock.is_spent():
                self.bracket.limit(rows[matters[:, at:].any(axis=1)], 0.0)
                return
            yield int(rivals[at]), rows[matters[:, at]]

    def _listed(self, within: ListedSet) -> None:
        table = self._table
        within._require_fit(table.features)
        alone = route_of(Ball(0, np.inf), table, None)
        for span in row_blocks(len(table), _LISTED_ROWS):
            if self._clock.is_spent():
                self.bracket.limit(np.arange(span.start, len(table)), 0.0)
                return
            listed, owners = list_points(within, table.take(np.arange(span.start, span.stop)))
            Z, owners = listed.dense(slice(None)), owners + span.start
            sample = Sample.gather(listed, self._positions[owners], alone)
            found = judge(self._scores, sample, tight=False, clock=self._clock.silent())
            distance = self._metric.between(table.dense(owners), Z)[0]
            self.bracket.limit(owners[~found.robust], distance[~found.robust])
            for at in np.flatnonzero(found.attacked)[:, None]:
                self.bracket.offer(owners[at], Z[at])
            self._clock.advance((span.stop - span.start) * (len(self._scores.coef) - 1))

    def _opaque(self, within: PerturbationSet) -> None:
        """Handle a set that cannot be intersected with a ball. Its radius is at least space's."""
        rows = self._open_after(self._judge(within, self._solver))
        free = NearestSearch(
            self._scores,
            self._table,
            self._positions,
            self._metric,
            None,
            self._n_jobs,
            self._clock,
        )
        free.search(Bounds())
        self.bracket.limit(rows, free.bracket.lower[rows])
        route = route_of(within, self._table, self._solver)
        for row in rows[:, None]:
            if self._clock.is_spent():
                return
            oracle = route.oracle_for(self._table.take(row))
            for Z in (free.bracket.points[row], self._first_wrong(row, self.bracket.points[row])):
                if self._is_wrong(row, Z) and oracle.contains(Z[0]):
                    self.bracket.offer(row, Z)
                    self.bracket.checked[row] &= route.checks_membership

    def _first_wrong(self, row: Indices, far: Floats) -> Floats:
        """Return the point where the way from a row to a misclassified point turns wrong."""
        near = self._table.dense(row)
        for _ in range(_BISECTIONS):
            middle = near + (far - near) / 2
            near, far = (near, middle) if self._is_wrong(row, middle) else (middle, far)
        return far

    def _is_wrong(self, row: Indices, Z: Floats) -> bool:
        least, _ = self._margins(self._table.with_values(Z), self._positions[row])
        return bool((least <= 0).any())


def _by_class(positions: Indices, rows: Indices) -> Iterator[tuple[int, Indices]]:
    """Yield each class among the rows, with the rows of that class."""
    for own in np.unique(positions[rows]).tolist():
        yield own, rows[positions[rows] == own]
