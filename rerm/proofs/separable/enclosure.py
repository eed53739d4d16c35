"""Tightening each variable's domain to what the constraints imply, by interval propagation.

A term can be no more than its sum's limit, less the least that the other terms can be:

    weight · atom(vⱼ − centre)  <=  b − Σ over the others of their minima on their domains.

Inverting the atom bounds vⱼ. Every step is rounded outwards.
"""

import math
from typing import NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.proofs.separable.atoms import atom, is_divergence, sublevel_set
from rerm.proofs.separable.form import ABS, LINEAR, SQUARE, Terms
from rerm.runtime.compiler import span, subroutine_as_written, unsigned

_MOST_PASSES = 6
_OUTWARDS = 2.0**-48  # 32 roundings
_UNDERFLOW = 1e-300


@final
class Minima(NamedTuple):
    """Room for the least values of the terms, with each sum read as `<=` and as `>=`."""

    by_term: Floats  # (2, terms)
    by_sum: Floats  # (2, 3, sums): the finite ones added up, their sizes, and how many are −∞

    @classmethod
    def empty(cls, terms: Terms) -> "Minima":
        return cls(np.empty((2, len(terms.sums))), np.empty((2, 3, len(terms.is_equality))))


@subroutine_as_written
def tighten(
    terms: Terms, numbers: Floats, domains: Floats, rounding: float, minima: Minima
) -> None:
    """Shrink `domains`, of shape (2, variables). `rounding` is the γ of the longest sum."""
    count, least, totals = len(terms.sums), minima.by_term, minima.by_sum
    for j in range(len(terms.whole)):
        for t in span(terms.starts[j], terms.starts[j + 1]):
            if is_divergence(terms.kinds[t]):
                edge = _above(-numbers[0, count + t], numbers[1, count + t])
                domains[0, j] = max(domains[0, j], -edge)
    for _ in range(_MOST_PASSES):
        totals.fill(0.0)
        for j in range(len(terms.whole)):
            for t in span(terms.starts[j], terms.starts[j + 1]):
                k, low, high = unsigned(terms.sums[t]), domains[0, j], domains[1, j]
                for way in range(1 + terms.is_equality[k]):
                    w, error = (1 - 2 * way) * numbers[0, t], numbers[1, t]
                    if terms.kinds[t] == LINEAR:
                        value = min(_least_product(w, error, low), _least_product(w, error, high))
                    else:
                        m, m_error = numbers[0, count + t], numbers[1, count + t]
                        p = numbers[0, 2 * count + t] - numbers[1, 2 * count + t]
                        value = _least_atom(
                            terms.kinds[t], terms.sides[t], low - m, high - m, m_error, p
                        )
                        value *= max(w - error, 0.0)
                    least[way, t] = value
                    if math.isfinite(value):
                        totals[way, 0, k] += value
                        totals[way, 1, k] += abs(value)
                    else:
                        totals[way, 2, k] += 1
        has_halved = False
        for j in range(len(terms.whole)):
            low, high = domains[0, j], domains[1, j]
            for t in span(terms.starts[j], terms.starts[j + 1]):
                k = unsigned(terms.sums[t])
                for way in range(1 + terms.is_equality[k] if k else 0):
                    is_finite, sign = math.isfinite(least[way, t]), 1 - 2 * way
                    if totals[way, 2, k] > (0 if is_finite else 1):
                        continue
                    b, b_error = sign * numbers[0, 3 * count + k], numbers[1, 3 * count + k]
                    room = b + b_error - (totals[way, 0, k] - (least[way, t] if is_finite else 0.0))
                    slack = b_error + totals[way, 1, k]
                    down, up = _extent(
                        terms.kinds[t], terms.sides[t], sign, room + rounding * (abs(b) + slack),
                        numbers, count, t,
                    )  # fmt: skip
                    if slack == 0 and b > 0:
                        radius = _exact_radius(terms.kinds[t], b, numbers, count, t)
                        down = min(down, radius) if terms.sides[t] <= 0 else down
                        up = min(up, radius) if terms.sides[t] >= 0 else up
                    low, high = -down if -down > low else low, up if up < high else high
            if terms.whole[j]:
                low, high = np.ceil(low), np.floor(high)
            has_halved |= 2 * (high - low) < domains[1, j] - domains[0, j]
            has_halved |= math.isinf(low) != math.isinf(domains[0, j])
            has_halved |= math.isinf(high) != math.isinf(domains[1, j])
            domains[0, j], domains[1, j] = low, high
        if not has_halved:
            return


@subroutine_as_written
def _above(left: float, right: float) -> float:
    """Add two numbers that may each have had a few roundings, and round the sum up."""
    return left + right + _OUTWARDS * (abs(left) + abs(right))


@subroutine_as_written
def _least_product(w: float, error: float, v: float) -> float:
    """Return the least value of w · v, where v may be infinite and w is known within `error`."""
    factor = w - error if v > 0 else w + error
    return factor * v if factor else 0.0


@subroutine_as_written
def _least_atom(kind: int, side: int, low: float, high: float, error: float, p: float) -> float:
    """Bound an atom from below on low <= s <= high, where both ends are known within `error`."""
    s = max(-_above(-low, error), 0.0) if low > 0 else min(_above(high, error), 0.0)
    return 0.0 if s == 0 or is_divergence(kind) or math.isnan(s) else atom(kind, side, s, p)[0]


@subroutine_as_written
def _exact_radius(kind: int, b: float, numbers: Floats, count: int, t: int) -> float:
    """Return how far a plain |v| <= b or v² <= b lets v go, if that needs no rounding; else ∞.

    A model may jump at the very next float, as bins do under a ball with a whole radius.
    """
    root = np.float64(np.float32(math.sqrt(b)))  # short enough for its square to be exact
    is_plain = numbers[0, t] == 1 and not (numbers[1, t] or numbers[0, count + t])
    if not is_plain or numbers[1, count + t]:
        return math.inf
    return b if kind == ABS else (float(root) if kind == SQUARE and root * root == b else math.inf)


@subroutine_as_written
def _extent(
    kind: int, side: int, sign: int, room: float, numbers: Floats, count: int, t: int
) -> tuple[float, float]:
    """Return u and v with −u <= vⱼ <= v wherever sign · term t <= `room`. NaN is no bound."""
    w, error = sign * numbers[0, t], numbers[1, t]
    if not abs(w) > error:
        return math.inf, math.inf
    if kind == LINEAR:
        end = _above(room / (abs(w) - error if room > 0 else abs(w) + error), 0.0)
        end += _UNDERFLOW if room else 0.0
        return (math.inf, end) if w > 0 else (end, math.inf)
    m, m_error = numbers[0, count + t], numbers[1, count + t]
    p, p_error = numbers[0, 2 * count + t], numbers[1, 2 * count + t]
    room = _above(room / (w - error), _UNDERFLOW) if room > 0 else (0.0 if room <= 0 else math.inf)
    if is_divergence(kind):
        down, up = sublevel_set(kind, room, p + p_error)
        m, m_error = m + p, _above(m_error + p_error, _OUTWARDS * (abs(m) + p))
    else:
        down, up = sublevel_set(kind, room, p - p_error)
    return (
        math.inf if side > 0 else _above(-m, down + m_error),
        math.inf if side < 0 else _above(m, up + m_error),
    )
