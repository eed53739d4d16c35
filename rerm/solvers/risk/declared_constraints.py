"""Reading the user's `constraints(w, b)`: bounds on single weights, and cones for all the rest."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from rerm.data.column_index import ColumnIndex
from rerm.data.features import Features
from rerm.errors import DeclarationError, InputError
from rerm.numerics.arrays import Floats
from rerm.numerics.intervals import Interval
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.box import RoundedLimits
from rerm.oracles.canonical.conic_form import compile_conic
from rerm.oracles.canonical.recognition import structure_of
from rerm.oracles.canonical.trees import Node, rewrite
from rerm.proofs.duality import ConicSystem
from rerm.sets.base import ConstraintSet

_UNDERFLOW = 1e-290  # rounding a bound of 0 gives less than this
_REMEDY = "It must return a list of CVXPY constraints on w and b, such as [w[0] >= 0]."


class DeclaredConstraints(NamedTuple):
    """Constraints on v = (θ, auxiliaries), where θ = [coef | intercept] is flattened by rows.

    θ is within `bounds`, which have its shape, and `sides` − A v is in the `system`'s cones. A
    bound such as 1/3 is rounded outwards there, and inwards in `inner_bounds`.
    """

    bounds: Interval
    inner_bounds: Interval
    system: ConicSystem
    sides: Interval


def read_constraints(
    function: Callable[[Any, Any], Any], features: Features, outputs: int
) -> DeclaredConstraints:
    """Call the user's function, and compile it as a perturbation set around θ = 0 would be."""
    shape = outputs, features.count + 1
    w, b = _Weights.of(features, outputs), cp.Variable(() if outputs == 1 else outputs, name="b")
    constraints = _constraints_from(function, w, b)

    def on_theta(z: Node, x: Any) -> list[Node]:
        entries = np.arange(z.size).reshape(shape)
        weights, intercepts = z[entries[:, :-1].ravel()], z[entries[:, -1]]
        stand_ins = {
            id(w): weights if outputs == 1 else cp.reshape(weights, w.shape, order="C"),
            id(b): z[-1] if outputs == 1 else intercepts,
        }
        written = [rewrite(c, lambda node: stand_ins.get(id(node), node)) for c in constraints]
        return [*written, z <= np.inf]

    origin = np.zeros((1, shape[0] * shape[1]))
    try:
        structure = structure_of(ConstraintSet(on_theta), Features(origin.size, None), origin[0])
        form = compile_conic(structure.declaration, structure.other_clauses)
    except InputError as error:
        cause = str(error).replace(repr(ConstraintSet(on_theta)), "constraints(w, b)")
        raise DeclarationError(f"{cause} (Here z holds the weights, and then b.)") from error
    outer, inner = (_bounds_of(own, shape) for own in (structure.box.outer, structure.box.inner))
    system = ConicSystem(sparse.csr_array(form.system.A), form.system.cones)
    return DeclaredConstraints(outer, _usable(inner, outer), system, form.right_side(origin)[0])


def _bounds_of(limits: RoundedLimits, shape: tuple[int, int]) -> Interval:
    origin = np.zeros((1, shape[0] * shape[1]))
    down, up = (limits.move_limits(origin, way).reshape(shape) for way in limits.directions)
    return Interval(0.0 - down, up)


def _usable(inner: Interval, outer: Interval) -> Interval:
    """Return `inner`, but keep a bound of 0 exact, and an equality that no float meets."""
    is_empty = inner.lower > inner.upper
    lower = np.where(is_empty | (abs(outer.lower) < _UNDERFLOW), outer.lower, inner.lower)
    upper = np.where(is_empty | (abs(outer.upper) < _UNDERFLOW), outer.upper, inner.upper)
    return Interval(lower, upper)


class _Weights(cp.Variable):  # type: ignore[misc]
    """The w that the user's function gets. Its last axis takes the features' names."""

    index: ColumnIndex | None = None

    @classmethod
    def of(cls, features: Features, outputs: int) -> "_Weights":
        w = cls(features.count if outputs == 1 else (outputs, features.count), name="w")
        w.index = ColumnIndex.of(Features(features.count, features.names))
        return w

    def __getitem__(self, key: Any) -> Node:
        if self.index is not None and self.ndim == 1:
            key = self.index.select(key)[0]
        elif self.index is not None and isinstance(key, tuple) and len(key) == 2:
            key = key[0], self.index.select(key[1])[0]
        return super().__getitem__(key)


def _constraints_from(function: Callable[[Any, Any], Any], w: Node, b: Node) -> list[Node]:
    try:
        returned = function(w, b)
    except Exception as error:
        raise DeclarationError(
            f"constraints(w, b) raised {type(error).__name__}: {error}. w has shape {w.shape}, and "
            f"b has shape {b.shape}."
        ) from error
    is_list = isinstance(returned, Iterable) and not isinstance(returned, cp.Expression | str)
    constraints = list(returned) if is_list else [returned]
    for position, constraint in enumerate(constraints):
        if not isinstance(constraint, cp.Constraint):
            raise DeclarationError(f"constraints(w, b) returned {constraint!r:.80}. {_REMEDY}")
        if not _is_convex(constraint):
            raise DeclarationError(
                f"Constraint {position} of constraints(w, b), `{constraint}`, is not convex by "
                "CVXPY's rules (DCP). Write it as convex <= concave or affine == affine, with no "
                "whole numbers. For those, put rerm.robust_margins in a problem of your own."
            )
        if _is_false_for_every_model(constraint):
            raise DeclarationError(
                f"Constraint {position} of constraints(w, b), `{constraint}`, has an entry that "
                "is false whatever w and b are."
            )
    return constraints


def _is_false_for_every_model(constraint: Node) -> bool:
    """Say whether some entry fails by the same amount at 0 and at a distant random point.

    That is one such as `0 * w[0] >= 1`, which holds no variable and is dropped in compiling.
    """
    if type(constraint) not in atoms.CONSTRAINT_SIGNS or not constraint.expr.is_affine():
        return False
    if any(parameter.value is None for parameter in constraint.parameters()):
        return False
    random = np.random.default_rng(0)

    def at(size: float) -> Floats:
        def rule(node: Node) -> Node:
            is_variable = isinstance(node, cp.Variable)
            return cp.Constant(size * random.random(node.shape)) if is_variable else node

        return np.asarray(rewrite(constraint.expr, rule).value)

    with np.errstate(all="ignore"):
        zero, large = at(0.0), at(1e100)
    signs = atoms.CONSTRAINT_SIGNS[type(constraint)]
    return any(((sign * zero > 0) & (zero == large)).any() for sign in signs)


def _is_convex(constraint: Node) -> bool:
    is_discrete = isinstance(constraint, cp.FiniteSet) or any(
        variable.attributes["integer"] or variable.attributes["boolean"]
        for variable in constraint.variables()
    )
    return bool(constraint.is_dcp()) and not is_discrete
