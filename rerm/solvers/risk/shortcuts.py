"""Adversaries for the sets whose worst points take only matrix products, exact and smoothed."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.corners import Corners
from rerm.oracles.interface import BatchOracle
from rerm.oracles.query import Query, Workspace
from rerm.runtime.clock import Clock
from rerm.solvers.risk.adversaries import (
    Adversary,
    CornerAdversary,
    EllipsoidAdversary,
    NoAdversary,
    OracleAdversary,
    ShiftAdversary,
)
from rerm.solvers.risk.objective import MarginBlock
from rerm.solvers.risk.pools import PoolAdversary
from rerm.solvers.risk.smoothing import SmoothedMagnitude

_EXTRA_MOVES = 4  # that the oracle is asked for in a round, for each direction


class Shortcut(NamedTuple):
    """`exact` gives the true minima. `smooth` has the temperature last given to `recentre`."""

    exact: Adversary
    smooth: Adversary
    recentre: Callable[[float], None]


def shortcut_for(block: MarginBlock, has_weight: Mask, clock: Clock) -> Shortcut | None:
    """Return the shortcut for a box, or for sets x + B. It asks the oracle about one row at most.

    Corners leave an unlimited feature where it is, which is right only if it has no weight.
    """
    route, table = block.route, block.oracle.table
    corners = route.corners(table)
    if corners is not None and not (block.oracle.unbounded() & has_weight).any():
        return _for_box(corners)
    if not route.is_shift:
        return None
    clean = NoAdversary(table)
    if (axes := route.ellipsoid_axes) is not None:
        length = SmoothedMagnitude(1.0, of_rows=True)
        smooth = EllipsoidAdversary(clean, axes, length)
        return Shortcut(EllipsoidAdversary(clean, axes), smooth, length.recentre)
    first = table.take(np.zeros(1, dtype=np.intp))
    pool = PoolAdversary(NoAdversary(first), block.rivals)
    lone = route.oracle_for(first)
    oracle = OracleAdversary(lone, clock, Workspace(), partial(_add_moves, pool, lone, clock))
    return Shortcut(ShiftAdversary(clean, oracle), ShiftAdversary(clean, pool), pool.recentre)


def _add_moves(
    pool: PoolAdversary,
    oracle: BatchOracle,
    clock: Clock,
    direction: int,
    c: Floats,
    rows: Indices,
    points: Floats,
) -> None:
    """Pool a lone row's worst point, and then those that would be worst next.

    At the optimum many moves tie, such as the words that a spammer could add. To find them without
    a round for each, c takes the shortest step after which its worst move is no longer a new one.
    """
    if not len(rows):
        return
    x, gains = oracle.table.dense(rows)[0], pool.add(direction, c, rows, points)
    least_gain = gains[0] / 4  # that is worth another query
    for _ in range(_EXTRA_MOVES):
        move = points[0] - x
        if not (0 < least_gain < gains[0] < np.inf and move @ move > 0):
            return
        c = c + gains[0] / (move @ move) * move
        points = oracle.minimize(Query(c, clock=clock)).points(rows)
        gains = pool.add(direction, c, rows, points)


def _for_box(corners: Corners) -> Shortcut:
    count = len(corners.table)
    exact = CornerAdversary(corners, slice(0, count))
    low, high = exact.sums(np.full((count, 1), 1 / count))[:, 0]
    if not (moves := high > low).any() and _is_still(corners):
        clean = NoAdversary(corners.table)
        return Shortcut(clean, clean, lambda temperature: None)
    # The features' errors are independent, so each may be 1 / √count of what a margin may have.
    widths = 4 / np.where(moves, high - low, 1.0) / np.sqrt(max(moves.sum(), 1))
    sizes = SmoothedMagnitude(widths, of_rows=False)
    return Shortcut(exact, CornerAdversary(corners, slice(0, count), sizes), sizes.recentre)


def _is_still(corners: Corners) -> bool:
    """Say whether no row can move at all, which the mean corners may be too coarse to show."""
    ends = (ends for _, ends in corners.blocks(slice(0, len(corners.table))))
    return not corners.base.any() and all(not (low != high).sum() for low, high in ends)
