"""One step of mirror descent in each geometry, compiled."""

import math

from rerm.numerics.arrays import Floats
from rerm.solvers.compiler import compiled
from rerm.solvers.mirror_descent.geometry import ENTROPY, POWER, Geometry
from rerm.solvers.mirror_descent.projection import project_on_ball, vector_norm


@compiled
def mirror_step(geometry: Geometry, dual: Floats, w: Floats, move: Floats) -> None:
    """Replace w by the v of the unit ℓq ball that minimises ⟨move, v⟩ + Bregman(v, w).

    `dual` is the potential's gradient at w, and is updated with it. All have shape (d,).
    """
    for index in range(len(dual)):
        dual[index] -= move[index]
    if geometry.potential == ENTROPY:
        _from_logarithms(dual, w)
    elif geometry.potential == POWER:
        _from_power_dual(dual, geometry.gradient_exponent, w)
    else:
        project_on_ball(dual, geometry.q, w)
        for index in range(len(dual)):
            dual[index] = w[index]


@compiled
def _from_logarithms(dual: Floats, w: Floats) -> None:
    """Set w = w⁺ − w⁻, where (w⁺, w⁻) is the softmax of (dual, −dual)."""
    largest = vector_norm(dual, math.inf)
    total = 0.0
    for index in range(len(dual)):
        positive = math.exp(dual[index] - largest)
        negative = math.exp(-dual[index] - largest)
        w[index] = positive - negative
        total += positive + negative
    for index in range(len(dual)):
        w[index] /= total


@compiled
def _from_power_dual(dual: Floats, p: float, w: Floats) -> None:
    """Set w to the gradient of ½‖dual‖_p². The map keeps norms, so projecting is rescaling."""
    largest = vector_norm(dual, math.inf)
    total = 0.0
    for index in range(len(dual)):
        share = abs(dual[index]) / largest if largest > 0 else 0.0
        power = math.pow(share, p - 1)
        w[index] = math.copysign(power, dual[index])
        total += power * share
    if total == 0:
        return
    size = largest * math.pow(total, 1 / p)
    shrink = 1 / max(size, 1.0)
    for index in range(len(dual)):
        dual[index] *= shrink
        w[index] *= shrink * size * size / (largest * total)
