"""Choose the noise rate by the error on held-out noisy labels.

Under random noise that error is η + (1 − 2η) · the clean error, so it ranks models as clean
labels would, and for a good model it estimates η.
"""

import math
from typing import NamedTuple

import numpy as np

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Mask
from rerm.solvers.mirror_descent.descent import Descent
from rerm.solvers.mirror_descent.diagnosis import HIGHEST_TRIED_RATE, RateKnowledge
from rerm.solvers.mirror_descent.extent import Extent
from rerm.solvers.mirror_descent.task import Task
from rerm.solvers.mirror_descent.training import train

_HELD_OUT_SHARE = 0.2
_GRID_STEP = 0.05
_HIGHEST_RATE = 0.49


class Trial(NamedTuple):
    """How the model for one noise rate does on the held-out rows."""

    rate: float
    mistakes: Mask
    robust_mistakes: Mask

    @property
    def error(self) -> float:
        """The share of held-out labels that the model gets wrong."""
        return float(self.mistakes.mean())

    @property
    def estimate(self) -> float:
        """The error, as a noise rate that can be trained with."""
        return min(self.error, _HIGHEST_RATE)

    @property
    def knowledge(self) -> RateKnowledge:
        """The error plus three rows, since a handful of rows may well hold no flipped label."""
        return RateKnowledge(self.error + 3 / len(self.mistakes), is_exact=False)

    @property
    def is_guessing(self) -> bool:
        """Whether the error is clearly above every rate of the grid."""
        return self.error - 1.5 / math.sqrt(len(self.mistakes)) > HIGHEST_TRIED_RATE


def choose_noise_rate(
    task: Task, X: Table, signs: Floats, pass_limit: int, generator: np.random.Generator
) -> Trial:
    """Try a grid of rates, then finer ones near the best, and return the winner."""
    order = generator.permutation(len(signs))
    held_out, kept = np.split(order, [math.ceil(_HELD_OUT_SHARE * len(order))])
    X_kept, X_held_out = X.take(kept), X.take(held_out)
    extent = Extent.of(X_kept)

    def attempt(rate: float) -> Trial:
        descent = Descent(task, rate, extent, generator)
        train(
            descent, X_kept, signs[kept], pass_limit, RateKnowledge(rate, is_exact=True), patience=1
        )
        margins = descent.halfspace.margins(X_held_out, signs[held_out])
        return Trial(rate, margins <= 0, margins <= task.radius)

    grid = np.arange(0, HIGHEST_TRIED_RATE + _GRID_STEP / 2, _GRID_STEP)
    trials = [attempt(float(rate)) for rate in grid]
    best = _best(trials)
    # The GLM surrogate needs the rate more exactly than the grid has it.
    finer = (best.estimate, best.rate - _GRID_STEP / 2, best.rate + _GRID_STEP / 2)
    return _best(trials + [attempt(rate) for rate in finer if rate >= 0])


def _best(trials: list[Trial]) -> Trial:
    """Return the trial nearest the estimated rate, of those that no other clearly beats.

    Accuracy comes first: robust error favours a constant classifier if the radius is too large.
    """
    leader = min(trials, key=lambda trial: trial.error)
    accurate = [trial for trial in trials if _is_no_worse(trial.mistakes, leader.mistakes)]
    fewest = min((trial.robust_mistakes for trial in accurate), key=np.count_nonzero)
    robust = [trial for trial in accurate if _is_no_worse(trial.robust_mistakes, fewest)]
    return min(robust, key=lambda trial: abs(trial.rate - leader.error))


def _is_no_worse(mistakes: Mask, fewest: Mask) -> bool:
    """Apply McNemar's test, at two standard errors."""
    extra = int(mistakes.sum()) - int(fewest.sum())
    return extra <= 2 * math.sqrt(np.count_nonzero(mistakes != fewest))
