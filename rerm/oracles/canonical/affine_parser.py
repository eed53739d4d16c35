"""Turning a CVXPY expression into an `AffineForm`."""

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast, final

import cvxpy as cp
import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Indices, Sparse
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.affine import AffineForm, ColumnBlock, absolute
from rerm.oracles.canonical.declaration import Declaration
from rerm.oracles.canonical.evaluation import error_evaluator
from rerm.oracles.canonical.trees import (
    Node,
    constant_factor,
    constant_product,
    dense,
    is_fixed,
    is_number,
    is_square,
    source_positions,
)


class Unrecognised(Exception):
    """An expression has no affine form, so its constraint is left to a solver."""


@final
class AffineParser:
    """Parses the expressions of one declaration, with z written as x + δ."""

    def __init__(self, declaration: Declaration) -> None:
        self.features = count = declaration.features.count
        self._x, zero = declaration.x, AffineForm.of_numbers(np.zeros(count), count)
        x, move = (
            replace(zero, matrix=self._selection(np.ones(count), np.arange(count), block))
            for block in (ColumnBlock.X, ColumnBlock.MOVE)
        )
        x = x if declaration.row is None else AffineForm.of_numbers(declaration.row, count)
        # `z - x` is parsed again for each side of a bound. Each node is kept, so that its id is.
        self._parsed = {id(self._x): (self._x, x), id(declaration.z): (declaration.z, x + move)}

    def parse(self, node: Node) -> AffineForm:
        """Return the form of an expression, or raise `Unrecognised`."""
        if id(node) not in self._parsed:
            try:
                form = self._parse_atom(node)
            except Unrecognised:
                if not is_fixed(node):
                    raise
                form = self._function_of_x(node)
            self._parsed[id(node)] = node, form
        return self._parsed[id(node)][1]

    def parse_abs(self, node: Node, block: ColumnBlock = ColumnBlock.ABS) -> AffineForm:
        """Parse |node| or node², where each entry of `node` is a multiple of one δⱼ or |δⱼ|."""
        form = self.parse(node)
        rows, blocks, features, values = form.entries()
        centred = not (form.constant.any() or form.error.any() or form.has_terms().any())
        single = np.isin(blocks, (ColumnBlock.MOVE, ColumnBlock.ABS)).all() and np.diff(rows).all()
        # The square of a more extreme coefficient could overflow or underflow.
        if not (centred and single) or (np.abs(np.log10(np.abs(values))) > 140).any():
            raise Unrecognised
        weights, columns = np.zeros(len(form)), np.zeros(len(form), dtype=np.intp)
        weights[rows] = np.abs(values) if block == ColumnBlock.ABS else values**2
        columns[rows] = features
        return replace(form, matrix=self._selection(weights, columns, block), terms=())

    def _parse_atom(self, node: Node) -> AffineForm:
        kind, args = type(node), node.args
        if isinstance(node, cp.Constant):
            return AffineForm.of_numbers(dense(node.value).reshape(node.shape), self.features)
        if scaling := constant_factor(node):
            return self.parse(scaling.inner).scaled(scaling.operation, scaling.factors)
        if (form := linear_atom(node, self.parse, AffineForm.joined)) is not None:
            return cast(AffineForm, form)
        if is_fixed(node):
            raise Unrecognised
        if kind is cp.abs:
            return self.parse_abs(args[0])
        if is_square(node):
            return self.parse_abs(args[0], ColumnBlock.SQUARE)
        if kind is cp.norm1 and node.size == 1:
            return self.parse_abs(args[0]).total(node.shape)
        if kind is cp.quad_over_lin and node.size == 1 and is_number(args[1]):
            squares = self.parse_abs(args[0], ColumnBlock.SQUARE).total(node.shape)
            if (divisor := dense(args[1].value).reshape(())) > 0:
                return squares.scaled(np.divide, divisor)
        raise Unrecognised

    def _function_of_x(self, node: Node) -> AffineForm:
        """Take an expression with no variable as its value, with a bound on its rounding error."""
        if type(node) is cp.abs and node.args[0] is self._x:
            return AffineForm.of_function(absolute, node.shape, self.features)
        evaluate, key = error_evaluator(node), self._x.id
        if is_number(node):
            values, error = evaluate({})
            return AffineForm.of_numbers(values[0], self.features, error.ravel())

        def function(X: Floats) -> tuple[Floats, Floats]:
            values, error = evaluate({key: X})
            return values.reshape(len(X), -1), error.reshape(len(X), -1)

        return AffineForm.of_function(function, node.shape, self.features)

    def _selection(self, weights: Floats, features: Indices, block: ColumnBlock) -> Sparse:
        """Return the matrix whose row i has `weights[i]` at column `features[i]` of a block."""
        parts = weights, features + block * self.features, np.arange(len(weights) + 1)
        matrix = sparse.csr_array(parts, shape=(len(weights), len(ColumnBlock) * self.features))
        matrix.eliminate_zeros()
        return matrix


def linear_atom(
    node: Node, parse: Callable[[Node], Any], joined: Callable[[list[Any]], Any]
) -> Any:
    """Read a sum, a negation, a rearrangement or a product with a constant matrix; else None.

    `parse` reads an argument as an `AffineForm`, or as any array with the same linear operations.
    """
    kind, args, found = type(node), node.args, None
    if kind is cp.AddExpression:
        found = functools.reduce(operator.add, map(parse, args))
    elif kind is atoms.Negation:
        found = -parse(args[0])
    elif kind in atoms.REARRANGING:
        found = joined([parse(arg) for arg in args]).take(source_positions(node))
    elif product := constant_product(node):
        vector, matrix = product
        found = parse(vector).mapped(
            sparse.csr_array(matrix.T.reshape((-1, vector.size))), node.shape
        )
    elif kind is cp.Sum and node.size == 1:
        found = parse(args[0]).total(node.shape)
    return found
