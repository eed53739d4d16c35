"""Accurate solutions for many rows at once, by Mehrotra's predictor-corrector method.

On a small system, a general solver spends most of its time on sparse bookkeeping. Here all rows
share A and take their steps together, with dense factors. There is no test for infeasibility and
no refinement: what comes out is checked like a solver's answer, and a row that it leaves open goes
to a solver.
"""

from collections.abc import Iterable
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.cones import Cones, Nonnegative, SecondOrder, Zero
from rerm.numerics.intervals import Interval
from rerm.oracles.backends.contract import BoxAsInequalities, ConicProblem
from rerm.oracles.conic.nesterov_todd import (
    NonnegativeScaling,
    Scaling,
    SecondOrderScaling,
    ZeroScaling,
)
from rerm.oracles.conic.pdhg import pdhg_applies
from rerm.proofs.duality import ConicSystem

_MOST_STEPS = 30
_ROUGH = 1e-6  # an iterate with a larger error is of no use
_TO_BOUNDARY = 0.99  # the share of the way there that a step may go
# At the start, an inequality has this share of its terms to spare, and s ∘ y is 1. A second-order
# cone has all of them and a larger product, since it is the likelier to be tight at the end.
_LINEAR_SLACK, _CURVED_PRODUCT = 0.1, 10.0
_MOST_PRODUCTS = 2**23  # that it may take to prepare the normal equations
_WORK_PER_ENTRY = 2000  # variables³ over the entries of A, beyond which sparse factors are quicker


def interior_point_applies(system: ConicSystem) -> bool:
    """Say whether a system has second-order cones and no harder ones, and is small or dense."""
    height, width = system.A.shape
    entries = system.A.nnz + 2 * width  # with those of the box
    return (
        pdhg_applies(system)
        and not system.cones.is_linear
        and width**3 <= _WORK_PER_ENTRY * entries
        and width * max(entries, 32 * height) <= _MOST_PRODUCTS
    )


@final
class BatchedInteriorPoint:
    """Minimises ⟨c, v⟩ subject to  A v + s = b,  s ∈ K,  for many b. It must be well scaled.

    Each step solves, for the g and D of `nesterov_todd`,

        Aᵀ Δy = −(c + Aᵀy),    A Δv + Δs = b − A v − s,    Δy = g − D Δs.
    """

    def __init__(self, problem: ConicProblem) -> None:
        from rerm.oracles.conic.normal_equations import NormalEquations  # it imports Numba

        self._extended, self._gap = BoxAsInequalities(problem), problem.tolerance
        system = self._extended.system
        self._A, self._c, self._cones = system.A.toarray(), problem.c[:, None], system.cones
        self._equations, self._equalities = NormalEquations(system), system.cones.count(Zero)
        self._sizes = np.maximum(np.abs(self._A).sum(axis=1, keepdims=True), 1e-6)
        self._degree = sum(part.count for part, _ in self._cones) - self._equalities

    @np.errstate(all="ignore")
    def solve(self, b: Floats, box: Interval) -> tuple[Floats, Floats]:
        """Return each row's best point and dual. The tolerance is a share of ⟨|c|, |v|⟩."""
        b = np.ascontiguousarray(self._extended.right_side(b, box).T)
        v, (s, y) = np.zeros((len(self._c), b.shape[1])), self._start(b)
        rows, least = np.arange(b.shape[1]), np.full(b.shape[1], np.inf)
        V, Y = np.zeros_like(v), np.zeros_like(y)
        for _ in range(_MOST_STEPS):
            primal, dual = b - self._A @ v - s, self._c + self._A.T @ y
            error = _dots(s, y) + np.abs(dual).sum(axis=0) + np.abs(primal).max(axis=0)
            # Only the last few steps can make things worse, so the others need not be kept.
            if (is_kept := error < np.minimum(least[rows], _ROUGH)).any():
                kept = rows[is_kept]
                V[:, kept], Y[:, kept], least[kept] = v[:, is_kept], y[:, is_kept], error[is_kept]
            # A step that broke down leaves NaN, which stops its row too.
            if not (goes_on := error > self._gap * (np.abs(self._c[:, 0]) @ np.abs(v))).any():
                break
            if not goes_on.all():
                rows, b, v, s, y, primal, dual = (
                    array.compress(goes_on, axis=-1) for array in (rows, b, v, s, y, primal, dual)
                )
            self._step(v, s, y, primal, dual)
        return V.T, Y[self._extended.own].T

    def _start(self, b: Floats) -> tuple[Floats, Floats]:
        """Return slacks inside the cones and near those of v = 0, and duals to match."""
        s, y = np.zeros_like(b), np.zeros_like(b)
        for part, at in self._cones:
            if isinstance(part, Nonnegative):
                s[at] = np.maximum(b[at], 0) + _LINEAR_SLACK * self._sizes[at]
                y[at] = 1 / s[at]
            elif isinstance(part, SecondOrder):
                tops = slice(at.start, at.stop, part.size)
                s[tops] = (
                    np.linalg.norm(b[at].reshape(part.count, part.size, -1), axis=1)
                    + self._sizes[tops]
                )
                y[tops] = _CURVED_PRODUCT / s[tops]
        return s, y

    def _step(self, v: Floats, s: Floats, y: Floats, primal: Floats, dual: Floats) -> None:
        """Advance v, s and y in place, given the two residuals."""
        mu = _dots(s, y) / self._degree
        parts = [(_scaling(part, s[at], y[at], mu), at) for part, at in self._cones]
        factors = self._equations.factor(
            np.vstack([part.d for part, _ in parts]), np.vstack([part.u for part, _ in parts])
        )

        def weigh(ds: Floats) -> Floats:
            return np.vstack([part.weigh(ds[at]) for part, at in parts])

        def direction(pieces: Iterable[Floats]) -> tuple[Floats, Floats, Floats, Floats]:
            g = np.vstack([*pieces])
            self._equations.solve(factors, dv := fixed - self._A.T @ g)
            ds = primal - self._A @ dv
            dy = g - weigh(ds)
            ds[: self._equalities] = 0
            return dv, ds, dy, np.max([part.overshoot(ds[at], dy[at]) for part, at in parts], 0)

        fixed = self._A.T @ weigh(primal) - dual
        _, ds, dy, overshoot = direction(part.predictor() for part, _ in parts)
        target = mu * (1 - 1 / np.maximum(overshoot, 1)) ** 3
        *steps, overshoot = direction(part.corrector(ds[at], dy[at], target) for part, at in parts)
        length = 1 / np.maximum(overshoot / _TO_BOUNDARY, 1)
        for value, step in zip((v, s, y), steps, strict=True):
            value += length * step


def _scaling(part: Cones, s: Floats, y: Floats, mu: Floats) -> Scaling:
    if isinstance(part, SecondOrder):
        return SecondOrderScaling(s, y, part.size)
    return ZeroScaling(y, mu) if isinstance(part, Zero) else NonnegativeScaling(s, y)


def _dots(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", a, b))
