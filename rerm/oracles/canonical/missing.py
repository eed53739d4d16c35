"""What a constraint means for a row with a missing number.

The cell cannot move, and the table holds a stand-in for its value. A constraint on that cell alone
does not apply. Any other must hold or fail whatever the value is, or the row is refused.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, final

import cvxpy as cp
import numpy as np
from scipy import sparse

from rerm.data.features import Features
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices, Mask, Sparse
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.clauses import Clause
from rerm.oracles.canonical.trees import (
    Node,
    constant_factor,
    constant_product,
    dense,
    rewrite,
    source_positions,
    walk,
)


class _Dependence(NamedTuple):
    """How each entry of an expression depends on each missing cell j, given that zⱼ = xⱼ.

    Attributes
    ----------
    slopes : (entries, cells)
        Its derivative by the cell's value: 0 if it does not depend on it, NaN if not linearly.
    has_others : (entries, cells)
        Whether it holds another feature, or an auxiliary variable.
    has_offset : (entries,)
        Whether it may be nonzero at z = x = 0.
    """

    slopes: Floats
    has_others: Mask
    has_offset: Mask

    @property
    def vanishes(self) -> Mask:
        """Whether it is 0 when the cell is missing, as zⱼ − xⱼ is."""
        return np.asarray((self.slopes == 0) & ~self.has_others & ~self.has_offset[:, None])

    def take(self, positions: Indices) -> "_Dependence":
        at = positions.ravel()
        return _Dependence(self.slopes[at], self.has_others[at], self.has_offset[at])

    def mapped(self, linear: Sparse) -> "_Dependence":
        """Apply a linear map to the entries. A coefficient of 0 passes nothing on, not even NaN."""
        linear = sparse.csr_array(linear, copy=True)
        linear.eliminate_zeros()
        used = linear.astype(bool).astype(float)
        others, offset = used @ self.has_others > 0, used @ self.has_offset > 0
        return _Dependence(linear @ self.slopes, others, offset)


@final
class _Analysis:
    """Works out the `_Dependence` of expressions on the `cells`. A NaN may be any of them."""

    def __init__(self, z: Node, cells: Indices, *, all_missing: bool) -> None:
        self._z, self._cells, self._all_missing = z, cells, all_missing
        self._known: dict[int, tuple[Node, _Dependence]] = {}

    def of_constraint(self, constraint: Node) -> _Dependence:
        is_elementwise = type(constraint) in atoms.CONSTRAINT_SIGNS
        return self.of(constraint.expr) if is_elementwise else self._nonlinear(constraint, 1)

    def of(self, node: Node) -> _Dependence:
        if id(node) not in self._known:  # each node is kept, so that its id is
            inner = getattr(node, "stands_for", None)
            found = self._atom(node) if node.args else self.of(inner) if inner is not None else None
            self._known[id(node)] = node, found or self._leaf(node)
        return self._known[id(node)][1]

    def _leaf(self, node: Node) -> _Dependence:
        shape, zeros = (node.size, len(self._cells)), np.zeros(node.size, dtype=bool)
        if isinstance(node, cp.Constant | cp.Parameter) and node.value is not None:
            values = dense(node.value).ravel()
            slopes = np.broadcast_to(np.where(np.isnan(values), np.nan, 0.0)[:, None], shape)
            return _Dependence(slopes, np.zeros(shape, dtype=bool), values != 0)
        if isinstance(node, cp.Variable) and node is not self._z:
            return _Dependence(np.zeros(shape), np.ones(shape, dtype=bool), zeros)
        is_own = np.arange(node.size)[:, None] == self._cells
        is_cell = is_own.any(axis=1, keepdims=True) if self._all_missing else is_own
        return _Dependence(is_own.astype(float), np.broadcast_to(~is_cell, shape), zeros)

    def _atom(self, node: Node) -> _Dependence:
        kind, args = type(node), node.args
        if kind in atoms.REARRANGING:
            return self._joined(args).take(source_positions(node))
        if kind in (cp.AddExpression, atoms.Negation):
            terms = zip(*(self._aligned(node, arg) for arg in args), strict=True)
            slopes, others, offsets = (np.sum(each, axis=0) for each in terms)
            return _Dependence(
                -slopes if kind is atoms.Negation else slopes, others > 0, offsets > 0
            )
        if kind is cp.Sum and node.size == 1:
            return self.of(args[0]).mapped(sparse.csr_array(np.ones((1, args[0].size))))
        if not any(map(_holds_nan, args)):
            if scaling := constant_factor(node):
                factors = scaling.operation(np.ones(node.shape), scaling.factors).ravel()
                return self._aligned(node, scaling.inner).mapped(sparse.diags_array(factors))
            if product := constant_product(node):
                vector, matrix = product
                return self.of(vector).mapped(sparse.csr_array(matrix.T.reshape((-1, vector.size))))
        if kind is cp.MulExpression and args[0].ndim == args[1].ndim == 1:
            return self._total(self._nonlinear(cp.multiply(*args), args[0].size))
        return self._nonlinear(node, node.size)

    def _nonlinear(self, node: Node, size: int) -> _Dependence:
        kind, args = type(node), node.args
        if kind not in atoms.ELEMENTWISE:
            return self._total(self._joined(args)).take(np.zeros(size, dtype=np.intp))
        each = [self._aligned(node, arg) for arg in args]
        factors = each[: {cp.multiply: 2, atoms.Division: 1}.get(kind, 0)]
        depends = np.any([part.slopes != 0 for part in each], axis=0)
        for factor in factors:
            depends &= ~factor.vanishes
        keeps_zero = kind is cp.abs or (kind in atoms.POWERS and (node.p.value or 0) > 0)
        has_offset = np.ones(size, dtype=bool)
        for part in each if keeps_zero else factors:
            has_offset &= part.has_offset
        has_others = np.any([part.has_others for part in each], axis=0)
        return _Dependence(np.where(depends, np.nan, 0.0), has_others, has_offset)

    def _total(self, parts: _Dependence) -> _Dependence:
        """Return the dependence of any one function of all these entries."""
        depends, has_others = np.any([parts.slopes != 0, parts.has_others], axis=1, keepdims=True)
        return _Dependence(np.where(depends, np.nan, 0.0), has_others, np.ones(1, dtype=bool))

    def _joined(self, args: list[Node]) -> _Dependence:
        """Lay the entries of some expressions end to end."""
        return _Dependence(*map(np.concatenate, zip(*map(self.of, args), strict=True)))

    def _aligned(self, node: Node, arg: Node) -> _Dependence:
        """Broadcast an argument to the node's shape."""
        return self.of(arg).take(
            np.broadcast_to(np.arange(arg.size).reshape(arg.shape), node.shape)
        )


