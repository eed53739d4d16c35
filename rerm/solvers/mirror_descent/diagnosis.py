"""Whether a fit bears out the assumption of a margin under random label noise."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self, final

import numpy as np

from rerm.compatibility import public
from rerm.numerics.arrays import Floats
from rerm.solvers.mirror_descent.task import Task

HIGHEST_TRIED_RATE = 0.45


@public
class MarginWarning(UserWarning):
    """The fit contradicts the assumption that the clean labels are separable at `margin`."""


class RateKnowledge(NamedTuple):
    """What is known of the true noise rate: its value, or only a likely upper bound."""

    at_most: float
    is_exact: bool


@final
@dataclass(frozen=True)
class Diagnosis:
    """A robust error, beside the share of it that flipped labels explain."""

    task: Task
    robust_error: float
    noise_rate: float
    allowance: float
    """How far too few rows could raise the robust error, were the assumption true."""

    @classmethod
    def of(cls, task: Task, margins: Floats, n_features: int, rate: RateKnowledge) -> Self:
        """Judge the signed ℓp distances of the training rows from the boundary."""
        explained = rate.at_most
        if not rate.is_exact:
            # Random noise is as common far from the boundary as near it. Overlap is not.
            explained = float(np.mean(margins[abs(margins) >= np.median(abs(margins))] <= 0))
        allowance = sampling_allowance(rate.at_most, len(margins), n_features)
        return cls(task, float(np.mean(margins <= task.radius)), explained, allowance)

    @property
    def meets_target(self) -> bool:
        """Whether the robust error is what the theorem promises."""
        return self.robust_error <= self.noise_rate + self.task.epsilon

    @property
    def contradicts_assumption(self) -> bool:
        """Whether the target is missed by more than chance explains."""
        return self.robust_error > self.noise_rate + self.task.epsilon + self.allowance

    def __str__(self) -> str:
        return (
            f"{self.robust_error:.1%} of the training rows are misclassified or within "
            f"radius={self.task.radius:g} of the boundary, where a noise rate of "
            f"{self.noise_rate:.3g} and epsilon={self.task.epsilon:g} allow "
            f"{self.noise_rate + self.task.epsilon:.1%}"
        )


def sampling_allowance(noise_rate: float, n_rows: int, n_features: int) -> float:
    """Return the excess robust error that a sample of this size may show by chance.

    The first term is three standard errors of a difference of shares. The second is the error of
    estimating d + 1 weights from flipped labels, with a factor set by simulation.
    """
    rate = min(noise_rate, HIGHEST_TRIED_RATE)
    spread = math.sqrt(rate * (1 - rate) / n_rows)
    return 3 * (spread + 1 / n_rows) + 2 * spread * math.sqrt(n_features + 1) / (1 - 2 * rate)


def margin_warning(task: Task, symptom: object) -> MarginWarning:
    """Return the warning for a fit with this symptom."""
    return MarginWarning(
        f"The fit contradicts the assumption that the clean labels are separable at "
        f"margin={task.margin:g} in the ℓ{task.p:g} norm: {symptom}. No guarantee holds. Check "
        "noise_rate, and lower margin and radius, which are in the units of X; for classes that "
        "overlap, use RobustClassifier."
    )
