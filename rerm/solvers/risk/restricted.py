"""The restricted problem: the risk against the pooled points alone, solved to optimality."""

from collections.abc import Sequence

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.solvers.risk.bundle import Bundle
from rerm.solvers.risk.interior_point import FiniteProblem, Iterate, interior_point
from rerm.solvers.risk.objective import MarginBlock, Minorant, Objective
from rerm.solvers.risk.pools import PoolAdversary

_SHARE_OF_GAP = 0.1  # that the solution may be from the optimum
_NEAR = 0.5  # a point whose margin is this far above a hinge's kink is left out
_LEAST_USE = 1e-3  # of the mean slope, for a point to count as used
_MOST_WEIGHTS = 320  # a step takes time as their square
_MOST_CELLS = 2**21  # in one point for each row against each rival, written out for every weight


def is_small_enough(objective: Objective, blocks: Sequence[MarginBlock]) -> bool:
    """Say whether `solve_restricted` takes this problem: few weights, and a loss of one margin."""
    size, block = objective.feasible.start.size, blocks[0]
    is_of_least = block.rivals == 1 or objective.loss.kink is not None
    is_plain = is_of_least and not objective.regulariser.has_kinks
    is_small = size <= _MOST_WEIGHTS and objective.rows * block.rivals * size <= _MOST_CELLS
    return is_plain and is_small and isinstance(block.contrasts, np.ndarray)


@np.errstate(all="ignore")
def solve_restricted(
    objective: Objective,
    bundle: Bundle,
    blocks: Sequence[MarginBlock],
    pools: Sequence[PoolAdversary],
    near: Floats,
) -> Floats:
    """Return the best θ against the pools, and raise the bundle's bound to its objective.

    Points that are far from mattering at `near` are left out. That only relaxes the problem.
    """
    parts = [_points(objective, block, pool) for block, pool in zip(blocks, pools, strict=True)]
    A, constants, rows = map(np.concatenate, zip(*parts, strict=True))
    highest = 1 + _NEAR if objective.loss.kink == 1 else np.inf
    if not len(kept := np.flatnonzero(A @ near.ravel() + constants < highest)):
        return near / 2
    present, owners = np.unique(rows[kept], return_inverse=True)
    shares, ridges = np.concatenate([block.shares for block in blocks]), np.zeros(near.shape)
    ridges[:, :-1] = objective.regulariser.ridge
    problem = FiniteProblem(
        A[kept], constants[kept], owners, shares[present], ridges.ravel(), objective.loss
    )
    limit = objective.intercept_limit(bundle.best.objective)
    found = _solve(problem, near, _SHARE_OF_GAP * bundle.gap, limit)
    multipliers = found.multipliers[: len(kept)]
    bundle.prove(_minorant(problem, multipliers, near.shape))
    is_used = np.zeros(len(A), dtype=bool)
    is_used[kept] = multipliers > _LEAST_USE * problem.shares[owners] * multipliers.sum()
    stops = np.cumsum([len(own[0]) for own in parts])[:-1]
    for pool, own in zip(pools, np.split(is_used, stops), strict=True):
        pool.mark_used(own)
    return found.theta.reshape(near.shape) if np.isfinite(found.theta).all() else near


def _solve(
    problem: FiniteProblem, near: Floats, accuracy: float, intercept_limit: float
) -> Iterate:
    """Iterate until the multipliers would prove a bound within `accuracy` of the optimum."""
    for found in interior_point(_with_kinks(problem), near.ravel()):
        residual = found.residual.reshape(near.shape)
        by_weights = (residual[:, :-1] ** 2).sum() / problem.ridges.max()
        by_intercepts = intercept_limit * np.abs(residual[:, -1]).sum()
        if not found.complementarity + by_weights + by_intercepts > accuracy:
            break
    return found


def _with_kinks(problem: FiniteProblem) -> FiniteProblem:
    """A loss is flat above its kink, as if that were the margin of one more point in each row."""
    if (kink := problem.loss.kink) is None:
        return problem
    rows = len(problem.shares)
    return problem._replace(
        A=np.pad(problem.A, ((0, rows), (0, 0))),
        constants=np.append(problem.constants, np.full(rows, kink)),
        owners=np.append(problem.owners, np.arange(rows)),
    )


def _minorant(problem: FiniteProblem, multipliers: Floats, shape: tuple[int, ...]) -> Minorant:
    """Return the minorant of any positive multipliers, scaled down to slopes that the loss has."""
    slopes = np.bincount(problem.owners, multipliers) / problem.shares
    excess = np.maximum(slopes / problem.loss.greatest_slope, 1.0)
    weights = multipliers / excess[problem.owners]
    height = problem.shares @ problem.loss.dual_value((slopes / excess)[:, None])
    slope = -(weights @ problem.A).reshape(shape)
    return Minorant(float(height - weights @ problem.constants), slope)


def _points(
    objective: Objective, block: MarginBlock, pool: PoolAdversary
) -> tuple[Floats, Floats, Indices]:
    """Write the margin at each pooled point as ⟨A, θ⟩ + constant. Return those and its row."""
    rivals, rows, Z = pool.listed()
    scaled = np.full((len(Z), Z.shape[1] + 1), float(objective.fit_intercept))
    scaled[:, :-1] = (Z - objective.centre) / objective.units
    A = block.contrasts[rivals][:, :, None] * scaled[:, None]
    return A.reshape(len(Z), -1), block.constants[rows, rivals], block.rows[rows]
