"""The dual simplex method for mixing each variable's options, with K rows however many there are.

Each variable has a *key* option, which minimises its Lagrangian (generalised upper bounding). The K
basic columns are ties between an option and its key, slacks of inequalities, or artificial. A start
from any multipliers makes them all artificial, and those leave as the method goes on. The ratio
test passes every breakpoint that still raises the bound, changing keys on the way (bound flipping).
"""

import math
from typing import NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.separable.options import Options
from rerm.oracles.separable.relaxation import Relaxation
from rerm.runtime.compiler import span, subroutine, unsigned

OPTIMAL, CUT_OFF, STALLED = range(3)
_ARTIFICIAL = -1  # in `Basis.columns`, where −1 − k is the slack of sum k
_PIVOT_TOLERANCE = 1e-11


@final
class Basis(NamedTuple):
    """The state of the method. Position 0 of each axis over the sums is not used."""

    keys: Indices  # (variables,)
    movable: Indices  # (variables + 1,): those that have a choice of options, and then −1
    ties: Indices  # (variables,): how many basic columns each has
    columns: Indices  # (coupling + 1,)
    inverse: Floats  # (coupling + 1, coupling + 1)
    shares: Floats  # (coupling + 1,): the basic solution
    residual: Floats  # the limits, less the sums over the keys
    direction: Floats
    values: Floats  # (options,): the Lagrangian
    rates: Floats  # (options,): its slope along the direction
    steps: Floats  # (variables,): a heap of the steps to the next breakpoints,
    next_keys: Indices  # and the options that take over there

    @classmethod
    def empty(cls, options: Options) -> "Basis":
        variables, (sums, count) = len(options.stops), options.columns.shape
        keys, ties, next_keys = np.zeros((3, variables), dtype=np.intp)
        columns, inverse = np.zeros(sums, dtype=np.intp), np.zeros((sums, sums))
        shares, residual, direction = np.zeros((3, sums))
        (values, rates), steps = np.zeros((2, count)), np.zeros(variables)
        by_sum = columns, inverse, shares, residual, direction
        return cls(keys, np.full(variables + 1, -1), ties, *by_sum, values, rates, steps, next_keys)


@subroutine
def solve(
    is_equality: Mask, node: Relaxation, options: Options, basis: Basis, cutoff: float
) -> tuple[int, float]:
    """Raise the bound from `node.y` until it is optimal or reaches `cutoff`. Return it too."""
    y, inverse, shares, sums = node.y, basis.inverse, basis.shares, len(node.y)
    value, polished = _restart(is_equality, node, options, basis), 0
    for _ in range(50 + 20 * sums):
        drawn_in = 0.0
        for k in range(1, sums):
            drawn_in += abs(y[k]) * node.margins[k]
        if value - 2 * drawn_in >= cutoff:
            return CUT_OFF, value - 2 * drawn_in
        leaving, worst, tolerance = 0, 1.0, 0.0
        for i in range(1, sums):
            share, allowed = 0.0, 1e-300
            for k in range(1, sums):
                share += inverse[i, k] * basis.residual[k]
                allowed += 2 * abs(inverse[i, k]) * node.margins[k]
            shares[i] = share
            excess = abs(share) if basis.columns[i] == _ARTIFICIAL else -share
            if excess > worst * allowed:
                leaving, worst, tolerance = i, excess / allowed, allowed
        if not leaving:
            if _swap_overdrawn_key(options, basis):
                continue
            leaving = polished = _next_missed_equality(is_equality, basis, polished)
            tolerance = math.inf
        if not leaving:
            return OPTIMAL, value - 2 * drawn_in
        goal = cutoff + 2 * drawn_in + node.sizes[0] - value
        value += _pivot(is_equality, node, options, basis, leaving, tolerance, goal)
    return STALLED, -math.inf


@subroutine
def _next_missed_equality(is_equality: Mask, basis: Basis, after: int) -> int:
    """Return the next equality that holds only within its margin, or 0.

    The margin is large for large numbers, so a variable that can make up the rest should do so.
    """
    for i in range(after + 1, len(basis.columns)):
        if is_equality[i] and basis.columns[i] == _ARTIFICIAL and basis.shares[i] != 0:
            return i
    return 0


