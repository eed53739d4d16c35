"""Constraints that tie weights together: the master problem under them, and their part in a proof.

A solver takes this master problem. Its θ is checked against the cones, and its multipliers are
made into an inequality that holds whatever their accuracy.
"""

import math
from dataclasses import dataclass, field
from typing import final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats
from rerm.numerics.intervals import Interval
from rerm.oracles.backends.clarabel import Clarabel
from rerm.oracles.backends.contract import ConicProblem, ConicSolution
from rerm.oracles.conic.enclosure import enclose
from rerm.proofs.duality import ConicSystem, dual_bound
from rerm.proofs.redundancy import redundant_auxiliaries
from rerm.solvers.risk.master import MasterProblem

_SOLVER_TOLERANCE = 1e-10
_FEASIBILITY_TOLERANCE = 1e-7  # as a share of the size of a constraint's terms


@final
@dataclass(frozen=True)
class CoupledConstraints:
    """`sides` − A (θ, auxiliaries) is in the `system`'s cones, with θ flattened by rows.

    Attributes
    ----------
    shift
        A's column for adding one number to every intercept, if that leaves the risk as it is.
    """

    system: ConicSystem
    sides: Interval
    shape: tuple[int, int]
    shift: Floats | None
    _enclosed: list[tuple[ConicSystem, Interval]] = field(default_factory=list)

    def solve_master(self, problem: MasterProblem) -> tuple[Floats, Floats | None, ConicSolution]:
        """Return the minorants' weights, θ if it meets the constraints, and the solver's answer."""
        count, (height, width) = len(problem.heights), self.system.A.shape
        found, first = self._ask_solver(problem)
        weights = np.maximum(found.y[first : first + count], 0.0)
        weights[weights < 1e-9] = 0.0
        weights[0] += not weights.any()
        added = np.arange(first, first + len(found.y) - height)
        found = ConicSolution(
            found.v[:width], np.delete(found.y, added), found.status, found.infeasible
        )
        size = problem.anchor.size
        pull = (found.y @ self.system.A)[:size].reshape(self.shape)
        # An interior point is only near the kinks. The multipliers say which weights are on them.
        exact = problem.minimiser(problem.slope(weights) + pull)[:, :-1]
        bounds, theta = problem.regulariser.bounds, found.v[:size].reshape(self.shape).copy()
        theta[:, :-1] = np.clip(theta[:, :-1], bounds.lower, bounds.upper)
        snapped = theta.copy()
        snapped[:, :-1] = np.where(problem.regulariser.at_kink(exact), exact, theta[:, :-1])
        feasible = (at for at in (snapped, theta) if self._holds(np.append(at, found.v[size:])))
        return weights / weights.sum(), next(feasible, None), found

    def _ask_solver(self, problem: MasterProblem) -> tuple[ConicSolution, int]:
        """Solve over (θ, auxiliaries, the risk, |W|). Give the first minorant's row too."""
        regulariser, size, width = problem.regulariser, problem.anchor.size, self.system.A.shape[1]
        count, is_weight = len(problem.heights), np.ones(self.shape, dtype=bool)
        is_weight[:, -1] = False
        taken = sparse.eye_array(width, format="csr")[
            np.flatnonzero(is_weight & bool(regulariser.lasso))
        ]
        extra, minus = taken.shape[0], -sparse.eye_array(taken.shape[0])
        slopes = np.pad(problem.slopes.reshape(count, size), ((0, 0), (0, width - size)))
        rows = sparse.block_array(
            [[slopes, -np.ones((count, 1)), None], [taken, None, minus], [-taken, None, minus]]
        )
        padding = sparse.csr_array((self.system.A.shape[0], 1 + extra))
        wider = ConicSystem(sparse.hstack([self.system.A, padding], "csr"), self.system.cones)
        system, first = wider.with_inequalities(rows)
        sides = np.insert(
            self.sides.midpoint(), first, np.append(-problem.heights, np.zeros(2 * extra))
        )

        def of_theta(weights: Floats | float, intercepts: Floats | float, rest: float) -> Floats:
            vector = np.full(width + 1 + extra, rest)
            theta = vector[:size].reshape(self.shape)
            theta[:, :-1], theta[:, -1] = weights, intercepts
            return vector

        W, b = problem.anchor[:, :-1], problem.anchor[:, -1]
        c = of_theta(-problem.proximity * W, -problem.intercept_proximity * b, 0.0)
        c[width], c[width + 1 :] = 1.0, regulariser.lasso
        diagonal = of_theta(problem.curvature + problem.proximity, problem.intercept_proximity, 0.0)
        lower = of_theta(regulariser.bounds.lower, -np.inf, -np.inf)
        upper = of_theta(regulariser.bounds.upper, np.inf, np.inf)
        limited = np.isfinite(lower), np.isfinite(upper)
        task = ConicProblem(system, c, *limited, _SOLVER_TOLERANCE, math.inf, curvature=diagonal)
        return Clarabel(task).attempt(sides, Interval(lower, upper)), first

    def _holds(self, v: Floats) -> bool:
        sides = self.sides.midpoint()
        sizes = np.abs(sides) + self.system.sizes @ np.full(len(v), np.abs(v).max() + 1e-3)
        slack = sides - self.system.A @ v
        return bool(self.system.cones.holds(slack[None], _FEASIBILITY_TOLERANCE * sizes[None])[0])

    def inequality(self, y: Floats, radius: float, limit: float) -> tuple[float, Floats]:
        """Return (h, g) with h + ⟨g, θ⟩ <= 0 for feasible θ with |W| <= radius and |b| <= limit.

        Those limits must never grow from one call to the next.
        """
        if not self._enclosed:
            self._enclosed.append(self._enclose(radius, limit))
        (system, box), cones = self._enclosed[0], self.system.cones
        # Dropping a constraint only weakens the bound. An unbounded variable would destroy it.
        is_loose = np.bincount(cones.cone_of_row, system.sizes @ ~box.bounded()) > 0
        y = cones.round_into_dual(np.where(is_loose[cones.cone_of_row], 0.0, y)[None])
        size, c = self.shape[0] * self.shape[1], np.zeros(system.A.shape[1])
        c[:size] = -(y[0] @ system.A)[:size]
        least = float(dual_bound(system, c, y, self.sides[None], box[None])[0])
        return least, -c[:size].reshape(self.shape)

    def _enclose(self, radius: float, limit: float) -> tuple[ConicSystem, Interval]:
        """Bound the auxiliary variables.

        If the intercepts can all shift, only their differences are within `limit`. So θ stands for
        a model up to that shift, which becomes one more auxiliary variable.
        """
        system, ends = self.system, np.full(self.shape, radius)
        if self.shift is not None:
            system = ConicSystem(
                sparse.hstack([system.A, sparse.csr_array(self.shift[:, None])], "csr"),
                system.cones,
            )
        ends[:, -1] = limit
        sizes = np.append(ends, np.where(redundant_auxiliaries(system, ends.size), 0.0, np.inf))
        return system, enclose(system, self.sides, Interval(-sizes, sizes), math.inf).box
