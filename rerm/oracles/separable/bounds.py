"""Bounds on the minimum for the rows of a table, by a search of each or by one for them all."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, final

import numpy as np
from scipy import sparse

from rerm.data.blocks import row_blocks
from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.rounding import add_down, add_up, around_products, values_at
from rerm.oracles.query import Query
from rerm.oracles.results import OUT_OF_TIME, Minimizers, OracleResult, concatenate, no_reasons
from rerm.oracles.separable.block import Objective, Searched
from rerm.oracles.separable.declared_set import SeparableSet
from rerm.oracles.separable.points import Incumbents
from rerm.oracles.separable.search import RELATIVE_GAP, Goals
from rerm.proofs.duality import EQUALITY_TOLERANCE
from rerm.proofs.separable.form import Trees
from rerm.proofs.separable.minorants import Minorants
from rerm.runtime.clock import Clock
from rerm.runtime.compiler import compiled
from rerm.runtime.parallel import in_threads
from rerm.runtime.spool import Spool

MOST_NODES = 20_000  # of one row's search; then a MILP solver takes over
_BLOCK_ROWS, _BLOCK_CELLS = 2048, 2**17  # each row of a block starts from the last one's solution
_TIGHT = 10 * RELATIVE_GAP + 2 * EQUALITY_TOLERANCE
_HORIZONS = 2.0**3, 2.0**7, 2.0**14, 2.0**28
_LARGEST_WHOLE = 2.0**52


@final
class Bounded(NamedTuple):
    """A result with no proof in it, its proof, and the rows that need no more work."""

    result: OracleResult
    trees: Trees
    auxiliaries: Floats
    is_settled: Mask


def unsearched(declared: SeparableSet, table: Table) -> Bounded:
    count, terms = len(table), declared.form.terms
    auxiliaries = np.zeros((1, len(terms.whole) - table.features.count))
    result, trees = (
        OracleResult.out_of_time(table, slice(0, count)),
        Trees.missing(1, terms.coupling),
    )
    return Bounded(result, trees, auxiliaries, np.zeros(count, dtype=bool))


def blocks_to_search(table: Table) -> list[slice]:
    width = table.features.count
    return list(row_blocks(len(table), _BLOCK_ROWS, width=width, cells=_BLOCK_CELLS))


def bound_each(
    declared: SeparableSet, table: Table, query: Query, minorants: Minorants | None, jobs: int
) -> Bounded:
    """Search every row. The points of a large table wait in a temporary file."""
    width, spool = table.features.count, None if table.is_small else Spool()

    def bound(span: slice) -> Bounded:
        found, Z = _bound_block(declared, table.dense(span), query, minorants)
        stored = sparse.csr_array(Z) if table.storage.is_sparse else Z
        fetch: Callable[[], Any] = (lambda: stored) if spool is None else spool.keep(stored)

        def build(rows: Indices) -> Floats:
            return np.asarray(fetch()[rows].toarray() if table.storage.is_sparse else fetch()[rows])

        points = Minimizers(build, declared.form.is_exact)
        return found._replace(result=replace(found.result, points=points))

    parts = []
    with in_threads(bound, blocks_to_search(table), jobs) as done:
        for part in done:
            parts.append(part)
            query.clock.advance(int(part.is_settled.sum()))
    results, trees, auxiliaries, settled = zip(*parts, strict=True)
    at_x = np.concatenate([result.at_x for result in results])
    result = replace(concatenate(results, width), at_x=at_x, calls=1)
    return Bounded(result, Trees.joined(trees), np.vstack(auxiliaries), np.concatenate(settled))


@np.errstate(all="ignore")
def _bound_block(
    declared: SeparableSet, X: Floats, query: Query, minorants: Minorants | None
) -> tuple[Bounded, Floats]:
    """Search for the minimum. A row that runs out of nodes is searched for its verdict alone."""
    c, error, _ = objective = Objective(query.c, direction_error_of(query), minorants)
    value_at_x, at_x, error_at_x, _ = _measured(X, X, c, error)
    rule = query.stopping_rule(at_x, error_at_x, error_at_x)
    goals = Goals(
        rule.below, rule.above, rule.stops_below, rule.stops_above, float(rule.accuracy), MOST_NODES
    )
    found = declared.block(X).search(objective, goals, query.clock)
    least, move_error, noise, trees, best, reached = found

    is_large = trees.sizes > MOST_NODES
    again = np.flatnonzero(is_large & ~rule.is_clear(least - move_error, best.values + move_error))
    if len(again) and not rule.stops_below:
        verdict_only = Goals(rule.below[again], rule.above[again], True, True, 0.0, MOST_NODES)
        second = declared.block(X[again]).search(objective, verdict_only, query.clock)
        sources, is_higher = np.arange(len(X)), second.least > least[again]
        sources[again[is_higher]] = len(X) + np.flatnonzero(is_higher)
        trees = Trees.joined([trees, second.trees]).take(sources)
        least = np.append(least, second.least)[sources]
        _keep_better(best, again, second.best)
    if is_large.any():  # a large tree is kept only where a verdict rests on it
        is_idle = is_large & ~(least - move_error > rule.above)
        kept = Trees.joined([trees, Trees.missing(1, trees.multipliers.shape[1])])
        trees = kept.take(np.where(is_idle, len(X), np.arange(len(X))))

    declared.confirm(X, best)
    if (feature_map := declared.feature_map) is not None:
        _look_again(declared, X, objective, goals, found, query.clock)
        feature_map.update(best.Z, X)
    value, (_, upper), error_at_point, moved = _measured(best.Z, X, c, error)
    if not declared.form.is_exact:
        upper = add_up(upper, EQUALITY_TOLERANCE * moved)
    lower, reason = np.minimum(add_down(at_x[0], np.minimum(least, 0.0)), upper), no_reasons(len(X))
    reason[reached:] = OUT_OF_TIME
    points = Minimizers(best.Z.__getitem__, declared.form.is_exact)
    result = OracleResult(
        lower, upper, error_at_x + move_error, reason, points, checked_lower=None, at_x=value_at_x
    )
    noise = noise + _TIGHT * moved + 4 * (at_x[1] - at_x[0])
    is_settled = _is_settled(query, result, error_at_point, noise, value)
    return Bounded(result, trees, best.auxiliaries, is_settled), best.Z


def _look_again(
    declared: SeparableSet,
    X: Floats,
    objective: Objective,
    goals: Goals,
    found: Searched,
    clock: Clock,
) -> None:
    """Look for better points where a solver would, if it could take the model's curves.

    A row's best point may have lain just outside its set, or its attack beyond the horizon.
    """
    least, best = found.least, found.best

    def search(chosen: Mask, horizon: float) -> None:
        if len(rows := np.flatnonzero(chosen & (found.trees.sizes <= MOST_NODES))):
            own = goals._replace(below=goals.below[rows], above=goals.above[rows], horizon=horizon)
            block = declared.block(X[rows]).drawn_in().well_scaled(objective)
            others = block.search(objective, own, clock).best
            declared.confirm(X[rows], others)
            _keep_better(best, rows, others)

    is_clear = goals.stops_above & (least - found.move_error > goals.above)
    is_clear |= goals.stops_below & (best.values + found.move_error <= goals.below)
    search(~is_clear & (best.values - least > found.noise + _TIGHT * np.abs(best.values)), 1.0)
    for horizon in _HORIZONS:
        search((least == -np.inf) & (best.values + found.move_error > goals.below), horizon)


def _keep_better(best: Incumbents, rows: Indices, others: Incumbents) -> None:
    is_lower = others.values < best.values[rows]
    for ours, theirs in zip(best[:4], others[:4], strict=True):
        ours[rows[is_lower]] = theirs[is_lower]


def _measured(
    Z: Floats, X: Floats, c: Floats, error: Floats
) -> tuple[Floats, tuple[Floats, Floats], Floats, Floats]:
    """Return Z @ c, bounds on its true value, |Z| @ error and |Z − X| @ |c|."""
    sums = np.empty((3, len(Z)))
    Z, X, c, error = (np.require(a, float, ["C", "W"]) for a in (Z, X, c, error))
    _add_up_sizes(Z, X, c, error, sums)
    values = Z @ c
    return values, around_products(values, sums[0], c), sums[1], sums[2]


@compiled
def _add_up_sizes(Z: Floats, X: Floats, c: Floats, error: Floats, sums: Floats) -> None:
    for row in range(len(Z)):
        size = doubt = moved = 0.0
        for j in range(len(c)):
            size += abs(Z[row, j] * c[j])
            doubt += abs(Z[row, j]) * error[j]
            moved += abs((Z[row, j] - X[row, j]) * c[j])
        sums[0, row], sums[1, row], sums[2, row] = size, doubt, moved


@np.errstate(all="ignore")
def bound_all_at_once(
    declared: SeparableSet, table: Table, query: Query, rescue: Callable[[Indices], Floats]
) -> Bounded | None:
    """Search once, for a set U(x) = x + B. Return None if that leaves a gap.

    x + δ is rounded, so each point is checked when it is built. `rescue` finds those that fail.
    """
    c, error, origin = query.c, direction_error_of(query), np.zeros((1, table.features.count))
    goals = Goals(np.full(1, np.inf), np.full(1, -np.inf), False, False, 0.0, MOST_NODES)
    least, move_error, noise, trees, best, _ = declared.block(origin).search(
        Objective(c, error), goals, query.clock
    )
    move, v = best.Z[0], np.append(best.Z, best.auxiliaries)
    moved, gain = float(np.abs(move) @ np.abs(c)), values_at(best.Z, c)[1]
    if not best.values[0] - least[0] <= (noise := noise + _TIGHT * moved)[0]:
        return None

    def place(X: Floats) -> tuple[Floats, Mask]:
        found = declared.block(X).moved_by(v, c)
        return found.Z, declared.confirm(X, found) & (found.values <= best.values[0] / 2)

    # Whole numbers add up exactly, so a whole move that suits one row suits them all.
    is_exact = (
        declared.form.is_exact and not move[~declared.checks.structure.declaration.whole].any()
    )
    is_exact &= np.abs([*table.storage.extremes, *move]).max() < _LARGEST_WHOLE
    if is_exact and not place(table.dense(slice(0, 1)))[1][0]:
        return None

    def build(rows: Indices) -> Floats:
        if is_exact:
            return np.asarray(table.dense(rows) + move)
        Z, is_placed = place(table.dense(rows))
        if not is_placed.all():
            Z[~is_placed] = rescue(rows[~is_placed])
        return Z

    low, high, at_x, error_at_x = np.empty((4, len(table)))
    for span in table.stored_blocks():
        X = table.block(span)
        low[span], high[span] = values_at(X, c)
        at_x[span], error_at_x[span] = X @ c, abs(X) @ error
    upper = add_up(high, add_up(gain, 0.0 if is_exact else EQUALITY_TOLERANCE * moved))
    lower = np.minimum(add_down(low, np.minimum(least, 0.0)), upper)
    points = Minimizers(build, is_exact, evaluated=is_exact)
    result = OracleResult(
        lower,
        upper,
        error_at_x + move_error,
        no_reasons(len(table)),
        points,
        checked_lower=None,
        at_x=at_x,
    )
    at_point, noise = error_at_x + np.abs(move) @ error, noise + 4 * (high - low) + _TIGHT * moved
    is_settled = _is_settled(query, result, at_point, noise, at_x + best.values)
    query.clock.advance(int(is_settled.sum()))
    return Bounded(result, trees, best.auxiliaries, is_settled)


def _is_settled(
    query: Query, result: OracleResult, error_at_point: Floats, noise: Floats, values: Floats
) -> Mask:
    """Say which rows a solver could add nothing to. `values` are the points', as rounded."""
    is_tight = result.upper - result.lower <= noise
    rule = query.stopping_rule((0.0, 0.0), result.objective_error, error_at_point)
    is_settled: Mask = rule.is_met(result.lower, result.upper, is_tight)
    if query.threshold is not None and result.points.are_exact:
        # A tie is an attack, which the certifier confirms in exact arithmetic.
        is_settled |= is_tight & (values == query.threshold)
    return is_settled


def direction_error_of(query: Query) -> Floats:
    return np.zeros_like(query.c) if query.direction_error is None else query.direction_error
