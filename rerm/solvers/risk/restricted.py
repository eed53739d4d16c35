"""The restricted problem: the risk against the pooled points alone, solved to optimality."""

from collections.abc import Sequence

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.solvers.risk.bundle import Bundle
from rerm.solvers.risk.interior_point import FiniteProblem, interior_point
from rerm.solvers.risk.objective import MarginBlock, Minorant, Objective
from rerm.solvers.risk.pools import PoolAdversary

_SHARE_OF_GAP = 0.1  # that the solution may be from the optimum
_NEAR = 0.5  # a point whose margin is this far above a hinge's kink is left out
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
    loss, shares = objective.loss, np.concatenate([block.shares for block in blocks])
    highest = 1 + _NEAR if loss.kink == 1 else np.inf
    kept = np.flatnonzero(A @ near.ravel() + constants < highest)
    if not len(kept):
        return near / 2
    present, owners = np.unique(rows[kept], return_inverse=True)
    ridges = np.zeros(near.shape)
    ridges[:, :-1], capped = (
        objective.regulariser.ridge,
        np.arange(len(present) * (loss.kink is not None)),
    )
    problem = FiniteProblem(  # a loss is flat above its kink, as if that were one more margin
        np.vstack([A[kept], np.zeros((len(capped), near.size))]),
        np.append(constants[kept], np.full(len(capped), loss.kink or 0.0)),
        np.append(owners, capped),
        shares[present],
        ridges.ravel(),
        loss,
    )
    accuracy, limit = _SHARE_OF_GAP * bundle.gap, objective.intercept_limit(bundle.best.objective)
    for found in interior_point(problem, near.ravel()):
        residual = found.residual.reshape(near.shape)
        left = (residual[:, :-1] ** 2).sum() / ridges.max() + limit * np.abs(residual[:, -1]).sum()
        if not found.complementarity + left > accuracy:
            break
    weights = found.multipliers[: len(kept)]
    slopes = np.bincount(owners, weights) / problem.shares
    excess = np.maximum(slopes / loss.greatest_slope, 1.0)
    weights = weights / excess[owners]
    height = (
        problem.shares @ loss.dual_value((slopes / excess)[:, None]) - weights @ constants[kept]
    )
    bundle.prove(Minorant(float(height), -(weights @ A[kept]).reshape(near.shape)))
    is_used = np.zeros(len(A), dtype=bool)
    is_used[kept] = weights > 1e-3 * problem.shares[owners] * slopes.mean()
    for pool, own in zip(
        pools, np.split(is_used, np.cumsum([len(p[0]) for p in parts])), strict=False
    ):
        pool.mark_used(own)
    return found.theta.reshape(near.shape) if np.isfinite(found.theta).all() else near


def _points(
    objective: Objective, block: MarginBlock, pool: PoolAdversary
) -> tuple[Floats, Floats, Indices]:
    """Write the margin at each pooled point as ⟨A, θ⟩ + constant. Return those and its row."""
    rivals, rows, Z = pool.listed()
    scaled = np.full((len(Z), Z.shape[1] + 1), float(objective.fit_intercept))
    scaled[:, :-1] = (Z - objective.centre) / objective.units
    A = block.contrasts[rivals][:, :, None] * scaled[:, None]
    return A.reshape(len(Z), -1), block.constants[rows, rivals], block.rows[rows]
