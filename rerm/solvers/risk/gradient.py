"""Projected gradient descent: θ ← Π(θ − η ∇)."""

from collections.abc import Iterator, Sequence

import numpy as np

from rerm.solvers.moments import moments
from rerm.solvers.risk.adversaries import Adversary
from rerm.solvers.risk.bundle import Bundle
from rerm.solvers.risk.objective import Objective

_STEPS_A_BOUND = 5


def projected_gradient(
    objective: Objective, bundle: Bundle, adversaries: Sequence[Adversary]
) -> Iterator[None]:
    """The gradient is that of the loss at the worst points (Danskin), and Π keeps to `max_norm`.

    The step is Polyak's, which needs the optimum: the gradients are also cuts, and the bound that
    they prove stands in for it. So there is no step size to tune.
    """
    current, metric = bundle.best, np.append(np.ones(len(objective.units)), _spread(objective) ** 2)
    while True:
        bundle.minimise(bundle.best.theta)
        for _ in range(_STEPS_A_BOUND):
            gradient = current.cut.slope.copy()
            gradient[:, :-1] += objective.alpha * current.theta[:, :-1]
            excess = (
                current.objective - bundle.bound if np.isfinite(current.objective) else bundle.gap
            )
            step = excess / (float((gradient**2 * metric).sum()) or np.inf)
            theta = objective.project(current.theta - step * metric * gradient)
            current = objective.evaluate(theta, adversaries)
            bundle.offer(current)
            yield


def _spread(objective: Objective) -> float:
    """Return the size of a typical feature, so that the intercept moves as fast as a weight."""
    spreads = [moments(block.regions.table)[1] / objective.units for block in objective.blocks]
    return float(np.sqrt(np.mean(np.square(spreads)))) or 1.0
