"""A declaration as conic data, compiled once for all rows."""

import itertools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, final

import cvxpy as cp
import numpy as np
from scipy import sparse

from rerm.errors import DeclarationError
from rerm.numerics import cones
from rerm.numerics.arrays import Floats, Indices, Mask, Sparse
from rerm.numerics.cones import ConeProduct
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.declaration import Clause, Declaration
from rerm.oracles.canonical.evaluation import ErrorEvaluator, Values, error_evaluator
from rerm.oracles.canonical.placeholder import NeedsNumericRow
from rerm.oracles.canonical.trees import Node, dense, is_fixed, is_number, walk
from rerm.proofs.duality import ConicSystem


@final
@dataclass(frozen=True)
class ConicForm:
    """The set of moves δ for which some v = (δ, auxiliaries) has b(x) − A v in the cone K.

    b(x) = offset + slope @ θ, where θ is x followed by the `terms`, the nonlinear functions of x.
    """

    system: ConicSystem
    offset: Floats
    offset_error: Floats  # beyond its own rounding, where constants were added up to make it
    slope: Sparse
    slope_sizes: Sparse  # of the terms that each entry of `slope` was added up from
    x_id: int
    terms: tuple[ErrorEvaluator, ...]
    auxiliaries: dict[int, Indices]  # the columns of the user's own variables, −1 for a fixed 0

    @property
    def is_translation_invariant(self) -> bool:
        """Whether the set of moves is the same around every x."""
        return bool(self.slope.nnz == 0)

    def right_side(self, X: Floats) -> Interval:
        """Enclose b(x) for each row.

        With e the error of θ, and γ the relative rounding of one sum, its half-width is

            error = γ (|offset| + slope_sizes @ |θ|) + offset_error + slope_sizes @ e.
        """
        with np.errstate(all="ignore"):
            found = [term({self.x_id: X}) for term in self.terms]
            values, errors = _join_columns(found, len(X))
            theta = np.hstack([X, values])
            b = self.offset + theta @ self.slope.T
            sizes = np.abs(self.offset) + np.abs(theta) @ self.slope_sizes.T
            error = gamma(np.diff(self.slope.indptr).max(initial=0) + EXTRA_ROUNDINGS) * sizes
            error += self.offset_error + errors @ self.slope_sizes[:, X.shape[1] :].T
            return Interval(np.fmax(b - error, -np.inf), np.fmin(b + error, np.inf))

    def auxiliary_values(self, V: Floats) -> Values:
        return {key: V[:, at] * (at >= 0) for key, at in self.auxiliaries.items()}


def compile_conic(declaration: Declaration, clauses: Sequence[Clause]) -> ConicForm:
    """Compile `clauses`, with x and each nonlinear function of it as a further variable."""
    lifting = _Lifting(declaration.x)
    written = [c for clause in clauses for c in _with_power_domains(clause.constraint)]
    constraints = [lifting.lift(_squares_as_norm(constraint)) for constraint in written]
    if not all(constraint.is_dcp() for constraint in constraints):
        raise NeedsNumericRow("x multiplies a variable.")
    known = [lifting.x, *(variable for variable, _ in (*lifting.terms, *lifting.addends))]
    z = declaration.z
    declared = {v.id: v for c in clauses for v in c.constraint.variables() if v is not z}
    data, columns = _problem_data([z, *known, *declared.values()], constraints)
    moves, theta = columns[0], np.concatenate([at.ravel() for at in columns[1 : 1 + len(known)]])
    A, b = sparse.csc_array(data["A"]), data["b"]
    order = np.append(moves, np.setdiff1d(np.arange(A.shape[1]), np.append(moves, theta)))
    whole = ConicSystem(_without_zeros(A[:, order]), _cones(data["dims"]))
    system, kept = whole.restricted(np.ones(len(order), dtype=bool), _finite_rows(whole, b))
    if not (np.isfinite(A.data).all() and np.isfinite(b[kept]).all()):
        raise DeclarationError(
            f"A coefficient is NaN or infinite in {' or '.join(map(str, clauses))}. "
            "Look for a division by zero; only an upper or lower limit may be infinite."
        )
    # With z = x + δ, the columns of z act on x as well.
    on_z = A[:, moves]
    on_z.resize((A.shape[0], len(theta)))
    slope = _without_zeros(-(A[:, theta] + on_z))[kept]
    sizes = _without_zeros(abs(slope) + abs(_without_zeros(on_z)[kept]) * (slope != 0))
    # The addends are known now, so they go back into the offset, with the error of their sum.
    (values,), (errors,) = _join_columns([evaluate({}) for _, evaluate in lifting.addends], 1)
    varying = len(theta) - len(values)
    offset = b[kept] + slope[:, varying:] @ values
    summed = np.diff(slope[:, varying:].indptr)
    rounding = gamma(summed.max(initial=0) + EXTRA_ROUNDINGS) * (sizes[:, varying:] @ abs(values))
    offset_error = sizes[:, varying:] @ errors + np.where(summed > 1, rounding, 0.0)
    slope, sizes = slope[:, :varying], sizes[:, :varying]
    place = np.full(A.shape[1] + 1, -1)
    place[order] = np.arange(len(order))
    auxiliaries = {k: place[at] for k, at in zip(declared, columns[1 + len(known) :], strict=True)}
    terms = tuple(evaluate for _, evaluate in lifting.terms)
    return ConicForm(
        system, offset, offset_error, slope, sizes, declaration.x.id, terms, auxiliaries
    )


