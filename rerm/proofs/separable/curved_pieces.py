"""Cutting one row's `Pieces` further, so that its objective takes in the `Minorants`.

A minorant's interval is one of z, and a piece is one of δ = z − x. Its ends are rounded outwards,
so two pieces may overlap by a float. Whether the set reaches an interval at all is decided exactly.
"""

import math

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.proofs.separable.minorants import Minorants
from rerm.proofs.separable.pieces import Pieces
from rerm.runtime.compiler import subroutine_as_written


@subroutine_as_written
def interval_at(starts: Indices, ends: Floats, j: int, value: float) -> int:
    """Return the last interval of variable j that starts at or below a value, or else its first.

    `starts` and `ends` are those of some `Minorants` or `Pieces`.
    """
    first, stop = starts[j], starts[j + 1]
    while stop - first > 1:
        middle = (first + stop) // 2
        first, stop = (middle, stop) if ends[0, middle] <= value else (first, middle)
    return int(first)


@subroutine_as_written
def value_at_x(minorants: Minorants, j: int, x: Floats, c: Floats) -> tuple[float, float]:
    """Return what variable j's images add to ⟨c, x⟩, and a bound on its rounding error."""
    total, size, first, stop = 0.0, 0.0, minorants.images[0, j], minorants.images[1, j]
    for image in range(first, stop):
        total, size = total + c[image] * x[image], size + abs(c[image] * x[image])
    return total, (stop - first + 1) * 2.0**-52 * size


@subroutine_as_written
def add_minorants(
    plain: Pieces,
    minorants: Minorants,
    x: Floats,
    edges: Floats,
    c: Floats,
    domains: Floats,
    pieces: Pieces,
) -> None:
    """Fill in `pieces` from the `plain` ones, leaving out the intervals beyond the domains."""
    stop = 0
    for j in range(len(c)):
        pieces.divergences[j] = plain.divergences[j]
        if minorants.starts[j] == minorants.starts[j + 1]:
            for source in range(plain.starts[j], plain.starts[j + 1]):
                stop = _copy(plain, source, -math.inf, math.inf, pieces, stop)
            pieces.starts[j + 1] = stop
            continue
        base, base_error = value_at_x(minorants, j, x, c)
        lowest = np.nextafter(x[j] + domains[0, j], -math.inf)
        first = interval_at(minorants.starts, minorants.ends, j, lowest)
        for at in range(first, minorants.starts[j + 1]):
            least = max(minorants.ends[0, at], min(-edges[0, j], x[j]))
            greatest = min(minorants.ends[1, at], max(edges[1, j], x[j]))
            (low, above_low), (below_high, high) = move_to(least, x[j]), move_to(greatest, x[j])
            if above_low > domains[1, j]:
                break
            if least > greatest or below_high < domains[0, j]:
                continue
            for source in range(plain.starts[j], plain.starts[j + 1]):
                piece, stop = stop, _copy(plain, source, low, high, pieces, stop)
                if stop > piece:
                    _add(minorants.polynomials, at, x[j], base, base_error, pieces, piece)
        pieces.starts[j + 1] = stop


@subroutine_as_written
def move_to(z: float, x: float) -> tuple[float, float]:
    """Return z − x rounded down and rounded up (Knuth's two-sum)."""
    total = z - x
    kept = total - z
    lost = (z - (total - kept)) - (x + kept)
    down = total if lost >= 0 else np.nextafter(total, -math.inf)
    return down, total if lost <= 0 else np.nextafter(total, math.inf)


@subroutine_as_written
def _copy(plain: Pieces, source: int, low: float, high: float, pieces: Pieces, at: int) -> int:
    """Copy the part of a piece within an interval, if there is one. Return where the next goes."""
    low, high = max(low, plain.ends[0, source]), min(high, plain.ends[1, source])
    if low > high:
        return at
    pieces.ends[0, at], pieces.ends[1, at] = low, high
    for k in range(len(plain.coefficients)):
        for power in range(6):
            pieces.coefficients[k, power, at] = plain.coefficients[k, power, source]
    return at + 1


@subroutine_as_written
def _add(
    polynomials: Floats, at: int, x: float, base: float, error: float, pieces: Pieces, piece: int
) -> None:
    """Add  a + b (δ − μ) + q (δ − μ)² − base  to a piece's objective, where μ = m − x."""
    table, rounding = pieces.coefficients, pieces.rounding
    mu, a, b, q = polynomials[0, at] - x, polynomials[1, at], polynomials[2, at], polynomials[3, at]
    size = abs(a) + abs(base) + abs(b * mu) + abs(q * mu * mu)
    if not size < math.inf:  # it proves nothing, and offers the search nothing
        table[0, 1, piece], table[0, 3, piece] = 0.0, math.inf
        return
    table[0, 0, piece] += (a - base) - b * mu + q * mu * mu
    table[0, 1, piece] += b - 2 * q * mu
    table[0, 2, piece] += q
    table[0, 3, piece] += rounding * size + error
    table[0, 4, piece] += rounding * (abs(b) + 2 * abs(q * mu))
    table[0, 5, piece] += rounding * abs(q)
