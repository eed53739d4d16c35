"""The values that the simplex method may mix for each variable, and what each adds to every sum.

The ends of a variable's pieces are enough if its functions are piecewise linear. A curved one also
gets the minimisers of the Lagrangian as they are found, which is column generation.
"""

import math
from typing import NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.oracles.separable.relaxation import Relaxation, interval, piece_minimizer, within_horizon
from rerm.proofs.separable.atoms import LARGEST, divergence
from rerm.proofs.separable.bound import add_up_lagrangian
from rerm.proofs.separable.form import KL, Terms
from rerm.proofs.separable.pieces import Pieces
from rerm.proofs.separable.problem import Problem
from rerm.runtime.compiler import span, subroutine, unsigned

_GENERATED = 6  # options for a curved variable, besides the ends


@final
class Options(NamedTuple):
    """Variable j has the options from `starts[j]` up to `stops[j]`, with room up to the next's."""

    starts: Indices
    stops: Indices
    generated: Indices  # where each variable's generated options begin
    owners: Indices  # (options,): the variable
    pieces: Indices  # (options,)
    points: Floats  # (options,)
    columns: Floats  # (coupling + 1, options)
    listed_for: Floats  # (2, variables): the domains that they were listed for, or NaN

    @classmethod
    def empty(cls, terms: Terms, pieces: Pieces) -> "Options":
        count = len(terms.whole)
        total = 2 * pieces.ends.shape[1] + (_GENERATED + 2) * count
        return cls(
            np.zeros(count + 1, dtype=np.intp),
            np.zeros(count, dtype=np.intp),
            np.zeros(count, dtype=np.intp),
            np.zeros(total, dtype=np.intp),
            np.zeros(total, dtype=np.intp),
            np.zeros(total),
            np.zeros((terms.coupling + 1, total)),
            np.full((2, count), np.nan),
        )


@subroutine
def make_room(terms: Terms, pieces: Pieces, node: Relaxation, options: Options) -> None:
    """Share out the arrays among the variables, for pieces that have changed."""
    options.listed_for.fill(math.nan)
    for j in range(len(terms.whole)):
        room, has_gaps = 0, terms.whole[j] or not node.is_convex[j]
        for piece in span(pieces.starts[j], pieces.starts[j + 1]):
            room += 1 + (has_gaps and pieces.ends[0, piece] < pieces.ends[1, piece])
        room += (not has_gaps) + (not node.is_convex[j]) + (_GENERATED + 1) * node.is_curved[j]
        options.starts[j + 1] = options.starts[j] + max(room, 1)
        for option in span(options.starts[j], options.starts[j + 1]):
            options.owners[option] = j


@subroutine
def list_options(
    terms: Terms, problem: Problem, pieces: Pieces, node: Relaxation, options: Options
) -> None:
    """List the ends of the pieces, for each variable whose domain has changed."""
    listed, points = options.listed_for, options.points
    for j in range(len(terms.whole)):
        least, most = within_horizon(node, j)
        if (listed[0, j] == least) & (listed[1, j] == most):
            continue
        listed[0, j], listed[1, j] = least, most
        first = stop = options.starts[j]
        last, has_centre = -math.inf, node.is_curved[j] or not node.is_convex[j]
        for piece in span(pieces.starts[j], pieces.starts[j + 1]):
            low, high = interval(pieces, node, j, piece, terms.whole[j])
            if not low <= high:
                continue
            if last < low or not node.is_convex[j]:  # a curve may jump between equal ends
                stop, last = _put_option(pieces, options, stop, piece, low), low
            if has_centre and last < 0 < high:
                stop, last, has_centre = _put_option(pieces, options, stop, piece, 0.0), 0.0, False
            if last < high:
                stop, last = _put_option(pieces, options, stop, piece, high), high
        options.stops[j] = options.generated[j] = stop
        t = pieces.divergences[j]
        if t >= 0:
            w, m, p = _weight_centre_parameter(problem.numbers, len(terms.sums), t)
            for option in range(first, stop):
                value = w * _divergence_at(terms.kinds[t], points[option] - m, p)
                options.columns[terms.sums[t], option] += value


@subroutine
def _put_option(pieces: Pieces, options: Options, slot: int, piece: int, v: float) -> int:
    """Fill in an option, its divergence aside, and return the next slot."""
    table, option = pieces.coefficients, unsigned(slot)
    options.points[option], options.pieces[option] = v, piece
    for k in range(len(table)):
        A, B, C = table[k, 0, piece], table[k, 1, piece], table[k, 2, piece]
        options.columns[k, option] = A + v * (B + v * C)
    return slot + 1


@subroutine
def generate_options(
    terms: Terms,
    problem: Problem,
    pieces: Pieces,
    node: Relaxation,
    options: Options,
    values: Floats,
) -> float:
    """Give each curved variable the minimiser of its Lagrangian, and return the total gain.

    `values` holds the Lagrangian of every option. Where there is no room, the worst one makes way.
    """
    add_up_lagrangian(pieces, node.y, 0, 3)
    L, gain = pieces.lagrangian, 0.0
    for j in range(len(terms.whole)):
        if not node.is_curved[j]:
            continue
        t, w, m, p, kind, weight = pieces.divergences[j], 0.0, 0.0, 1.0, KL, 0.0
        if t >= 0:
            w, m, p = _weight_centre_parameter(problem.numbers, len(terms.sums), t)
            kind, weight = terms.kinds[t], w * node.y[terms.sums[t]]
        known, slot = math.inf, options.generated[j]
        for option in range(options.starts[j], options.stops[j]):
            known = min(known, values[option])
            slot = option if option > slot and values[option] > values[slot] else slot
        least, best, best_piece = known, 0.0, unsigned(0)
        for piece in span(pieces.starts[j], pieces.starts[j + 1]):
            low, high = interval(pieces, node, j, piece, terms.whole[j])
            v = piece_minimizer(L[1, piece], L[2, piece], kind, weight, m, p, low, high)
            for u in (np.floor(v), np.ceil(v)) if terms.whole[j] else (v, low):
                if low < u < high:
                    value = L[0, piece] + u * (L[1, piece] + u * L[2, piece])
                    value += weight * _divergence_at(kind, u - m, p) if weight else 0.0
                    if value < least:
                        least, best, best_piece = value, u, unsigned(piece)
        if not known - least > 1e-15 * abs(known):
            continue
        if options.stops[j] < options.starts[j + 1]:
            slot = options.stops[j]
            options.stops[j] += 1
        gain += known - least
        _put_option(pieces, options, slot, best_piece, best)
        if t >= 0:
            options.columns[terms.sums[t], slot] += w * _divergence_at(kind, best - m, p)
    return gain


@subroutine
def _weight_centre_parameter(numbers: Floats, count: int, t: int) -> tuple[float, float, float]:
    return numbers[0, t], numbers[0, count + t], numbers[0, 2 * count + t]


@subroutine
def _divergence_at(kind: int, s: float, p: float) -> float:
    return divergence(kind, max(s, p / LARGEST), p)[0]
