"""Which mirror map suits weights in the unit ℓq ball, where 1/p + 1/q = 1."""

import math
from dataclasses import replace
from typing import NamedTuple

from rerm.numerics.norms import dual_exponent
from rerm.solvers.mirror_descent.task import Task

EUCLIDEAN = 0  # ½‖w‖₂², for q >= 2, where ½‖w‖_q² is not strongly convex
POWER = 1  # ½‖w‖_q², for 1 < q < 2
ENTROPY = 2  # the entropy of (w⁺, w⁻) on the simplex, for q = 1

# The share of the room between radius and margin that may be spent on a better mirror map.
_NEGLIGIBLE = 0.05


class Geometry(NamedTuple):
    """A mirror map. It is a tuple of numbers so that compiled code can take it."""

    potential: int
    q: float
    gradient_exponent: float
    """The ℓp norm in which the analysis measures gradients."""
    width: float
    """√(2D/σ), for a σ-strongly convex potential of range D: regret is width · ‖g‖ · √steps."""
    stride: float
    """√(2Dσ): the step that attains that regret is stride / (‖g‖ · √steps)."""


def choose_geometry(p: float, n_features: int) -> Geometry:
    """Return the mirror map for rows measured in the ℓp norm."""
    q = dual_exponent(p)
    if q == 1:
        width = math.sqrt(2 * math.log(2 * n_features))
        return Geometry(ENTROPY, q, math.inf, width, width)
    if q < 2:
        return Geometry(POWER, q, p, math.sqrt(p - 1), 1 / math.sqrt(p - 1))
    width = n_features ** (0.5 - 1 / q)
    return Geometry(EUCLIDEAN, q, 2.0, width, width)


def with_extreme_exponent_rounded(task: Task, n_features: int) -> Task:
    """Return a task for p = 1 or p = inf that implies `task`, if its norm is nearly one of those.

    The power map slows as √p, and projecting on an ℓq ball grows ill-conditioned with q. Two
    norms differ by at most n_features ** |1/p − 1/p′|, which the margin or the radius absorbs.
    """
    room = _NEGLIGIBLE * (task.margin - task.radius)
    smaller_margin = task.margin / n_features ** (1 / task.p)
    if task.p > 2 and task.margin - smaller_margin <= room:
        return replace(task, p=math.inf, margin=smaller_margin)
    distortion = n_features ** (1 - 1 / task.p)
    if task.p < 2 and task.margin * (distortion - 1) <= room:
        return replace(task, p=1.0, radius=task.radius * distortion)
    return task
