"""CVXPY expressions as NumPy functions of many rows at once.

`_operation` gives the function for one atom. `evaluator` composes those, and `error_evaluator` also
carries an error bound through them, which costs several times as much. Nothing here sets a `value`
on a CVXPY object, so the functions can be shared between threads.
"""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias

import cvxpy as cp
import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.trees import Node, constant_product, dense, is_number, source_positions

# Values by the id of a variable or parameter. Each has a leading axis over rows, or of length 1.
Values: TypeAlias = Mapping[int, Floats]
Evaluator: TypeAlias = Callable[[Values], Floats]
ErrorEvaluator: TypeAlias = Callable[[Values], tuple[Floats, Floats]]


def evaluator(node: Node, *, magnitudes: bool = False) -> Evaluator:
    """Turn an expression into a function whose result has a leading axis over rows.

    With `magnitudes`, it adds up the absolute values of the terms instead, which is the scale that
    the expression's rounding error is relative to.
    """
    # The user's parameters are left only where they hide, as in a variable's bounds.
    if is_number(node) or (isinstance(node, cp.Parameter) and node.value is not None):
        value = dense(node.value).reshape((1, *node.shape))
        value = np.abs(value) if magnitudes else value
        return lambda values: value
    if magnitudes and type(node) not in atoms.ARITHMETIC | atoms.LARGEST_EIGENVALUES:
        signed = evaluator(node)
        return lambda values: np.abs(signed(values))
    if not node.args:
        return operator.itemgetter(node.id)
    args, apply, _ = _operation(node, magnitudes)
    inner = [evaluator(arg, magnitudes=magnitudes) for arg in args]
    return lambda values: apply(*[evaluate(values) for evaluate in inner])


def error_evaluator(node: Node) -> ErrorEvaluator:
    """Turn an expression into a function that gives its value, and bounds that value's error.

    This is a running error analysis. Let the arguments a and b of an atom f have errors of at most
    e and d, and let γ bound the relative rounding of f itself. The result's error is at most

        |f|(e + γ|a|)                          if f is linear, and |f| has its coefficients' sizes;
        f(|a| + e, d + γ|b|) + f(e, |b|)       if f is a product;
        γ|f(a)| + max |f(ã) − f(a)|            otherwise, over all ã within e of a.

    Near a singularity the last term is large: √(1 − Σx) turns an error of 1e-17 into 3e-9.
    """
    if not node.args:
        leaf = evaluator(node)
        return lambda values: (value := leaf(values), np.zeros(value.shape))
    kind, (args, apply, roundings) = type(node), _operation(node)
    inner = [error_evaluator(arg) for arg in args]
    relative = 0.0 if kind in atoms.UNROUNDED else gamma(roundings + EXTRA_ROUNDINGS)
    has_matrix = kind is cp.MulExpression and len(args) == 1
    absolute = _operation(node, magnitudes=True).apply if has_matrix else apply

    def evaluate(values: Values) -> tuple[Floats, Floats]:
        inputs, errors = zip(*(arg(values) for arg in inner), strict=True)
        with np.errstate(all="ignore"):
            value = apply(*inputs)
            if has_matrix or kind in atoms.SUMS:
                pairs = zip(inputs, errors, strict=True)
                error = absolute(*(e + relative * np.abs(a) if relative else e for a, e in pairs))
            elif kind in atoms.PRODUCTS:
                (a, b), (e, d) = map(np.abs, inputs), errors
                error = apply(a + e, d + relative * b) + apply(e, b)
            elif not any(e.any() for e in errors):
                error = relative * np.abs(value)
            elif kind in atoms.KNOWN:
                error = relative * np.abs(value) + _deviation(apply, inputs, errors, value)
            else:
                error = np.full(value.shape, np.nan)  # an unknown atom may magnify them at will
        if error.shape == value.shape and np.isfinite(value).all() and np.isfinite(error).all():
            return value, error
        return value, np.where(np.isfinite(value), np.nan_to_num(error, nan=np.inf), 0.0)

    return evaluate


