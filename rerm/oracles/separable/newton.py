"""Newton's method on the multipliers of a convex problem, for when the Lagrangian is curved.

With vⱼ(λ) the minimisers, the bound has the gradient and the negative Hessian

    rₖ = Σⱼ gₖⱼ(vⱼ) − bₖ,        Hₖₗ = Σ over the vⱼ inside a piece of  g′ₖⱼ g′ₗⱼ / L″ⱼ.

From the last row's multipliers it takes three or four steps. It gives up where H is singular, as it
is at a vertex, and leaves those rows to the simplex method.
"""

import math
from typing import NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.separable.relaxation import Relaxation, interval, piece_minimizer
from rerm.proofs.separable.atoms import LARGEST, divergence
from rerm.proofs.separable.bound import add_up_lagrangian, quadratic_minimizer
from rerm.proofs.separable.form import CURVED, KL, Terms
from rerm.proofs.separable.pieces import Pieces
from rerm.proofs.separable.problem import Problem
from rerm.runtime.compiler import span, subroutine, unsigned

_MOST_STEPS = 30
_TOLERANCE = 1e-12  # on what a step can still gain, as a share of the bound


@final
class Newton(NamedTuple):
    """The method's arrays. Each variable has a chosen piece, which holds its minimiser."""

    intervals: Floats  # (2, pieces)
    chosen: Indices  # (variables,)
    state: Floats  # (3, pieces): 1 if it is chosen, its minimiser, and 1 / L″ⱼ or 0
    slopes: Floats  # (coupling + 1, pieces)
    system: Floats  # (coupling + 1, coupling + 1): H, with r in column 0
    iterates: Floats  # (4, coupling + 1): the trial multipliers, the best, the step, and r
    is_curved: Mask  # (coupling + 1,): whether each sum is

    @classmethod
    def empty(cls, terms: Terms, pieces: Pieces) -> "Newton":
        sums, _, count = pieces.coefficients.shape
        return cls(
            np.zeros((2, count)),
            np.zeros(len(terms.whole), dtype=np.intp),
            np.zeros((3, count)),
            np.zeros((sums, count)),
            np.zeros((sums, sums)),
            np.zeros((4, sums)),
            np.isin(np.arange(sums), terms.sums[np.isin(terms.kinds, CURVED)]),
        )


@subroutine
def converge(
    terms: Terms, problem: Problem, pieces: Pieces, node: Relaxation, work: Newton
) -> bool:
    """Try to solve the node from `node.y`. Only on success are `node.y` and `node.v` changed."""
    y, best, step, r = work.iterates[0], work.iterates[1], work.iterates[2], work.iterates[3]
    has_divergences = False
    for j in range(len(terms.whole)):
        work.chosen[j], has_divergences = j, has_divergences | (pieces.divergences[j] >= 0)
        for piece in span(pieces.starts[j], pieces.starts[j + 1]):
            work.intervals[0, piece], work.intervals[1, piece] = interval(
                pieces, node, j, piece, False
            )
    for k in range(len(y)):
        y[k] = node.y[k]
    highest, length = -math.inf, 1.0
    for _ in range(_MOST_STEPS):
        _minimise_pieces(pieces, work)
        if has_divergences:
            _minimise_divergences(terms, problem, pieces, work)
        if pieces.starts[-1] > len(work.chosen):
            _choose_pieces(pieces, work)
        _add_up_polynomials(pieces, node, work)
        if has_divergences:
            _add_divergences(terms, problem, pieces, work)
        value = 0.0
        for k in range(len(y)):
            value += y[k] * r[k]
        if value >= highest - 1e-13 * node.sizes[0]:
            highest, length = value, 1.0
            gain = _newton_step(terms.is_equality, node, work, pieces.starts[-1])
            if not gain >= 0:
                return False
            for k in range(len(y)):
                best[k] = y[k]
                if k and not terms.is_equality[k] and y[k] > 0 and step[k] < 0:
                    # A curved sum's multiplier must not reach 0, where the curvature goes.
                    length = min(length, (0.875 if work.is_curved[k] else 1.0) * y[k] / -step[k])
            if length == 1 and gain <= _TOLERANCE * abs(value) + 1e-16 * node.sizes[0]:
                _finish(terms.is_equality, node, work)
                return True
        else:
            length /= 3
        for k in range(1, len(y)):
            y[k] = best[k] + length * step[k]
            y[k] = y[k] if terms.is_equality[k] or y[k] > 1e-14 * best[k] else 0.0
    return False


@subroutine
def _minimise_pieces(pieces: Pieces, work: Newton) -> None:
    """Minimise each piece's polynomial at the trial multipliers, in a loop that vectorises."""
    add_up_lagrangian(pieces, work.iterates[0], 1, 3)
    L, state = pieces.lagrangian, work.state
    for piece in range(pieces.starts[-1]):
        B, C = L[1, piece], L[2, piece]
        low, high, inverse = work.intervals[0, piece], work.intervals[1, piece], 0.5 / C
        v = min(max(-B * inverse, low), high) if C > 0 else quadratic_minimizer(B, 0.0, low, high)
        state[0, piece], state[1, piece] = 1.0, v
        state[2, piece] = inverse if (C > 0) & (low < v) & (v < high) else 0.0


