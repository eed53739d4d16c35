"""Splitting a declaration into its continuous relaxation and a record of what must be whole."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, final

import cvxpy as cp
import numpy as np

from rerm.errors import DeclarationError
from rerm.numerics.arrays import Mask
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.trees import Node, rewrite, source_positions


@final
class ContinuousRelaxation:
    """Replaces the integer and boolean variables of one declaration by continuous ones.

    Attributes
    ----------
    whole, integers
        The features that must be whole, and the entries of each new variable, by its id, that must.
    """

    def __init__(self, z: Node, constraints: Sequence[Node], infers_whole: bool) -> None:
        self._z, self._infers_whole = z, infers_whole
        self._uses = Counter(v.id for constraint in constraints for v in constraint.variables())
        self._replacements: dict[int, Node] = {}
        self._new_bounds: list[Node] = []
        self.whole: Mask = np.zeros(z.size, dtype=bool)
        self.integers: dict[int, Mask] = {}

    def relax(self, constraint: Node) -> list[Node]:
        """Return constraints on real variables that say the same, given `whole` and `integers`."""
        if self._infers_whole and self._record_whole_features(constraint):
            return []
        parts = _as_one_hot(constraint) if type(constraint) is cp.FiniteSet else [constraint]
        relaxed = [rewrite(part, self._continuous) for part in parts]
        bounds, self._new_bounds = self._new_bounds, []
        return relaxed + bounds

    def _record_whole_features(self, constraint: Node) -> bool:
        """Read `z[features] == k`, for an integer k with no other use, as `Integer(features)`."""
        if type(constraint) is not atoms.Equality:
            return False
        for side, k in (constraint.args, constraint.args[::-1]):
            sliced = type(side) in atoms.INDEXING and side.args[0] is self._z
            if (sliced or side is self._z) and side.shape == k.shape and self._is_free_integer(k):
                self.whole[source_positions(side) if sliced else slice(None)] = True
                return True
        return False

    def _is_free_integer(self, node: Node) -> bool:
        if not isinstance(node, cp.Variable) or self._uses[node.id] != 1:
            return False
        return node.attributes["integer"] is True and not _other_attributes(node, ("integer",))

    def _continuous(self, node: Node) -> Node:
        if not isinstance(node, cp.Variable):
            return node
        if node.id not in self._replacements:
            boolean, integer = (
                _discrete_entries(node, "boolean"),
                _discrete_entries(node, "integer"),
            )
            discrete = (boolean | integer).any()
            self._replacements[node.id] = (
                self._relaxed(node, boolean, integer) if discrete else node
            )
        return self._replacements[node.id]

    def _relaxed(self, variable: Node, boolean: Mask, integer: Mask) -> Node:
        # The user's constraints may be convex only because a boolean is known to be nonnegative.
        attributes = _other_attributes(variable, ("boolean", "integer"))
        attributes = attributes or {"nonneg": bool(boolean.all())}
        continuous = cp.Variable(variable.shape, name=variable.name(), **attributes)
        self.integers[continuous.id] = boolean | integer
        if boolean.any():
            entries = cp.vec(continuous, order="C")[np.flatnonzero(boolean)]
            self._new_bounds += [entries >= 0, entries <= 1]
        return continuous


def _other_attributes(variable: Node, besides: tuple[str, ...]) -> dict[str, object]:
    return {
        name: value
        for name, value in variable.attributes.items()
        if name not in besides and value is not False and value is not None
    }


def _discrete_entries(variable: Node, attribute: str) -> Mask:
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


def _as_one_hot(constraint: Node) -> list[Node]:
    """Write `FiniteSet`, which convex solvers drop, as a choice of one value for each entry."""
    expression, values = constraint.args
    chosen = cp.Variable((expression.size, values.size), boolean=True)
    return [cp.vec(expression, order="F") == chosen @ values, cp.sum(chosen, axis=1) == 1]
