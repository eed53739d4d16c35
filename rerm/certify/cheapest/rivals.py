"""The least cost of losing to each rival class that could be the cheapest, in a declared set."""

from collections.abc import Iterator
from typing import final

import numpy as np

from rerm.certify.cheapest.bounds import CostBounds
from rerm.certify.cheapest.bracketing import search_brackets
from rerm.certify.cheapest.budgets import with_budgets
from rerm.certify.cheapest.costs import Cost
from rerm.certify.cheapest.secant import SecantSearch
from rerm.certify.cheapest.trials import BudgetTrials
from rerm.certify.verdicts import RivalMargins
from rerm.data.blocks import CACHE_CELLS, row_blocks
from rerm.data.table import Table
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.rounding import EXTRA_ROUNDINGS, TINY, gamma
from rerm.oracles.interface import Route
from rerm.runtime.clock import Clock

_BLOCK_CELLS = 2**21  # of the rows that are searched together
_TIMED_ROWS = 32  # searched together instead, on a slow route under a time limit


def margins_and_likeliest_rivals(
    scores: Scores, table: Table, positions: Indices, cost: Cost
) -> tuple[Floats, Indices]:
    """Bound each row's margin from above, and guess which rival is the cheapest for it."""
    least, likeliest = np.empty(len(table)), np.empty(len(table), dtype=np.intp)
    for own, rows in rows_by_class(positions, np.arange(len(table))):
        margins = RivalMargins(scores, own)
        slopes, width = cost.slopes(margins.pairwise.c), max(margins.pairwise.c.shape)
        for span in row_blocks(len(rows), width=width, cells=CACHE_CELLS):
            upper = margins.upper_at(table.dense(rows[span]))
            costs = np.where(np.isfinite(upper), np.minimum(upper / slopes, 1e308), np.inf)
            least[rows[span]] = np.fmin.reduce(upper, axis=1)
            likeliest[rows[span]] = margins.rivals[costs.argmin(axis=1)]
    return least, likeliest


@final
class RivalSearch:
    """The search of one declared set. Its `route` and `scores` have a feature for the budget."""

    def __init__(
        self,
        route: Route,
        scores: Scores,
        positions: Indices,
        likeliest: Indices,
        bounds: CostBounds,
        clock: Clock,
    ) -> None:
        self._route, self._scores, self._positions = route, scores, positions
        self._likeliest, self._bounds, self._clock = likeliest, bounds, clock
        self._proven = np.zeros(len(positions))  # against the likeliest rival

    def attack_directly(self) -> Indices:
        """Minimise the cost of losing to the likeliest rival. Return the rows that now do."""
        upper = self._bounds.upper
        rows = np.flatnonzero((upper == np.inf) & self._route.finds_cheapest)
        if len(rows):  # so that an error counts all the rows that are outside their sets
            table = self._bounds.table
            self._route.check_rows(with_budgets(table, np.zeros(len(table)), self._scores.features))
        for own, block in self._blocks(rows):
            for rival, chosen in rows_by_class(self._likeliest, block):
                (trials := self._trials(own, rival, chosen)).minimize_from_guesses()
                self._proven[chosen] = trials.proven
        return np.asarray(rows[upper[rows] < np.inf])

    def settle(self, rows: Indices) -> None:
        """Bound the cost against every rival. After the likeliest, most plainly cost more."""
        rivals, clock = self._scores.class_count - 1, self._clock
        clock.advance((len(self._positions) - len(rows)) * rivals)
        for own, block in self._blocks(rows):
            for rival, chosen in rows_by_class(self._likeliest, block):
                (trials := self._trials(own, rival, chosen)).proven[:] = self._proven[chosen]
                self._finish(trials)
            for rival, chosen in self._other_rivals(own, block) if rivals > 1 else ():
                (trials := self._trials(own, rival, chosen)).rule_out()
                self._finish(trials)
            clock.advance(len(block) * rivals)

    def _finish(self, trials: BudgetTrials) -> None:
        """Minimise the cost if the route can. What is left takes one budget after another."""
        layout, finds_cheapest = trials.table.features.layout, self._route.finds_cheapest
        if finds_cheapest:
            trials.minimize()
        if finds_cheapest and layout is not None and layout.feature_map is not None:
            search_brackets(trials)
        else:
            SecantSearch(trials).run()
        self._bounds.cap_lower(trials.rows, trials.proven)

    def _trials(self, own: int, rival: int, rows: Indices) -> BudgetTrials:
        pair = self._scores.between(own, rival)
        return BudgetTrials(self._route, pair, self._bounds, rows, self._clock)

    def _blocks(self, rows: Indices) -> Iterator[tuple[int, Indices]]:
        """A row has a lower bound only once all its rivals do, so a slow, timed job takes few."""
        is_slow = self._route.shard_size is not None and self._clock.remaining() < np.inf
        most, width = _TIMED_ROWS if is_slow else _BLOCK_CELLS, max(self._scores.coef.shape)
        for own, members in rows_by_class(self._positions, rows):
            for span in row_blocks(len(members), most, width=width, cells=_BLOCK_CELLS):
                yield own, members[span]

    def _other_rivals(self, own: int, rows: Indices) -> Iterator[tuple[int, Indices]]:
        """Yield each rival but the likeliest, with the rows for which it may be cheaper.

        For a norm, it is no nearer than the radius r found so far if Hölder's inequality proves the
        row robust on the whole ball:  ⟨c, z⟩ >= ⟨c, x⟩ − r ‖c‖*,  where ‖·‖* is the dual norm.
        """
        bounds, margins = self._bounds, RivalMargins(self._scores, own)
        X, radius = bounds.table.dense(rows), bounds.upper[rows, None]
        dual_norm = bounds.cost.slopes
        pairwise, width = margins.pairwise, X.shape[1]
        c, c_error = pairwise.c[:, :-1], pairwise.direction_error[:, :-1]
        fall = radius * (dual_norm(c) + TINY * width)
        error = gamma(2 * (width + EXTRA_ROUNDINGS)) * (np.abs(X) @ np.abs(c).T + fall)
        least = X @ c.T - fall - (error + TINY * width)
        objective_error = np.abs(X) @ c_error.T + 2 * radius * dual_norm(c_error)
        lower, evaluation_error = pairwise.lower_from(least, objective_error)
        is_other = margins.rivals != self._likeliest[rows, None]
        matters = ~((lower > evaluation_error) & bounds.cost.is_a_norm) & is_other
        for at in np.flatnonzero(matters.any(axis=0)):
            if self._clock.is_spent():
                bounds.cap_lower(rows[matters[:, at:].any(axis=1)], 0.0)
                return
            yield int(margins.rivals[at]), rows[matters[:, at]]


def rows_by_class(positions: Indices, rows: Indices) -> Iterator[tuple[int, Indices]]:
    """Yield each class among the rows, with the rows of that class."""
    for own in np.unique(positions[rows]).tolist():
        yield own, rows[positions[rows] == own]
