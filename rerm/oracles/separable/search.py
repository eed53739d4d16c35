"""Branch and bound on each row of a block, depth first, recording the tree as its proof."""

import math
from typing import NamedTuple, final

from rerm.numerics.arrays import Floats, Indices
from rerm.oracles.separable.branching import WHOLE_TOLERANCE, choose_branch
from rerm.oracles.separable.newton import Newton, converge
from rerm.oracles.separable.options import Options, generate_options, list_options, make_room
from rerm.oracles.separable.points import ATTEMPTS, Incumbents, offer
from rerm.oracles.separable.relaxation import Relaxation, exchange_sums, start_row
from rerm.oracles.separable.simplex import CUT_OFF, OPTIMAL, STALLED, Basis, solve
from rerm.proofs.separable.bound import lagrangian_bound
from rerm.proofs.separable.form import LEAF, Terms, Trees
from rerm.proofs.separable.pieces import Pieces
from rerm.proofs.separable.problem import (
    Problem,
    Rows,
    has_curves,
    load_row,
    move_error,
    terms_vary,
)
from rerm.proofs.separable.trees import to_first_child, to_next_branch
from rerm.runtime.compiler import compiled_without_arrays, inlined, subroutine, unsigned

RELATIVE_GAP = 1e-9  # of what the best point gains; a node that is nearer to it than this is closed
_MOST_ROUNDS = 200  # of column generation at one node


@final
class Goals(NamedTuple):
    """When a row may stop, as in `StoppingRule`, on the objective less its value at x."""

    below: Floats  # both before the row's `move_error` is allowed for
    above: Floats
    stops_below: bool
    stops_above: bool
    accuracy: float
    most_nodes: int
    horizon: float = 1.0  # how many times its own size a variable with no limit may move


@final
class Methods(NamedTuple):
    """The arrays of the methods that solve a node."""

    options: Options
    basis: Basis
    newton: Newton
    tries_newton: bool
    generates_options: bool


@final
class Record(NamedTuple):
    """What the search has found, and the way down to the node that it is at."""

    trees: Trees  # with room to spare
    counts: Indices  # of the nodes and of the leaves in `trees`
    by_row: Floats  # (3, rows): the bound, the `move_error`, and a gap that rounding alone explains
    path: Indices  # as `to_next_branch` takes them
    saved: Floats
    multipliers: Floats  # (depth, coupling + 1): those at each branch on the way


@compiled_without_arrays
def search_rows(
    terms: Terms,
    rows: Rows,
    problem: Problem,
    pieces: Pieces,
    goals: Goals,
    node: Relaxation,
    methods: Methods,
    best: Incumbents,
    record: Record,
    first: int,
    stop: int,
) -> int:
    """Search some rows while the record has room for another tree. Return the next row."""
    is_loaded, y, by_row = False, node.y, record.by_row
    for row in range(first, stop):
        if record.counts[0] + 2 * goals.most_nodes + 1 > len(record.trees.variables):
            return row
        has_new_pieces = not is_loaded or terms_vary(terms, rows) or has_curves(problem)
        is_loaded = load_row(terms, rows, problem, pieces, row, not is_loaded)
        if not is_loaded:
            continue
        if has_new_pieces:
            make_room(terms, pieces, node, methods.options)
        start_row(terms, problem, rows.X[row], goals.horizon, node)
        if best.cost_sum:
            exchange_sums(problem, pieces, node, best.cost_sum, best.ceilings[row], has_new_pieces)
            best.values[row] = problem.numbers[0, 3 * len(terms.sums) + best.cost_sum]
        by_row[1, row], start = move_error(problem), record.counts[0]
        by_row[0, row] = _search(
            terms, rows, problem, pieces, goals, node, methods, best, record, row
        )
        record.trees.sizes[row] = record.counts[0] - start
        by_row[2, row] = 1e-11 * node.sizes[0]
        for k in range(1, len(y)):
            by_row[2, row] += 4 * abs(y[k]) * node.noise[k]
            y[k] = record.multipliers[0, k] if abs(record.multipliers[0, k]) < math.inf else 0.0
    return stop


