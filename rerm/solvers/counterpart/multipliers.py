"""The multipliers of a conic dual, as CVXPY expressions that keep to their equations and cones."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import final

import cvxpy as cp
import numpy as np
from scipy import sparse

from rerm.numerics import cones
from rerm.numerics.arrays import Indices, Mask, Sparse
from rerm.numerics.cones import ConeProduct
from rerm.solvers.counterpart.moves import Expression, picking


@final
@dataclass(frozen=True)
class Multipliers:
    """The vector u = matrix @ unknowns. Any part of it compiles as one sparse product."""

    matrix: Sparse
    unknowns: Expression

    def __getitem__(self, entries: Indices) -> Expression:
        return self.matrix[entries.ravel()] @ self.unknowns

    def mapped(self, linear: Sparse) -> Expression:
        """Return linear @ u, or the same for the start of u if `linear` is narrower."""
        return (linear @ self.matrix[: linear.shape[1]]) @ self.unknowns


def solving(
    M: Sparse, T: Sparse, given: Expression, is_free_of_cost: Mask, is_zero: Mask
) -> tuple[Multipliers, list[cp.Constraint]]:
    """Return the vectors u with M u + T given = 0, and the equations that they must still meet.

    An entry of u that costs nothing and is in one equation alone is solved for, as one would by
    hand. It then takes no variable, and its equation no constraint.
    """
    columns = sparse.csc_array(M)
    lone = np.flatnonzero((np.diff(columns.indptr) == 1) & is_free_of_cost & ~is_zero)
    solved, first = np.unique(columns.indices[columns.indptr[lone]], return_index=True)
    pivots, count = lone[first], M.shape[1]
    kept = np.setdiff1d(np.flatnonzero(~is_zero), pivots)
    equations = sparse.hstack([columns[:, kept], T], "csr")
    unknowns = cp.hstack([cp.Variable(len(kept)), given]) if len(kept) else given
    solutions = picking(pivots, count, -1 / columns.data[columns.indptr[pivots]]).T
    matrix = picking(kept, count).T @ sparse.eye_array(len(kept), unknowns.size)
    multipliers = Multipliers(sparse.csr_array(matrix + solutions @ equations[solved]), unknowns)
    left = np.setdiff1d(np.flatnonzero(np.diff(equations.indptr)), solved)
    return multipliers, [equations[left] @ unknowns == 0] if len(left) else []


def in_dual_cone(y: Multipliers, product: ConeProduct, count: int) -> Iterator[cp.Constraint]:
    """Yield the constraints that put each of `count` vectors, laid end to end, in K*."""
    positions = np.arange(count * len(product.cone_of_row)).reshape(count, -1)
    for part, rows in product:
        at = positions[:, rows].reshape(-1, part.size)  # one row for each single cone
        match part:
            case cones.Nonnegative():
                yield y[at] >= 0
            case cones.SecondOrder():
                tails = cp.reshape(y[at[:, 1:]], (len(at), part.size - 1), order="C")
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
                factors = np.where(np.eye(order), 1.0, np.sqrt(0.5))
                for own in at:
                    entries = cp.reshape(y[own[place]], (order, order), order="C")
                    yield cp.multiply(factors, entries) >> 0
            case _:
                assert isinstance(part, cones.Zero)  # its multipliers are free
