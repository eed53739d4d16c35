"""The nearest point of one row's set, by a second-order cone programme."""

from dataclasses import dataclass
from typing import final

import numpy as np
from scipy import sparse

from rerm.clock import Clock
from rerm.numerics.arrays import Floats
from rerm.numerics.cones import Nonnegative, Product, SecondOrder, Zero
from rerm.numerics.norms import norm
from rerm.oracles.backends.clarabel import Clarabel
from rerm.oracles.programmes.programme import Programme, Rows
from rerm.proofs.conic import ConicSystem, Interval


@final
@dataclass(frozen=True)
class Nearest:
    """What the solver found, unchecked. `distance` is ∞ for an empty set and NaN for a failure."""

    v: Floats
    distance: float
    normal: Floats  # points from the set to the target


def nearest(programme: Programme, row: Rows, target: Floats, units: Floats) -> Nearest:
    """Minimise ‖(δ − target) / units‖₂ over the set.

    The objective is the norm itself: its square would leave a boundary point 1e-4 adrift.
    """
    system, features = programme.system, len(target)
    height, width = system.A.shape
    at = system.cones.count(Zero) + system.cones.count(Nonnegative)
    # The new cone is (t, (δ − target) / units), for one more variable t. It goes first of its kind.
    cone = sparse.csr_array(
        (
            np.append(-1.0, -1 / units),
            np.append(width, np.arange(features)),
            np.arange(features + 2),
        ),
        shape=(features + 1, width + 1),
    )
    A = sparse.hstack([system.A, sparse.csr_array((height, 1))], "csr")
    parts = system.cones.parts
    extended = ConicSystem(
        sparse.vstack([A[:at], cone, A[at:]], "csr"),
        Product((*parts[:2], SecondOrder(1, features + 1), *parts[2:])),
    )
    sides = np.append(0.0, -target / units)
    b = Interval(*(np.insert(end[0], at, sides)[None] for end in (row.b.lower, row.b.upper)))
    # This is no less than the distance to x, so it does not cut off the answer.
    farthest = 2 * float(norm(target / units)) or float(norm(programme.units[:features] / units))
    box = Interval(np.append(row.box.lower, 0.0)[None], np.append(row.box.upper, farthest)[None])
    rows, clock = Rows(row.X, b, box), Clock()
    session = Programme(extended, rows, clock).start(
        Clarabel, np.eye(1, width + 1, width)[0], 1e-12, clock
    )
    V, Y, (outcome,) = session.solve(rows, clock)
    distance = float(norm((V[0, :features] - target) / units))
    if "Solved" not in outcome.status:
        distance = np.inf if outcome.infeasible else np.nan
    return Nearest(V[0, :width], distance, Y[0, at + 1 : at + 1 + features] / units)
