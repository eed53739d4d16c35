"""Each variable's functions as polynomials, on the intervals between the knots of its terms.

On a piece, sum k's function of v is at least

    (A − εA) + B v − εB |v| + (C − εC) v²   +   the variable's divergence, if that is in sum k.

The errors ε cover those of the terms' numbers, and the rounding of all later arithmetic on A, B and
C. A step ends its piece at the float next to the knot. A real number between two floats counts as
the one whose step it shares, which εB allows for.
"""

import math
from typing import NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.proofs.separable.atoms import LARGEST, is_divergence
from rerm.proofs.separable.form import ABS, HUBER, LINEAR, NONZERO, Terms
from rerm.runtime.compiler import span, subroutine_as_written, unsigned


@final
class Pieces(NamedTuple):
    """The polynomials of one row, for the objective and the coupling constraints."""

    starts: Indices  # (variables + 1,): where each variable's pieces begin
    ends: Floats  # (2, pieces)
    coefficients: Floats  # (coupling + 1, 6, pieces): A, B, C, εA, εB, εC
    divergences: Indices  # (variables,): the term, or −1
    lagrangian: Floats  # (6, pieces): room for their sum under some multipliers
    rounding: float  # γ for the arithmetic on one piece

    @classmethod
    def empty(cls, terms: Terms, intervals: Indices | int = 0) -> "Pieces":
        variables, sums = len(terms.whole), terms.coupling + 1
        most = int(most_pieces(terms, intervals).sum())
        roundings = np.diff(terms.starts).max(initial=0) + sums + EXTRA_ROUNDINGS + 12
        return cls(
            np.zeros(variables + 1, dtype=np.intp),
            np.empty((2, most)),
            np.empty((sums, 6, most)),
            np.empty(variables, dtype=np.intp),
            np.empty((6, most)),
            gamma(int(roundings)),
        )


def most_pieces(terms: Terms, intervals: Indices | int = 0) -> Indices:
    """Return how many pieces each variable can have, if its minorant has so many `intervals`."""
    kinds, is_sided = terms.kinds, terms.sides != 0
    knots = (is_sided | (kinds == ABS)) + 2 * (kinds == HUBER) + 2 * (kinds == NONZERO)
    totals = np.append(0, np.cumsum(knots * (terms.sums <= terms.coupling)))
    return np.asarray((1 + np.diff(totals[terms.starts])) * np.maximum(intervals, 1))


@subroutine_as_written
def tabulate(terms: Terms, numbers: Floats, c: Floats, pieces: Pieces) -> bool:
    """Fill in the pieces, with ⟨c, v⟩ added to the objective. Say if the numbers allow that."""
    count, ends, table = len(terms.sums), pieces.ends, pieces.coefficients
    table.fill(0.0)
    for j in range(len(c)):
        first = pieces.starts[j]
        stop, pieces.divergences[j] = first + 1, -1
        ends[0, first], ends[1, first] = -math.inf, math.inf
        for t in span(terms.starts[j], terms.starts[j + 1]):
            kind, m, p = terms.kinds[t], numbers[0, count + t], numbers[0, 2 * count + t]
            if not _is_usable(kind, numbers, count, t):
                return False
            if terms.sums[t] <= terms.coupling and kind != LINEAR:
                stop = _cut_at_knots(ends, first, stop, kind, terms.sides[t], m, p)
                if is_divergence(kind) and p > 0:
                    pieces.divergences[j] = np.intp(t)
        pieces.starts[j + 1] = stop
        for piece in span(first, stop):
            table[0, 1, piece], table[0, 4, piece] = c[j], pieces.rounding * abs(c[j])
            for t in span(terms.starts[j], terms.starts[j + 1]):
                k, m, p = unsigned(terms.sums[t]), numbers[0, count + t], numbers[0, 2 * count + t]
                if k > terms.coupling:
                    continue
                error = numbers[1, count + t] + numbers[1, 2 * count + t]
                low, high, w, w_error = ends[0, piece], ends[1, piece], numbers[0, t], numbers[1, t]
                found = _polynomial(terms.kinds[t], terms.sides[t], low, high, m, p, error)
                for power in range(3):
                    inherited = (abs(w) + w_error) * found[3 + power]
                    own = (w_error + pieces.rounding * abs(w)) * abs(found[power])
                    table[k, power, piece] += w * found[power]
                    table[k, 3 + power, piece] += inherited + own
    return True


