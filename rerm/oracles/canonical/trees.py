"""Walking and rewriting CVXPY expression trees."""

import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import cvxpy as cp
import numpy as np
from scipy import sparse

from rerm.errors import DeclarationError
from rerm.numerics.arrays import Floats, Indices, Matrix
from rerm.oracles.canonical import atoms

Node: TypeAlias = Any  # a CVXPY expression or constraint

# CVXPY numbers its objects from one unguarded counter, and two with one number get confused.
CVXPY_LOCK = threading.RLock()


@contextmanager
def cvxpy_guard(threat: object) -> Iterator[None]:
    """Hold CVXPY's lock while a threat is declared or compiled, and explain too deep a tree."""
    with CVXPY_LOCK:
        try:
            yield
        except RecursionError:
            raise DeclarationError(
                f"{threat!r} nests expressions too deeply. Combine many terms in one call, as in "
                "cp.max(cp.hstack(terms))."
            ) from None


def walk(node: Node) -> Iterator[Node]:
    """Yield each distinct node of a tree once."""
    seen, stack = set(), [node]
    while stack:
        node = stack.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            stack.extend(node.args)


def rewrite(node: Node, rule: Callable[[Node], Node]) -> Node:
    """Apply `rule` to every node from the leaves up, copying only what changes."""
    done: dict[int, Node] = {}

    def visit(old: Node) -> Node:
        if id(old) not in done:
            args = [*map(visit, old.args)]
            same = all(map(operator.is_, args, old.args))
            done[id(old)] = rule(old if same else old.copy(args))
        return done[id(old)]

    return visit(node)


def is_fixed(node: Node) -> bool:
    """Say whether a node is known once x is: it holds no variable."""
    return not node.variables()


def is_number(node: Node) -> bool:
    """Say whether a node holds neither a variable nor x."""
    return is_fixed(node) and not node.parameters()


def is_square(node: Node) -> bool:
    return type(node) in atoms.POWERS and bool(node.p.value == 2)


def dense(value: Any) -> Floats:
    return np.array(value.toarray() if sparse.issparse(value) else value, dtype=float)


class Scaling(NamedTuple):
    """The expression `operation(inner, factors)`, where the operation multiplies or divides."""

    inner: Node
    operation: np.ufunc
    factors: Floats


def constant_factor(node: Node) -> Scaling | None:
    """Match an elementwise product with a constant, or a division by one."""
    if type(node) is cp.multiply:
        for factor, inner in (node.args, node.args[::-1]):
            if is_number(factor):
                return Scaling(inner, np.multiply, dense(factor.value).reshape(factor.shape))
    if type(node) is atoms.Division and is_number(divisor := node.args[1]):
        return Scaling(node.args[0], np.divide, dense(divisor.value).reshape(divisor.shape))
    return None


def constant_product(node: Node) -> tuple[Node, Matrix] | None:
    """Match a vector times a constant matrix or vector, on either side, as `vector @ matrix`."""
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


def source_positions(node: Node) -> Indices:
    """Say where each entry of a rearranging atom comes from, in its arguments laid end to end."""
    starts = np.cumsum([0] + [arg.size for arg in node.args])
    labels = [
        np.arange(start, start + arg.size, dtype=float).reshape(arg.shape)
        for start, arg in zip(starts, node.args, strict=False)
    ]
    return dense(node.numeric(labels)).astype(np.intp).reshape(node.shape)


def reduce_leaf(value: object) -> tuple[Any, ...] | None:
    """Pickle a variable or parameter without its id, which would collide in another process."""
    if type(value) in (cp.Variable, cp.Parameter) or isinstance(value, cp.CallbackParam):
        leaf: Node = value
        kind = cp.Variable if isinstance(leaf, cp.Variable) else cp.Parameter
        known = None if kind is cp.Variable else leaf.value
        return _remake, (kind, leaf.shape, leaf.name(), leaf.attributes, known)
    return None


def _remake(kind: Any, shape: Any, name: str, attributes: dict[str, Any], value: Any) -> Any:
    leaf = kind(shape, name=name, **attributes)
    if value is not None:
        leaf.value = value
    return leaf
