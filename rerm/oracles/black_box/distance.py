"""A member of the user's own set that is near a point. It bounds the ℓ∞ distance from above."""

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.oracles.black_box.minimizer import RowMinimizer
from rerm.oracles.distance import Nearest, drawn_inside, first_member, nearest_of_union
from rerm.oracles.interface import BatchOracle


def nearest_in_black_box(oracle: BatchOracle, row: RowMinimizer, z: Floats) -> Nearest:
    """Draw z towards x if the user's function tests membership, and otherwise project it."""
    x, visible = oracle.table.dense(slice(0, 1))[0], oracle.table.features.visible
    if row.contains(z[:visible]) is None:
        return Nearest.at(np.append(oracle.project(z)[:visible], x[visible:]), z, 0.0)
    length = Nearest.at(x, z).distance
    straight = first_member(oracle.contains, lambda t: z + t / length * (x - z), x, z)
    points = drawn_inside(oracle.contains, x, z, z), straight
    return nearest_of_union(Nearest.at(point, z, 0.0) for point in points)