@subroutine_as_written
def _cut_at_knots(
    ends: Floats, first: int, stop: int, kind: int, side: int, m: float, p: float
) -> int:
    if kind == NONZERO:
        if side <= 0:
            stop = _cut(ends, first, stop, np.nextafter(m, -math.inf), m)
        if side >= 0:
            stop = _cut(ends, first, stop, m, np.nextafter(m, math.inf))
    elif kind == ABS or side:
        stop = _cut(ends, first, stop, m, m)
    if kind == HUBER:
        stop = _cut(ends, first, _cut(ends, first, stop, m - p, m - p), m + p, m + p)
    return stop


@subroutine_as_written
def _is_usable(kind: int, numbers: Floats, count: int, t: int) -> bool:
    """Say whether a term's numbers are as `form` and the error analysis need them. NaN is not."""
    w, m, p = numbers[0, t], numbers[0, count + t], numbers[0, 2 * count + t]
    w_error, m_error, p_error = numbers[1, t], numbers[1, count + t], numbers[1, 2 * count + t]
    return (
        abs(w) + abs(m) + p + w_error + m_error <= LARGEST
        and (w == 0 or abs(w) >= 1 / LARGEST)
        and (p == 0 or p >= 1 / LARGEST)
        and p_error <= p / 2**20
        and (w >= 0 or kind == LINEAR)
        and (m_error == 0 or kind != NONZERO)
    )


@subroutine_as_written
def _cut(ends: Floats, first: int, stop: int, below: float, above: float) -> int:
    """End a piece at `below`, and start the next at `above`. Return where the pieces now stop."""
    for piece in range(first, stop):
        low, high = ends[0, piece], ends[1, piece]
        if low <= below and above <= high and (below < above or low < below < high):
            for later in range(stop, piece, -1):
                ends[0, later], ends[1, later] = ends[0, later - 1], ends[1, later - 1]
            ends[1, piece], ends[0, piece + 1] = below, above
            return stop + 1
    return stop


@subroutine_as_written
def _polynomial(
    kind: int, side: int, low: float, high: float, m: float, p: float, error: float
) -> tuple[float, float, float, float, float, float]:
    """Return A, B, C and their errors for an atom on one piece. `error` bounds those of m and p."""
    if kind == LINEAR:
        return 0.0, 1.0, 0.0, 0.0, 0.0, 0.0
    if is_divergence(kind):
        return 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    sign = 1.0 if high > m else -1.0
    if kind == NONZERO:
        is_on = (low > m and side >= 0) or (high < m and side <= 0)
        return (1.0 if is_on else 0.0), 0.0, 0.0, 0.0, 0.0, 0.0
    if side * sign < 0:
        return 0.0, 0.0, 0.0, error * (2.0 if kind == ABS else error), 0.0, 0.0
    if kind == ABS:
        return -sign * m, sign, 0.0, 2 * error, 0.0, 0.0
    if kind == HUBER:
        error += 2.0**-51 * (abs(m) + p)  # the knots m ± p are rounded
    constant_error = 4 * error * (abs(m) + p + error)
    if kind == HUBER and (low >= m + p or high <= m - p):
        return -p * (2 * sign * m + p), 2 * sign * p, 0.0, constant_error, 2 * error, 0.0
    return m * m, -2 * m, 1.0, constant_error, 2 * error, 0.0
