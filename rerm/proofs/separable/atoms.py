"""The functions of one number that terms are made of. `form` defines them."""

import math

from rerm.proofs.separable.form import ABS, HUBER, KL, NONZERO, REVERSE_KL, SQUARE
from rerm.runtime.compiler import subroutine_as_written

# Weights and parameters must be 0 or within this factor of 1, so that no product underflows.
LARGEST = 1e100


@subroutine_as_written
def is_divergence(kind: int) -> bool:
    return kind in (KL, REVERSE_KL)


@subroutine_as_written
def divergence(kind: int, s: float, p: float) -> tuple[float, float, float]:
    """Return a divergence's value, its slope, and log(s / p), for s > 0 and p > 0.

    Near s = p, all three have errors in proportion to s − p, which a thin ball needs.
    """
    log = math.log1p((s - p) / p) if abs(s - p) < p / 2 else math.log(s / p)
    if kind == KL:
        return s * log - (s - p), log, log
    return (s - p) - p * log, (s - p) / s, log


@subroutine_as_written
def atom(kind: int, side: int, s: float, p: float) -> tuple[float, float]:
    """Return the value of an atom that is not linear, and the size of its slope."""
    if side * s < 0:
        return 0.0, 0.0
    if kind == ABS:
        return abs(s), 1.0
    if kind == SQUARE or (kind == HUBER and abs(s) <= p):
        return s * s, 2 * abs(s)
    if kind == HUBER:
        return p * (2 * abs(s) - p), 2 * p
    if kind == NONZERO:
        return (1.0 if s != 0 else 0.0), 0.0
    if s > 0 and p > 0:
        value, slope, _ = divergence(kind, s, p)
        return value, abs(slope)
    is_defined = s >= 0 and (s if kind == KL else p) == 0
    return (s + p if is_defined else math.inf), 1.0


@subroutine_as_written
def sublevel_set(kind: int, room: float, p: float) -> tuple[float, float]:
    """Return u and v such that atom(s) <= `room` implies −u <= s − s₀ <= v, to relative rounding.

    s₀ is where the atom is 0: at p for a divergence, which is at least (s − p)² / (2 max(s, p)).
    """
    if kind == ABS:
        extent = room
    elif kind == SQUARE or (kind == HUBER and room < p * p):
        extent = math.sqrt(room)
    elif kind == HUBER:
        extent = (room / p + p) / 2 if p > 0 else math.inf
    elif kind == NONZERO:
        extent = 0.0 if room < 1 else math.inf
    elif kind == KL and p == 0:
        extent = 0.0
    else:
        return math.sqrt(2 * p) * math.sqrt(room), room + math.sqrt(room) * math.sqrt(room + 2 * p)
    return extent, extent


@subroutine_as_written
def divergence_minimizer(
    kind: int, weight: float, p: float, slope: float, curvature: float, low: float, high: float
) -> float:
    """Minimise  weight · atom(s) + slope · s + curvature · s²  over low <= s <= high, roughly."""
    low = min(max(low, p * (1 / LARGEST)), p * LARGEST)
    high = max(min(high, p * LARGEST), low)
    if curvature == 0:
        ratio = slope / weight
        s = p * math.exp(-ratio) if kind == KL else (p / (1 + ratio) if ratio > -1 else high)
        return min(max(s, low), high)
    for _ in range(64):  # bisection on log s, to the last bit
        s = math.sqrt(low) * math.sqrt(high)
        if weight * divergence(kind, s, p)[1] + slope + 2 * curvature * s > 0:
            high = s
        else:
            low = s
    return high
