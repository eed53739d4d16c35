"""Turning what a threat's functions return into convex constraints on z."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, final

import cvxpy as cp
import numpy as np

from rerm.data.features import Features
from rerm.errors import DeclarationError, InputError, OutsideSetError
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.clauses import Clause as Clause
from rerm.oracles.canonical.clauses import clauses_of
from rerm.oracles.canonical.exact import make_exact, require_supported
from rerm.oracles.canonical.missing import for_missing_cells
from rerm.oracles.canonical.placeholder import NeedsNumericRow, Placeholder
from rerm.oracles.canonical.relaxation import ContinuousRelaxation
from rerm.oracles.canonical.trees import Node, constant_factor, dense, is_fixed, rewrite, walk
from rerm.sets.base import DeclaredSet, PerturbationSet, parts_of
from rerm.sets.encoding import HiddenFeatures
from rerm.sets.standard import Ball


class NotConvex(DeclarationError):
    """A constraint breaks CVXPY's rules for convexity."""


class Cardinality(NamedTuple):
    """At most `most` of the sorted `features` differ from x, where 1 <= most < len(features).

    The `levels` among them count only when they rise, so that a switch of level counts once.
    """

    features: Indices
    most: int
    levels: Mask


@final
@dataclass(frozen=True)
class Declaration:
    """A threat's constraints on z. They hold x as a parameter, unless `row` was written in.

    The clauses are convex. The set is the part of theirs on which the `whole` features, and the
    `integers` among the entries of each auxiliary variable, are whole numbers, and which keeps to
    the `cardinalities`.

    If it `assumes_signs`, some clause is convex only for rows whose weights are nonnegative, as
    with `x @ cp.abs(z - x) <= 1`. A route that takes it must check those signs for each row.
    """

    features: Features
    z: Node
    x: Node
    row: Floats | None
    clauses: tuple[Clause, ...]
    parameters: tuple[tuple[Node, Floats], ...]  # the user's own, with the values that were read
    whole: Mask
    integers: dict[int, Mask]
    cardinalities: tuple[Cardinality, ...] = ()
    assumes_signs: bool = False

    @property
    def is_convex(self) -> bool:
        return not (self.whole.any() or self.integers or self.cardinalities)

    def nodes(self) -> list[Node]:
        return [node for clause in self.clauses for node in walk(clause.constraint)]

    def is_stale(self) -> bool:
        """Say whether one of the user's parameters has changed since it was read."""
        return any(
            parameter.value is None or not np.array_equal(dense(parameter.value), value)
            for parameter, value in self.parameters
        )


def declare(
    threat: PerturbationSet,
    features: Features,
    row: Floats | None = None,
    *,
    infers_whole: bool = True,
) -> Declaration:
    """Collect the constraints of `threat`, for a placeholder x or for the numbers in `row`.

    If it `infers_whole`, features that equal an integer variable count as whole themselves.
    """
    z, x = cp.Variable(features.count, name="z"), cp.Parameter(features.count, name="x")
    clauses: list[Clause] = []
    parts = [part for part in parts_of(threat) if isinstance(part, DeclaredSet)]
    assert len(parts) == len(parts_of(threat))
    for part in parts + [HiddenFeatures()] * (features.layout is not None):
        clauses += _unshare_variables(clauses_of(part, z, features, row), clauses, z)
    parameters = {
        parameter.id: (parameter, _value_of(parameter, clause))
        for clause in clauses
        for parameter in clause.written.parameters()
        if not isinstance(parameter, Placeholder)
    }
    relaxation = ContinuousRelaxation(z, [clause.written for clause in clauses], infers_whole)
    clauses = [replace(c, constraint=each) for c in clauses for each in relaxation.relax(c.written)]
    if row is not None:
        clauses = [left for c in clauses for left in for_missing_cells(c, z, features, row)]
    final_clauses = tuple(_finalise(clause, x, symbolic=row is None) for clause in clauses)
    for part in parts:
        relaxation.whole[part._whole(features)] = True
    read, whole, integers = tuple(parameters.values()), relaxation.whole, relaxation.integers
    counts = tuple(_cardinalities(threat, features))
    signs = not all(_is_convex(clause.constraint) for clause in final_clauses)
    return Declaration(features, z, x, row, final_clauses, read, whole, integers, counts, signs)


