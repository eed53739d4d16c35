"""Telling whether two declarations describe the same set.

Two that were made the same way, as here and in a worker, must have the same `signature_of`. One
with a placeholder for x and one with numbers have different trees, and can only `agree` on a row.
"""

import hashlib
from collections.abc import Iterable
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.declaration import Declaration
from rerm.oracles.canonical.evaluation import error_evaluator
from rerm.oracles.canonical.trees import Node, is_fixed, rewrite


def signature_of(declaration: Declaration) -> bytes:
    """Digest every operation and number of a declaration, leaving out CVXPY's own numbering."""
    nodes = declaration.nodes()
    leaves = {id(leaf): at for at, leaf in enumerate(nodes) if not leaf.args}
    facts = [_describe(node, leaves) for node in nodes]
    return digest_of([declaration.whole, *declaration.integers.values(), *facts])


def digest_of(items: Iterable[Any]) -> bytes:
    """Digest nested lists and dicts of arrays, constant expressions and printable values."""
    digest = hashlib.blake2b(digest_size=16)
    for item in items:
        if isinstance(item, cp.Expression):
            item = item.value
        if sparse.issparse(item):
            entries = sparse.coo_array(item)
            item = entries.data, *entries.coords
        if isinstance(item, dict):
            item = list(item.items())
        if isinstance(item, list | tuple):
            digest.update(digest_of(item))
        else:
            digest.update(item.tobytes() if isinstance(item, np.ndarray) else repr(item).encode())
    return digest.digest()


def _describe(node: Node, leaves: dict[int, int]) -> list[Any]:
    """List what defines a node besides its arguments. `leaves` numbers the variables and x."""
    if isinstance(node, cp.Constant):
        data = node.value
    elif isinstance(node, cp.Constraint):
        data = [item for item in node.get_data() if item is not node.id]
    else:
        data = node.get_data() if node.args else [leaves[id(node)], node.attributes]
    return [type(node).__name__, node.shape, len(node.args), data]


def agree(one: Declaration, other: Declaration, row: Floats) -> bool:
    """Say whether two declarations are the same for this row, to rounding."""
    (digest, ours), (other_digest, theirs) = _sample(one, row), _sample(other, row)
    return digest == other_digest and all(map(_are_close, ours, theirs))


def arbitrary_point(declaration: Declaration, row: Floats) -> dict[int, Floats]:
    """Give every variable a value, and z one near x, so that small limits on the move tell."""
    random = np.random.default_rng(1)
    values = {declaration.x.id: row[None]}
    values[declaration.z.id] = row[None] + random.uniform(0.25, 0.75, len(row))
    for clause in declaration.clauses:
        for variable in clause.constraint.variables():
            if variable.id not in values:
                values[variable.id] = random.uniform(0.25, 0.75, (1, *variable.shape))
    return values


def _sample(declaration: Declaration, row: Floats) -> tuple[bytes, list[tuple[Floats, Floats]]]:
    """Return a digest of the nonlinear atoms, and the affine parts' values and errors at a point.

    A nonlinear atom could hide a difference, as a maximum hides its smaller entries. So each is
    replaced by a variable, and its arguments are compared as the sides of a constraint are. Two
    affine functions that differ do so at almost every point.
    """
    point, random = arbitrary_point(declaration, row), np.random.default_rng(2)
    structure: list[Any] = [declaration.whole, *declaration.integers.values()]
    values: list[tuple[Floats, Floats]] = []

    def replace_nonlinear(node: Node) -> Node:
        if isinstance(node, cp.Variable):
            structure.append(node.attributes)
        if not node.args or type(node) in atoms.ARITHMETIC or is_fixed(node):
            return node
        with np.errstate(all="ignore"):
            sides = [error_evaluator(arg)(point) for arg in node.args]
        if type(node) is atoms.Equality:
            # Python may swap the sides of an equality when one of them is an array.
            (left, one), (right, other) = ((v[0], e[0]) for v, e in sides)
            sides = [(order(left, right), one + other) for order in (np.minimum, np.maximum)]
        values.extend(sides)
        structure.append(_describe(node, {}))
        if isinstance(node, cp.Constraint):
            return node
        variable = cp.Variable(node.shape)
        point[variable.id] = random.uniform(0.25, 0.75, (1, *node.shape))
        return variable

    for clause in declaration.clauses:
        rewrite(clause.constraint, replace_nonlinear)
    return digest_of(structure), values


def _are_close(ours: tuple[Floats, Floats], theirs: tuple[Floats, Floats]) -> bool:
    (one, error), (other, other_error) = ours, theirs
    if one.shape != other.shape:
        return False
    allowed = np.minimum(2 * (error + other_error), np.finfo(float).max)
    with np.errstate(all="ignore"):
        return bool(np.isclose(one, other, rtol=1e-14, atol=allowed, equal_nan=True).all())
