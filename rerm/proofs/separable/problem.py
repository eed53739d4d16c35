"""The problem of each row in a block, loaded one row at a time into the same arrays."""

import math
from typing import NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.proofs.separable.curved_pieces import add_minorants
from rerm.proofs.separable.enclosure import Minima, tighten
from rerm.proofs.separable.form import Numbers, Terms
from rerm.proofs.separable.minorants import Minorants
from rerm.proofs.separable.pieces import Pieces, tabulate
from rerm.runtime.compiler import subroutine_as_written

_OUTWARDS = 1 + 2.0**-51


@final
class Rows(NamedTuple):
    """What differs from row to row. An axis over the rows has length 1 if they all agree."""

    X: Floats  # (rows, features)
    steps: Floats  # (2, rows, features), as a `ConvexPiece` has them
    edges: Floats  # (2, features)
    varying: Indices
    by_row: Floats


@final
class Problem(NamedTuple):
    """The row that is loaded. `c` and `direction_error` have zeros for the auxiliary variables."""

    numbers: Floats  # as `Numbers.shared`
    domains: Floats  # (2, variables)
    shared_domains: Floats  # what the constraints imply for every row, if they are the same
    c: Floats
    direction_error: Floats
    rounding: float  # γ for a sum over the terms or the variables
    minima: Minima
    minorants: Minorants
    plain: Pieces  # those of the terms alone, which without minorants are the row's own


def set_up(
    terms: Terms,
    numbers: Numbers,
    box: tuple[Floats, Floats],
    X: Floats,
    c: Floats,
    direction_error: Floats,
    minorants: Minorants | None = None,
) -> tuple[Rows, Problem, Pieces]:
    """Return the arrays for some rows, whose `box` is their steps and edges."""
    variables = len(terms.whole)
    # Numba compiles a function again for each layout, and for arrays that are read-only.
    X, steps, edges, by_row = (np.require(a, float, ["C", "W"]) for a in (X, *box, numbers.by_row))
    c, error = (np.append(a, np.zeros(variables - len(a))) for a in (c, direction_error))
    longest = max(variables, int(np.bincount(terms.sums).max(initial=0)), terms.coupling)
    domains, shared = np.empty((2, 2, variables))
    rounding = gamma(longest + terms.coupling + EXTRA_ROUNDINGS)
    plain = Pieces.empty(terms)
    pieces = plain if minorants is None else Pieces.empty(terms, np.diff(minorants.starts))
    room = Minima.empty(terms), minorants or Minorants.none(variables), plain
    problem = Problem(numbers.shared.copy(), domains, shared, c, error, rounding, *room)
    return Rows(X, steps, edges, numbers.varying, by_row), problem, pieces


@subroutine_as_written
def has_curves(problem: Problem) -> bool:
    return bool(problem.minorants.starts[-1] > 0)


@subroutine_as_written
def load_numbers(rows: Rows, numbers: Floats, row: int) -> None:
    own = row if len(rows.by_row) > 1 else 0
    for at, position in enumerate(rows.varying):
        numbers[0, position] = rows.by_row[own, 0, at]
        numbers[1, position] = rows.by_row[own, 1, at]


@subroutine_as_written
def terms_vary(terms: Terms, rows: Rows) -> bool:
    """Say whether the pieces differ from row to row, and not only the limits and domains."""
    return len(rows.varying) > 0 and rows.varying[0] < 3 * len(terms.sums)


@subroutine_as_written
def load_row(
    terms: Terms, rows: Rows, problem: Problem, pieces: Pieces, row: int, is_fresh: bool
) -> bool:
    """Load a row's set, as `load_set` does, and the pieces of its objective."""
    is_usable = load_set(terms, rows, problem, row, is_fresh)
    if is_usable and has_curves(problem):
        x, c = rows.X[row], problem.c
        add_minorants(problem.plain, problem.minorants, x, rows.edges, c, problem.domains, pieces)
    return is_usable


@subroutine_as_written
def load_set(terms: Terms, rows: Rows, problem: Problem, row: int, is_fresh: bool) -> bool:
    """Load a row's numbers and domains, and say whether they are usable.

    Unless `is_fresh`, a usable row was loaded last, and what the rows share is kept from it.
    """
    numbers, domains, shared = problem.numbers, problem.domains, problem.shared_domains
    features, steps, plain = rows.X.shape[1], rows.steps, problem.plain
    load_numbers(rows, numbers, row)
    if (is_fresh or terms_vary(terms, rows)) and not tabulate(terms, numbers, problem.c, plain):
        return False
    is_shared = len(rows.varying) == 0 and steps.shape[1] == 1
    own = row if steps.shape[1] > 1 else 0
    if is_fresh or not is_shared:
        for j in range(len(terms.whole)):
            shared[0, j] = -steps[0, own, j] if j < features else -math.inf
            shared[1, j] = steps[1, own, j] if j < features else math.inf
        if is_shared:
            tighten(terms, numbers, shared, problem.rounding, problem.minima)
    is_bounded = True
    for j in range(len(terms.whole)):
        low, high = shared[0, j], shared[1, j]
        is_bounded &= high - low < math.inf
        if j < features:  # the stand-in for a missing number may lie beyond an edge
            low = max(low, -max(rows.edges[0, j] + rows.X[row, j], 0.0) * _OUTWARDS)
            high = min(high, max(rows.edges[1, j] - rows.X[row, j], 0.0) * _OUTWARDS)
        domains[0, j], domains[1, j] = low, high
    if not (is_shared and is_bounded):
        tighten(terms, numbers, domains, problem.rounding, problem.minima)
    for j in range(len(terms.whole)):
        low, high = domains[0, j], domains[1, j]
        if j < features:  # x is in its set, though it may meet the constraints only to a tolerance
            low, high = min(low, 0.0), max(high, 0.0)
        if terms.whole[j]:
            low, high = np.ceil(low), np.floor(high)
        domains[0, j], domains[1, j] = low, high
        if not low <= high:
            return False
    return True


@subroutine_as_written
def move_error(problem: Problem) -> float:
    """Bound ⟨direction_error, |δ|⟩ over the features with finite domains.

    `bound.lagrangian_bound` has taken the share of the others off the bound itself.
    """
    total = 0.0
    for j, error in enumerate(problem.direction_error):
        size = max(-problem.domains[0, j], problem.domains[1, j])
        total += error * size if size < math.inf else 0.0
    return total * (1 + problem.rounding)