def _deviation(
    apply: Callable[..., Floats], inputs: Sequence[Floats], errors: Sequence[Floats], value: Floats
) -> Floats:
    """Return how far a known atom's value moves while its arguments move within their errors.

    An atom that is monotone in its entries or in their sizes, or is convex or concave in one entry,
    moves most when all entries move together: up, down, away from 0 or towards it. For the others,
    such as `quad_form` and the functions of eigenvalues, those four moves are only an estimate.
    """
    ends = [
        (a + e, a - e, a + np.copysign(e, a), a - np.clip(a, -e, e)) if e.any() else (a,)
        for a, e in zip(inputs, errors, strict=True)
    ]
    # An atom of many arguments, such as a maximum, is monotone in all of them at once.
    together = zip(*(end * (4 // len(end)) for end in ends), strict=True)
    deviation = np.zeros_like(value)
    for moved in itertools.product(*ends) if len(ends) <= 2 else together:
        deviation = np.fmax(deviation, np.abs(apply(*moved) - value))
    return deviation


class _Operation(NamedTuple):
    """An atom as a function of the values of `args`, and the most roundings in one entry of it."""

    args: Sequence[Node]
    apply: Callable[..., Floats]
    roundings: int


def _operation(node: Node, magnitudes: bool = False) -> _Operation:
    if product := constant_product(node):
        vector, matrix = product[0], abs(product[1]) if magnitudes else product[1]
        return _Operation([vector], lambda rows: np.asarray(rows @ matrix), vector.size)
    terms = 0 if type(node) in atoms.ELEMENTWISE else max(arg.size for arg in node.args)
    return _Operation(node.args, _function(node, magnitudes), terms + len(node.args))


def _function(node: Node, magnitudes: bool) -> Callable[..., Floats]:
    kind = type(node)
    if magnitudes and kind is atoms.Negation:
        return lambda sizes: sizes
    if magnitudes and kind in atoms.LARGEST_EIGENVALUES:
        return lambda sizes: np.asarray(sizes.sum(axis=-1).max(axis=-1))  # Gershgorin's bound
    if kind in atoms.REARRANGING:
        return partial(_rearrange, source_positions(node))
    if kind in atoms.ELEMENTWISE:
        return lambda *args: node.numeric([_pad(arg, node.ndim) for arg in args])
    if kind in atoms.P_NORMS and node.p > 1:
        return partial(_reduce, node, partial(norm, p=float(node.p)))
    if kind in atoms.REDUCTIONS:
        return partial(_reduce, node, atoms.REDUCTIONS[kind])
    return partial(_row_by_row, node)


def _pad(values: Floats, ndim: int) -> Floats:
    """Line up the axes after the first as broadcasting would without it."""
    return values.reshape((len(values), *[1] * (ndim + 1 - values.ndim), *values.shape[1:]))


def _rearrange(positions: np.ndarray, *args: Floats) -> Floats:
    rows = max(map(len, args))
    flat = [np.broadcast_to(arg.reshape(len(arg), -1), (rows, arg[0].size)) for arg in args]
    return np.take(flat[0] if len(flat) == 1 else np.hstack(flat), positions, axis=1)


def _reduce(
    node: Node, reduce: Callable[[Floats], Floats], values: Floats, divisor: Floats | None = None
) -> Floats:
    ndim = values.ndim - 1
    axes = range(ndim) if node.axis is None or not ndim else np.atleast_1d(node.axis) % ndim
    if ndim > 1 and node.axis is not None:  # otherwise they are last already
        values = np.moveaxis(values, [axis + 1 for axis in axes], range(-len(axes), 0))
    reduced = reduce(values.reshape(len(values), node.size, -1)).reshape((-1, *node.shape))
    return reduced if divisor is None else reduced / divisor.reshape((-1, *[1] * node.ndim))


def _row_by_row(node: Node, *args: Floats) -> Floats:
    """Call the atom's own `numeric` for each row. A row outside the atom's domain gets NaN."""
    results = np.full((max(map(len, args)), *node.shape), np.nan)
    for row in range(len(results)):
        here = [np.asarray(arg[row if len(arg) > 1 else 0]) for arg in args]
        if all(np.isfinite(arg).all() for arg in here):
            with suppress(np.linalg.LinAlgError):
                results[row] = dense(node.numeric(here)).reshape(node.shape)
    return results
