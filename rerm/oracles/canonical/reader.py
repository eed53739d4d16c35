"""Reading a CVXPY expression as a `AffineForm`."""

import functools
import operator
from dataclasses import replace
from typing import final

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.unary_operators import NegExpression
from scipy import sparse

from rerm.numerics.arrays import Floats, Sparse
from rerm.oracles.canonical.affine import AffineForm, Kind, absolute
from rerm.oracles.canonical.declaration import Declaration
from rerm.oracles.canonical.evaluation import with_error
from rerm.oracles.canonical.trees import (
    REARRANGING,
    Node,
    constant_factor,
    dense,
    is_fixed,
    is_number,
    sources,
)


class Unrecognised(Exception):
    """An expression has no reading here, so its constraint is left to a solver."""


@final
class Reader:
    """Reads the expressions of one declaration."""

    def __init__(self, declaration: Declaration) -> None:
        self.features = count = declaration.features.count
        self._x_id = declaration.x.id
        zero = AffineForm.of_numbers(np.zeros(count), count)
        x, move = (
            replace(zero, matrix=self._diagonal(np.ones(count), np.arange(count), kind))
            for kind in (Kind.ROW, Kind.MOVE)
        )
        x = x if declaration.row is None else AffineForm.of_numbers(declaration.row, count)
        self._known: dict[int, tuple[Node, AffineForm]] = {}
        self._leaves = {declaration.x.id: x, declaration.z.id: x + move}

    def read(self, node: Node) -> AffineForm:
        # `z - x` is read again for each side of a bound. The node is kept, so that its id is too.
        if id(node) not in self._known:
            self._known[id(node)] = node, self._read(node)
        return self._known[id(node)][1]

    def _read(self, node: Node) -> AffineForm:
        if isinstance(node, cp.Constant):
            return AffineForm.of_numbers(dense(node.value).reshape(node.shape), self.features)
        try:
            return self._structure(node)
        except Unrecognised:
            if not is_fixed(node):
                raise
        return self._opaque(node)

    def sizes(self, node: Node, kind: Kind = Kind.SIZE) -> AffineForm:
        """Read |node| or node², where each entry of `node` is a multiple of one δ or |δ|."""
        form = self.read(node)
        rows, kinds, features, values = form.entries()
        centred = not (form.constant.any() or form.error.any() or form.has_terms().any())
        single = np.isin(kinds, (Kind.MOVE, Kind.SIZE)).all() and np.diff(rows).all()
        if not (centred and single) or (np.abs(np.log10(np.abs(values))) > 140).any():
            raise Unrecognised
        weights, columns = np.zeros(len(form)), np.zeros(len(form), dtype=np.intp)
        weights[rows], columns[rows] = np.abs(values) if kind == Kind.SIZE else values**2, features
        return replace(form, matrix=self._diagonal(weights, columns, kind), terms=())

    def _structure(self, node: Node) -> AffineForm:
        args = node.args
        if not args:
            if node.id not in self._leaves:
                raise Unrecognised
            return self._leaves[node.id]
        if isinstance(node, cp.AddExpression):
            return functools.reduce(operator.add, map(self.read, args))
        if isinstance(node, NegExpression):
            return -self.read(args[0])
        if isinstance(node, REARRANGING):
            return self._stacked(node).take(sources(node))
        if scaling := constant_factor(node):
            inner, operation, factors = scaling
            return self.read(inner).scaled(operation, factors)
        if type(node) is cp.MulExpression:
            return self._product(node)
        if isinstance(node, cp.Sum) and node.size == 1:
            return _total(self.read(args[0]), node.shape)
        if is_fixed(node):
            raise Unrecognised
        return self._curved(node)

    def _curved(self, node: Node) -> AffineForm:
        args = node.args
        if isinstance(node, cp.abs):
            return self.sizes(args[0])
        if is_square(node):
            return self.sizes(args[0], Kind.SQUARE)
        if isinstance(node, cp.norm1) and node.size == 1:
            return _total(self.sizes(args[0]), node.shape)
        if isinstance(node, cp.quad_over_lin) and node.size == 1 and is_number(args[1]):
            squares = _total(self.sizes(args[0], Kind.SQUARE), node.shape)
            if (divisor := dense(args[1].value).reshape(())) > 0:
                return squares.scaled(np.divide, divisor)
        raise Unrecognised

    def _product(self, node: Node) -> AffineForm:
        left, right = node.args
        fixed, vector = (left, right) if is_number(left) else (right, left)
        if not is_number(fixed) or vector.ndim != 1 or fixed.ndim not in (1, 2):
            raise Unrecognised
        value = fixed.value if fixed is left else fixed.value.T
        linear = sparse.csr_array(value.reshape((-1, vector.size)), dtype=float)
        return self.read(vector).mapped(linear, node.shape)

    def _stacked(self, node: Node) -> AffineForm:
        """Lay the arguments end to end."""
        forms = [self.read(arg) for arg in node.args]
        if len(forms) == 1:
            return forms[0]
        total, starts = sum(map(len, forms)), np.cumsum([0, *map(len, forms)])
        terms = tuple(
            (sparse.eye_array(total, len(form), k=-start, format="csr") @ matrix, function)
            for start, form in zip(starts, forms, strict=False)
            for matrix, function in form.terms
        )
        return AffineForm(
            (total,),
            sparse.vstack([form.matrix for form in forms], "csr"),
            np.concatenate([form.constant for form in forms]),
            np.concatenate([form.error for form in forms]),
            terms,
        )

    def _opaque(self, node: Node) -> AffineForm:
        """Read an expression with no variable as its value, with a bound on its rounding error."""
        key = self._x_id
        if type(node) is cp.abs and getattr(node.args[0], "id", None) == key:
            return AffineForm.of_function(absolute, node.shape, self.features)
        evaluate = with_error(node)
        if is_number(node):
            values, error = evaluate({})
            return AffineForm.of_numbers(values[0], self.features, error.ravel())

        def function(X: Floats) -> tuple[Floats, Floats]:
            values, error = evaluate({key: X})
            return values.reshape(len(X), -1), error.reshape(len(X), -1)

        return AffineForm.of_function(function, node.shape, self.features)

    def _diagonal(self, weights: Floats, features: np.ndarray, kind: Kind) -> Sparse:
        rows = len(weights)
        parts = weights, features + kind * self.features, np.arange(rows + 1)
        matrix = sparse.csr_array(parts, shape=(rows, len(Kind) * self.features))
        matrix.eliminate_zeros()
        return matrix


def is_square(node: Node) -> bool:
    return isinstance(node, cp.Power) and bool(node.p.value == 2)


def _total(form: AffineForm, shape: tuple[int, ...]) -> AffineForm:
    return form.mapped(sparse.csr_array(np.ones((1, len(form)))), shape)
