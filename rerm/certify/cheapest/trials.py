"""Certifying rows at trial budgets, against one rival.

A search only proposes budgets and points. Every bound that comes of it is checked: a row that is
robust within a budget costs at least that much to attack, and an attack costs no less than the
cheapest. So a poor proposal costs time or tightness, and never soundness.
"""

from typing import final

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.cheapest.bounds import CostBounds
from rerm.certify.cheapest.budgets import LARGEST_BUDGET, with_budgets
from rerm.certify.export import margin_query
from rerm.certify.sample import Sample
from rerm.certify.verdicts import certify_sample
from rerm.data.table import Table
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.interface import Route
from rerm.oracles.query import Workspace
from rerm.proofs.pairwise_margin import PairwiseMargin
from rerm.runtime.clock import Clock

MOST_ROUNDS = 80
# The shares of the cheapest point's cost by which a proof falls short of it, one for each try.
_GAPS = 1e-7, 1e-7, 2e-6
_MULTIPLES = 4.0, 256.0  # of a guess at the cost. A small budget makes for a quick search


@final
class BudgetTrials:
    """Some rows of the second class of `pair`, whose features and `route` are those with a budget.

    Attributes
    ----------
    proven
        The greatest budget within which each row is known to be robust against this rival.
    """

    def __init__(
        self, route: Route, pair: Scores, bounds: CostBounds, rows: Indices, clock: Clock
    ) -> None:
        self.route, self.pair, self.bounds = route, pair, bounds
        self.rows, self.clock, self.table = rows, clock, bounds.table.take(rows)
        self.pairwise, self.proven = PairwiseMargin(pair, 1, 0), np.zeros(len(rows))

    @property
    def spent(self) -> Floats:
        """The cost of each row's cheapest attack so far, by any rival."""
        return np.asarray(self.bounds.spent[self.rows])

    def first_guesses(self) -> tuple[Floats, Floats]:
        """Return each row's margin at x, and a guess at what it costs to bring that to 0."""
        X = self.table.dense(slice(None))
        margins = self.pairwise.upper_at(np.pad(X, ((0, 0), (0, 1))))
        return margins, self.bounds.cost.to_lower(X, self.pairwise.c[:-1], margins)

    def certify(self, at: Indices, budgets: Floats, *, tight: bool) -> Certificate:
        """Certify each of some rows within its own budget."""
        positions = np.ones(len(at), dtype=np.intp)
        sample = Sample.by_class(self._with(at, budgets), positions, self.route)
        found = certify_sample(self.pair, sample, tight=tight, clock=self.clock.silent())
        self.bounds.offer_attacks(self.rows[at], found)
        self.proven[at] = np.maximum(self.proven[at], np.where(found.robust, budgets, 0.0))
        return found

    def rule_out(self) -> None:
        """Try to prove that this rival is no cheaper than the attacks that are known."""
        if len(at := np.flatnonzero(self.spent < LARGEST_BUDGET)):
            self.certify(at, self.spent[at], tight=True)

    def minimize_from_guesses(self) -> None:
        """Minimise the cost within a few times a guess at it, for rows that have no attack yet."""
        _, guesses = self.first_guesses()
        waiting = np.flatnonzero((guesses > 0) & (guesses < LARGEST_BUDGET / max(_MULTIPLES)))
        found = waiting[:0]
        for multiple in _MULTIPLES:
            is_found = self._offer_cheapest(waiting, multiple * guesses[waiting])
            found, waiting = np.union1d(found, waiting[is_found]), waiting[~is_found]
        self._prove(found, _GAPS[0])

    def minimize(self) -> None:
        """Minimise the cost within that of the last attack, until a little less is proven safe.

        Most rows take one try. A loose budget can cost the search some digits.
        """
        for gap in _GAPS:
            is_open = self.proven < self.spent * (1 - 2 * max(_GAPS))
            at = np.flatnonzero(is_open & (self.spent < LARGEST_BUDGET))
            if not self._offer_cheapest(at, self.bounds.upper[self.rows[at]] * 1.01).any():
                return
            self._prove(at, gap)

    def _offer_cheapest(self, at: Indices, budgets: Floats) -> Mask:
        """Ask the oracle for the cheapest attacks within some budgets. Say which rows have one."""
        if not len(at) or self.clock.is_spent():
            return np.zeros(len(at), dtype=bool)
        query = margin_query(self.pairwise, True, self.clock.silent(), Workspace())
        Z = self.route.oracle_for(self._with(at, budgets)).cheapest(query)
        is_attack = self.pairwise.upper_at(Z) <= 0
        self.bounds.offer_points(self.rows[at[is_attack]], Z[is_attack])
        return is_attack

    def _prove(self, at: Indices, gap: float) -> None:
        if len(at := at[self.spent[at] < LARGEST_BUDGET]):
            self.certify(at, self.spent[at] * (1 - gap), tight=False)

    def _with(self, at: Indices, budgets: Floats) -> Table:
        return with_budgets(self.table.take(at), budgets, self.pair.features)