@subroutine
def _combine(factors: Floats, options: Options, total: Floats) -> None:
    columns, count = options.columns, options.starts[-1]
    for option in range(count):
        total[option] = factors[0] * columns[0, option]
    for k in range(1, len(factors)):
        factor = factors[k]
        if factor:
            for option in range(count):
                total[option] += factor * columns[k, option]


@subroutine
def _restart(is_equality: Mask, node: Relaxation, options: Options, basis: Basis) -> float:
    """Choose the keys and a basis for `node.y`, and return the bound there."""
    y, values, keys, value, count = node.y, basis.values, basis.keys, 0.0, 0
    _combine(y, options, values)
    for j in range(len(keys)):
        start, stop = options.starts[j], options.stops[j]
        key = unsigned(start)
        least, nearest = values[key], abs(options.points[key])
        for option in span(start + 1, stop):
            # Of equal options, the one that moves least keeps the attack plain.
            own, distance = values[option], abs(options.points[option])
            if (own < least) | ((own == least) & (distance < nearest)):
                key, least, nearest = unsigned(option), own, distance
        keys[j], basis.ties[j], basis.movable[count] = key, 0, j
        value, count = value + least, count + (stop > start + 1)
    basis.movable[count] = -1
    for k in range(1, len(y)):
        used = 0.0
        for j in range(len(keys)):
            used += options.columns[k, unsigned(keys[j])]
        basis.residual[k] = node.limits[k] - used
        value -= y[k] * node.limits[k]
        basis.columns[k] = _ARTIFICIAL if is_equality[k] or y[k] > 0 else -1 - k
        for other in range(1, len(y)):
            basis.inverse[k, other] = 1.0 if k == other else 0.0
    return value


@subroutine
def _swap_overdrawn_key(options: Options, basis: Basis) -> bool:
    """If some variable's ties have shares of more than 1, make one of them its key."""
    columns, inverse, sums = basis.columns, basis.inverse, len(basis.columns)
    for i in range(1, sums):
        option = columns[i]
        if option < 0:
            continue
        j, total = options.owners[option], 0.0
        for other in range(1, sums):
            if columns[other] >= 0 and options.owners[columns[other]] == j:
                total += basis.shares[other]
        if total <= 1 + 1e-12:
            continue
        for other in range(1, sums):
            if other != i and columns[other] >= 0 and options.owners[columns[other]] == j:
                for k in range(1, sums):
                    inverse[i, k] += inverse[other, k]
        for k in range(1, sums):
            inverse[i, k] = -inverse[i, k]
            basis.residual[k] += options.columns[k, basis.keys[j]] - options.columns[k, option]
        columns[i], basis.keys[j] = basis.keys[j], option
        return True
    return False


