"""Projected gradient descent: θ ← Π(θ − η ∇)."""

from collections.abc import Iterator

import numpy as np

from rerm.solvers.risk.bundle import Bundle
from rerm.solvers.risk.objective import Assess, Objective

_STEPS_A_BOUND = 5


def projected_gradient(objective: Objective, bundle: Bundle, assess: Assess) -> Iterator[None]:
    """The gradient is that of the loss at the worst points (Danskin), and Π keeps to `max_norm`.

    The step is Polyak's, which needs the optimum: the gradients are also cuts, and the bound that
    they prove stands in for it. So there is no step size to tune.
    """
    # The intercept should move as fast as the weight of a typical feature.
    current, metric = bundle.best, np.append(np.ones(len(objective.units)), objective.spread**2)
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
            current = assess(theta)
            bundle.offer(current)
            yield
