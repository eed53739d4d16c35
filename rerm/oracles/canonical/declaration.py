"""Calling a threat's functions, and turning what they return into convex constraints on z."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, final

import cvxpy as cp
import numpy as np

from rerm.data.features import Features
from rerm.errors import DeclarationError, InputError, OutsideSetError
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.exact import make_exact, require_supported
from rerm.oracles.canonical.placeholder import NeedsNumericRow, Placeholder
from rerm.oracles.canonical.relaxation import ContinuousRelaxation
from rerm.oracles.canonical.trees import Node, constant_factor, dense, is_fixed, rewrite, walk
from rerm.sets.base import ConstraintSet, DeclaredSet, PerturbationSet, parts_of
from rerm.sets.standard import Ball, DiscreteSet


class NotConvex(DeclarationError):
    """A constraint breaks CVXPY's rules for convexity."""


@final
@dataclass(frozen=True)
class Clause:
    """One `constraint`, as it was `written` at some `position` in the list that `source` gave."""

    constraint: Node
    written: Node
    source: PerturbationSet
    position: int

    def __str__(self) -> str:
        if not isinstance(self.source, ConstraintSet):
            return repr(self.source)
        text = " ".join(str(self.written).split())
        text = text if len(text) <= 90 else f"{text[:60]} ... {text[-25:]}"
        return f"constraint {self.position} of {self.source!r} (`{text}`)"

    @property
    def sentence(self) -> str:
        """The same name, to start a sentence with."""
        return (text := str(self))[0].upper() + text[1:]


class Cardinality(NamedTuple):
    """At most `most` of the sorted `features` differ from x, where 1 <= most < len(features)."""

    features: Indices
    most: int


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


def declare(threat: PerturbationSet, features: Features, row: Floats | None = None) -> Declaration:
    """Collect the constraints of `threat`, for a placeholder x or for the numbers in `row`."""
    z, x = cp.Variable(features.count, name="z"), cp.Parameter(features.count, name="x")
    clauses: list[Clause] = []
    for part in parts_of(threat):
        assert isinstance(part, DeclaredSet)
        given = Placeholder(features.count) if row is None else row.copy()
        returned = _call_threat(part, z, given, features)
        clauses += _unshare_variables(_clauses(part, z, returned), clauses, z)
    parameters = {
        parameter.id: (parameter, _value_of(parameter, clause))
        for clause in clauses
        for parameter in clause.written.parameters()
        if not isinstance(parameter, Placeholder)
    }
    relaxation = ContinuousRelaxation(z, [clause.written for clause in clauses])
    final_clauses = tuple(
        _finalise(replace(clause, constraint=relaxed), x, symbolic=row is None)
        for clause in clauses
        for relaxed in relaxation.relax(clause.written)
    )
    for part in parts_of(threat):
        if isinstance(part, DiscreteSet):
            relaxation.whole[part._chosen(features)] = True
    read, whole, integers = tuple(parameters.values()), relaxation.whole, relaxation.integers
    counts = tuple(_cardinalities(threat, features))
    signs = not all(_is_convex(clause.constraint) for clause in final_clauses)
    return Declaration(features, z, x, row, final_clauses, read, whole, integers, counts, signs)


def _cardinalities(threat: PerturbationSet, features: Features) -> Iterator[Cardinality]:
    """Yield the limit of each `Ball(k, 0)`, unless it allows all of its features to change."""
    for part in parts_of(threat):
        if isinstance(part, Ball) and part.p == 0:
            counted, most = part._counted(features), int(part.radius)
            if most < len(counted):
                yield Cardinality(counted, most)


def _call_threat(part: DeclaredSet, z: Node, x: Any, features: Features) -> list[Any]:
    try:
        guard = x.guarded() if isinstance(x, Placeholder) else nullcontext()
        with np.errstate(all="ignore"), guard:
            return list(_flatten(part._constraints(z, x, features)))
    except Exception as error:
        if isinstance(error, InputError) and not isinstance(part, ConstraintSet):
            raise
        kind = NeedsNumericRow if isinstance(x, Placeholder) else DeclarationError
        raise kind(f"{part!r} raised {type(error).__name__}: {error}") from error


def _flatten(returned: object) -> Iterator[Any]:
    if isinstance(returned, np.ndarray) and returned.dtype == bool:
        yield bool(returned.all())
    elif isinstance(returned, Iterable) and not isinstance(returned, str | Mapping | cp.Expression):
        for item in returned:
            yield from _flatten(item)
    else:
        yield bool(returned) if isinstance(returned, np.bool_) else returned


def _clauses(part: DeclaredSet, z: Node, returned: list[Any]) -> list[Clause]:
    remedy = "Return a list of CVXPY constraints, such as [cp.norm(z - x, 2) <= 0.1]."
    for position, item in enumerate(returned):
        if item is False:
            raise OutsideSetError(f"Constraint {position} of {part!r} is False: the set is empty.")
        if item is not True and not isinstance(item, cp.Constraint):
            raise DeclarationError(
                f"{part!r} returned {item!r:.80} where a constraint was expected. {remedy}"
            )
    clauses = [Clause(c, c, part, position) for position, c in enumerate(returned) if c is not True]
    on_z = any(variable is z for clause in clauses for variable in clause.written.variables())
    if isinstance(part, ConstraintSet) and not on_z:
        raise DeclarationError(
            f"{part!r} returned no constraints on z, its first argument. {remedy}"
        )
    return clauses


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