@subroutine
def _minimise_divergences(terms: Terms, problem: Problem, pieces: Pieces, work: Newton) -> None:
    """Minimise again on the pieces whose Lagrangian has a divergence in it."""
    L, numbers, count = pieces.lagrangian, problem.numbers, len(terms.sums)
    for j, t in enumerate(pieces.divergences):
        weight = numbers[0, t] * work.iterates[0, terms.sums[t]] if t >= 0 else 0.0
        if not weight > 0:
            continue
        kind, m, p = terms.kinds[t], numbers[0, count + t], numbers[0, 2 * count + t]
        for piece in span(pieces.starts[j], pieces.starts[j + 1]):
            low, high = work.intervals[0, piece], work.intervals[1, piece]
            v = piece_minimizer(L[1, piece], L[2, piece], kind, weight, m, p, low, high)
            # The divergence's curvature is 1 / s, or p / s² if it is reversed.
            s = v - m
            over, under = (weight, s) if kind == KL else (weight * p, s * s)
            inverse = under / (2 * L[2, piece] * under + over)
            work.state[1, piece] = v
            work.state[2, piece] = inverse if (low < v) & (v < high) & (inverse > 0) else 0.0


@subroutine
def _choose_pieces(pieces: Pieces, work: Newton) -> None:
    """Choose each variable's first piece whose minimiser is short of its end, or else the last."""
    state = work.state
    for j in range(len(work.chosen)):
        chosen, is_found = unsigned(pieces.starts[j]), False
        for piece in span(pieces.starts[j], pieces.starts[j + 1]):
            low, high = work.intervals[0, piece], work.intervals[1, piece]
            is_candidate = (low <= high) & (not is_found)
            chosen = unsigned(piece) if is_candidate else chosen
            is_found |= is_candidate & (state[1, piece] < high)
            state[0, piece] = 0.0
        work.chosen[j], state[0, chosen] = chosen, 1.0
    for piece in range(pieces.starts[-1]):
        state[2, piece] *= state[0, piece]


@subroutine
def _add_up_polynomials(pieces: Pieces, node: Relaxation, work: Newton) -> None:
    """Find the slopes and r at the minimisers, the divergences aside. r₀ is the objective."""
    state, table = work.state, pieces.coefficients
    for k in range(len(table)):
        total = 0.0
        for piece in range(pieces.starts[-1]):
            v, B, C = state[1, piece], table[k, 1, piece], table[k, 2, piece]
            total += state[0, piece] * (table[k, 0, piece] + v * (B + v * C))
            work.slopes[k, piece] = B + 2 * v * C
        work.iterates[3, k] = total - (node.limits[k] if k else 0.0)


@subroutine
def _add_divergences(terms: Terms, problem: Problem, pieces: Pieces, work: Newton) -> None:
    numbers, count = problem.numbers, len(terms.sums)
    for j, t in enumerate(pieces.divergences):
        if t >= 0:
            k, piece = unsigned(terms.sums[t]), unsigned(work.chosen[j])
            s, p = work.state[1, piece] - numbers[0, count + t], numbers[0, 2 * count + t]
            value, slope, _ = divergence(terms.kinds[t], max(s, p * (1 / LARGEST)), p)
            work.iterates[3, k] += numbers[0, t] * value
            work.slopes[k, piece] += numbers[0, t] * slope


@subroutine
def _newton_step(is_equality: Mask, node: Relaxation, work: Newton, count: int) -> float:
    """Solve H d = r for the multipliers that are free to move. Return rᵀd, or NaN.

    `count` is the number of pieces.
    """
    y, step, r, H = work.iterates[0], work.iterates[2], work.iterates[3], work.system
    sums = len(y)
    for k in range(1, sums):
        step[k] = 1.0 if is_equality[k] or y[k] > 0 or r[k] > node.margins[k] else 0.0
    for _ in range(sums):
        for k in range(1, sums):
            H[k, 0] = r[k] * step[k]
            for other in range(1, k + 1):
                total = 0.0
                for piece in range(count if step[k] and step[other] else 0):
                    total += (
                        work.slopes[k, piece] * work.slopes[other, piece] * work.state[2, piece]
                    )
                H[k, other] = H[other, k] = total
            # An inequality that no variable can change has no use for a multiplier.
            if not H[k, k] and r[k] < 0 and not (is_equality[k] or work.is_curved[k]):
                H[k, 0], H[k, k] = -y[k], 1.0
            elif not step[k] or (not H[k, k] and abs(r[k]) <= node.margins[k]):
                H[k, 0], H[k, k] = 0.0, 1.0
            H[0, k] = H[k, k]
        for k in range(1, sums):  # Gauss–Jordan elimination
            if not H[k, k] > 1e-12 * H[0, k]:
                return math.nan
            for row in range(1, sums):
                factor = H[row, k] / H[k, k]
                if row != k and factor:
                    for column in range(sums):
                        H[row, column] -= factor * H[k, column]
        is_blocked = False
        for k in range(1, sums):
            if not is_equality[k] and y[k] == 0 and H[k, 0] < 0:
                step[k], is_blocked = 0.0, True
        if not is_blocked:
            break
    gain = 0.0
    for k in range(1, sums):
        step[k] = H[k, 0] / H[k, k]
        gain += step[k] * r[k]
    return gain


@subroutine
def _finish(is_equality: Mask, node: Relaxation, work: Newton) -> None:
    """Take the last step in the variables as well, which makes the equalities hold to rounding."""
    y, step = work.iterates[0], work.iterates[2]
    for j in range(len(work.chosen)):
        piece, change = unsigned(work.chosen[j]), 0.0
        for k in range(1, len(y)):
            change += step[k] * work.slopes[k, piece]
        v = work.state[1, piece] - change * work.state[2, piece]
        node.v[j] = min(max(v, work.intervals[0, piece]), work.intervals[1, piece])
    for k in range(1, len(y)):
        node.y[k] = y[k] + step[k] if is_equality[k] else max(y[k] + step[k], 0.0)
