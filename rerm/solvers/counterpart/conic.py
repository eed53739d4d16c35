"""The drop over a set in conic form, by conic duality."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, final

import cvxpy as cp
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rerm.numerics.arrays import Floats, Indices, Sparse
from rerm.numerics.cones import ConeProduct
from rerm.solvers.counterpart.moves import (
    Direction,
    Expression,
    Moves,
    at_rows,
    by_row,
    distinct,
    picking,
    signed_cases,
)
from rerm.solvers.counterpart.multipliers import Multipliers, in_dual_cone, solving
from rerm.solvers.counterpart.symmetry import is_symmetric


class Dual(NamedTuple):
    """For each of some sets, a vector y in K* and a λ >= 0 for each finite limit.

    The `multipliers` are every set's y and then every λ. A set's `cost` is ⟨b, y⟩ + ⟨limits, λ⟩.
    """

    multipliers: Multipliers
    cost: Expression
    constraints: list[cp.Constraint]


@final
@dataclass(frozen=True)
class ConicMoves(Moves):
    """The moves δ within `limits` for which some v = (δ, auxiliaries) has b − A v in the cone K.

        drop  =  min of the `Dual`'s cost,    subject to    Aᵀy − λ_fall + λ_rise + (c, 0) = 0.

    `matrices` holds the sparse A of each row. All three arrays have the same length.
    """

    matrices: NDArray[Any]
    b: Floats
    limits: Floats
    cones: ConeProduct

    def drop(self, direction: Direction, rows: Indices, signs: Floats) -> Expression:
        if not at_rows(self.limits, rows).any():
            return cp.Constant(0.0)
        shapes, shape_of, scales = self.shapes()
        shape_of = np.broadcast_to(at_rows(shape_of, rows), len(rows))
        if len(own := np.unique(shape_of)) == 1 and shapes._is_symmetric(own[0]):
            signs = np.ones(len(rows))
        sets, is_negative, index = signed_cases(len(shapes.b), shape_of, signs)
        on_moves = sparse.eye_array(self.matrices[0].shape[1], direction.c.size)
        target = sparse.kron((1.0 - 2 * is_negative)[:, None], on_moves, format="csr")
        dual = shapes.take(sets).dual(target, direction.c)
        direction.constraints += dual.constraints
        return by_row(dual.cost, index, at_rows(scales, rows))

    def take(self, rows: Indices) -> "ConicMoves":
        return ConicMoves(self.matrices[rows], self.b[rows], self.limits[rows], self.cones)

    def shapes(self) -> tuple["ConicMoves", Indices, Floats]:
        """Return the sets that differ by more than a factor, each row's set, and its factor."""
        numbers = np.abs(np.hstack([self.b, self.limits.reshape(len(self.b), -1)]))
        scales = numbers.max(axis=1, where=numbers < np.inf, initial=0.0)
        divisors = np.where(scales > 0, scales, 1.0)
        b, limits = self.b / divisors[:, None], self.limits / divisors[:, None, None]
        first, index = distinct(self.matrix_numbers(), b, limits)
        return replace(self, b=b, limits=limits).take(first), index, divisors

    def matrix_numbers(self) -> Indices:
        """Number the matrices, so that equal ones have the same number."""
        each = {id(A): A for A in self.matrices}
        keys = {
            at: (A.data.tobytes(), A.indices.tobytes(), A.indptr.tobytes())
            for at, A in each.items()
        }
        numbers = {key: number for number, key in enumerate(keys.values())}
        number_of = {at: numbers[key] for at, key in keys.items()}
        return np.array([number_of[id(A)] for A in self.matrices])

    def dual(self, target: Sparse, given: Expression) -> Dual:
        """Return multipliers with Aᵀy − λ_fall + λ_rise + target @ given = 0, set after set."""
        (count, height), width = self.b.shape, self.matrices[0].shape[1]
        may_move, has_equation = self.limits.any(axis=1), np.ones((count, width), dtype=bool)
        has_equation[:, : self.limits.shape[2]] = may_move  # a frozen feature's multiplier is free
        is_limited = (self.limits < np.inf) & np.expand_dims(may_move, 1)
        sets, sides, features = np.nonzero(is_limited)
        on_limits = picking(sets * width + features, count * width, 2 * sides - 1.0).T
        M, kept = sparse.hstack([self.transposed(), on_limits], "csr"), np.flatnonzero(has_equation)
        costs = np.append(self.b, self.limits[is_limited])
        u, constraints = solving(M[kept], target[kept], given, costs == 0, costs == np.inf)
        constraints += in_dual_cone(u, self.cones, count)
        constraints += [u[np.arange(self.b.size, len(costs))] >= 0] if len(sets) else []
        owners = np.append(np.repeat(np.arange(count), height), sets)
        cost = u.mapped(picking(owners, count, np.where(costs < np.inf, costs, 0.0)).T)
        return Dual(u, cost, constraints)

    def transposed(self) -> Sparse:
        """Return the block-diagonal matrix with each set's Aᵀ."""
        first = self.matrices[0]
        if all(A is first for A in self.matrices):
            return sparse.kron(sparse.eye_array(len(self.b)), first.T, format="csr")
        return sparse.block_diag([A.T for A in self.matrices], format="csr")

    def _is_symmetric(self, at: int) -> bool:
        down, up = self.limits[at]
        return np.array_equal(down, up) and is_symmetric(
            self.matrices[at], self.b[at], self.cones, len(down)
        )
