"""Cutting planes, constraint generation and projected gradient, which suit any set.

Each is a generator that hands its minorants to the bundle, and yields after each evaluation.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.runtime.clock import Clock
from rerm.solvers.risk.bundle import Bundle
from rerm.solvers.risk.objective import Evaluator, Objective

_MOST_INNER_ROUNDS = 100  # against pooled points, for each round against the oracle
_STEPS_PER_BOUND = 5
_PATIENCE = 20  # rounds of constraint generation, before it may hand over to another method


def is_closing(gaps: Sequence[float], patience: int, share: float) -> bool:
    """Say whether the gap fell below a `share` of itself in the later half of the rounds.

    The first rounds, as many as `patience`, always count as closing it.
    """
    return len(gaps) < patience or gaps[-1] < share * gaps[len(gaps) // 2]


def cutting_planes(objective: Objective, bundle: Bundle, evaluate: Evaluator) -> Iterator[None]:
    """Add one minorant a round, and minimise their maximum to find the next model."""
    step = _StabilisedStep(objective, bundle, 0.1)
    while True:
        step.adapt(bundle.offer(evaluate(step.next_model(bundle.best.theta))))
        yield


def constraint_generation(
    bundle: Bundle, evaluate: Evaluator, solve_restricted: Callable[[Floats], Floats]
) -> Iterator[None]:
    """Ask the oracle about the best model against its earlier points. Yield until that stalls."""
    gaps: list[float] = []
    fraction = _StepFraction(1.0)
    while is_closing(gaps, _PATIENCE, 0.5):
        best = bundle.best.theta
        fraction.adapt(bundle.offer(evaluate(fraction.towards(best, solve_restricted(best)))))
        gaps.append(bundle.gap)
        yield


def pooled_cutting_planes(
    objective: Objective, bundle: Bundle, evaluate: Evaluator, from_pool: Evaluator, clock: Clock
) -> Iterator[None]:
    """Before each query to the oracle, nearly solve the problem over its earlier points."""
    outer = _StepFraction(1.0)
    while True:
        best, step = from_pool(bundle.best.theta), _StabilisedStep(objective, bundle, 0.8)
        for _ in range(_MOST_INNER_ROUNDS):
            theta = step.next_model(best.theta)
            if best.objective - bundle.bound <= bundle.gap / 4 or clock.is_spent():
                break
            bundle.add((found := from_pool(theta)).minorant)
            best = found if step.adapt(found.objective < best.objective) else best
        has_kinks = objective.regulariser.has_kinks  # a shorter step would leave them
        theta = best.theta if has_kinks else outer.towards(bundle.best.theta, best.theta)
        outer.adapt(bundle.offer(evaluate(theta)))
        yield


class _StabilisedStep:
    """The next model to try. The minorants' own minimiser would oscillate.

    So the step goes only part of the way there. That would take weights off their kinks, so with
    kinks it is a proximal step.
    """

    def __init__(self, objective: Objective, bundle: Bundle, share: float) -> None:
        self._bundle, self._is_proximal = bundle, objective.regulariser.has_kinks
        self._fraction = _StepFraction(share)
        self.adapt = self._fraction.adapt

    def next_model(self, theta: Floats) -> Floats:
        target = self._bundle.minimise(theta, proximal=self._is_proximal)
        return target if self._is_proximal else self._fraction.towards(theta, target)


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
    """Step θ ← Π(θ − η ∇), with ∇ taken at the worst points (Danskin), and Π onto the constraints.

    The step is Polyak's, which needs the optimum: the gradients also give minorants, and the bound
    that they prove stands in for it. So there is no step size to tune.
    """
    # The intercept should move as fast as the weight of a typical feature.
    current, metric = bundle.best, np.append(np.ones(len(objective.units)), objective.spread**2)
    regulariser = objective.regulariser
    while True:
        bundle.minimise(bundle.best.theta)
        for _ in range(_STEPS_PER_BOUND):
            gradient = regulariser.subgradient(current.theta, current.minorant.slope)
            value = current.objective
            excess = value - bundle.bound if np.isfinite(value) else bundle.gap
            step = excess / (float((gradient**2 * metric).sum()) or np.inf)
            moved = regulariser.stepped(current.theta, -step * metric * gradient)
            current = evaluate(objective.feasible.projected(moved, metric[-1], current.theta))
            bundle.offer(current)
            yield
