"""The master problem under constraints that tie weights together, as a solver's problem.

The solver's θ is checked against the constraints. Its multipliers are not believed either: any
weights give a true minorant, and `CoupledConstraints.inequality` checks the rest.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Sparse
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import power_of_two
from rerm.oracles.backends.clarabel import Clarabel
from rerm.oracles.backends.contract import ConicProblem
from rerm.oracles.conic.equilibration import RowScaling, column_units
from rerm.proofs.duality import ConicSystem
from rerm.solvers.risk.constraints import CoupledConstraints
from rerm.solvers.risk.master import MasterProblem

_SOLVER_TOLERANCE = 1e-10
_FEASIBILITY_TOLERANCE = 1e-7  # as a share of the size of a constraint's terms


class ConicMasterSolution(NamedTuple):
    """The minorants' weights, θ or None if it breaks a constraint, and the cones' multipliers."""

    weights: Floats
    theta: Floats | None
    multipliers: Floats


def solve_conic_master(
    problem: MasterProblem, coupled: CoupledConstraints, value: float
) -> ConicMasterSolution:
    """Solve over v = (θ, auxiliaries, the risk, |W|). `value` is the size of the objective."""
    (height, width), count = coupled.system.A.shape, len(problem.heights)
    rows, ends = _inequalities(problem, width)
    padding = sparse.csr_array((height, rows.shape[1] - width))
    wider = ConicSystem(sparse.hstack([coupled.system.A, padding], "csr"), coupled.system.cones)
    system, first = wider.with_inequalities(rows)
    sides = np.insert(coupled.sides.midpoint(), first, ends)
    units = _units(problem, coupled, value)
    c, curvature = _objective(problem, width, len(units))

    scaling, free = RowScaling(system, Interval(sides, sides), units), np.zeros(len(c), dtype=bool)
    scaled = c * units / value, free, free, _SOLVER_TOLERANCE, math.inf
    task = ConicProblem(scaling.system, *scaled, curvature=curvature * units * units / value)
    found = Clarabel(task).attempt(scaling.sides(sides), Interval(c, c))
    v, y = (found.v * units)[:width], value * scaling.duals_from_solver(found.y)

    weights = np.where(y[first : first + count] > 1e-9, y[first : first + count], 0.0)
    weights[0] += not weights.any()
    weights, y = weights / weights.sum(), np.delete(y, np.arange(first, first + len(ends)))
    tries = _on_kinks(problem, problem.slope(weights).ravel(), y @ coupled.system.A, v, value)
    point = next((at for at in tries if _holds(coupled, at, units[:width])), None)
    theta = None if point is None else point[: problem.anchor.size].reshape(problem.anchor.shape)
    return ConicMasterSolution(weights, theta, y)


def _inequalities(problem: MasterProblem, width: int) -> tuple[Sparse, Floats]:
    """Return the rows and right sides for the minorants, then for |W|, then for W's bounds."""
    regulariser, count, size = problem.regulariser, len(problem.heights), problem.anchor.size
    entries = np.arange(size).reshape(problem.anchor.shape)[:, :-1]
    on_W = sparse.eye_array(width, format="csr")[entries.ravel()]
    sized = on_W[: entries.size * bool(regulariser.lasso)]
    minus, bounds = -sparse.eye_array(sized.shape[0]), regulariser.bounds
    ends = np.ravel([np.broadcast_to(end, entries.shape) for end in (bounds.upper, -bounds.lower)])
    limited = sparse.vstack([on_W, -on_W], "csr")[np.flatnonzero(np.isfinite(ends))]
    slopes = np.pad(problem.slopes.reshape(count, size), ((0, 0), (0, width - size)))
    blocks = [
        [slopes, -np.ones((count, 1)), None],
        [sized, None, minus],
        [-sized, None, minus],
        [limited, None, None],
    ]
    sides = -problem.heights, np.zeros(2 * sized.shape[0]), ends[np.isfinite(ends)]
    return sparse.block_array(blocks, format="csr"), np.concatenate(sides)


def _objective(problem: MasterProblem, width: int, length: int) -> tuple[Floats, Floats]:
    """Return the objective's linear terms, and the diagonal of its Hessian."""
    c, curvature, anchor = np.zeros(length), np.zeros(length), problem.anchor
    pulls = np.append(np.full(anchor.shape[1] - 1, problem.proximity), problem.intercept_proximity)
    c[: anchor.size] = (-pulls * anchor).ravel()
    c[width], c[width + 1 :] = 1.0, problem.regulariser.lasso
    curvature[: anchor.size] = np.tile(problem.diagonal(), len(anchor))
    return c, curvature


def _units(problem: MasterProblem, coupled: CoupledConstraints, value: float) -> Floats:
    """Guess each variable's size. In θ, that is a move that changes the objective by `value`."""
    with np.errstate(divide="ignore"):
        by_risk = value / np.abs(problem.slopes).max(axis=0)
    sizes = np.minimum(by_risk, np.sqrt(value / problem.diagonal()))
    sizes = power_of_two(np.maximum(sizes, np.abs(problem.anchor)))
    unknown = np.full(coupled.system.A.shape[1], np.inf)
    known = np.append(sizes, unknown[sizes.size :])
    own = column_units(coupled.system, coupled.sides.magnitude(), known, unknown)
    of_W = sizes[:, :-1].ravel() if problem.regulariser.lasso else np.empty(0)
    return np.concatenate([own, power_of_two(np.array([value])), of_W])


def _on_kinks(
    problem: MasterProblem, slope: Floats, pull: Floats, v: Floats, value: float
) -> list[Floats]:
    """Return v with weights put on their kinks, if that costs nothing, and v within its bounds.

    An interior point is only near the kinks. The multipliers say which weights are on them.
    """
    shape, size, regulariser = problem.anchor.shape, problem.anchor.size, problem.regulariser
    exact = problem.minimiser((slope + pull[:size]).reshape(shape))[:, :-1]
    theta = v[:size].reshape(shape)
    clipped = np.clip(theta[:, :-1], regulariser.bounds.lower, regulariser.bounds.upper)
    both = np.where(regulariser.at_kink(exact), exact, clipped), clipped
    snapped, plain = (np.column_stack([W, theta[:, -1]]) for W in both)
    is_harmless = problem.model(snapped) <= problem.model(plain) + 1e-5 * value
    return [np.append(own, v[size:]) for own in [snapped] * is_harmless + [plain]]


def _holds(coupled: CoupledConstraints, v: Floats, units: Floats) -> bool:
    system, sides = coupled.system, coupled.sides.midpoint()
    sizes = np.abs(sides) + system.sizes @ (np.abs(v) + units / 100)
    slack = sides - system.A @ v
    return bool(system.cones.holds(slack[None], _FEASIBILITY_TOLERANCE * sizes[None])[0])
