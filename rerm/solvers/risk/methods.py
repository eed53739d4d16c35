"""The methods that need only evaluations of the objective: cutting planes and projected gradient.

Each is a generator that hands its cuts to the bundle, and yields after each evaluation.
"""

from collections.abc import Callable, Iterator

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.runtime.clock import Clock
from rerm.solvers.risk.bundle import Bundle
from rerm.solvers.risk.objective import Evaluator, Objective

_MOST_INNER_ROUNDS = 100  # against pooled points, for each round against the oracle
_STEPS_PER_BOUND = 5


def cutting_planes(bundle: Bundle, evaluate: Evaluator) -> Iterator[None]:
    """Add one averaged cut a round, and minimise the cuts to find the next model."""
    return _stabilised(bundle, evaluate, lambda: bundle.minimise(bundle.best.theta), 0.1)


def pooled_cutting_planes(
    bundle: Bundle, evaluate: Evaluator, from_pool: Evaluator, clock: Clock
) -> Iterator[None]:
    """Before each query to the oracle, nearly solve the problem over its earlier points."""

    def solve_over_pool() -> Floats:
        best, fraction = from_pool(bundle.best.theta), _StepFraction(0.8)
        for _ in range(_MOST_INNER_ROUNDS):
            target = bundle.minimise(best.theta)
            if best.objective - bundle.bound <= bundle.gap / 4 or clock.is_spent():
                break
            found = from_pool(fraction.towards(best.theta, target))
            bundle.add(found.cut)
            best = found if fraction.adapt(found.objective < best.objective) else best
        return best.theta

    return _stabilised(bundle, evaluate, solve_over_pool, 1.0)


def _stabilised(
    bundle: Bundle, evaluate: Evaluator, propose: Callable[[], Floats], share: float
) -> Iterator[None]:
    """Evaluate between the best model and the proposed one, which by itself would oscillate."""
    fraction = _StepFraction(share)
    while True:
        theta = fraction.towards(bundle.best.theta, propose())
        fraction.adapt(bundle.offer(evaluate(theta)))
        yield


class _StepFraction:
    """The share of the way to go: more after a success, and less after a failure."""

    def __init__(self, share: float) -> None:
        self._share, self._least = share, share / 3

    def towards(self, start: Floats, target: Floats) -> Floats:
        return start + self._share * (target - start)

    def adapt(self, succeeded: bool) -> bool:
        share = self._share
        self._share = min(share * 1.3, 1.0) if succeeded else max(share / 1.3, self._least)
        return succeeded


def projected_gradient(objective: Objective, bundle: Bundle, evaluate: Evaluator) -> Iterator[None]:
    """Step θ ← Π(θ − η ∇), with ∇ taken at the worst points (Danskin), and Π onto `max_norm`.

    The step is Polyak's, which needs the optimum: the gradients are also cuts, and the bound that
    they prove stands in for it. So there is no step size to tune.
    """
    # The intercept should move as fast as the weight of a typical feature.
    current, metric = bundle.best, np.append(np.ones(len(objective.units)), objective.spread**2)
    while True:
        bundle.minimise(bundle.best.theta)
        for _ in range(_STEPS_PER_BOUND):
            gradient = current.cut.slope.copy()
            gradient[:, :-1] += objective.alpha * current.theta[:, :-1]
            value = current.objective
            excess = value - bundle.bound if np.isfinite(value) else bundle.gap
            step = excess / (float((gradient**2 * metric).sum()) or np.inf)
            current = evaluate(objective.project(current.theta - step * metric * gradient))
            bundle.offer(current)
            yield
