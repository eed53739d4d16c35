"""Checking points against the user's own constraints, in floating point."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import final

import cvxpy as cp
import numpy as np

from rerm.errors import DeclarationError
from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.oracles.canonical.declaration import Clause
from rerm.oracles.canonical.evaluation import Evaluator, Values, evaluator
from rerm.oracles.canonical.trees import Node, is_fixed
from rerm.proofs.duality import EQUALITY_TOLERANCE, whole_tolerance


@final
@dataclass(frozen=True)
class _Test:
    """`excess <= 0`, or `excess == 0`."""

    clause: Clause
    is_equality: bool
    excess: Evaluator
    size: Evaluator

    def passed(self, values: Values, allowance: float, whole: bool = False) -> Mask:
        with np.errstate(all="ignore"):
            excess = self.excess(values)
            if self.is_equality:
                excess, allowance = np.abs(excess), EQUALITY_TOLERANCE
            if allowance:
                size = self.size(values)
                size = np.where(np.isfinite(size), size, 0.0)
                cap = whole_tolerance(gamma(EXTRA_ROUNDINGS) * size) if whole else np.inf
                excess = excess - np.minimum(allowance * size, cap)
        return np.asarray((excess <= 0).reshape(len(excess), -1).all(axis=1))


@final
class Membership:
    """Tests for some clauses, with the domains of their atoms and variables."""

    def __init__(self, clauses: Sequence[Clause]) -> None:
        self._tests = [
            _Test(clause, is_equality, evaluator(excess), evaluator(excess, sizes=True))
            for clause in clauses
            for constraint in _with_domain(clause.constraint)
            for excess, is_equality in [_excess(constraint, clause)]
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
            excess: Floats = test.excess(values)
        return test.clause, float(np.max(np.abs(excess) if test.is_equality else excess))


def _with_domain(constraint: Node) -> Iterator[Node]:
    yield constraint
    for arg in constraint.args:
        yield from (domain for domain in arg.domain if not is_fixed(domain))


def _excess(constraint: Node, clause: Clause) -> tuple[Node, bool]:
    """Return an expression that the constraint holds at or below zero, and whether at zero."""
    args = constraint.args
    if isinstance(constraint, cp.constraints.Equality | cp.Zero):
        return constraint.expr, True
    if isinstance(constraint, cp.constraints.Inequality | cp.NonPos):
        return constraint.expr, False
    if isinstance(constraint, cp.NonNeg):
        return -constraint.expr, False
    if isinstance(constraint, cp.SOC):
        axis = constraint.axis if args[1].ndim > 1 else None
        return cp.pnorm(args[1], 2, axis) - args[0], False
    if isinstance(constraint, cp.PSD):
        return cp.lambda_max(-(args[0] + cp.swapaxes(args[0], -1, -2)) / 2), False
    if isinstance(constraint, cp.ExpCone):
        return cp.rel_entr(args[1], args[2]) + args[0], False
    if isinstance(constraint, cp.PowCone3D):
        alpha = constraint.alpha
        logs = cp.multiply(alpha, cp.log(args[0])) + cp.multiply(1 - alpha, cp.log(args[1]))
        return cp.abs(args[2]) - cp.exp(logs), False
    if isinstance(constraint, cp.PowConeND):
        logs = cp.sum(cp.multiply(constraint.alpha, cp.log(args[0])), axis=constraint.axis)
        return cp.abs(args[1]) - cp.exp(logs), False
    raise DeclarationError(f"The kind of {clause} is not supported. Write it as an inequality.")
