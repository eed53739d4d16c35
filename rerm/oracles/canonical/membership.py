"""Checking points, and the rows themselves, against the user's constraints in floating point."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import final

import cvxpy as cp
import numpy as np
from scipy import sparse

from rerm.data.storage import column_ranges
from rerm.data.table import Table
from rerm.errors import DeclarationError, OutsideSetError
from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.box import Box
from rerm.oracles.canonical.declaration import Clause
from rerm.oracles.canonical.evaluation import Values, evaluator
from rerm.oracles.canonical.recognition import Structure
from rerm.oracles.canonical.trees import Node, is_fixed
from rerm.proofs.duality import EQUALITY_TOLERANCE, whole_tolerance

_REMEDY = "Widen the set, or check that X has the units that the threat was written for."


@final
class _ConstraintTest:
    """The test  violation <= allowance · magnitude,  where `magnitude` adds up the terms' sizes.

    For an equality it is  |violation| <= EQUALITY_TOLERANCE · magnitude.
    """

    def __init__(self, constraint: Node, clause: Clause) -> None:
        self.clause, (violation, self.is_equality) = clause, _violation(constraint, clause)
        self.violation, self.magnitude = evaluator(violation), evaluator(violation, magnitudes=True)

    def passed(self, values: Values, allowance: float, whole: bool = False) -> Mask:
        with np.errstate(all="ignore"):
            violation = self.violation(values)
            if self.is_equality:
                violation, allowance = np.abs(violation), EQUALITY_TOLERANCE
            if allowance:
                magnitude = self.magnitude(values)
                magnitude = np.where(np.isfinite(magnitude), magnitude, 0.0)
                cap = whole_tolerance(gamma(EXTRA_ROUNDINGS) * magnitude) if whole else np.inf
                violation = violation - np.minimum(allowance * magnitude, cap)
        return np.asarray((violation <= 0).reshape(len(violation), -1).all(axis=1))


@final
class Membership:
    """Tests points against some clauses, and the domains of their atoms and variables."""

    def __init__(self, clauses: Sequence[Clause]) -> None:
        self._tests = [
            _ConstraintTest(constraint, clause)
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

    def first_failure(self, values: Values, allowance: float) -> tuple[Clause, float]:
        """Return the first clause that a single failing row breaks, and by how much."""
        test = next(test for test in self._tests if not test.passed(values, allowance).all())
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
        return Membership(self.structure.other_clauses)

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

    def has_auxiliaries(self, clause: Clause) -> bool:
        z = self.structure.declaration.z
        return any(variable is not z for variable in clause.constraint.variables())

    def values(self, X: Floats, Z: Floats) -> Values:
        declaration = self.structure.declaration
        return {declaration.x.id: X, declaration.z.id: Z}


def require_inside(checks: FeasibilityChecks, table: Table) -> None:
    """Check each row against all of its set that needs no auxiliary values."""
    _require_within_constraints(checks, table)
    if (whole := checks.structure.declaration.whole).any():
        _require_whole(whole, table)


def _require_whole(whole: Mask, table: Table) -> None:
    """Check the `whole` features. A zero is whole, so only stored values are read."""
    for span in table.stored_blocks():
        block = table.block(span)
        values, among = (
            (block.data, whole[block.indices]) if sparse.issparse(block) else (block, whole)
        )
        if not (fractions := (values != np.rint(values)) & among).any():
            continue
        if sparse.issparse(block):
            row = int(np.searchsorted(block.indptr, fractions.argmax(), "right")) - 1
        else:
            row = int(fractions.any(axis=1).argmax())
        x = table.dense(np.array([span.start + row]))[0]
        feature = int(((x != np.rint(x)) & whole).argmax())
        raise OutsideSetError(
            f"{table.describe(span.start + row)} is outside its own perturbation set: "
            f"{table.features.describe(feature)} is {float(x[feature])!r}, but it "
            "must be whole. Pass X before any scaling, or declare the feature as real."
        )


def _require_within_constraints(checks: FeasibilityChecks, table: Table) -> None:
    box, conditions, values = checks.structure.box, checks.conditions, checks.values
    steps_allow_x = all(limit.max_move.is_never_negative() for limit in box.outer.varying)
    range_decides = steps_allow_x and not checks.structure.conditions
    # The storage knows its range, which often spares a pass over the rows.
    if (
        range_decides
        and box.admits(np.outer(table.storage.extremes, box.outer.directions[1])).all()
    ):
        return
    for span in _spans_outside_box(box, table) if range_decides else table.dense_blocks():
        X = table.dense(span)
        in_box: Mask = box.admits(X)
        # A row that was scaled to meet a constraint, say to sum to 1, meets it only to rounding.
        for row in np.flatnonzero(~(in_box & conditions.holds(values(X, X), EQUALITY_TOLERANCE))):
            if not in_box[row]:
                raise outside_set_error(table, span.start + int(row), box.explain(X[row]))
            x = X[row : row + 1]
            clause, excess = conditions.first_failure(values(x, x), EQUALITY_TOLERANCE)
            failure = "is not defined" if np.isnan(excess) else f"fails by {excess:.3g}"
            raise outside_set_error(table, span.start + int(row), f"{clause} {failure} at z = x")


def _spans_outside_box(box: Box, table: Table) -> Iterator[slice]:
    """Skip the blocks whose columns' ranges are within the box, which keeps sparse rows so."""
    for stored in table.stored_blocks():
        if not box.admits(column_ranges(table.block(stored))).all():
            for span in table.dense_blocks(stored.stop - stored.start):
                yield slice(stored.start + span.start, stored.start + span.stop)


def outside_set_error(table: Table, row: int, cause: str) -> OutsideSetError:
    return OutsideSetError(
        f"{table.describe(row)} is outside its own perturbation set: {cause}. {_REMEDY}"
    )