@subroutine
def _pivot(
    is_equality: Mask,
    node: Relaxation,
    options: Options,
    basis: Basis,
    leaving: int,
    tolerance: float,
    goal: float,
) -> float:
    """Move the multipliers so that one column leaves, and return the gain, of at most `goal`.

    A problem with no solution has no limit to its bound, so it is only the goal that stops it. With
    an infinite `tolerance`, the move ends at the first clear breakpoint, and there need not be one.
    """
    y, d, values, rates, keys = node.y, basis.direction, basis.values, basis.rates, basis.keys
    slope, sums, noise = abs(basis.shares[leaving]), len(y), 0.0
    for k in range(1, sums):
        d[k] = basis.inverse[leaving, k] * (1.0 if basis.shares[leaving] < 0 else -1.0)
        noise += _PIVOT_TOLERANCE * abs(d[k]) * node.sizes[k]
    column = basis.columns[leaving]
    if column >= 0:
        basis.ties[options.owners[column]] -= 1
    basis.columns[leaving], entering, longest = _ARTIFICIAL, _ARTIFICIAL, math.inf
    for i in range(1, sums):
        if basis.columns[i] < _ARTIFICIAL:
            d[-1 - basis.columns[i]] = 0.0
    for k in range(1, sums):
        if not is_equality[k] and -d[k] * node.sizes[k] > noise and y[k] < -d[k] * longest:
            entering, longest = -1 - k, y[k] / -d[k]
    _combine(d, options, rates)

    count, steps, next_keys = 0, basis.steps, basis.next_keys
    for j in basis.movable:
        if j < 0:
            break
        step, option = _breakpoint(
            values,
            rates,
            options.starts[j],
            options.stops[j],
            keys[j],
            noise if basis.ties[j] or tolerance == math.inf else 0.0,
        )
        if not basis.ties[j]:
            steps[count], next_keys[count] = step, option
            count += step < longest
        elif step < longest:  # its key cannot change while it has ties
            entering, longest = option, step
    if tolerance == math.inf and count == 0 and longest == math.inf:
        return 0.0
    for at in range(count // 2 - 1, -1, -1):
        _sift_down(steps, next_keys, at, count)

    taken, gain = 0.0, 0.0
    while True:
        is_flip = count > 0 and steps[0] < longest
        step = max(steps[0] if is_flip else longest, taken)
        if gain + slope * (step - taken) >= goal:
            taken, gain, entering = taken + (goal - gain) / slope, goal, _ARTIFICIAL
            break
        taken, gain = step, gain + slope * (step - taken)
        if not is_flip:
            break
        option = next_keys[0]
        j = options.owners[option]
        slope += rates[option] - rates[keys[j]]
        if slope <= tolerance:
            entering = option
            break
        for k in range(1, sums):
            basis.residual[k] += options.columns[k, keys[j]] - options.columns[k, option]
        keys[j] = option
        steps[0], next_keys[0] = _breakpoint(
            values, rates, options.starts[j], options.stops[j], option, 0.0
        )
        _sift_down(steps, next_keys, 0, count)

    for k in range(1, sums):
        y[k] += taken * d[k]
        y[k] = y[k] if is_equality[k] else (0.0 if entering == -1 - k else max(y[k], 0.0))
    for option in range(options.starts[-1]):
        values[option] += taken * rates[option]
    if entering != _ARTIFICIAL:
        _enter(options, basis, leaving, entering)
    return gain


@subroutine
def _breakpoint(
    values: Floats, rates: Floats, start: int, stop: int, key: int, noise: float
) -> tuple[float, int]:
    """Return the step at which another option first ties with the key, and that option."""
    chosen = unsigned(key)
    first, value, rate = math.inf, values[chosen], rates[chosen]
    for option in span(start, stop):
        closing = rate - rates[option]
        step = max(values[option] - value, 0.0) / closing
        is_first = (closing > noise) & (step < first)
        first, chosen = step if is_first else first, unsigned(option) if is_first else chosen
    return first, np.intp(chosen)  # type: ignore[return-value]


@subroutine
def _sift_down(steps: Floats, options: Indices, at: int, count: int) -> None:
    step, option = steps[at], options[at]
    while 2 * at + 1 < count:
        child = 2 * at + 1
        child += child + 1 < count and steps[child + 1] < steps[child]
        if not steps[child] < step:
            break
        steps[at], options[at], at = steps[child], options[child], child
    steps[at], options[at] = step, option


@subroutine
def _enter(options: Options, basis: Basis, position: int, entering: int) -> None:
    """Put a column in the basis, and update the inverse."""
    inverse, column, sums = basis.inverse, basis.direction, len(basis.columns)
    for k in range(1, sums):
        column[k] = 1.0 if entering == -1 - k else 0.0
    if entering >= 0:
        j = options.owners[entering]
        basis.ties[j] += 1
        for k in range(1, sums):
            column[k] = options.columns[k, entering] - options.columns[k, basis.keys[j]]
    for i in range(1, sums):
        product = 0.0
        for k in range(1, sums):
            product += inverse[i, k] * column[k]
        basis.shares[i] = product
    for k in range(1, sums):
        inverse[position, k] /= basis.shares[position]
    for i in range(1, sums):
        factor = basis.shares[i]
        if i != position and factor:
            for k in range(1, sums):
                inverse[i, k] -= factor * inverse[position, k]
    basis.columns[position] = entering
