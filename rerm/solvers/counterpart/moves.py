"""The moves that some rows may make, and the CVXPY expressions that all kinds of them share."""

from abc import ABC, abstractmethod
from typing import Any, TypeAlias, final

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

from rerm.errors import DeclarationError
from rerm.numerics.arrays import Floats, Indices, Mask, Sparse

Expression: TypeAlias = Any  # CVXPY's, whose operators have no annotations


@final
class Direction:
    """An affine vector c, and the constraints that its drops have needed so far."""

    def __init__(self, c: Expression) -> None:
        self.c = c
        self.constraints: list[cp.Constraint] = []
        self._sizes: dict[bytes, Expression] = {}

    def sizes(self, features: Indices) -> Expression:
        """Return a variable that is at least |c| on these features, and the same one each time."""
        if (key := features.tobytes()) not in self._sizes:
            sizes = self._sizes[key] = cp.Variable(len(features))
            self.constraints += [sizes >= self.c[features], sizes >= -self.c[features]]
        return self._sizes[key]

    def rates(self, slopes: Floats, features: Indices, is_size: Mask) -> Expression:
        """Return slopes · c[features], with a bound on |c| in place of c wherever `is_size`."""
        rates = picking(features, self.c.size, np.where(is_size, 0.0, slopes)) @ self.c
        if not len(sized := np.unique(features[is_size])):
            return rates
        places = np.where(is_size, np.searchsorted(sized, features), 0)
        return rates + picking(places, len(sized), slopes * is_size) @ self.sizes(sized)

    def require_bounded(self, is_unlimited: Mask) -> None:
        """Keep the drop finite, given the features that may fall (row 0) or rise without limit."""
        falls, rises = is_unlimited
        if (both := falls & rises).any():
            self.constraints.append(self.c[np.flatnonzero(both)] == 0)
        if len(one := np.flatnonzero(falls ^ rises)):
            self.constraints.append(picking(one, self.c.size, 1.0 - 2 * rises[one]) @ self.c <= 0)


class Moves(ABC):
    """A set of moves δ = z − x for each row of a table.

    An array has a first axis over the rows, of length 1 if they all agree. `limits`, of shape
    (rows, 2, features), are how far each feature may fall and how far it may rise.
    """

    @abstractmethod
    def drop(self, direction: Direction, rows: Indices, signs: Floats) -> Expression:
        """Return max −sign · ⟨c, δ⟩ for each of the sorted `rows`, or a scalar if they share it.

        It is convex. Under the constraints that are added to `direction` it is never less than
        that maximum, and some values of its own variables bring it down to it.
        """


def no_counterpart(threat: object, cause: str) -> DeclarationError:
    return DeclarationError(
        f"{threat!r} has no exact robust counterpart that rerm can write: {cause}. Train against "
        "it with RobustClassifier, which takes `constraints` and `l1_ratio` too."
    )


def at_rows(values: Any, rows: Indices) -> Any:
    """Return the entries for some rows, of an array that may have one entry for them all."""
    return values if len(values) == 1 else values[rows]


def distinct(*arrays: Any) -> tuple[Indices, Indices]:
    """Return the first of each set of rows that agree in all the arrays, and each row's set."""
    joined = np.hstack([array.reshape(len(array), -1) for array in arrays]) + 0.0  # no −0
    index = pd.factorize(np.array([row.tobytes() for row in joined], dtype=object))[0]
    return np.unique(index, return_index=True)[1], index


def signed_cases(count: int, rows: Indices, signs: Floats) -> tuple[Indices, Mask, Indices]:
    """List the pairs of one of `count` sets and a sign that these rows have.

    Returns
    -------
    sets, is_negative
        Of each pair.
    index
        Each row's pair.
    """
    cases, index = np.unique(2 * rows * (count > 1) + (signs < 0), return_inverse=True)
    return cases // 2, cases % 2 == 1, index


def picking(index: Indices, width: int, factors: Floats | float = 1.0) -> Sparse:
    """Return the matrix M with M @ v = factors · v[index], for a v of this `width`."""
    values = np.array(np.broadcast_to(factors, len(index)), dtype=float)
    matrix = sparse.csr_array((values, (np.arange(len(index)), index)), (len(index), width))
    matrix.eliminate_zeros()
    return matrix


def epigraph(values: Expression) -> Expression:
    """Return the same vector, which CVXPY will now compile to one new variable for each entry.

    Many rows can then refer to an entry without a copy of its terms. To CVXPY's rules it is convex
    and not affine, so they refuse a problem that would gain from overstating a drop.
    """
    return cp.max(cp.reshape(values, (values.size, 1), order="C"), axis=1)


def by_row(drops: Expression, index: Indices, scales: Floats) -> Expression:
    """Return scales · drops[index], as a scalar if that is the same for every row."""
    if len(index) > drops.size or drops.is_affine():
        drops = epigraph(drops)
    if drops.size == 1 and (scales == scales[0]).all():
        return scales[0] * cp.sum(drops)
    return picking(index, drops.size, scales) @ cp.vec(drops, order="C")


def as_vector(drop: Expression, rows: int) -> Expression:
    return drop if drop.ndim else cp.multiply(np.ones(rows), drop)