@inlined
def _search(
    terms: Terms,
    rows: Rows,
    problem: Problem,
    pieces: Pieces,
    goals: Goals,
    node: Relaxation,
    methods: Methods,
    best: Incumbents,
    record: Record,
    row: int,
) -> float:
    """Grow one row's tree, and return the least bound of its leaves."""
    trees, counts, y, path = record.trees, record.counts, node.y, record.path
    below = goals.below[row] - record.by_row[1, row]
    above = goals.above[row] + record.by_row[1, row]
    least, depth, visited = math.inf, 0, 0
    while True:
        visited += 1
        is_over = visited > goals.most_nodes or (goals.stops_below and best.values[row] <= below)
        status, value, j, split, fraction = STALLED, -math.inf, LEAF, 0.0, 1.0
        level = _level(goals, best.values[row], above, node.sizes[0])
        if not is_over:
            status, value = _solve_node(terms, problem, pieces, node, methods, level)
        if status == OPTIMAL:
            fraction, is_whole = 0.0, True
            if not math.isnan(value):
                gap = RELATIVE_GAP / 8 * abs(value) + 1e-14 * node.sizes[0]
                j, split, fraction, is_whole = choose_branch(
                    terms, pieces, node, methods.options, methods.basis, gap
                )
            is_settled = fraction < WHOLE_TOLERANCE or (is_whole and has_curves(problem))
            if is_settled or depth == 0:
                attempts = ATTEMPTS if is_settled else 1
                offer(terms, rows, problem, node.v, node.domains, best, row, attempts)
                level = _level(goals, best.values[row], above, node.sizes[0])
        is_leaf, bound = j == LEAF or value >= level, -math.inf
        if (is_leaf or fraction < WHOLE_TOLERANCE) and not best.cost_sum:
            bound = lagrangian_bound(terms, problem, pieces, node.domains, y)
            is_leaf |= bound >= level
        for k in range(len(y)):
            record.multipliers[depth, k] = y[k]
        trees.variables[counts[0]] = LEAF if is_leaf else j
        if is_leaf:
            least = min(least, bound)
            for k in range(1, len(y)):
                trees.multipliers[counts[1], k - 1] = y[k]
            counts[0], counts[1] = counts[0] + 1, counts[1] + 1
            depth = to_next_branch(terms, trees, node.domains, path, record.saved, depth)
            if depth == 0:
                return least
            for k in range(len(y)):
                y[k] = record.multipliers[depth - 1, k]
        else:
            branch = counts[0] - counts[1]
            # The side that is likelier to hold a point goes first: the short moves under a budget,
            # and the long ones where the objective must reach a ceiling.
            trees.splits[branch] = split
            trees.is_upper_first[branch] = (split < 0) != (best.cost_sum > 0)
            to_first_child(terms, trees, node.domains, path, record.saved, depth, j, branch)
            counts[0], depth = counts[0] + 1, depth + 1


@subroutine
def _level(goals: Goals, upper: float, above: float, size: float) -> float:
    """Return the bound that closes a node. It clears the threshold if the best point does."""
    level = upper - max(RELATIVE_GAP * abs(upper) + 1e-12 * size, goals.accuracy / 2)
    above += 1e-15 * abs(above) + 1e-300
    if above < upper and (goals.stops_above or (level < above and not goals.accuracy)):
        return above
    return level


@inlined
def _solve_node(
    terms: Terms, problem: Problem, pieces: Pieces, node: Relaxation, methods: Methods, level: float
) -> tuple[int, float]:
    """Return the status and the bound, which is NaN if Newton's method has filled in `node.v`."""
    options, basis, status, value = methods.options, methods.basis, STALLED, -math.inf
    for round_ in range(_MOST_ROUNDS):
        is_due = methods.tries_newton and round_ & (round_ - 1) == 0
        if is_due and converge(terms, problem, pieces, node, methods.newton):
            return OPTIMAL, math.nan
        if round_ == 0:
            list_options(terms, problem, pieces, node, options)
        status, value = solve(terms.is_equality, node, options, basis, level)
        if status == OPTIMAL:
            _mix(node, options, basis)
        if status == STALLED or not methods.generates_options or round_ == _MOST_ROUNDS - 1:
            break
        gain = generate_options(terms, problem, pieces, node, options, basis.values)
        if gain == 0 or (status == CUT_OFF and value - gain >= level):
            return status, value - gain
        if status == OPTIMAL and gain <= RELATIVE_GAP / 8 * abs(value) + 1e-14 * node.sizes[0]:
            return status, value - gain
    return status, value


@subroutine
def _mix(node: Relaxation, options: Options, basis: Basis) -> None:
    """Put the basic solution in `node.v`."""
    for j, key in enumerate(basis.keys):
        node.v[j] = options.points[unsigned(key)]
    for i in range(1, len(basis.columns)):
        option = basis.columns[i]
        if option >= 0:
            j = options.owners[option]
            v = node.v[j] + max(basis.shares[i], 0.0) * (
                options.points[option] - options.points[basis.keys[j]]
            )
            node.v[j] = min(max(v, node.domains[0, j]), node.domains[1, j])
