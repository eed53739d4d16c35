"""One mirror step under each mirror map, with the projection on the ℓq ball, compiled."""

import math

from rerm.numerics.arrays import Floats
from rerm.runtime.compiler import compiled
from rerm.solvers.mirror_descent.mirror_maps import ENTROPY, POWER, MirrorMap


@compiled
def mirror_step(mirror_map: MirrorMap, dual: Floats, w: Floats, move: Floats) -> None:
    """Replace w by the v of the unit ℓq ball that minimises ⟨move, v⟩ + Bregman(v, w).

    `dual` is the potential's gradient at w, and is updated with it. All have shape (d,).
    """
    for index in range(len(dual)):
        dual[index] -= move[index]
    if mirror_map.potential == ENTROPY:
        _from_logarithms(dual, w)
    elif mirror_map.potential == POWER:
        _from_power_dual(dual, mirror_map.gradient_exponent, w)
    else:
        project_on_ball(dual, mirror_map.q, w)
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


_TOLERANCE = 1e-9
_MAX_NEWTON_STEPS = 100


@compiled
def vector_norm(values: Floats, p: float) -> float:
    """Return the ℓp norm of a vector. Compiled code cannot call `rerm.numerics.norms`."""
    largest = 0.0
    for value in values:
        largest = max(largest, abs(value))
    if p == math.inf or largest == 0:
        return largest
    total = 0.0
    if p == 2:
        for index in range(len(values)):
            total += (values[index] / largest) ** 2
        return largest * math.sqrt(total)
    for value in values:
        total += (abs(value) / largest) ** p
    return largest * math.pow(total, 1 / p)


@compiled
def project_on_ball(point: Floats, q: float, nearest: Floats) -> None:
    """Write into `nearest` the Euclidean projection of `point` on the unit ℓq ball, for q >= 2."""
    if q == math.inf:
        for index in range(len(point)):
            nearest[index] = min(max(point[index], -1.0), 1.0)
        return
    size = vector_norm(point, q)
    if size > 1 + _TOLERANCE and q != 2:
        size = _solve_for_multiplier(point, q, size, nearest)
        point = nearest
    shrink = 1 / max(size, 1.0)
    for index in range(len(point)):
        nearest[index] = point[index] * shrink


@compiled
def _solve_for_multiplier(point: Floats, q: float, size: float, nearest: Floats) -> float:
    """Find the μ at which |w| + μ |w|^(q−1) = |point| has ‖w‖_q = 1, and return that norm."""
    low, high = 0.0, vector_norm(point, q / (q - 1))
    multiplier = high * (1 - 1 / size)  # exact if all entries have one size
    for _ in range(_MAX_NEWTON_STEPS):
        total, decline = _shrink_entries(point, q, multiplier, nearest)
        size = math.pow(total, 1 / q)
        if abs(size - 1) <= _TOLERANCE:
            break
        low, high = (multiplier, high) if size > 1 else (low, multiplier)
        # Newton's method on ‖w‖^(1−q), which is nearly linear in μ.
        multiplier += total * (total / size - 1) / ((q - 1) * decline)
        if not low < multiplier < high:
            multiplier = (low + high) / 2
    return size


@compiled
def _shrink_entries(
    point: Floats, q: float, multiplier: float, nearest: Floats
) -> tuple[float, float]:
    """Solve for each entry at one multiplier. Return Σ|w|^q, and its derivative in μ over −q."""
    total = decline = 0.0
    for index in range(len(point)):
        target = abs(point[index])
        # The equation is convex, so Newton's method falls to the root from any point above it.
        entry = target
        if target > 1:
            entry = min(target, math.pow(target / multiplier, 1 / (q - 1)))
        power, slope = 0.0, 1.0
        for _ in range(_MAX_NEWTON_STEPS):
            power = math.pow(entry, q - 2)
            slope = 1 + multiplier * (q - 1) * power
            change = (entry * (1 + multiplier * power) - target) / slope
            if change <= _TOLERANCE / 10 * entry:
                break
            entry -= change
        nearest[index] = math.copysign(entry, point[index])
        total += power * entry**2
        decline += (power * entry) ** 2 / slope
    return total, decline
