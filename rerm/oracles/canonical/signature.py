"""Telling whether two declarations describe the same set.

Two that were made the same way, as here and in a worker, must have the same `signature_of`. One
with a placeholder for x and one with numbers have different trees, and only a `Fingerprint` can
compare them, row by row.
"""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any, final

import cvxpy as cp
import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.declaration import Declaration
from rerm.oracles.canonical.evaluation import ErrorEvaluator, error_evaluator
from rerm.oracles.canonical.trees import Node, is_fixed, rewrite


def signature_of(declaration: Declaration) -> bytes:
    """Digest every operation and number of a declaration, leaving out CVXPY's own numbering."""
    nodes = declaration.nodes()
    leaves = {id(leaf): at for at, leaf in enumerate(nodes) if not leaf.args}
    facts = [_describe(node, leaves) for node in nodes]
    return digest_of([*_discrete_part(declaration), *facts])


def _discrete_part(declaration: Declaration) -> list[Any]:
    return [declaration.whole, *declaration.integers.values(), *declaration.cardinalities]


def digest_of(items: Iterable[Any]) -> bytes:
    """Digest nested lists and dicts of arrays, constant expressions and printable values."""
    digest = hashlib.blake2b(digest_size=16)
    for item in items:
        if type(item) in (str, int, bool, float):  # by far the most, so they skip the slow tests
            digest.update(repr(item).encode())
            continue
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


@final
class Fingerprint:
    """A declaration as a digest of its nonlinear atoms, and a list of affine functions.

    A nonlinear atom could hide a difference, as a maximum hides its smaller entries. So each is
    replaced by a variable, and its arguments are compared as the sides of a constraint are. Two
    affine functions that differ do so at almost every point.
    """

    def __init__(self, declaration: Declaration) -> None:
        self.declaration, self._random = declaration, np.random.default_rng(2)
        self._point = arbitrary_point(declaration, np.zeros(declaration.features.count))
        self._structure = _discrete_part(declaration)
        self._arguments: list[tuple[bool, list[ErrorEvaluator]]] = []  # and if of an equality
        for clause in declaration.clauses:
            if not is_fixed(constraint := clause.constraint):
                sides = [rewrite(side, self._without_nonlinear_atom) for side in constraint.args]
                self._record(constraint, sides)
        self._digest = digest_of(self._structure)

    def agrees(self, other: "Fingerprint", row: Floats) -> bool:
        """Say whether the two declarations are the same for this row, to rounding."""
        is_close = map(_are_close, self._values(row), other._values(row))
        with np.errstate(all="ignore"):
            return self._digest == other._digest and all(is_close)

    def _record(self, node: Node, arguments: list[Node]) -> None:
        self._arguments.append((type(node) is atoms.Equality, [*map(error_evaluator, arguments)]))
        self._structure.append(_describe(node, {}))

    def _without_nonlinear_atom(self, node: Node) -> Node:
        if isinstance(node, cp.Variable) and node is not self.declaration.z:
            self._structure.append(node.attributes)
        if not node.args or type(node) in atoms.ARITHMETIC or is_fixed(node):
            return node
        self._record(node, node.args)
        variable = cp.Variable(node.shape)
        self._point[variable.id] = self._random.uniform(0.25, 0.75, (1, *node.shape))
        return variable

    def _values(self, row: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield the affine functions' values and errors, at an arbitrary point near the row."""
        x, z = self.declaration.x.id, self.declaration.z.id
        point = {**self._point, x: row[None], z: row + self._point[z]}
        for is_equality, arguments in self._arguments:
            sides = [evaluate(point) for evaluate in arguments]
            if is_equality:
                # Python may swap the sides of an equality when one of them is an array.
                (left, one), (right, other) = ((v[0], e[0]) for v, e in sides)
                sides = [(order(left, right), one + other) for order in (np.minimum, np.maximum)]
            yield from sides


def _are_close(ours: tuple[Floats, Floats], theirs: tuple[Floats, Floats]) -> bool:
    (one, error), (other, other_error) = ours, theirs
    if one.shape != other.shape:
        return False
    allowed = np.minimum(2 * (error + other_error), np.finfo(float).max)
    is_same = (one == other).all()  # as is usual, and much quicker to tell
    return bool(is_same or np.isclose(one, other, rtol=1e-14, atol=allowed, equal_nan=True).all())
