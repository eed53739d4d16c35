"""The master problem: minimise the greatest of some minorants, plus the regulariser.

It is solved through its dual, over weights λ on the minorants that add up to 1.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from rerm.numerics.arrays import Floats
from rerm.numerics.simplex import minimize_on_simplex
from rerm.solvers.risk.regulariser import Regulariser

_MOST_NEWTON_STEPS = 15


class MasterProblem(NamedTuple):
    """Minimise, within the regulariser's bounds,

    max over i of [heights[i] + ⟨slopes[i], θ⟩]  +  lasso ‖W‖₁  +  curvature/2 ‖W‖²
        +  proximity/2 ‖W − anchor's‖²  +  intercept_proximity/2 ‖b − anchor's‖².
    """

    heights: Floats
    slopes: Floats
    regulariser: Regulariser
    curvature: float
    anchor: Floats
    proximity: float
    intercept_proximity: float

    def diagonal(self) -> Floats:
        """Return the Hessian of the quadratic terms, for each column of θ."""
        weights = np.full(self.anchor.shape[1] - 1, self.curvature + self.proximity)
        return np.append(weights, self.intercept_proximity)

    def minimiser(self, slope: Floats) -> Floats:
        """Return the best θ if the risk were linear, with this slope."""
        pulled = slope[:, :-1] - self.proximity * self.anchor[:, :-1]
        W = self.regulariser.minimiser(pulled, self.curvature + self.proximity)
        return np.column_stack([W, self.anchor[:, -1] - slope[:, -1] / self.intercept_proximity])

    def values(self, theta: Floats) -> Floats:
        return np.asarray(self.heights + np.tensordot(self.slopes, theta))

    def model(self, theta: Floats) -> float:
        """Return the greatest minorant plus the penalty."""
        return float(self.values(theta).max()) + self.regulariser.value(theta)

    def slope(self, weights: Floats) -> Floats:
        return np.tensordot(weights, self.slopes, 1)


def solve_master(problem: MasterProblem, weights: Floats, slack: float) -> tuple[Floats, Floats]:
    """Return λ and θ, to within about `slack` of the objective, starting from these `weights`.

    With no kinks the dual is one quadratic. With them it is piecewise quadratic, and each step of
    Newton's method maximises the piece that it is on.
    """
    if not problem.regulariser.has_kinks:
        return _on_one_piece(problem, weights, slack)
    theta = problem.minimiser(problem.slope(weights))
    for _ in range(_MOST_NEWTON_STEPS):
        proposed, on_piece = _on_one_piece(problem, weights, slack)
        theta = problem.minimiser(problem.slope(proposed))
        W, expected = theta[:, :-1], on_piece[:, :-1]
        if np.allclose(W, expected, rtol=1e-6, atol=1e-9 * np.abs(W).max()):
            theta[:, -1] = on_piece[:, -1]
            return proposed, theta
        weights = _line_search(problem, weights, proposed)
        theta = problem.minimiser(problem.slope(weights))
        theta[:, -1] = on_piece[:, -1]
    return weights, theta


def _on_one_piece(problem: MasterProblem, weights: Floats, slack: float) -> tuple[Floats, Floats]:
    """Solve the dual as if the weights at a kink stayed there, and the others met none."""
    regulariser, roots = problem.regulariser, np.sqrt(problem.diagonal())
    offset, scales = np.zeros_like(problem.anchor), np.ones_like(problem.anchor) / roots
    offset[:, -1], slopes = problem.anchor[:, -1], problem.slopes
    if regulariser.has_kinks:
        W = problem.minimiser(problem.slope(weights))[:, :-1]
        is_fixed, slopes = regulariser.at_kink(W), slopes.copy()
        offset[:, :-1], scales[:, :-1][is_fixed] = np.where(is_fixed, W, problem.anchor[:, :-1]), 0
        # The penalty's own slope nearly cancels theirs, so it goes in before they are mixed.
        slopes[:, :, :-1] += regulariser.lasso * np.sign(W) + problem.curvature * offset[:, :-1]
    points = (slopes * scales).reshape(len(weights), -1)
    weights, mixture = minimize_on_simplex(points, problem.values(offset), weights, slack)
    return weights, offset - mixture.reshape(offset.shape) * scales


def _line_search(problem: MasterProblem, start: Floats, end: Floats) -> Floats:
    """Maximise the dual between two vectors of weights. Its gradient is the minorants' values."""
    change = end - start
    slope, turn, rise = problem.slope(start), problem.slope(change), problem.heights @ change

    def derivative(share: float) -> float:
        return float(rise + np.vdot(turn, problem.minimiser(slope + share * turn)))

    if derivative(1.0) >= 0 or derivative(0.0) <= 0:
        return end
    share = optimize.brentq(derivative, 0.0, 1.0, xtol=1e-14, rtol=1e-3, disp=False)
    return np.asarray(start + share * change)
