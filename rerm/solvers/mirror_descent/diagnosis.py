"""Whether a fit bears out the assumption of a margin under random label noise."""

import math
from dataclasses import dataclass
from typing import final

from rerm.compatibility import public
from rerm.solvers.mirror_descent.problem import NoisyLabelProblem

HIGHEST_TRIED_RATE = 0.45


@public
class MarginWarning(UserWarning):
    """The fit contradicts the assumption that the clean labels are separable at `margin`."""


@final
@dataclass(frozen=True)
class Diagnosis:
    """A robust error, beside the share of it that flipped labels explain."""

    problem: NoisyLabelProblem
    robust_error: float
    noise_rate: float
    allowance: float  # how far too few rows could raise the robust error, were the assumption true

    @property
    def target(self) -> float:
        """The robust error that the theorem promises."""
        return self.noise_rate + self.problem.epsilon

    @property
    def contradicts_assumption(self) -> bool:
        """Whether the target is missed by more than chance explains."""
        return self.robust_error > self.target + self.allowance

    def __str__(self) -> str:
        return (
            f"{self.robust_error:.1%} of the training rows are misclassified or within "
            f"radius={self.problem.radius:g} of the boundary, where a noise rate of "
            f"{self.noise_rate:.3g} and epsilon={self.problem.epsilon:g} allow {self.target:.1%}"
        )


def sampling_allowance(noise_rate: float, n_rows: int, n_features: int) -> float:
    """Return the excess robust error that a sample of this size may show by chance.

    The first term is three standard errors of a difference of shares. The second is the error of
    estimating d + 1 weights from flipped labels, with a factor set by simulation.
    """
    rate = min(noise_rate, HIGHEST_TRIED_RATE)
    spread = math.sqrt(rate * (1 - rate) / n_rows)
    return 3 * (spread + 1 / n_rows) + 2 * spread * math.sqrt(n_features + 1) / (1 - 2 * rate)


def margin_warning(problem: NoisyLabelProblem, symptom: object) -> MarginWarning:
    """Return the warning for a fit with this symptom."""
    return MarginWarning(
        f"The fit contradicts the assumption that the clean labels are separable at "
        f"margin={problem.margin:g} in the ℓ{problem.p:g} norm: {symptom}. No guarantee holds. "
        "Check noise_rate, and lower margin and radius, which are in the units of X; for classes "
        "that overlap, use RobustClassifier."
    )
