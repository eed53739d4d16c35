"""Training under uniform noise of an unknown rate: which rate to use."""

import math
from typing import NamedTuple

import numpy as np

from rerm.data.table import Table
from rerm.numerics.arrays import Indices, Mask
from rerm.solvers.mirror_descent.diagnosis import HIGHEST_ESTIMATE, HIGHEST_TRIED_RATE
from rerm.solvers.mirror_descent.optimizer import MirrorDescent
from rerm.solvers.mirror_descent.settling import default_pass_limit, run_until_settled

_HELD_OUT_SHARE = 0.2
_GRID_STEP = 0.05


class HeldOutErrors(NamedTuple):
    """The held-out rows that the model for one noise rate gets wrong, without and under attack."""

    rate: float
    mistakes: Mask
    robust_mistakes: Mask

    @property
    def error(self) -> float:
        return float(self.mistakes.mean())

    @property
    def estimate(self) -> float:
        """The error, as a noise rate that can be trained with."""
        return min(self.error, HIGHEST_ESTIMATE)


def choose_noise_rates(
    origin: MirrorDescent, X: Table, labels: Indices, limit: int
) -> list[HeldOutErrors]:
    """Try a grid of rates, then finer ones near the best, against held-out noisy labels.

    Under random noise at rate η their error is η + (1 − 2η) · the clean error, so it ranks models
    as clean labels would, and for a good model it estimates η. For K classes, 2 is K / (K − 1).
    The best rate comes first. If a lower one is not clearly worse, the lowest such follows, for use
    if the first gives a constant model.
    """
    problem, order = origin.problem, origin.generator.permutation(len(labels))
    held_out, kept = np.split(order, [math.ceil(_HELD_OUT_SHARE * len(order))])
    X_kept, X_held_out = X.take(kept), X.take(held_out)
    start = MirrorDescent.start(problem, 0.0, X_kept, origin.n_classes, origin.generator)
    # The candidates are many, and each need only be good enough to be ranked.
    limit = min(limit, max(limit, default_pass_limit(len(labels))) // 8)

    def validate(rate: float) -> HeldOutErrors:
        descent = start.restarted(noise_rate=rate)
        run_until_settled(descent, X_kept, labels[kept], limit, patience=1)
        margins = descent.model.margins_on(X_held_out, labels[held_out])
        return HeldOutErrors(rate, margins <= 0, margins <= problem.radius)

    grid = np.arange(0, HIGHEST_TRIED_RATE + _GRID_STEP / 2, _GRID_STEP)
    candidates = [validate(float(rate)) for rate in grid]
    best = _best(candidates)
    # The GLM surrogate needs the rate more exactly than the grid has it.
    finer = (best.estimate, best.rate - _GRID_STEP / 2, best.rate + _GRID_STEP / 2)
    candidates += [validate(rate) for rate in finer if rate >= 0]
    best = _best(candidates)
    lower = [each for each in candidates if each.rate < best.rate]
    return [best, *[each for each in lower if _is_no_worse(each.mistakes, best.mistakes)][:1]]


def _best(candidates: list[HeldOutErrors]) -> HeldOutErrors:
    """Return the candidate nearest the estimated rate, of those that no other clearly beats.

    Accuracy comes first: robust error favours a constant classifier if the radius is too large.
    """
    leader = min(candidates, key=lambda each: each.error)
    accurate = [each for each in candidates if _is_no_worse(each.mistakes, leader.mistakes)]
    fewest = min((each.robust_mistakes for each in accurate), key=np.count_nonzero)
    robust = [each for each in accurate if _is_no_worse(each.robust_mistakes, fewest)]
    return min(robust, key=lambda each: abs(each.rate - leader.error))


def _is_no_worse(mistakes: Mask, fewest: Mask) -> bool:
    """Apply McNemar's test, at two standard errors."""
    extra = int(mistakes.sum()) - int(fewest.sum())
    return extra <= 2 * math.sqrt(np.count_nonzero(mistakes != fewest))
