"""Minimising a cost, with "is misclassified" as one more separable constraint.

    minimise  Σⱼ costⱼ(zⱼ)   over the set,   subject to   Σⱼ fⱼ(zⱼ) <= threshold

The set already has the cost as one of its sums, under a budget. So this is the usual search, with
that sum and the objective exchanged. It yields points, and leaves the proofs to the usual search.
"""

import numpy as np

from rerm.data.table import Table
from rerm.numerics.arrays import Floats
from rerm.oracles.query import Query
from rerm.oracles.separable.block import Objective
from rerm.oracles.separable.bounds import MOST_NODES, blocks_to_search, direction_error_of
from rerm.oracles.separable.declared_set import SeparableSet
from rerm.oracles.separable.knots import CURVE_TOLERANCE
from rerm.oracles.separable.search import Goals
from rerm.proofs.duality import EQUALITY_TOLERANCE
from rerm.proofs.separable.form import DIVERGENCES
from rerm.proofs.separable.minorants import Minorants
from rerm.runtime.parallel import in_threads

_OVERSHOOT = 4  # times each error that could keep a point from being an attack


def budget_sum(declared: SeparableSet, table: Table) -> int:
    """Return the one sum whose limit depends on x's last feature, or 0 if none can be minimised."""
    terms, X = declared.form.terms, table.dense(np.zeros(2, dtype=np.intp))
    X[:, -1] = 1.0, 2.0
    _, varying, by_row = declared.form.numbers(X)
    sums = varying[by_row[0, 0] != by_row[-1, 0]] - 3 * len(terms.sums)
    if len(sums) != 1 or not 0 < sums[0] <= terms.coupling:
        return 0
    # The search keeps divergences outside the table of polynomials whose rows it exchanges.
    return 0 if np.isin(terms.kinds[terms.sums == sums[0]], DIVERGENCES).any() else int(sums[0])


def cheapest_points(
    declared: SeparableSet,
    table: Table,
    query: Query,
    minorants: Minorants | None,
    cost_sum: int,
    jobs: int,
) -> Floats:
    """Return `BatchOracle.cheapest`."""
    objective = Objective(query.c, direction_error_of(query), minorants)

    def search(span: slice) -> Floats:
        return _search_block(declared, table.dense(span), query, objective, cost_sum)

    with in_threads(search, blocks_to_search(table), jobs) as done:
        return np.vstack(list(done))


@np.errstate(all="ignore")
def _search_block(
    declared: SeparableSet, X: Floats, query: Query, objective: Objective, cost_sum: int
) -> Floats:
    assert query.threshold is not None
    c, direction_error, minorants = objective
    needed = X @ c - query.threshold
    tolerance = 0.0 if declared.form.is_exact else EQUALITY_TOLERANCE
    error = np.abs(X) @ direction_error + query.threshold_error + 4 * tolerance * needed
    if minorants is not None:
        error += CURVE_TOLERANCE * (np.abs(X) @ np.abs(c))
    ceilings, never = -needed - _OVERSHOOT * error, np.full(len(X), -np.inf)
    goals = Goals(ceilings, never, False, False, 0.0, MOST_NODES)
    best = (
        declared.block(X)
        .well_scaled(objective)
        .search(objective, goals, query.clock, cost_sum)
        .best
    )
    best.values[:] = (best.Z - X).any(axis=1) * -1.0  # `confirm` tells a point from x by its gain
    declared.confirm(X, best)
    if declared.feature_map is not None:
        declared.feature_map.update(best.Z, X)
    # A point that meets an equality only to a tolerance must pay for what it may gain by that.
    is_attack = best.Z @ c + tolerance * (np.abs(best.Z - X) @ np.abs(c)) <= query.threshold
    return np.where(is_attack[:, None], best.Z, X)
