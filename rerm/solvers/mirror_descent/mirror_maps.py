"""The mirror map for weights in the unit ℓq ball, where 1/p + 1/q = 1, and its iterate."""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import dual_exponent
from rerm.solvers.mirror_descent.problem import NoisyLabelProblem

EUCLIDEAN = 0  # ½‖w‖₂², for q >= 2, where ½‖w‖_q² is not strongly convex
POWER = 1  # ½‖w‖_q², for 1 < q < 2
ENTROPY = 2  # the entropy of (w⁺, w⁻) on the simplex, for q = 1

# The share of the room between radius and margin that may be spent on a better mirror map.
_NEGLIGIBLE = 0.05


class MirrorMap(NamedTuple):
    """A σ-strongly convex potential of range D. It is a tuple so that compiled code can take it.

    After T steps of size `step_scale` / (‖g‖ √T), the regret is at most `diameter` · ‖g‖ · √T.
    """

    potential: int
    q: float
    gradient_exponent: float  # of the norm ‖g‖ in which gradients are measured
    diameter: float  # √(2D/σ)
    step_scale: float  # √(2Dσ)


def choose_mirror_map(p: float, n_features: int) -> MirrorMap:
    """Return the mirror map for rows measured in the ℓp norm."""
    q = dual_exponent(p)
    if q == 1:
        diameter = math.sqrt(2 * math.log(2 * n_features))
        return MirrorMap(ENTROPY, q, math.inf, diameter, diameter)
    if q < 2:
        return MirrorMap(POWER, q, p, math.sqrt(p - 1), 1 / math.sqrt(p - 1))
    diameter = n_features ** (0.5 - 1 / q)
    return MirrorMap(EUCLIDEAN, q, 2.0, diameter, diameter)


def with_extreme_exponent_rounded(problem: NoisyLabelProblem, n_features: int) -> NoisyLabelProblem:
    """Return a problem for p = 1 or inf that implies `problem`, if its norm is nearly that.

    The power map slows as √p, and projecting on an ℓq ball grows ill-conditioned with q. Two
    norms differ by at most n_features ** |1/p − 1/p′|, which the margin or the radius absorbs.
    """
    room = _NEGLIGIBLE * (problem.margin - problem.radius)
    smaller_margin = problem.margin / n_features ** (1 / problem.p)
    if problem.p > 2 and problem.margin - smaller_margin <= room:
        return replace(problem, p=math.inf, margin=smaller_margin)
    distortion = n_features ** (1 - 1 / problem.p)
    if problem.p < 2 and problem.margin * (distortion - 1) <= room:
        return replace(problem, p=1.0, radius=problem.radius * distortion)
    return problem


class Iterate(NamedTuple):
    """The weights, their image under the mirror map, and their running average.

    Each array has a row for each class, or just one for two classes. A class's score is
    ⟨w, x − centre⟩ + bias. The compiled loop updates the arrays in place.
    """

    dual: Floats
    w: Floats
    average_w: Floats
    scalars: Floats

    @classmethod
    def at_origin(cls, n_classes: int, n_features: int) -> Self:
        """Return the iterate that minimises every potential."""
        count = 1 if n_classes == 2 else n_classes
        return cls(*(np.zeros((count, size)) for size in (n_features, n_features, n_features, 5)))


# Columns of `Iterate.scalars`. The two roots are of sums of squares over all steps so far.
BIAS, AVERAGE_BIAS, GRADIENT_ROOT, SLOPE_ROOT, ROWS_VISITED = range(5)
