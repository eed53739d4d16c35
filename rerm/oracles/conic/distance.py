"""The ℓ∞ distance from a point to one row's convex set, by a solver."""

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.oracles.conic.model import ConicModel
from rerm.oracles.conic.projection import nearest
from rerm.oracles.distance import Contains, Nearest, clipped_to_box, nearest_in_balls
from rerm.runtime.clock import Clock


def nearest_by_solver(contains: Contains, model: ConicModel, x: Floats, z: Floats) -> Nearest:
    """The solver's point is checked, and its dual bounds the distance. If it fails, x is left."""
    structure = model.checks.structure
    if structure.balls is not None and not model.form.auxiliaries:
        return nearest_in_balls(contains, structure.box, structure.balls, x, z)
    clipped = clipped_to_box(structure.box, x, z)
    if (clipped != z).any() and contains(clipped):
        return Nearest.at(clipped, z)
    row, programme = model.alone(x)
    found = nearest(programme, row, z - x, np.ones_like(z), np.inf)
    point = model.repair(programme, row, found.v[None]).thoroughly(Clock()).Z[0]
    return Nearest.at(point, z, np.fmax(found.lower_bound, Nearest.at(clipped, z).distance))
