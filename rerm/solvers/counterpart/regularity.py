"""Checking that a conic dual has no gap.

Weak duality keeps the dual's margin at or below the true one in any case. The two are equal if the
constraints are linear, and otherwise if either of these holds for the curved cones:

- the slacks b − A v are bounded there, as they are for the usual bounded sets. That is so if some y
  strictly inside those dual cones has Aᵀy − λ_fall + λ_rise = 0;
- some point of the set is strictly inside them, which is Slater's condition.

With neither there may be a gap: ‖(δ, u)‖₂ <= u forces δ = 0, yet its dual cannot show that.
With the first alone there is none, but the best multipliers may lie at infinity, as they do for
two balls that touch at one point. A solver then stops a little short of the margin.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import cvxpy as cp
import numpy as np
from scipy import sparse

from rerm.data.table import Table
from rerm.errors import DeclarationWarning, SolverError
from rerm.numerics import cones
from rerm.numerics.arrays import Floats, Indices, Mask, Sparse
from rerm.solvers.counterpart.conic import ConicMoves
from rerm.solvers.counterpart.moves import Expression, distinct, no_counterpart, picking

_LEAST_DEPTH = 1e-6  # of a point inside the cones, as a share of the set's own numbers


def require_strong_duality(moves: ConicMoves, threat: object, table: Table) -> None:
    """Refuse a set whose dual may have a gap, and warn of one whose dual may not be attained."""
    if moves.cones.is_linear:
        return
    for row in _rows_with_a_gap(moves)[:1]:
        raise no_counterpart(
            threat,
            f"for {table.describe(row).lower()}, no point is strictly inside its curved "
            "constraints and their terms are unbounded, so its dual may have a gap. Writing what "
            "they force as linear constraints, or bounding every variable, would mend that",
        )
    for row in _rows_that_fall_short(moves)[:1]:
        warnings.warn(
            f"For {table.describe(row).lower()}, no point is strictly inside the curved "
            f"constraints of {threat!r}. A solver can only approach that row's margin from below, "
            "and may stop short of it or fail. Give those constraints some room, write what they "
            "force as linear constraints, or use RobustClassifier.",
            DeclarationWarning,
            stacklevel=2,
        )


def _rows_with_a_gap(moves: ConicMoves) -> Indices:
    """Return the rows for which neither condition holds."""
    # The directions in which a set is unbounded depend only on which of its limits are infinite.
    b, limits = np.where(moves.b == np.inf, np.inf, 0.0), np.where(moves.limits < np.inf, 1, np.inf)
    limits[:, :, ~moves.limits.any(axis=(0, 1))] = 0.0
    first, index = distinct(moves.matrix_numbers(), b, limits)
    is_bounded = _is_bounded(replace(moves, b=b, limits=limits).take(first))[index]
    return _without_interior(moves, np.flatnonzero(~is_bounded & _may_move(moves)), _centres)


def _rows_that_fall_short(moves: ConicMoves) -> Indices:
    """Return the rows whose sets only touch a curved cone, away from its tip.

    A cone with no constant term is passed over. A radius of 0 holds a set at its tip, as does an
    empty bin under a divergence, and finite multipliers serve there.
    """
    rows = np.flatnonzero(_centres_by_size(moves).any(axis=1) & _may_move(moves))
    if moves.matrices[0][:, moves.limits.shape[2] :].nnz:  # it has auxiliary variables
        # x itself is mostly inside, and that is a smaller problem, which rows often share.
        at_x = replace(moves, limits=np.zeros(moves.limits.shape))
        rows = _without_interior(at_x, rows, _centres_by_size)
    return _without_interior(moves, rows, _centres_by_size)


def _may_move(moves: ConicMoves) -> Mask:
    return np.asarray(moves.limits.any(axis=(1, 2)))


def _is_bounded(moves: ConicMoves) -> Mask:
    """Look for a y in K* + depth · e. It scales freely, so the depth gets to 1 or stays at 0."""
    depth = cp.Variable(len(moves.b), bounds=[0, 1])
    dual = moves.dual(sparse.csr_array(moves.transposed() @ _as_columns(_centres(moves))), depth)
    return np.asarray(_least(-depth, dual.constraints) < -0.5)


def _without_interior(
    moves: ConicMoves, rows: Indices, centres: Callable[[ConicMoves], Floats]
) -> Indices:
    """Return the rows for which max τ over b − A v − τ e ∈ K and τ <= 1 is 0, by its dual."""
    if not len(rows):
        return rows
    shapes, shape_of, _ = moves.take(rows).shapes()
    rest = cp.Variable(len(shapes.b), nonneg=True)
    dual = shapes.dual(sparse.csr_array((rest.size * moves.matrices[0].shape[1], rest.size)), rest)
    normalised = dual.multipliers.mapped(_as_columns(centres(shapes)).T) + rest == 1
    depths = _least(dual.cost + rest, [*dual.constraints, normalised])
    return rows[~(depths > _LEAST_DEPTH)[shape_of]]


def _centres(moves: ConicMoves) -> Floats:
    """Return an e for each set that is inside its curved cones and their duals, and else 0."""
    centre = moves.cones.centre()
    centre[: moves.cones.count(cones.Zero) + moves.cones.count(cones.Nonnegative)] = 0.0
    return np.tile(centre, (len(moves.b), 1))


def _centres_by_size(moves: ConicMoves) -> Floats:
    """Scale each cone's part of e by the greatest constant term in that cone."""
    cone_of_row, sizes = moves.cones.cone_of_row, np.where(moves.b < np.inf, np.abs(moves.b), 0.0)
    starts = np.unique(cone_of_row, return_index=True)[1]
    return np.asarray(_centres(moves) * np.maximum.reduceat(sizes, starts, axis=1)[:, cone_of_row])


def _as_columns(vectors: Floats) -> Sparse:
    """Return the block-diagonal matrix with each vector as a column."""
    count, length = vectors.shape
    return picking(np.repeat(np.arange(count), length), count, vectors.ravel())


def _least(costs: Expression, constraints: list[cp.Constraint]) -> Floats:
    """Minimise the cost of each set, in one problem."""
    problem = cp.Problem(cp.Minimize(cp.sum(costs)), constraints)
    for solver, options in ((cp.CLARABEL, {}), (cp.SCS, {"eps": _LEAST_DEPTH / 100})):
        with warnings.catch_warnings(), suppress(cp.SolverError):
            warnings.simplefilter("ignore")  # these problems are degenerate by design
            problem.solve(solver, **options)
            if costs.value is not None:
                return np.asarray(costs.value)
    raise SolverError(
        "Neither Clarabel nor SCS could tell whether the threat's dual is exact. Bound every "
        "feature and auxiliary variable, and bring the threat's numbers to like sizes."
    )