def _holds_nan(node: Node) -> bool:
    return any(isinstance(n, cp.Constant) and np.isnan(dense(n.value)).any() for n in walk(node))


def cells_needed(clause: Clause, z: Node, features: Features) -> Mask:
    """Say which of the features that may be missing must have a value, for a placeholder x."""
    analysis = _Analysis(z, features.missing_indicators[0], all_missing=False)
    with np.errstate(all="ignore"):
        found = analysis.of_constraint(clause.constraint)
    return np.asarray(((found.slopes != 0) & found.has_others).any(axis=0))


def for_missing_cells(clause: Clause, z: Node, features: Features, row: Floats) -> Iterator[Clause]:
    """Yield what is left of a clause that was declared with NaN for a row's missing numbers."""
    if not len(cells := np.flatnonzero(features.missing_cells(row))):
        yield clause
        return
    with np.errstate(all="ignore"):
        found = _Analysis(z, cells, all_missing=True).of_constraint(clause.constraint)
    if (is_needed := ((found.slopes != 0) & found.has_others).any(axis=0)).any():
        raise InputError(needs_missing_value(clause, features, cells[is_needed]))
    kept = np.flatnonzero((found.slopes == 0).all(axis=1))
    if len(kept) == len(found.slopes) and not _holds_nan(clause.constraint):
        yield clause
    elif len(kept):
        constraint = rewrite(clause.constraint, _without_nan)
        if len(kept) < len(found.slopes):
            entries = cp.vec(constraint.expr, order="C")[kept]
            signs = atoms.CONSTRAINT_SIGNS[type(constraint)]
            constraint = entries == 0 if len(signs) == 2 else signs[0] * entries <= 0
        yield replace(clause, constraint=constraint)


def _without_nan(node: Node) -> Node:
    """Put 1 for each NaN, all of which are known to have no effect."""
    if isinstance(node, cp.Constant) and _holds_nan(node):
        return cp.Constant(np.where(np.isnan(values := dense(node.value)), 1.0, values))
    return node


def needs_missing_value(clause: Clause, features: Features, cells: Indices) -> str:
    """Explain that a clause depends on one of some cells."""
    return (
        f"{' or '.join(map(features.describe, cells))} is missing, but the meaning of {clause} "
        "depends on its value. Certify such rows under a threat that does not read it, or pass "
        "the value to go by in row_data."
    )
