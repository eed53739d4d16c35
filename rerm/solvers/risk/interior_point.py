"""An interior-point method for the training problem over finitely many points, with few weights.

Each row i has a least margin tᵢ, which is at most the margin at each of its points p:

    minimise  Σᵢ shareᵢ loss(tᵢ) + ½ ⟨θ, ridges · θ⟩    subject to    tᵢ <= ⟨Aₚ, θ⟩ + constantₚ.

A general solver sees a system as large as the points are many. Here t is eliminated row by row,
which leaves one of θ's size.
"""

from collections.abc import Iterator
from typing import NamedTuple, final

import numpy as np
from scipy import linalg, sparse

from rerm.numerics.arrays import Floats, Indices
from rerm.solvers.risk.losses import Loss

_MOST_ITERATIONS = 60
_STEP_SHARE = 0.99  # of the way to the boundary


class FiniteProblem(NamedTuple):
    """`owners` gives each point's row, and every row has a point."""

    A: Floats
    constants: Floats
    owners: Indices
    shares: Floats
    ridges: Floats
    loss: Loss


class Iterate(NamedTuple):
    """The points' `multipliers` λ solve the dual when `residual`, the gradient in θ, is 0."""

    theta: Floats
    multipliers: Floats
    complementarity: float
    residual: Floats


def interior_point(problem: FiniteProblem, theta: Floats) -> Iterator[Iterate]:
    """Yield the iterates of Mehrotra's predictor and corrector, until a step fails."""
    A, constants, owners, shares, ridges, loss = problem
    count, margins, least = len(owners), A @ theta + constants, np.full(len(shares), np.inf)
    by_row = sparse.csc_array((np.ones(count), owners, np.arange(count + 1))).tocsr()
    np.minimum.at(least, owners, margins)
    t = least - (unit := max(float(np.abs(constants).mean()), 0.5) / 2)
    slacks = margins - t[owners]
    multipliers = 1 / slacks
    multipliers *= (shares * np.maximum(loss.derivatives(t)[0], unit / 4) / (by_row @ multipliers))[
        owners
    ]
    for _ in range(_MOST_ITERATIONS):
        slopes, curvatures = loss.derivatives(t)
        residuals = ridges * theta - multipliers @ A, by_row @ multipliers - shares * slopes
        products = slacks * multipliers
        yield Iterate(theta, multipliers, float(products.sum()), residuals[0])
        system = _NewtonSystem(problem, by_row, slacks, multipliers, shares * curvatures, residuals)
        if not system.is_factorised:
            return
        *_, slack_step, step = system.solve(-products)
        share = _longest_step(slacks, slack_step, multipliers, step)
        predicted = (slacks + share * slack_step) @ (multipliers + share * step)
        target = (predicted / products.sum()) ** 2 * products.mean()
        theta_step, t_step, slack_step, step = system.solve(target - products - slack_step * step)
        share = _STEP_SHARE * _longest_step(slacks, slack_step, multipliers, step)
        theta, t = theta + share * theta_step, t + share * t_step
        slacks, multipliers = slacks + share * slack_step, multipliers + share * step


@final
class _NewtonSystem:
    """The linearised optimality conditions, reduced to θ and factorised.

    With d = λ / slack, and mᵢ = Σ dₚAₚ / (Σ dₚ + curvatureᵢ) over the points of row i, it is

        diag(ridges) + Σₚ dₚ (Aₚ − mᵢ)(Aₚ − mᵢ)ᵀ + Σᵢ curvatureᵢ mᵢ mᵢᵀ.
    """

    def __init__(
        self,
        problem: FiniteProblem,
        by_row: sparse.csr_array,
        slacks: Floats,
        multipliers: Floats,
        curvatures: Floats,
        residuals: tuple[Floats, Floats],
    ) -> None:
        self._problem, self._slacks, self._residuals = problem, slacks, residuals
        self._d = d = multipliers / slacks
        self._totals = np.bincount(problem.owners, d) + curvatures
        self._means = by_row @ (d[:, None] * problem.A) / self._totals[:, None]
        centred = (problem.A - self._means[problem.owners]) * np.sqrt(d)[:, None]
        matrix = centred.T @ centred
        if curvatures.any():
            matrix += (self._means.T * curvatures) @ self._means
        diagonal = matrix.ravel()[:: len(matrix) + 1]
        diagonal += problem.ridges + 1e-13 * diagonal + 1e-100
        self._factor, failure = linalg.lapack.dpotrf(matrix)
        self.is_factorised = not failure and bool(np.isfinite(diagonal).all())

    def solve(self, change: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the steps in θ, t, the slacks and λ that change each slack · λ by so much."""
        A, owners, ratios = self._problem.A, self._problem.owners, change / self._slacks
        for_t = -self._residuals[1] - np.bincount(owners, ratios)
        side = ratios @ A - self._residuals[0] + for_t @ self._means
        theta_step = linalg.lapack.dpotrs(self._factor, side)[0]
        t_step = for_t / self._totals + self._means @ theta_step
        slack_step = A @ theta_step - t_step[owners]
        return theta_step, t_step, slack_step, ratios - self._d * slack_step


def _longest_step(slacks: Floats, slack_step: Floats, multipliers: Floats, step: Floats) -> float:
    return 1 / max(1.0, -(slack_step / slacks).min(), -(step / multipliers).min())
