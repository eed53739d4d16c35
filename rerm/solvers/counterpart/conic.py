"""The drop over a set in conic form, by conic duality."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, final

import cvxpy as cp
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rerm.numerics import cones
from rerm.numerics.arrays import Floats, Indices, Mask, Sparse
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
from rerm.solvers.counterpart.symmetry import is_symmetric


class Dual(NamedTuple):
    """The multipliers of some sets, each with a vector y in K* and a λ >= 0 for each finite limit.

    Attributes
    ----------
    y
        Those of all the sets, end to end.
    residual
        Aᵀy − λ_fall + λ_rise, at the variables that `has_equation`, of shape (sets, variables).
    cost
        ⟨b, y⟩ + ⟨limits, λ⟩ for each set.
    """

    y: Expression
    residual: Expression
    has_equation: Mask
    cost: Expression
    constraints: list[cp.Constraint]


@final
@dataclass(frozen=True)
class ConicMoves(Moves):
    """The moves δ within `limits` for which some v = (δ, auxiliaries) has b − A v in the cone K.

    drop  =  min of the `Dual`'s cost,    subject to    its residual + (c, 0) = 0.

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
        dual = shapes.take(sets).dual()
        cases, columns = np.nonzero(dual.has_equation)
        is_move = columns < self.limits.shape[2]
        slopes = np.where(is_move, 1.0 - 2 * is_negative[cases], 0.0)
        target = picking(columns * is_move, direction.c.size, slopes) @ direction.c
        direction.constraints += [*dual.constraints, dual.residual + target == 0]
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

    def dual(self, inset: Expression | None = None) -> Dual:
        """Return multipliers for every set. With an `inset`, it is y − inset that lies in K*."""
        (count, height), width = self.b.shape, self.matrices[0].shape[1]
        features, y = self.limits.shape[2], cp.Variable(self.b.size)
        transposed, may_move = self._transposed(), np.asarray(self.limits.any(axis=1))
        has_equation = (np.diff(transposed.indptr) > 0).reshape(count, width)
        has_equation[:, :features] = may_move  # the multiplier of a frozen feature is free
        is_finite = self.b < np.inf
        costs = np.where(is_finite, self.b, 0.0).ravel()
        cost = picking(np.repeat(np.arange(count), height), count, costs).T @ y
        residual = transposed[np.flatnonzero(has_equation)] @ y
        if (is_limited := (self.limits < np.inf) & may_move[:, None]).any():
            sets, sides, columns = np.nonzero(is_limited)
            multipliers = cp.Variable(len(sets), nonneg=True)
            equations = (np.cumsum(has_equation) - 1)[sets * width + columns]
            residual += picking(equations, residual.size, 2 * sides - 1.0).T @ multipliers
            cost += picking(sets, count, self.limits[is_limited]).T @ multipliers
        constraints = list(_in_dual_cone(y if inset is None else y - inset, self.cones, count))
        constraints += [] if is_finite.all() else [y[np.flatnonzero(~is_finite)] == 0]
        return Dual(y, residual, has_equation, cost, constraints)

    def _transposed(self) -> Sparse:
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


def _in_dual_cone(y: Expression, product: ConeProduct, count: int) -> Iterator[cp.Constraint]:
    """Yield the constraints that put each of `count` vectors, laid end to end, in K*."""
    positions = np.arange(y.size).reshape(count, -1)
    for part, rows in product:
        at = positions[:, rows].reshape(-1, part.size)  # one row for each single cone
        match part:
            case cones.Nonnegative():
                yield y[at.ravel()] >= 0
            case cones.SecondOrder():
                tails = cp.reshape(y[at[:, 1:].ravel()], (len(at), part.size - 1), order="C")
                yield cp.SOC(y[at[:, 0]], tails, axis=1)
            case cones.Exponential():
                u, v, w = (y[column] for column in at.T)
                yield cp.ExpCone(u - v, -u, w)
            case cones.Power(alpha=alpha):
                u, v, w = (y[column] for column in at.T)
                yield cp.PowCone3D(u / alpha, v / (1 - alpha), w, alpha)
            case cones.Semidefinite(order=order):
                place = np.empty((order, order), dtype=np.intp)
                place[part.entries()] = place.T[part.entries()] = np.arange(part.size)
                factors = np.where(np.eye(order), 1.0, np.sqrt(0.5)).ravel()
                for own in at:
                    entries = picking(own[place].ravel(), y.size, factors) @ y
                    yield cp.reshape(entries, (order, order), order="C") >> 0
            case _:
                assert isinstance(part, cones.Zero)  # its multipliers are free
