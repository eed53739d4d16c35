"""CVXPY expressions as NumPy functions of many rows at once.

Nothing here sets a `value` on a CVXPY object, so the functions can be shared between threads.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.elementwise.elementwise import Elementwise
from scipy import sparse, special

from rerm.numerics.arrays import Floats, Matrix
from rerm.numerics.norms import norm
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.oracles.canonical.trees import REARRANGING, Node, dense, is_number, sources

# Values by the id of a variable or parameter. Each has a leading axis over rows, or of length 1.
Values: TypeAlias = Mapping[int, Floats]
Evaluator: TypeAlias = Callable[[Values], Floats]
ErrorEvaluator: TypeAlias = Callable[[Values], tuple[Floats, Floats]]

ENTRYWISE = (Elementwise, cp.AddExpression, NegExpression, cp.multiply, DivExpression)
_SELECTING = (NegExpression, cp.abs, cp.max, cp.min, cp.maximum, cp.minimum, cp.norm_inf)


def evaluator(node: Node, *, sizes: bool = False) -> Evaluator:
    """Turn an expression into a function whose result has a leading axis over rows.

    With `sizes`, it adds up the absolute values of the terms instead, which is the scale that the
    expression's rounding error is relative to.
    """
    # The user's parameters are left only where they hide, as in a variable's bounds.
    if is_number(node) or (isinstance(node, cp.Parameter) and node.value is not None):
        value = dense(node.value).reshape((1, *node.shape))
        value = np.abs(value) if sizes else value
        return lambda values: value
    if not node.args:
        key = node.id
        return (lambda values: np.abs(values[key])) if sizes else operator.itemgetter(key)
    if sizes and not isinstance(node, AffAtom | cp.lambda_max):
        plain = evaluator(node)
        return lambda values: np.abs(plain(values))
    if factors := _vector_and_matrix(node):
        return _fixed_product(*factors, node.shape, sizes)
    args = [evaluator(arg, sizes=sizes) for arg in node.args]
    operation = _size_operation(node) if sizes else _operation(node)
    return lambda values: operation(*[arg(values) for arg in args])


def with_error(node: Node) -> ErrorEvaluator:
    """Turn an expression into a function that gives its value, and bounds that value's error.

    This is a running error analysis. Each operation adds its own rounding to what the errors of
    its arguments can do to it, which near a singularity is much: √(1 − Σx) turns 1e-17 into 3e-9.
    """
    if not node.args:
        leaf = evaluator(node)
        return lambda values: (value := leaf(values), np.zeros_like(value))
    if factors := _vector_and_matrix(node):
        vector, matrix = factors
        inner, sizes, share = with_error(vector), abs(matrix), gamma(vector.size + EXTRA_ROUNDINGS)

        def multiply(values: Values) -> tuple[Floats, Floats]:
            value, error = inner(values)
            return value @ matrix, (error + share * np.abs(value)) @ sizes

        return multiply
    args, operation = [with_error(arg) for arg in node.args], _operation(node)
    terms = max(arg.size for arg in node.args) * (not isinstance(node, ENTRYWISE))
    is_exact = isinstance(node, (*REARRANGING, *_SELECTING))
    share = 0.0 if is_exact else gamma(terms + len(args) + EXTRA_ROUNDINGS)
    is_sum = isinstance(node, AffAtom) and not isinstance(node, DivExpression | NegExpression)

    def evaluate(values: Values) -> tuple[Floats, Floats]:
        inputs, errors = zip(*(arg(values) for arg in args), strict=True)
        with np.errstate(all="ignore"):
            value = operation(*inputs)
            if not is_sum:
                error = share * np.abs(value) + _deviation(operation, inputs, errors, value)
            elif isinstance(node, cp.multiply | cp.MulExpression | cp.kron | cp.convolve):
                (a, b), (da, db) = map(np.abs, inputs), errors
                error = np.asarray(operation(a + da, db + share * b) + operation(da, b))
            else:
                pairs = zip(inputs, errors, strict=True)
                error = np.asarray(
                    operation(*(e + share * np.abs(a) if share else e for a, e in pairs))
                )
        return value, np.where(np.isfinite(value), np.nan_to_num(error, nan=np.inf), 0.0)

    return evaluate


def _deviation(
    operation: Callable[..., Floats], inputs: Sequence[Floats], errors: Sequence[Floats], at: Floats
) -> Floats:
    """Bound how far an atom's value moves while its arguments move within their errors.

    An atom is monotone in its entries or in their sizes, or else is convex or concave in one entry,
    so it moves most when all entries move together: up, down, away from 0 or towards it.
    """
    deviation = np.zeros_like(at)
    if not any(error.any() for error in errors):
        return deviation
    ends = [
        (a + e, a - e, a + np.copysign(e, a), a - np.clip(a, -e, e)) if e.any() else (a,)
        for a, e in zip(inputs, errors, strict=True)
    ]
    # An atom of many arguments, such as a maximum, is monotone in all of them at once.
    together = zip(*(end * (4 // len(end)) for end in ends), strict=True)
    for moved in itertools.product(*ends) if len(ends) <= 2 else together:
        deviation = np.fmax(deviation, np.abs(operation(*moved) - at))
    return deviation


def _size_operation(node: Node) -> Callable[..., Floats]:
    if isinstance(node, NegExpression):
        return lambda size: size
    if isinstance(node, cp.lambda_max):
        return lambda size: np.asarray(size.sum(axis=-1).max(axis=-1))
    return _operation(node)


def _operation(node: Node) -> Callable[..., Floats]:
    if isinstance(node, REARRANGING):
        return _rearrangement(node)
    if isinstance(node, ENTRYWISE):
        return lambda *args: node.numeric([_pad(arg, node.ndim) for arg in args])
    reduce = _reduction(node)
    if reduce is not None:
        return lambda first, *rest: _reduce(node, reduce, first) / _pad_or_one(rest, node.ndim)
    return lambda *args: _row_by_row(node, args)


def _pad(values: Floats, ndim: int) -> Floats:
    """Line up the axes after the first as broadcasting would without it."""
    return values.reshape((len(values), *[1] * (ndim + 1 - values.ndim), *values.shape[1:]))


def _pad_or_one(divisors: tuple[Floats, ...], ndim: int) -> Floats | float:
    return divisors[0].reshape((-1, *[1] * ndim)) if divisors else 1.0


def _rearrangement(node: Node) -> Callable[..., Floats]:
    taken = sources(node)

    def rearrange(*args: Floats) -> Floats:
        rows = max(map(len, args))
        flat = [np.broadcast_to(arg.reshape(len(arg), -1), (rows, arg[0].size)) for arg in args]
        return np.take(flat[0] if len(flat) == 1 else np.hstack(flat), taken, axis=1)

    return rearrange


def _reduction(node: Node) -> Callable[[Floats], Floats] | None:
    if isinstance(node, cp.Pnorm) and node.p > 1:
        return functools.partial(norm, p=float(node.p))
    table: dict[type, Callable[[Floats], Any]] = {
        cp.Sum: lambda a: a.sum(axis=-1),
        cp.max: lambda a: a.max(axis=-1),
        cp.min: lambda a: a.min(axis=-1),
        cp.norm1: lambda a: norm(a, 1),
        cp.norm_inf: lambda a: norm(a, np.inf),
        cp.quad_over_lin: lambda a: np.square(a).sum(axis=-1),
        cp.log_sum_exp: lambda a: special.logsumexp(a, axis=-1),
    }
    return table.get(type(node))


def _reduce(node: Node, reduce: Callable[[Floats], Floats], values: Floats) -> Floats:
    ndim = values.ndim - 1
    axes = range(ndim) if node.axis is None or not ndim else np.atleast_1d(node.axis) % ndim
    moved = np.moveaxis(values, [axis + 1 for axis in axes], range(-len(axes), 0))
    return reduce(moved.reshape(len(values), node.size, -1)).reshape((-1, *node.shape))


def _vector_and_matrix(node: Node) -> tuple[Node, Matrix] | None:
    """Write a product of a vector and a constant matrix or vector as `vector @ matrix`."""
    if type(node) is not cp.MulExpression:
        return None
    left, right = node.args
    if right.ndim == 1 and left.ndim in (1, 2) and is_number(left):
        vector, value = right, left.value.T
    elif left.ndim == 1 and right.ndim in (1, 2) and is_number(right):
        vector, value = left, right.value
    else:
        return None
    is_sparse = sparse.issparse(value)
    return vector, sparse.csr_array(value, dtype=float, copy=True) if is_sparse else dense(value)


def _fixed_product(vector: Node, matrix: Matrix, shape: tuple[int, ...], sizes: bool) -> Evaluator:
    matrix = abs(matrix) if sizes else matrix
    inner = evaluator(vector, sizes=sizes)
    return lambda values: np.asarray(inner(values) @ matrix).reshape((-1, *shape))


def _row_by_row(node: Node, args: tuple[Floats, ...]) -> Floats:
    results = np.full((max(map(len, args)), *node.shape), np.nan)
    for row in range(len(results)):
        here = [np.asarray(arg[row if len(arg) > 1 else 0]) for arg in args]
        if all(np.isfinite(arg).all() for arg in here):
            try:
                results[row] = dense(node.numeric(here)).reshape(node.shape)
            except np.linalg.LinAlgError:
                continue  # outside the atom's domain, which NaN says too
    return results
