"""Equilibration: scaling a conic system's variables and rows, so that a solver is accurate."""

from typing import final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Sparse
from rerm.numerics.cones import Exponential, Power
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import power_of_two
from rerm.proofs.duality import ConicSystem
from rerm.proofs.propagation import rotated_rows

_LARGEST_RATIO = 2.0**8  # the ratio between a cone's two factors at which they are balanced


def column_units(system: ConicSystem, b: Floats, known: Floats, caps: Floats) -> Floats:
    """Return each variable's size: `known` where finite, else a guess of at most `caps`.

    The guess is the move that would use up some cone's other terms by itself.
    """
    entries = system.sizes.tocoo()
    units = known.copy()
    while (unknown := np.isinf(units)).any():
        sizes = _cone_sizes(system, b, np.where(unknown, 0.0, units))[entries.row]
        usable = unknown[entries.col] & (sizes > 0)
        if not usable.any():
            break
        with np.errstate(over="ignore"):
            np.minimum.at(units, entries.col[usable], sizes[usable] / entries.data[usable])
        units[unknown] = np.minimum(units, np.where(np.isfinite(units), caps, np.inf))[unknown]
        if np.isinf(units[unknown]).all():
            break
    return power_of_two(np.minimum(units, caps))


def row_factors(system: ConicSystem, b: Floats, units: Floats) -> Floats:
    """Return the factors that bring each cone's largest term near 1."""
    return 1 / power_of_two(_cone_sizes(system, b, units))


@final
class RowScaling:
    """A linear map T of the cone onto itself, so that Tb − TAv ∈ K is the same set, well scaled.

    CVXPY writes x² <= t as x² <= t · 1, whose two factors are 1e10 apart when x is near 1e5.
    Scaling the whole cone cannot mend that, so T first balances the factors, as in
    x² <= (t / λ) · λ, and then brings each cone's largest term near 1. Only solvers see T: a dual
    y of the scaled `system` is checked as Tᵀy on the original.
    """

    def __init__(self, system: ConicSystem, b: Interval, units: Floats) -> None:
        self._steps, self._inverse = _balancing_steps(system, b, units)
        A, ends = system.A, np.stack([b.lower, b.upper])
        for step in self._steps:
            A, ends = step @ A, ends @ step.T
        system = ConicSystem(A, system.cones) if self._steps else system
        self._factors = row_factors(system, np.abs(ends).max(axis=0), units)
        self.system = system.scaled(self._factors, units)

    def sides(self, b: Floats) -> Floats:
        return _through(b, [step.T for step in self._steps]) * self._factors

    def duals_from_solver(self, Y: Floats) -> Floats:
        return _through(Y * self._factors, self._steps[::-1])

    def duals_to_solver(self, Y: Floats) -> Floats:
        return _through(Y, self._inverse[::-1]) / self._factors


def _through(rows: Floats, steps: list[Sparse]) -> Floats:
    for step in steps:
        rows = rows @ step
    return rows


def _balancing_steps(
    system: ConicSystem, b: Interval, units: Floats
) -> tuple[list[Sparse], list[Sparse]]:
    """Return matrices that, applied in turn, balance each cone's factors, and those that undo it.

    They are kept apart because their product would lose the smaller factor to rounding.
    """
    if system.cones.is_linear:
        return [], []
    first, height = rotated_rows(system), len(b.lower)
    gains, shears = np.zeros(height), np.zeros(height - 1)  # logarithms
    with np.errstate(all="ignore"):
        if len(first):
            top, below, sides = system.A[first], system.A[first + 1], b.upper
            sums = _row_sizes(top + below, sides[first] + sides[first + 1], units)
            differences = _row_sizes(top - below, sides[first] - sides[first + 1], units)
            gains[first + 1] = _log_ratio(sums, differences) / 2
            gains[first] = -gains[first + 1]
        for part, rows in system.cones:
            at = np.arange(rows.start, rows.stop, 3)
            if isinstance(part, Power):
                ratio = _log_ratio(*_row_sizes(system.A, b.magnitude(), units)[[at, at + 1]])
                gains[at], gains[at + 1] = (part.alpha - 1) * ratio, part.alpha * ratio
            elif isinstance(part, Exponential):  # s₁ exp((s₀ + k s₁) / s₁) <= exp(k) s₂
                gains[at + 2] = shears[at] = _log_ratio(*b.magnitude()[[at + 1, at + 2]])
    if not gains.any():
        return [], []
    # This turns (s₀, s₁) into (s₀ + s₁, s₀ − s₁). Applied twice, it doubles them.
    first = first[gains[first] != 0]
    signs, pairs, halves = np.ones(height), np.zeros(height - 1), np.ones(height)
    signs[first + 1], pairs[first], halves[first], halves[first + 1] = -1, 1, 0.5, 0.5
    turn = sparse.diags_array([pairs, signs, pairs], offsets=[-1, 0, 1], format="csr")
    forward, backward = (
        sparse.diags_array(
            [halves * np.exp(sign * gains), sign * shears], offsets=[0, 1], format="csr"
        )
        for sign in (1, -1)
    )
    return [turn, forward, turn], [turn, backward, turn]


def _log_ratio(one: Floats, other: Floats) -> Floats:
    """Return log(one / other) where the two are far apart, and 0 elsewhere."""
    ratio = np.log(one / other)
    return np.where(np.isfinite(ratio) & (np.abs(ratio) > np.log(_LARGEST_RATIO)), ratio, 0.0)


def _row_sizes(A: Sparse, b: Floats, units: Floats) -> Floats:
    return np.asarray(np.abs(b) + abs(A) @ units)


def _cone_sizes(system: ConicSystem, b: Floats, units: Floats) -> Floats:
    cone_of_row, sizes = system.cones.cone_of_row, system.sizes
    largest = np.zeros(len(cone_of_row))
    np.maximum.at(largest, cone_of_row, np.where(np.isfinite(b), b, 0.0))
    with np.errstate(over="ignore"):
        terms = sizes.data * units[sizes.indices]
    np.maximum.at(largest, np.repeat(cone_of_row, np.diff(sizes.indptr)), terms)
    return largest[cone_of_row]
