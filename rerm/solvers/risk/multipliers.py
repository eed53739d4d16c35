"""The method of multipliers: quasi-Newton steps on a smoothed risk, recentred in every round.

`smoothing` says how the risk is smoothed, and why its gradients still prove a gap.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.runtime.clock import Clock
from rerm.solvers.moments import moments, pooled
from rerm.solvers.risk.adversaries import Adversary, WorstCase
from rerm.solvers.risk.bundle import Bundle
from rerm.solvers.risk.losses import Logistic
from rerm.solvers.risk.methods import is_closing
from rerm.solvers.risk.objective import Evaluation, MarginBlock, Objective
from rerm.solvers.risk.quasi_newton import QuasiNewton
from rerm.solvers.risk.shortcuts import Shortcut
from rerm.solvers.risk.smoothing import SmoothedLoss

_MOST_STEPS = 12  # in a round
_MOST_INTERCEPT_STEPS = 50
_SHARE_OF_GAP = 0.3  # that a round leaves of the smoothed problem's own
_HOTTEST, _COOLING = 0.1, 0.3  # the temperature is the first, times the relative gap to the second
_LOSS_CURVATURE = 0.05  # a guess at its mean, for the preconditioner
_MOST_UNPROVEN = 10  # rounds in a row
_PATIENCE = 60  # rounds, before a gap that is not closing hands over to another method


def method_of_multipliers(
    objective: Objective,
    bundle: Bundle,
    blocks: Sequence[MarginBlock],
    shortcuts: Sequence[Shortcut],
    clock: Clock,
) -> Iterator[None]:
    """Yield until progress stalls, as it does on strongly correlated features of large size.

    A proof takes as long as several steps, so it waits until an `estimate` says that it will pay.
    """
    evaluate = objective.evaluator(blocks, [shortcut.exact for shortcut in shortcuts])
    risk = _SmoothedRisk(objective, blocks, shortcuts, bundle.best.objective)
    theta, estimate = bundle.best.theta, 0.0
    gaps: list[float] = []
    while is_closing(gaps, _PATIENCE, 0.75):
        if not (value := bundle.best.objective) > 0:
            return
        gap = max(value - max(estimate, bundle.bound), 1e-13 * value)
        risk.recentre(_HOTTEST * (gap / value) ** _COOLING)
        found = risk.minimise(theta, _SHARE_OF_GAP * gap, value, clock)
        theta, estimate = found.theta, max(estimate, risk.likely_bound(found, value))
        bundle.record(true := evaluate(theta))
        gap = bundle.best.objective - estimate
        if gap < 0.7 * bundle.gap or len(gaps) % _MOST_UNPROVEN == 0:
            balanced = risk.with_best_intercepts(theta, max(gap, 1e-3 * bundle.gap) / 10, value)
            bundle.add(found.minorant, balanced.minorant, true.minorant)
            bundle.minimise(theta)
            bundle.drop_slack()
        gaps.append(bundle.gap)
        yield


@final
class _SmoothedRisk:
    """The objective with smooth adversaries and a smooth loss, and the state of its minimiser."""

    def __init__(
        self,
        objective: Objective,
        blocks: Sequence[MarginBlock],
        shortcuts: Sequence[Shortcut],
        first_value: float,
    ) -> None:
        self._objective, self._blocks, self._shortcuts = objective, blocks, shortcuts
        loss = objective.loss
        is_smooth = isinstance(loss, Logistic)
        self._losses = [] if is_smooth else [SmoothedLoss(loss, b.constants.shape) for b in blocks]
        adversaries = [shortcut.smooth for shortcut in shortcuts]
        self._evaluate = objective.evaluator(blocks, adversaries, self._losses)
        self._newton = QuasiNewton(objective.regulariser, _metric(objective, blocks))
        # A regression's margins are in the units of its targets.
        self._margin_unit = math.sqrt(first_value) if loss.kink == 0 else 1.0

    def recentre(self, temperature: float) -> None:
        for shortcut in self._shortcuts:
            shortcut.recentre(temperature * self._margin_unit)
        for loss in self._losses:
            loss.recentre(temperature * self._margin_unit)

    def minimise(self, theta: Floats, accuracy: float, value: float, clock: Clock) -> Evaluation:
        """Step until the gradient says that the minimum, at most `value`, is within `accuracy`."""
        ridge, radius = self._objective.regulariser.ridge, self._objective.regulariser.radius(value)
        for found, gradient in islice(self._newton.iterates(self._evaluate, theta), _MOST_STEPS):
            length = math.sqrt(np.vdot(gradient, gradient))
            excess = min(length * length / 2 / ridge if ridge else math.inf, length * radius)
            if excess + self._intercept_error(found) <= accuracy or clock.is_spent():
                break
        return found

    def likely_bound(self, found: Evaluation, value: float) -> float:
        """Return about what a minorant would prove, once its slope in the intercepts is gone."""
        height, slope = found.minorant
        lowest = self._objective.regulariser.lowest(slope[:, :-1], 0.0, value)
        at_intercepts = float(slope[:, -1] @ found.theta[:, -1])
        return height + lowest + at_intercepts - self._intercept_error(found)

    def with_best_intercepts(self, theta: Floats, accuracy: float, value: float) -> Evaluation:
        """Minimise over the intercepts alone, until their slope costs a bound only `accuracy`."""
        objective, blocks = self._objective, self._blocks
        coef, metric = objective.in_raw_units(theta)[0], np.zeros_like(theta)
        metric[:, -1], limit = objective.fit_intercept, objective.intercept_limit(value)
        fixed = [
            _FixedMinima(shortcut.smooth, block.contrasts @ coef)
            for shortcut, block in zip(self._shortcuts, blocks, strict=True)
        ]
        evaluate = objective.evaluator(blocks, fixed, self._losses)
        iterates = QuasiNewton(objective.regulariser, metric).iterates(evaluate, theta)
        for found, gradient in islice(iterates, _MOST_INTERCEPT_STEPS):
            theta = found.theta
            if np.abs(gradient[:, -1]).sum() * limit <= accuracy:
                break
        return self._evaluate(theta)

    def _intercept_error(self, found: Evaluation) -> float:
        """Guess what the slope in the intercepts could gain, over a tenth of a margin."""
        return 0.1 * self._margin_unit * float(np.abs(found.minorant.slope[:, -1]).sum())


@final
class _FixedMinima(Adversary):
    """Gives another adversary's minima along some directions, whatever it is asked, and no sums."""

    def __init__(self, adversary: Adversary, directions: Floats) -> None:
        least = adversary.minimize(directions, np.zeros(len(directions)), False).lower
        self._worst = WorstCase(least, least, lambda weights: np.zeros(directions.shape))

    def minimize(self, directions: Floats, thresholds: Floats, flat_above: bool) -> WorstCase:
        return self._worst


def _metric(objective: Objective, blocks: Sequence[MarginBlock]) -> Floats:
    """Guess the inverse of the Hessian's diagonal from the features' spreads."""
    _, mean, deviation = pooled([moments(block.oracle.table, block.shares) for block in blocks])
    sizes = np.append(np.hypot(deviation, mean - objective.centre) / objective.units, 1.0)
    penalty = objective.regulariser.ridge + objective.regulariser.lasso
    metric = 1 / (penalty + _LOSS_CURVATURE * sizes * sizes)
    metric[-1] *= objective.fit_intercept
    return np.tile(metric, (objective.outputs, 1))
