"""Minimising over a set that moves the sources of a model's curves, which no solver can do."""

from dataclasses import replace
from typing import final

import numpy as np

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices
from rerm.oracles.query import Query
from rerm.oracles.results import OUT_OF_TIME, OracleResult
from rerm.oracles.separable.bounds import MOST_NODES, bound_each, direction_error_of
from rerm.oracles.separable.declared_set import SeparableSet
from rerm.oracles.separable.knots import choose_knots
from rerm.oracles.separable.limit_points import with_limit_points
from rerm.proofs.kinds import SeparableProof
from rerm.proofs.separable.form import Knots, Terms
from rerm.proofs.separable.minorants import CurvedObjective, Minorants, stays_whole
from rerm.proofs.separable.problem import Problem, Rows, load_set, set_up
from rerm.runtime.compiler import compiled_without_arrays

_GAP = (
    "the bounds stay apart: a jump of the model lies within rounding of the set's edge, or the "
    f"search passed {MOST_NODES:,} nodes. If a feature is a whole number, say so with Integer"
)


@final
class CurvedSearch:
    """Bounds the curves by minorants, as far as any row's set reaches, and searches each row."""

    def __init__(self, declared: SeparableSet, table: Table) -> None:
        assert declared.feature_map is not None
        self._declared, self._table, self._map = declared, table, declared.feature_map
        width = table.features.count
        self._reach = np.stack([np.full(width, np.inf), np.full(width, -np.inf)])
        self._scales, self._typical = np.zeros((2, width))  # the greatest and the mean |x|
        self._whole = declared.form.terms.whole.copy()
        for X in map(table.dense, table.dense_blocks()):
            self._whole &= stays_whole(declared.form.terms, X)
            self._widen(self._reach, X)
            self._scales = np.maximum(self._scales, np.abs(X).max(axis=0))
            self._typical += np.abs(X).sum(axis=0) / len(table)

    def minimize(self, query: Query, jobs: int) -> OracleResult:
        if query.clock.is_spent():
            return OracleResult.out_of_time(self._table, slice(0, len(self._table)))
        knots, minorants = self.minorants(query)
        found = bound_each(self._declared, self._table, query, minorants, jobs)
        result, rows = found.result, np.flatnonzero(~found.is_settled)
        if (layout := self._table.features.layout) and layout.has_limit_points:
            result = with_limit_points(
                self._declared, self._table, query, minorants, self._reach, found
            )
        query.clock.advance(len(rows))
        result.reason[rows] = OUT_OF_TIME if query.clock.is_spent() else _GAP
        if len(unbounded := rows[result.lower[rows] == -np.inf]) and not query.clock.is_spent():
            result.reason[unbounded] = self._why_unbounded(minorants, unbounded)
        none = rows[:0]
        proof = SeparableProof(found.trees, found.auxiliaries, none, none, None, knots=knots)
        return replace(result, proof=proof)

    def minorants(self, query: Query) -> tuple[Knots, Minorants]:
        c, moving = query.c, self._map.moving_sources(self._declared.box.outer.steps)
        objective = CurvedObjective(self._map, moving, self._whole, c, direction_error_of(query))
        knots = choose_knots(objective, self._reach, self._scales, float(self._typical @ np.abs(c)))
        return knots, objective.minorants(knots)

    def _why_unbounded(self, minorants: Minorants, rows: Indices) -> str:
        """Name the features whose curves have no bound somewhere in the sets of these rows."""
        reach = np.stack([np.full(len(self._scales), np.inf), np.full(len(self._scales), -np.inf)])
        for span in self._table.dense_blocks(len(rows)):
            self._widen(reach, self._table.dense(rows[span]))
        owners = np.repeat(np.arange(len(minorants.starts) - 1), np.diff(minorants.starts))
        is_met = (reach[0, owners] <= minorants.ends[1]) & (minorants.ends[0] <= reach[1, owners])
        features = np.unique(owners[is_met & (minorants.polynomials[1] == -np.inf)])
        if not len(features):
            return "no bound on the set could be proven. Limit its features with Bounds"
        names = " or ".join(map(self._table.features.describe, features[:3].tolist()))
        return (
            f"the set holds values of {names} at which the model is not defined, or overflows. "
            "Keep to its valid values with Bounds or Integer"
        )

    def _widen(self, reach: Floats, X: Floats) -> None:
        block, zero = self._declared.block(X), np.zeros(X.shape[1])
        rows, problem, _ = set_up(block.terms, block.numbers, block.outer_box, X, zero, zero)
        _widen_reach(block.terms, rows, problem, reach)


@compiled_without_arrays
def _widen_reach(terms: Terms, rows: Rows, problem: Problem, reach: Floats) -> None:
    """Widen the least and the greatest value of each feature, to hold the rows' domains."""
    is_loaded = False
    for row in range(len(rows.X)):
        is_loaded = load_set(terms, rows, problem, row, not is_loaded)
        for j in range(rows.X.shape[1] if is_loaded else 0):
            x = rows.X[row, j]
            low = np.nextafter(x + problem.domains[0, j], -np.inf)
            high = np.nextafter(x + problem.domains[1, j], np.inf)
            reach[0, j] = min(reach[0, j], max(low, min(-rows.edges[0, j], x)))
            reach[1, j] = max(reach[1, j], min(high, max(rows.edges[1, j], x)))
