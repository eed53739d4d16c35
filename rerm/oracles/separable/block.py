"""One block of rows, as the arrays that the compiled search takes, and what it finds there."""

from typing import NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.oracles.separable.newton import Newton
from rerm.oracles.separable.options import Options
from rerm.oracles.separable.points import Incumbents, offer_to_all
from rerm.oracles.separable.relaxation import Relaxation
from rerm.oracles.separable.search import Goals, Methods, Record, search_rows
from rerm.oracles.separable.simplex import Basis
from rerm.proofs.separable.form import LEAF, NONZERO, Numbers, Terms, Trees
from rerm.proofs.separable.membership import places
from rerm.proofs.separable.minorants import Minorants
from rerm.proofs.separable.problem import set_up
from rerm.runtime.clock import Clock

# The clock is looked at between calls.
_ROWS_A_CALL, _CONVEX_ROWS_A_CALL = 256, 1024
_STEEPEST = 1e8  # times the size of a score, for the terms of a minorant


@final
class Objective(NamedTuple):
    """⟨c, z⟩, with the error of c, and bounds on the part of it that curves make."""

    c: Floats
    direction_error: Floats
    minorants: Minorants | None = None


@final
class Searched(NamedTuple):
    """For each row, a bound on the objective less its value at x, with its proof and best point."""

    least: Floats
    move_error: Floats
    noise: Floats  # a gap that rounding alone explains
    trees: Trees
    best: Incumbents
    reached: int  # how many rows there was time for


@final
class Block(NamedTuple):
    """Some rows of a separable set. Each box is a pair of steps and edges."""

    terms: Terms
    numbers: Numbers
    outer_box: tuple[Floats, Floats]
    inner_box: tuple[Floats, Floats]
    X: Floats

    def search(
        self, objective: Objective, goals: Goals, clock: Clock, cost_sum: int = 0
    ) -> Searched:
        """Minimise the objective; or else a `cost_sum`, where the objective is `goals.below`."""
        terms, count = self.terms, len(self.X)
        rows, problem, pieces = set_up(terms, self.numbers, self.outer_box, self.X, *objective)
        node, options = Relaxation.empty(terms, problem.minorants), Options.empty(terms, pieces)
        best = Incumbents.at_x(terms, rows.X, self.inner_box)
        best = best._replace(cost_sum=cost_sum, ceilings=goals.below)
        is_convex = bool(node.is_convex.all() and not terms.whole.any())
        is_curved = bool(node.is_curved.any())
        basis, newton = Basis.empty(options), Newton.empty(terms, pieces)
        newton.is_curved[cost_sum] = False
        methods = Methods(options, basis, newton, is_convex and is_curved, is_curved)
        goals = goals._replace(most_nodes=1) if is_convex else goals
        at_once = _CONVEX_ROWS_A_CALL if is_convex else _ROWS_A_CALL
        record, parts, row = _empty_record(count, terms.coupling, goals.most_nodes), [], 0
        while row < count and not clock.is_spent():
            first, stop = row, min(row + at_once, count)
            row = search_rows(
                terms, rows, problem, pieces, goals, node, methods, best, record, first, stop
            )
            parts.append(_taken_out(record, slice(first, row)))
        trees = Trees.joined([*parts, Trees.missing(count - row, terms.coupling)])
        least, move_error, noise = record.by_row
        return Searched(least, move_error, noise, trees, best, row)

    def drawn_in(self) -> "Block":
        """Return a slightly smaller set, which has no point that rounding leaves in doubt."""
        return self.loosened(-1e-9)._replace(outer_box=self.inner_box)

    def loosened(self, leeway: float) -> "Block":
        """Raise each sum's limit by a share of its size. Equalities and counts stay as they are."""
        terms, (shared, varying, by_row) = self.terms, self.numbers
        is_count = np.bincount(terms.sums, terms.kinds != NONZERO, len(terms.is_equality)) == 0
        shares = np.append(np.zeros(3 * len(terms.sums)), leeway * ~(terms.is_equality | is_count))
        shared, by_row = shared.copy(), by_row.copy()
        for values, share in ((shared[0], shares), (by_row[:, 0], shares[varying])):
            values *= 1 + np.sign(values) * share
        return self._replace(numbers=Numbers(shared, varying, by_row))

    def well_scaled(self, objective: Objective) -> "Block":
        """Return the part of the set around the rows in which no curve is too steep to search.

        Near the pole of a logarithm, rounding makes up gains that hide the real ones.
        """
        if (minorants := objective.minorants) is None:
            return self
        owners = np.repeat(np.arange(len(self.terms.whole)), np.diff(minorants.starts))
        (_, a, b, q, _), sizes = minorants.polynomials, np.abs(self.X).max(axis=0)
        terms = np.abs(b) * sizes[owners] + np.abs(q) * sizes[owners] ** 2
        is_usable = np.isfinite(a) & (terms <= _STEEPEST * (1 + sizes @ np.abs(objective.c)))
        edges, (lows, highs) = np.full((2, self.X.shape[1]), np.inf), minorants.ends
        middles = np.median(self.X, axis=0)[owners]
        below, above = ~is_usable & (highs < middles), ~is_usable & (lows > middles)
        np.minimum.at(edges[0], owners[below], -np.nextafter(highs[below], np.inf))
        np.minimum.at(edges[1], owners[above], np.nextafter(lows[above], -np.inf))
        outer, inner = ((s, np.minimum(e, edges)) for s, e in (self.outer_box, self.inner_box))
        return self._replace(outer_box=outer, inner_box=inner)

    def moved_by(self, v: Floats, c: Floats) -> Incumbents:
        """Return each row's checked point for one move, or x where it has none that is better."""
        rows, problem, _ = set_up(self.terms, self.numbers, self.outer_box, self.X, c, 0 * c)
        best = Incumbents.at_x(self.terms, rows.X, self.inner_box)
        offer_to_all(self.terms, rows, problem, v, best)
        return best

    def places(self, moves: Floats) -> Indices:
        """Say where these moves lie, the box aside, with every auxiliary variable at 0."""
        V = np.pad(moves, ((0, 0), (0, len(self.terms.whole) - moves.shape[1])))
        return places(self.terms, self.numbers, self.outer_box, self.X, V)


def _empty_record(rows: int, coupling: int, most_nodes: int) -> Record:
    nodes, depth = _CONVEX_ROWS_A_CALL + 4 * most_nodes, most_nodes + 1
    trees = Trees(
        np.zeros(rows, dtype=np.intp),
        np.full(nodes, LEAF),
        np.empty(nodes),
        np.empty(nodes, dtype=bool),
        np.empty((nodes, coupling)),
    )
    by_row = np.zeros((3, rows))
    by_row[0] = -np.inf
    path = (
        np.empty((depth, 3), dtype=np.intp),
        np.empty((depth, 2)),
        np.empty((depth, coupling + 1)),
    )
    return Record(trees, np.zeros(2, dtype=np.intp), by_row, *path)


def _taken_out(record: Record, rows: slice) -> Trees:
    """Copy the trees that the record holds, which are those of these rows, and empty it."""
    nodes, leaves = record.counts.tolist()
    record.counts[:] = 0
    parts = rows, slice(nodes), slice(nodes - leaves), slice(nodes - leaves), slice(leaves)
    return Trees._make(array[part].copy() for array, part in zip(record.trees, parts, strict=True))
