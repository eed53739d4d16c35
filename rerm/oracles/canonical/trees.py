"""Walking and rewriting CVXPY expression trees."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.diag import diag_mat
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.affine.wraps import Wrap
from scipy import sparse

from rerm.errors import DeclarationError
from rerm.numerics.arrays import Floats, Indices

Node: TypeAlias = Any  # a CVXPY expression or constraint

# CVXPY numbers its objects from one unguarded counter, and two with one number get confused.
CVXPY_LOCK = threading.RLock()

# Atoms that only rearrange the entries of their arguments.
REARRANGING = (
    *(index, special_index, Promote, Hstack, Vstack, Concatenate, Wrap, diag_mat),
    *(cp.reshape, cp.transpose, cp.broadcast_to, cp.upper_tri, cp.conj, cp.real),
)


@contextmanager
def reading_trees(threat: object) -> Iterator[None]:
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
            args = [visit(arg) for arg in old.args]
            same = all(new is arg for new, arg in zip(args, old.args, strict=True))
            done[id(old)] = rule(old if same else old.copy(args))
        return done[id(old)]

    return visit(node)


def is_fixed(node: Node) -> bool:
    """Say whether a node is known once x is: it holds no variable."""
    return not node.variables()


def is_number(node: Node) -> bool:
    return is_fixed(node) and not node.parameters()


def dense(value: Any) -> Floats:
    return np.array(value.toarray() if sparse.issparse(value) else value, dtype=float)


def constant_factor(node: Node) -> tuple[Node, np.ufunc, Floats] | None:
    """Split an elementwise product or quotient into its inner part, operation and constant."""
    if isinstance(node, cp.multiply):
        for factor, inner in (node.args, node.args[::-1]):
            if is_number(factor):
                return inner, np.multiply, dense(factor.value).reshape(factor.shape)
    if isinstance(node, DivExpression) and is_number(divisor := node.args[1]):
        return node.args[0], np.divide, dense(divisor.value).reshape(divisor.shape)
    return None


def renewed(variable: Node) -> Node:
    """Return another variable with the same name, shape and attributes."""
    return cp.Variable(variable.shape, name=variable.name(), **variable.attributes)


def sources(node: Node) -> Indices:
    """For a rearranging atom, where each entry comes from in its arguments laid end to end."""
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