def _cardinalities(threat: PerturbationSet, features: Features) -> Iterator[Cardinality]:
    """Yield the limit of each `Ball(k, 0)`, unless it allows all of its features to change."""
    for part in parts_of(threat):
        if isinstance(part, Ball) and part.p == 0:
            counted = np.flatnonzero(part._may_change(features)[: features.visible])
            if (most := int(part.radius)) < len(np.unique(features.owners[counted])):
                yield Cardinality(counted, most, features.is_indicator[counted])


def _unshare_variables(clauses: list[Clause], earlier: list[Clause], z: Node) -> list[Clause]:
    """Give one part of an intersection its own copy of each variable that an earlier part uses.

    Each part holds z if some values of its variables fit. They need not be the same values.
    """
    taken = {v.id for clause in earlier for v in clause.written.variables()} - {z.id}
    shared = {v.id: v for c in clauses for v in c.written.variables() if v.id in taken}
    copies = {key: cp.Variable(v.shape, name=v.name(), **v.attributes) for key, v in shared.items()}

    def rule(node: Node) -> Node:
        return copies.get(node.id, node) if isinstance(node, cp.Variable) else node

    return [replace(c, written=rewrite(c.written, rule)) for c in clauses] if copies else clauses


def _value_of(parameter: Node, clause: Clause) -> Floats:
    if parameter.value is None:
        raise DeclarationError(
            f"The parameter {parameter.name()} in {clause} has no value. Set its .value first."
        )
    return dense(parameter.value)


def _finalise(clause: Clause, x: Node, *, symbolic: bool) -> Clause:
    """Write in x and the parameters' values, and undo approximations. It must end up convex."""

    def rule(node: Node) -> Node:
        if isinstance(node, Placeholder):
            return x if node.stands_for is None else rewrite(node.stands_for, rule)
        node = cp.Constant(dense(node.value)) if isinstance(node, cp.Parameter) else node
        require_supported(node)
        divides = type(node) is atoms.Division and not is_fixed(node)
        if divides and (scaling := constant_factor(node)) and not scaling.factors.all():
            raise (DeclarationError if symbolic else OutsideSetError)(
                "is not defined, since it divides by zero. Multiply the other side instead."
            )
        return make_exact(node)

    try:
        constraint = rewrite(clause.constraint, rule)
    except InputError as error:
        raise type(error)(f"{clause.sentence} {error}") from None
    if symbolic and any(_hides_parameter(node) for node in walk(constraint)):
        raise NeedsNumericRow(f"{clause.sentence} keeps a parameter outside its arguments.")
    if symbolic and any(_is_unknown_function_of_x(node) for node in walk(constraint)):
        raise NeedsNumericRow(f"{clause.sentence} applies an unknown atom to a function of x.")
    if not (_is_convex(constraint) or _is_convex(rewrite(constraint, _with_nonnegative_weight))):
        raise (NeedsNumericRow if symbolic else NotConvex)(
            f"{clause.sentence} is not convex in z by CVXPY's rules (DCP). Write it as "
            "convex <= concave or affine == affine, or declare the convex hull of the set."
        )
    return replace(clause, constraint=constraint)


def _is_convex(constraint: Node) -> bool:
    return is_fixed(constraint) or bool(constraint.is_dcp())


def _with_nonnegative_weight(node: Node) -> Node:
    """Take a factor or divisor that depends on x, and is of unknown sign, as nonnegative."""
    if type(node) not in (cp.multiply, cp.MulExpression, atoms.Division) or is_fixed(node):
        return node

    def assumed(arg: Node) -> Node:
        is_weight = is_fixed(arg) and arg.parameters() and not (arg.is_nonneg() or arg.is_nonpos())
        return cp.Parameter(arg.shape, nonneg=True) if is_weight else arg

    return node.copy([assumed(arg) for arg in node.args])


def _is_unknown_function_of_x(node: Node) -> bool:
    """Say whether an unknown atom takes values computed from x, whose rounding it may magnify."""
    if type(node) in atoms.KNOWN or isinstance(node, cp.Constraint) or not is_fixed(node):
        return False
    return any(arg.args and arg.parameters() for arg in node.args)


def _hides_parameter(node: Node) -> bool:
    """Say whether a parameter sits in an attribute, such as a variable's bounds."""
    if isinstance(node, cp.Variable):
        return bool(node.parameters())
    if isinstance(node, cp.Parameter | cp.Constant | cp.Constraint):
        return False
    return any(
        isinstance(value, cp.Expression) and value.parameters() for value in node.get_data() or ()
    )
