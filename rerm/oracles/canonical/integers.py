"""Splitting a declaration into its convex relaxation and a record of what must be whole."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, final

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.index import index, special_index

from rerm.errors import DeclarationError
from rerm.numerics.arrays import Mask
from rerm.oracles.canonical.trees import Node, rewrite, sources


@final
class Relaxer:
    """Rewrites the constraints of one declaration.

    Attributes
    ----------
    whole : the features that must be whole
    integers : the entries that must be whole, by the id of each relaxed auxiliary variable
    """

    def __init__(self, z: Node, constraints: Sequence[Node]) -> None:
        self._z = z
        self._uses = Counter(v.id for constraint in constraints for v in constraint.variables())
        self._twins: dict[int, Node] = {}
        self._limits: list[Node] = []
        self.whole: Mask = np.zeros(z.size, dtype=bool)
        self.integers: dict[int, Mask] = {}

    def relax(self, constraint: Node) -> list[Node]:
        """Return constraints on real variables that say the same, given the record."""
        if self._absorb(constraint):
            return []
        parts = _choices(constraint) if isinstance(constraint, cp.FiniteSet) else [constraint]
        relaxed = [rewrite(part, self._twin) for part in parts]
        limits, self._limits = self._limits, []
        return relaxed + limits

    def _absorb(self, constraint: Node) -> bool:
        """Read `z[features] == k`, for an integer k with no other use, as `Integer(features)`."""
        if type(constraint) is not cp.constraints.Equality:
            return False
        for side, k in (constraint.args, constraint.args[::-1]):
            sliced = isinstance(side, index | special_index) and side.args[0] is self._z
            if (sliced or side is self._z) and side.shape == k.shape and self._is_free_integer(k):
                self.whole[sources(side) if sliced else slice(None)] = True
                return True
        return False

    def _is_free_integer(self, node: Node) -> bool:
        if not isinstance(node, cp.Variable) or self._uses[node.id] != 1:
            return False
        return node.attributes["integer"] is True and not _other_attributes(node, ("integer",))

    def _twin(self, node: Node) -> Node:
        if not isinstance(node, cp.Variable):
            return node
        if node.id not in self._twins:
            boolean, integer = _entries(node, "boolean"), _entries(node, "integer")
            discrete = (boolean | integer).any()
            self._twins[node.id] = self._relaxed(node, boolean, integer) if discrete else node
        return self._twins[node.id]

    def _relaxed(self, variable: Node, boolean: Mask, integer: Mask) -> Node:
        # The user's constraints may be convex only because a boolean is known to be nonnegative.
        attributes = _other_attributes(variable, ("boolean", "integer"))
        attributes = attributes or {"nonneg": bool(boolean.all())}
        twin = cp.Variable(variable.shape, name=variable.name(), **attributes)
        self.integers[twin.id] = boolean | integer
        if boolean.any():
            entries = cp.vec(twin, order="C")[np.flatnonzero(boolean)]
            self._limits += [entries >= 0, entries <= 1]
        return twin


def _other_attributes(variable: Node, besides: tuple[str, ...]) -> dict[str, object]:
    return {
        name: value
        for name, value in variable.attributes.items()
        if name not in besides and value is not False and value is not None
    }


def _entries(variable: Node, attribute: str) -> Mask:
    """Say which entries of a variable are "boolean", or "integer"."""
    positions = variable.attributes[attribute]
    chosen = np.full(variable.size, positions is True)
    if not isinstance(positions, bool) and len(positions):
        try:
            chosen[_flat_positions(variable.shape, attribute, positions)] = True
        except (TypeError, ValueError) as error:
            raise DeclarationError(
                f"The discrete entries of {variable.name()} cannot be read: {error}. Give True, or "
                "one sequence of positions for each axis."
            ) from error
    return chosen.reshape(variable.shape)


def _flat_positions(shape: tuple[int, ...], attribute: str, positions: Any) -> Any:
    """Ask CVXPY which entries a solver would get as discrete, since its versions differ.

    1.9 reads a list as one sequence for each axis, and 1.10 as the coordinates of each entry. A
    list that 1.10 refuses keeps the older meaning.
    """
    try:
        alone = cp.vec(cp.Variable(shape, **{attribute: positions}), order="C")
        labelled = cp.Problem(cp.Minimize(np.arange(alone.size) @ alone), [cp.sum(alone) <= 1])
        data = labelled.get_problem_data(cp.HIGHS)[0]
    except ValueError:
        return np.ravel_multi_index(positions, shape or (1,))
    return data["c"][data[cp.settings.BOOL_IDX] + data[cp.settings.INT_IDX]].astype(int)


def _choices(constraint: Node) -> list[Node]:
    """Write `FiniteSet`, which convex solvers drop, as a choice of one value for each entry."""
    expression, values = constraint.args
    chosen = cp.Variable((expression.size, values.size), boolean=True)
    return [cp.vec(expression, order="F") == chosen @ values, cp.sum(chosen, axis=1) == 1]
