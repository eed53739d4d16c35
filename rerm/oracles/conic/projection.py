"""The nearest point of one row's set."""

from dataclasses import dataclass
from typing import final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats
from rerm.numerics.cones import ConeProduct, SecondOrder
from rerm.numerics.intervals import Interval
from rerm.numerics.norms import norm
from rerm.oracles.backends.clarabel import Clarabel
from rerm.oracles.conic.programme import RowData, ScaledProgramme
from rerm.proofs.duality import ConicSystem
from rerm.runtime.clock import Clock


@final
@dataclass(frozen=True)
class Projection:
    """The solver's nearest point `v`, its `distance`, and a proven `lower_bound` on that.

    `distance` is ∞ if the solver found the set empty, and NaN if it failed.
    """

    v: Floats
    distance: float
    lower_bound: float
    normal: Floats  # points from the set to the target


def nearest(
    programme: ScaledProgramme, row: RowData, target: Floats, units: Floats, p: float
) -> Projection:
    """Minimise t >= ‖(δ − target) / units‖_p over the set, for p = 2 or ∞.

    The objective is the norm itself: its square would leave a boundary point 1e-4 adrift. With
    p = ∞ the solver stays accurate down to t = 0, which is the tip of the other norm's cone.
    """
    system, features = programme.system, len(target)
    height, width = system.A.shape
    offsets = sparse.diags_array(-1 / units, shape=(features, width + 1), format="csr")
    t = sparse.csr_array(-np.eye(1, width + 1, width))
    zero, linear, *curved = system.cones.parts
    if p == 2:
        added, sides = sparse.vstack([t, offsets]), np.append(0.0, -target / units)
        cones = ConeProduct((zero, linear, SecondOrder(1, features + 1), *curved))
    else:
        added = sparse.vstack([-offsets, offsets]) + t[np.zeros(2 * features, dtype=int)]
        sides = np.append(target / units, -target / units)
        cones = system.cones.with_linear(zero.count, linear.count + 2 * features)
    at, A = (
        zero.count + linear.count,
        sparse.hstack([system.A, sparse.csr_array((height, 1))], "csr"),
    )
    extended = ConicSystem(sparse.vstack([A[:at], added, A[at:]], "csr"), cones)
    b = Interval(*(np.insert(end[0], at, sides)[None] for end in (row.b.lower, row.b.upper)))
    # This is no less than the distance to x, so it does not cut off the answer.
    farthest = 2 * float(norm(target / units)) or float(norm(programme.units[:features] / units))
    box = Interval(np.append(row.box.lower, 0.0)[None], np.append(row.box.upper, farthest)[None])
    rows, clock = RowData(row.X, b, box), Clock()
    programme, c = ScaledProgramme(extended, rows, clock), np.eye(1, width + 1, width)[0]
    V, Y, (outcome,) = programme.start(Clarabel, c, 1e-12, clock).solve(rows, clock)
    with np.errstate(all="ignore"):
        distance = float(norm((V[0, :features] - target) / units, p))
        normal = -(Y[0, at : at + len(sides)] @ added)[:features]
    # With no objective, a positive bound is Farkas's proof that nothing is within `farthest`.
    bound = float(programme.lower_bound(c * (not outcome.infeasible), Y, rows)[0][0])
    lower_bound = farthest * (bound > 0) if outcome.infeasible else bound
    if "Solved" not in outcome.status:
        distance = np.inf if outcome.infeasible else np.nan
    return Projection(V[0, :width], distance, lower_bound, normal)


def nearest_in_units(programme: ScaledProgramme, row: RowData, move: Floats) -> Projection:
    """Find the allowed move nearest to `move` in ℓ∞, each feature counted in the set's extent."""
    return nearest(programme, row, move, programme.units[: len(move)], np.inf)
