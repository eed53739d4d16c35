"""Turning CVXPY constraints into `Sums` that must be at most 0, or equal to 0."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import cast, final

import cvxpy as cp
import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Indices, Mask
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.affine import AffineForm
from rerm.oracles.canonical.affine_parser import AffineParser, Unrecognised, linear_atom
from rerm.oracles.canonical.declaration import Declaration
from rerm.oracles.canonical.inversion import at_most
from rerm.oracles.canonical.separable.coefficients import Coefficients
from rerm.oracles.canonical.separable.elementwise import divergence, even_atom, positive_part
from rerm.oracles.canonical.separable.sums import Sums, TermList
from rerm.oracles.canonical.trees import (
    Node,
    dense,
    is_fixed,
    is_number,
    is_square,
)
from rerm.proofs.separable.form import ABS, HUBER, KL, REVERSE_KL, SQUARE


@final
class SumParser:
    """Parses the expressions of one declaration, with z written as x + δ.

    The variables are numbered: δ first, and then the entries of each auxiliary one.

    Attributes
    ----------
    positions
        The numbers of each of the user's variables, by its id.
    whole
        Which variables are whole numbers, in runs.
    implied
        The sums, at most 0, that define the variables which the parser has brought in itself.
    """

    def __init__(self, declaration: Declaration, auxiliaries: list[Node]) -> None:
        self._affine, self._features = AffineParser(declaration), declaration.features.count
        self.whole: list[Mask] = []
        self.implied: list[Sums] = []
        self.positions: dict[int, Indices] = {}
        x = self._affine.parse(declaration.z).fixed_part()
        self._variables = {declaration.z.id: Sums(x, self._new(declaration.whole).terms)}
        for variable in auxiliaries:
            whole = declaration.integers.get(variable.id, np.zeros(variable.shape, dtype=bool))
            self._variables[variable.id] = sums = self._new(whole)
            self.positions[variable.id] = sums.terms.variables
        self._parsed: dict[int, tuple[Node, Sums]] = {}

    def define(self, definitions: Mapping[int, Sums]) -> None:
        """From now on, read each of these variables as the array that it is equal to."""
        self._variables |= definitions
        self._parsed.clear()

    def constraint(self, constraint: Node) -> Iterator[tuple[Sums, bool]]:
        """Yield arrays that together say the same, and whether each is an equality."""
        if (signs := atoms.CONSTRAINT_SIGNS.get(type(constraint))) is None:
            raise Unrecognised
        if len(signs) == 2:
            yield self.parse(constraint.expr), True
        else:
            zero = self._number(0.0)
            yield from ((sums, False) for sums in at_most(self, signs[0], constraint.expr, zero))

    def fixed(self, node: Node) -> AffineForm:
        return self._affine.parse(node)

    def plainly(self, sign: int, node: Node, limit: AffineForm) -> Iterator[Sums]:
        if type(node) in (cp.max, cp.norm_inf) or not self._is_worth_parsing(node):
            raise Unrecognised
        sums = self.parse(node)
        yield (sums if sign > 0 else -sums) + Sums.of_fixed(-limit)

    def lastly(self, sign: int, node: Node, limit: AffineForm) -> Iterator[Sums]:
        numbers, product = Coefficients.of_form(limit), _fixed_factor(node)
        if node.size != 1 or len(limit) != 1:
            raise Unrecognised
        if sign > 0 and _is_euclidean(node):
            square = numbers * abs(numbers)
            if np.isinf(square.value[0]) and np.isfinite(numbers.value[0]):
                raise Unrecognised
            squared = square.as_form((), self._features)
            yield even_atom(SQUARE, self.parse(node.args[0])).total(()) + Sums.of_fixed(-squared)
        elif product and _is_scaling(*product) and not numbers.is_exactly(0)[0]:
            inner, operation, factor = product
            apply = operator.truediv if operation is np.multiply else operator.mul
            moved = apply(numbers, Coefficients.of_form(self.fixed(factor)))
            yield from at_most(self, sign, inner, moved.as_form((), self._features))
        else:
            raise Unrecognised

    def parse(self, node: Node) -> Sums:
        """Return an expression as sums of terms, or raise `Unrecognised`."""
        if id(node) not in self._parsed:  # each node is kept, so that its id is
            sums = Sums.of_fixed(self.fixed(node)) if is_fixed(node) else self._parse_linear(node)
            self._parsed[id(node)] = node, sums
        return self._parsed[id(node)][1]

    def _is_worth_parsing(self, node: Node) -> bool:
        """A maximum that is alone in its constraint is inverted, which takes no new variables."""
        varying = [arg for arg in node.args if not is_fixed(arg)]
        if len(varying) == 1 and type(node) in atoms.ARITHMETIC and node.size == 1:
            (inner,) = varying
            return type(inner) not in (cp.max, cp.norm_inf) and self._is_worth_parsing(inner)
        return True

    def _parse_linear(self, node: Node) -> Sums:
        kind = type(node)
        if isinstance(node, cp.Variable):
            return self._variables[node.id]
        if scaling := _fixed_factor(node):
            scaled = self.parse(scaling[0]).scaled(scaling[1], self.fixed(scaling[2]))
            return scaled.total(node.shape) if kind is cp.MulExpression else scaled
        if (sums := linear_atom(node, self.parse, Sums.joined)) is not None:
            return cast(Sums, sums)
        if kind in (cp.Sum, cp.cumsum, cp.MulExpression):
            return self._parse_by_unit_vectors(node)
        return self._parse_nonlinear(node)

    def _parse_by_unit_vectors(self, node: Node) -> Sums:
        """Read a small linear map of one argument, such as a sum along an axis, from its values."""
        varying = [arg for arg in node.args if not is_number(arg)]
        if len(varying) != 1 or varying[0].size > 512:
            raise Unrecognised
        units = np.eye(varying[0].size).reshape(-1, *varying[0].shape)
        arguments = ([u if arg is varying[0] else arg.value for arg in node.args] for u in units)
        columns = [dense(node.numeric(values)).ravel() for values in arguments]
        return self.parse(varying[0]).mapped(sparse.csr_array(np.transpose(columns)), node.shape)

    def _parse_nonlinear(self, node: Node) -> Sums:
        kind, args = type(node), node.args
        if kind is cp.abs:
            return self._sizes(args[0])
        if is_square(node) and _is_euclidean(args[0]):
            return even_atom(SQUARE, self.parse(args[0].args[0])).total(node.shape)
        if is_square(node):
            return even_atom(SQUARE, self.parse(args[0]))
        if kind is atoms.Huber and is_number(node.M):
            return even_atom(HUBER, self.parse(args[0]), float(node.M.value))
        if kind in (cp.maximum, cp.minimum) and sorted(map(is_fixed, args)) == [False, True]:
            moving, floor = map(self.parse, sorted(args, key=is_fixed))
            if kind is cp.maximum:
                return floor + positive_part(moving + -floor)
            return floor + -positive_part(floor + -moving)
        if kind in (cp.kl_div, cp.rel_entr, cp.entr, cp.log):
            return self._parse_entropy(node)
        if node.size == 1 and kind is cp.norm1:
            return self._sizes(args[0]).total(node.shape)
        if node.size == 1 and kind is cp.quad_over_lin and is_fixed(args[1]):
            squares = even_atom(SQUARE, self.parse(args[0])).total(node.shape)
            return squares.scaled(np.divide, replace(self.fixed(args[1]), shape=()))
        if node.size == 1 and kind is cp.norm_inf:
            return self._sum_largest(self._sizes(args[0]), 1.0, node.shape)
        if node.size == 1 and kind in (cp.sum_largest, cp.max) and args[0].is_nonneg():
            count = float(node.k) if kind is cp.sum_largest else 1.0
            return self._sum_largest(self.parse(args[0]), count, node.shape)
        raise Unrecognised

    def _sizes(self, node: Node) -> Sums:
        return self.parse(node) if node.is_nonneg() else even_atom(ABS, self.parse(node))

    def _parse_entropy(self, node: Node) -> Sums:
        """Write each in terms of  kl_div(a, b) = rel_entr(a, b) − a + b.

        entr(a) is −rel_entr(a, 1), and log(b) is −rel_entr(1, b).
        """
        kind, one = type(node), Sums.of_fixed(self._number(1.0))
        given = [self.parse(arg) for arg in node.args]
        a, b = {cp.entr: [*given, one], cp.log: [one, *given]}.get(kind, given)
        if len(a.terms) and len(b.terms):
            raise Unrecognised
        found = divergence(KL, a, b.fixed) if len(a.terms) else divergence(REVERSE_KL, b, a.fixed)
        found = found if kind is cp.kl_div else found + (a + -b)
        return -found if kind in (cp.entr, cp.log) else found

    def _sum_largest(self, values: Sums, count: float, shape: tuple[int, ...]) -> Sums:
        """Return  count · τ + Σ pᵢ,  with τ >= 0, pᵢ >= 0 and values ≤ τ + p, for values >= 0.

        Its least value is the sum of the largest entries, and convexity lets it stand for that.
        """
        if count >= len(values):
            return values.total(shape)
        level = self._new(np.zeros((), dtype=bool))
        excess = self._new(np.zeros(values.fixed.shape, dtype=bool))
        self.implied += [-level, -excess, values + -level + -excess]
        # As `pos` terms, they are refused on a row that weighs them negatively.
        total = positive_part(level).scaled(np.multiply, self._number(count))
        return (total + positive_part(excess).total(())).total(shape)

    def _new(self, whole: Mask) -> Sums:
        entries = np.arange(whole.size)
        terms = TermList.of(entries, sum(map(len, self.whole)) + entries)
        self.whole.append(whole.ravel())
        return Sums.of_terms(terms, whole.shape, self._features)

    def _number(self, value: float) -> AffineForm:
        return AffineForm.of_numbers(np.array(value), self._features)


def _is_euclidean(node: Node) -> bool:
    return type(node) in atoms.P_NORMS and node.p == 2 and node.size == 1


def _is_scaling(inner: Node, _: np.ufunc, factor: Node) -> bool:
    """Say whether a product is one number times a nonnegative one, and not an inner product."""
    return bool(inner.size == factor.size == 1 and factor.is_nonneg())


def _fixed_factor(node: Node) -> tuple[Node, np.ufunc, Node] | None:
    """Match an elementwise or inner product, or a quotient, whose factor has no variable."""
    kind, args = type(node), node.args
    if kind is cp.multiply or (kind is cp.MulExpression and args[0].ndim == args[1].ndim == 1):
        inner, factor = sorted(args, key=is_fixed)
        return (inner, np.multiply, factor) if is_fixed(factor) else None
    return (args[0], np.divide, args[1]) if kind is atoms.Division and is_fixed(args[1]) else None
