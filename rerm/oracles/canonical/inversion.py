"""Moving the outer atoms of a constraint to its other side, until what is left can be read.

`norm_inf(e) <= r` becomes `e <= r` and `−e <= r`, and `2 * norm(e) + 1 <= r` becomes a bound on a
norm. What counts as readable is up to a `Reader`.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol, TypeVar

import cvxpy as cp
import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.affine import AffineForm
from rerm.oracles.canonical.affine_parser import Unrecognised
from rerm.oracles.canonical.trees import Node, constant_factor, is_fixed, is_square

_Part = TypeVar("_Part", covariant=True)


class Reader(Protocol[_Part]):
    """Turns inequalities into parts that together say the same, or raises `Unrecognised`."""

    def fixed(self, node: Node) -> AffineForm:
        """Return the form of an expression that holds no variable."""

    def plainly(self, sign: int, node: Node, limit: AffineForm) -> Iterator[_Part]:
        """Read `sign * node <= limit` as it stands."""

    def lastly(self, sign: int, node: Node, limit: AffineForm) -> Iterator[_Part]:
        """Read it when its outer atom is none that `at_most` can move, such as a norm."""


def at_most(reader: Reader[_Part], sign: int, node: Node, limit: AffineForm) -> Iterator[_Part]:
    """Decompose `sign * node <= limit`, where `limit` holds no variable."""
    try:
        parts = list(reader.plainly(sign, node, limit))
    except Unrecognised:
        parts = list(_invert_outer_atom(reader, sign, node, limit))
    yield from parts


def _invert_outer_atom(
    reader: Reader[_Part], sign: int, node: Node, limit: AffineForm
) -> Iterator[_Part]:
    kind, varying = type(node), [arg for arg in node.args if not is_fixed(arg)]
    if is_scalar := node.size == 1 and len(limit) == 1:
        limit = replace(limit, shape=())
    if kind is (cp.maximum if sign > 0 else cp.minimum):
        for arg in node.args:
            yield from at_most(reader, sign, arg, limit)
    elif len(varying) != 1:
        raise Unrecognised
    elif kind is atoms.Negation:
        yield from at_most(reader, -sign, varying[0], limit)
    elif kind is cp.AddExpression:
        for form in (reader.fixed(arg) for arg in node.args if is_fixed(arg)):
            limit = limit + (-form if sign > 0 else form)
        yield from at_most(reader, sign, varying[0], limit)
    elif (scaling := constant_factor(node)) and (scaling.factors > 0).all():
        inverse = np.divide if scaling.operation is np.multiply else np.multiply
        yield from at_most(reader, sign, varying[0], limit.scaled(inverse, scaling.factors))
    elif is_scalar and kind is (cp.max if sign > 0 else cp.min):
        yield from at_most(reader, sign, varying[0], limit)
    elif sign > 0 and (kind is cp.abs or (is_scalar and kind is cp.norm_inf) or is_square(node)):
        limit = square_root(limit) if is_square(node) else limit
        for side in [1] if varying[0].is_nonneg() else [1, -1]:
            yield from at_most(reader, side, varying[0], limit)
    else:
        yield from reader.lastly(sign, node, limit)


def square_root(form: AffineForm) -> AffineForm:
    """Take the square root. A negative entry stays negative, so that its set stays empty.

    A value v with error e has a root with error at most √(v + e) − √(v − e) + γ√v, where γ bounds
    the rounding. Near 0 that is large: 1e-17 under the root becomes 3e-9.
    """

    def root(values: Floats) -> Floats:
        return np.asarray(np.sign(values) * np.sqrt(np.abs(values)))

    def root_and_error(values: Floats, error: Floats) -> tuple[Floats, Floats]:
        roots, spread = root(values), root(values + error) - root(values - error)
        # Only a short number can have its square computed exactly.
        exact = (roots * roots == values) & (roots.astype(np.float32) == roots)
        rounding = ~exact * gamma(EXTRA_ROUNDINGS) * np.abs(roots)
        return roots, np.where(np.isinf(roots), 0.0, spread + rounding)

    if not form.varies().any():
        roots, error = root_and_error(form.constant, form.error)
        return replace(form, constant=roots, error=error)
    return AffineForm.of_function(lambda X: root_and_error(*form.at(X)), form.shape, form.features)
