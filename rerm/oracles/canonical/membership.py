"""Checking points against the user's constraints in floating point."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import final

import cvxpy as cp
import numpy as np

from rerm.errors import DeclarationError
from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.declaration import Clause
from rerm.oracles.canonical.evaluation import Values, evaluator
from rerm.oracles.canonical.missing import cells_needed
from rerm.oracles.canonical.recognition import Structure
from rerm.oracles.canonical.trees import Node, is_fixed
from rerm.proofs.duality import EQUALITY_TOLERANCE, whole_tolerance

_MOST_SCALES = 2.0**10  # of z's greatest entry, up to which an auxiliary value counts in full
_ROUNDING_SHARE = 2.0**-20  # of any value. With the tolerance, it allows for a few roundings


@final
class _ConstraintTest:
    """The test  violation <= allowance · magnitude,  where `magnitude` adds up the terms' sizes.

    For an equality it is  |violation| <= EQUALITY_TOLERANCE · magnitude,  with the values of
    auxiliary variables `_counted` only as far as z calls for.
    """

    def __init__(self, constraint: Node, clause: Clause, z: Node | None) -> None:
        self._z = z
        self.clause, (violation, self.is_equality) = clause, _violation(constraint, clause)
        self.violation, self.magnitude = evaluator(violation), evaluator(violation, magnitudes=True)

    def passed(self, values: Values, allowance: float, whole: bool = False) -> Mask:
        with np.errstate(all="ignore"):
            violation = self.violation(values)
            if self.is_equality:
                violation, allowance = np.abs(violation), EQUALITY_TOLERANCE
            if allowance and not (violation <= 0).all():
                is_capped = self.is_equality and self._z is not None
                magnitude = self.magnitude(self._counted(values) if is_capped else values)
                magnitude = np.where(np.isfinite(magnitude), magnitude, 0.0)
                cap = whole_tolerance(gamma(EXTRA_ROUNDINGS) * magnitude) if whole else np.inf
                violation = violation - np.minimum(allowance * magnitude, cap)
        return np.asarray((violation <= 0).reshape(len(violation), -1).all(axis=1))

    def _counted(self, values: Values) -> Values:
        """Cap the auxiliary variables, which a solver may leave anywhere under a loose limit."""
        assert self._z is not None
        usual = _MOST_SCALES * np.abs(values[self._z.id]).max(axis=1, initial=1.0)
        counted = dict(values)
        for key in {variable.id for variable in self.clause.constraint.variables()} - {self._z.id}:
            sizes = np.abs(values[key])
            capped = np.minimum(sizes, usual.reshape(-1, *[1] * (sizes.ndim - 1)))
            counted[key] = np.maximum(capped, _ROUNDING_SHARE * sizes)
        return counted


@final
class Membership:
    """Tests points against some clauses, and the domains of their atoms and variables.

    `z` tells that variable from the auxiliary ones, if there are any.
    """

    def __init__(self, clauses: Sequence[Clause], z: Node | None = None) -> None:
        self._tests = [
            _ConstraintTest(constraint, clause, z)
            for clause in clauses
            for constraint in _with_domain(clause.constraint)
        ]

    def holds(self, values: Values, allowance: float = 0.0, *, whole: bool = False) -> Mask:
        """Say which rows pass.

        Inequalities may miss by `allowance` of the size of their terms. `whole` says that the
        set has whole numbers in it.
        """
        passed = np.ones(max(map(len, values.values())), dtype=bool)
        for test in self._tests:
            passed &= test.passed(values, allowance, whole)
        return passed

    def failures(self, values: Values, allowance: float) -> Iterator[tuple[Clause, Mask]]:
        """Yield the clause of each test, and the rows that fail it."""
        return ((test.clause, ~test.passed(values, allowance)) for test in self._tests)

    def excess(self, number: int, values: Values) -> tuple[Clause, float]:
        """Return the clause of one test, and by how much a single row fails it."""
        test = self._tests[number]
        with np.errstate(all="ignore"):
            violation: Floats = test.violation(values)
        return test.clause, float(np.max(np.abs(violation) if test.is_equality else violation))


def _with_domain(constraint: Node) -> Iterator[Node]:
    yield constraint
    for arg in constraint.args:
        yield from (domain for domain in arg.domain if not is_fixed(domain))


def _violation(constraint: Node, clause: Clause) -> tuple[Node, bool]:
    """Return an expression that the constraint holds at or below zero, and whether at zero."""
    # CVXPY compiles a user's subclass of a constraint as its own class, so it is tested as that.
    kind = next(kind for kind in type(constraint).__mro__ if kind.__module__.startswith("cvxpy."))
    args = constraint.args
    if signs := atoms.CONSTRAINT_SIGNS.get(kind):
        return constraint.expr if signs[0] > 0 else -constraint.expr, len(signs) == 2
    if kind is cp.SOC:
        axis = constraint.axis if args[1].ndim > 1 else None
        return cp.pnorm(args[1], 2, axis) - args[0], False
    if kind is cp.PSD:
        return cp.lambda_max(-(args[0] + cp.swapaxes(args[0], -1, -2)) / 2), False
    if kind is cp.ExpCone:
        return cp.rel_entr(args[1], args[2]) + args[0], False
    if kind is cp.PowCone3D:
        alpha = constraint.alpha
        logs = cp.multiply(alpha, cp.log(args[0])) + cp.multiply(1 - alpha, cp.log(args[1]))
        return cp.abs(args[2]) - cp.exp(logs), False
    if kind is cp.PowConeND:
        logs = cp.sum(cp.multiply(constraint.alpha, cp.log(args[0])), axis=constraint.axis)
        return cp.abs(args[1]) - cp.exp(logs), False
    raise DeclarationError(f"The kind of {clause} is not supported. Write it as an inequality.")


@final
class FeasibilityChecks:
    """The membership tests for what a declaration says besides its box."""

    def __init__(self, structure: Structure) -> None:
        self.structure = structure

    @cached_property
    def with_auxiliaries(self) -> Membership:
        """The test of all those clauses. It needs values for the user's auxiliary variables."""
        return Membership(self.structure.other_clauses, self.structure.declaration.z)

    @cached_property
    def without_auxiliaries(self) -> Membership:
        """The test of those that can be decided from z and x alone."""
        return Membership([c for c in self.structure.other_clauses if not self.has_auxiliaries(c)])

    @cached_property
    def conditions(self) -> Membership:
        """The test of those that can be decided from x alone, and may fail at z = x."""
        return Membership([c for c in self.structure.conditions if not self.has_auxiliaries(c)])

    def meets_clauses(self, X: Floats, Z: Floats) -> Mask:
        """Say which points pass `without_auxiliaries`, to within the rounding of their terms."""
        return self.without_auxiliaries.holds(self.values(X, Z), gamma(EXTRA_ROUNDINGS), whole=True)

    @cached_property
    def needed_cells(self) -> list[tuple[Clause, Mask]]:
        """The clauses that need the values of some features that may be missing, and which."""
        declaration = self.structure.declaration
        z, features = declaration.z, declaration.features
        if declaration.row is not None or not len(features.missing_indicators[0]):
            return []  # one that was declared for its row has been checked already
        each = ((clause, cells_needed(clause, z, features)) for clause in declaration.clauses)
        return [(clause, is_needed) for clause, is_needed in each if is_needed.any()]

    def has_auxiliaries(self, clause: Clause) -> bool:
        z = self.structure.declaration.z
        return any(variable is not z for variable in clause.constraint.variables())

    def values(self, X: Floats, Z: Floats) -> Values:
        declaration = self.structure.declaration
        return {declaration.x.id: X, declaration.z.id: Z}
