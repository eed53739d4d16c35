"""The models that the user's constraints and `max_norm` allow, in the units of θ."""

from dataclasses import dataclass, replace
from typing import NamedTuple, final

import numpy as np
from scipy import sparse

from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Sparse
from rerm.numerics.intervals import Interval
from rerm.numerics.norms import norm
from rerm.proofs.duality import ConicSystem
from rerm.solvers.risk.conic_master import solve_conic_master
from rerm.solvers.risk.constraints import CoupledConstraints
from rerm.solvers.risk.declared_constraints import DeclaredConstraints
from rerm.solvers.risk.master import MasterProblem
from rerm.solvers.risk.regulariser import Regulariser

UNBOUNDED = Interval(np.array(-np.inf), np.array(np.inf))
_INFEASIBLE = (
    "No model was found that meets constraints(w, b){}. Check that they do not contradict each "
    "other. The weight of a feature that moves without limit is always 0, and so is b with "
    "fit_intercept=False."
)


class ChangeOfUnits(NamedTuple):
    """From θ = [W | b] to the user's coef = W / units and intercept = b − coef @ centre + level."""

    centre: Floats
    units: Floats
    level: float
    fit_intercept: bool

    def matrix(self, outputs: int, auxiliaries: int) -> Sparse:
        """Return its linear part, on θ flattened by rows and followed by other variables."""
        intercept = np.append(-self.centre / self.units, float(self.fit_intercept))
        weights = sparse.diags_array(1 / self.units, shape=(len(self.units), len(intercept)))
        one = sparse.vstack([weights, sparse.csr_array(intercept[None])])
        return sparse.block_diag([one] * outputs + [sparse.eye_array(auxiliaries)], "csr")


@final
@dataclass(frozen=True)
class FeasibleSet:
    """The regulariser's bounds and `max_norm`, and any `coupled` constraints.

    Attributes
    ----------
    start
        Its θ with the shortest weights.
    raw_bounds
        The bounds on [coef | intercept − level], which a model keeps to the last digit.
    """

    regulariser: Regulariser
    start: Floats
    coupled: CoupledConstraints | None = None
    raw_bounds: Interval | None = None

    @classmethod
    def of(
        cls, declared: DeclaredConstraints, change: ChangeOfUnits, regulariser: Regulariser
    ) -> "FeasibleSet":
        raw, is_held = declared.bounds, np.isinf(change.units)
        zero = np.zeros(raw.lower.shape)
        signed = raw[:, :-1] & regulariser.bounds
        ends = signed.lower, signed.upper
        if (signed.lower > signed.upper).any() or np.clip(0.0, *ends)[:, is_held].any():
            raise InputError(_INFEASIBLE.format(""))
        bounds = Interval(*(end * np.where(is_held, 1.0, change.units) for end in ends))
        levels = np.append(np.zeros(len(is_held)), change.level)
        feasible = cls(
            replace(regulariser, bounds=bounds),
            np.column_stack([np.clip(0.0, bounds.lower, bounds.upper), zero[:, -1]]),
            _coupled(declared, change),
            Interval(declared.inner_bounds.lower - levels, declared.inner_bounds.upper - levels),
        )
        start = feasible._nearest(zero, 1e-6)
        if start is None or not norm(start[:, :-1].ravel()) < regulariser.max_norm * (1 - 1e-9):
            raise InputError(_INFEASIBLE.format("" if start is None else " within max_norm"))
        return replace(feasible, start=start)

    def clipped(self, coef: Floats, intercept: Floats) -> tuple[Floats, Floats]:
        """Undo what rounding did to the bounds in the change of units."""
        if self.raw_bounds is None:
            return coef, intercept
        lower, upper = self.raw_bounds.lower, self.raw_bounds.upper
        model = np.clip(np.column_stack([coef, intercept]), lower, upper) + 0.0
        return model[:, :-1], model[:, -1]

    def within_norm(self, theta: Floats) -> Floats:
        """Draw θ towards `start` until it is within `max_norm`, with room to spare for rounding."""
        length, limit = norm(theta[:, :-1].ravel()), self.regulariser.max_norm * (1 - 1e-12)
        if length <= limit:
            return theta
        # The share t of the way that solves ‖start + t · way‖ = 1, in units of the limit.
        start, way = self.start[:, :-1] / limit, (theta - self.start)[:, :-1] / limit
        along, room = np.vdot(start, way), 1 - np.vdot(start, start)
        share = room / (along + np.hypot(along, np.sqrt(room) * norm(way.ravel())))
        drawn = self.start + share * (theta - self.start)
        if self.coupled is None:
            drawn[:, -1] = theta[:, -1]
        return np.asarray(drawn)

    def projected(self, theta: Floats, intercept_metric: float, otherwise: Floats) -> Floats:
        """Return an allowed model near θ, or `otherwise` if the solver finds none."""
        nearest = self._nearest(theta, 1 / intercept_metric)
        return otherwise if nearest is None else self.within_norm(nearest)

    def _nearest(self, theta: Floats, intercept_weight: float) -> Floats | None:
        """Project θ, `max_norm` aside. This is the master problem with no risk and no penalty."""
        regulariser, nothing = replace(self.regulariser, lasso=0.0), np.zeros((1, *theta.shape))
        problem = MasterProblem(np.zeros(1), nothing, regulariser, 0, theta, 1, intercept_weight)
        if self.coupled is None:
            return problem.minimiser(nothing[0])
        size = float(np.vdot(theta, theta)) or 1.0
        return solve_conic_master(problem, self.coupled, size).theta


def _coupled(declared: DeclaredConstraints, change: ChangeOfUnits) -> CoupledConstraints | None:
    """Write the cones in θ. A bound on an intercept joins them, since the centre couples it."""
    bounds, (outputs, columns) = declared.bounds, declared.bounds.lower.shape
    width, intercepts = declared.system.A.shape[1], np.arange(1, outputs + 1) * columns - 1
    ends = np.append(bounds.upper[:, -1], -bounds.lower[:, -1])
    chosen = sparse.eye_array(width, format="csr")[intercepts]
    rows = sparse.vstack([chosen, -chosen], "csr")[np.flatnonzero(np.isfinite(ends))]
    raw, at = declared.system.with_inequalities(rows)
    if not raw.A.shape[0]:
        return None
    on_intercepts = raw.A[:, intercepts].sum(axis=1)
    sides = (
        np.insert(side, at, ends[np.isfinite(ends)]) - change.level * on_intercepts
        for side in (declared.sides.lower, declared.sides.upper)
    )
    A = sparse.csr_array(raw.A @ change.matrix(outputs, width - outputs * columns))
    A.eliminate_zeros()
    shift = on_intercepts if outputs > 1 and change.fit_intercept and on_intercepts.any() else None
    return CoupledConstraints(
        ConicSystem(A, raw.cones), Interval(*sides), (outputs, columns), shift
    )