@final
class _Lifting:
    """Puts variables in place of the numbers whose rounding errors must reach the right-hand side.

    Attributes
    ----------
    terms
        The largest nonlinear expressions that hold only x, each with its variable.
    addends
        The constants that are added to something. Left to CVXPY, they could cancel unseen.
    """

    def __init__(self, x: Node) -> None:
        self._parameter, self.x = x, cp.Variable(x.shape)
        self.terms: list[tuple[Node, ErrorEvaluator]] = []
        self.addends: list[tuple[Node, ErrorEvaluator]] = []

    def lift(self, node: Node, is_added: bool = False) -> Node:
        if node is self._parameter:
            return self.x
        if not isinstance(node, cp.Constraint) and is_number(node):
            is_usable = is_added and np.isfinite(dense(node.value)).all()
            return _new_variable(node, self.addends) if is_usable else node
        if not node.args:
            return node
        if isinstance(node, cp.Constraint) or not is_fixed(node) or _is_linear(node):
            is_sum = type(node) is cp.AddExpression or type(node) in atoms.COMPARISONS
            return node.copy([self.lift(arg, is_sum) for arg in node.args])
        return _new_variable(node, self.terms)


def _new_variable(node: Node, record: list[tuple[Node, ErrorEvaluator]]) -> Node:
    sign = {"nonneg": True} if node.is_nonneg() else {"nonpos": node.is_nonpos()}
    record.append((cp.Variable(node.shape, **sign), error_evaluator(node)))
    return record[-1][0]


def _join_columns(found: Sequence[tuple[Floats, Floats]], rows: int) -> Floats:
    """Join pairs of values and errors into an array of shape (2, rows, entries)."""
    return np.dstack([np.empty((2, rows, 0)), *(np.reshape(p, (2, rows, -1)) for p in found)])


def _is_linear(node: Node) -> bool:
    """Say whether an atom is affine in x. A product with x on both sides, or below, is not."""
    kind, varying = type(node), [not is_number(arg) for arg in node.args]
    if kind is atoms.Division:
        return not varying[1]
    return kind is cp.AddExpression or (kind in atoms.ARITHMETIC and sum(varying) == 1)


def _with_power_domains(constraint: Node) -> list[Node]:
    """Return a constraint, and the domains that CVXPY leaves out of its exact powers' cones."""
    powers = [node for node in walk(constraint) if type(node) is cp.Power and not is_fixed(node)]
    return [constraint, *(d for power in powers if power.args[0].is_affine() for d in power.domain)]


def _squares_as_norm(constraint: Node) -> Node:
    """Write `sum_squares(e) <= r` with a norm: CVXPY's own form is badly scaled far from 1."""
    if type(constraint) is not atoms.Inequality:
        return constraint
    left, right = constraint.args
    if type(left) is cp.quad_over_lin and left.size == 1 and is_fixed(right):
        inner, divisor = left.args
        if is_number(divisor) and divisor.value > 0 and inner.is_affine():
            return cp.pnorm(inner, 2) <= cp.sqrt(cp.pos(right) * divisor)
    return constraint


def _problem_data(variables: list[Node], constraints: list[Node]) -> tuple[Any, list[Indices]]:
    """Compile, and find each variable's columns by giving each entry its own objective weight."""
    starts = np.cumsum([1, *(variable.size for variable in variables)])
    labels = [
        np.arange(s, s + v.size).reshape(v.shape) for s, v in zip(starts, variables, strict=False)
    ]
    objective = 0
    for variable, label in zip(variables, labels, strict=True):
        weights = label
        if variable.ndim >= 2 and any(variable.attributes[a] for a in ("symmetric", "PSD", "NSD")):
            weights = np.triu(label)  # mirrored entries share a column
            label[...] = weights + np.swapaxes(np.triu(label, 1), -1, -2)
        objective += cp.sum(cp.multiply(weights, variable))
    constraints = constraints or [cp.sum(variables[0]) <= np.inf]  # CVXPY wants at least one
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # advice on the speed of a problem we never solve
            # SCS has exactly our cones, so CVXPY lowers all others to them.
            data = cp.Problem(cp.Minimize(objective), constraints).get_problem_data(cp.SCS)[0]
    except Exception as error:
        raise DeclarationError(f"CVXPY cannot compile the threat: {error}") from error
    column_of = np.full(starts[-1], -1)
    marked = np.flatnonzero(data["c"])
    column_of[np.rint(data["c"][marked]).astype(int)] = marked
    return data, [column_of[label] for label in labels]


def _finite_rows(system: ConicSystem, b: Floats) -> Mask:
    """Say which rows limit anything: all but the inequalities with an infinite right side."""
    return np.asarray((b != np.inf) | (np.arange(len(b)) < system.cones.count(cones.Zero)))


def _without_zeros(matrix: Sparse) -> Sparse:
    tidy = sparse.csr_array(matrix)
    tidy.eliminate_zeros()
    return tidy


def _cones(dims: Any) -> ConeProduct:
    """Return the cones in the order of SCS's rows."""

    def runs(values: Sequence[Any]) -> list[tuple[int, Any]]:
        return [(len(list(run)), value) for value, run in itertools.groupby(values)]

    return ConeProduct(
        (
            cones.Zero(dims.zero),
            cones.Nonnegative(dims.nonneg),
            *(cones.SecondOrder(count, size) for count, size in runs(dims.soc)),
            *(cones.Semidefinite(count, n * (n + 1) // 2) for count, n in runs(dims.psd)),
            cones.Exponential(dims.exp, 3),
            *(cones.Power(count, 3, alpha) for count, alpha in runs(dims.p3d)),
        )
    )
