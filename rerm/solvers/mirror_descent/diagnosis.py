"""Whether a fit bears out the assumption of a margin under label noise, and can be trusted."""

import math
from dataclasses import dataclass
from typing import Self, final

import numpy as np

from rerm.compatibility import public
from rerm.numerics.arrays import Floats, Indices
from rerm.solvers.mirror_descent.flips import label_counts
from rerm.solvers.mirror_descent.problem import NoisyLabelProblem

HIGHEST_TRIED_RATE, HIGHEST_ESTIMATE = 0.45, 0.49

# These were set by simulation, on other seeds than those of `benchmarks/noise.py`.
_UNSTABLE_SHARE, _UNSTABLE_ROWS = 0.1, 9
_UNEVEN_RATES = 0.1

_ENOUGH_ROWS = 2**16  # to compare the classes' rates


@public
class MarginWarning(UserWarning):
    """The noise-tolerant fit is not to be trusted.

    Either it contradicts the assumptions about the noise and the margin, or the rows are too few to
    settle the boundary at this noise rate.
    """


@final
@dataclass(frozen=True)
class Diagnosis:
    """A robust error, beside the share of it that flipped labels explain."""

    problem: NoisyLabelProblem
    robust_error: float
    noise_rate: float
    allowance: float  # how far too few rows could raise the robust error, were the assumption true

    @classmethod
    def of(
        cls, problem: NoisyLabelProblem, margins: Floats, rate: float | None, allowance: float = 0.0
    ) -> Self:
        """Judge the margins of the training rows. A `rate` of None is estimated from them."""
        if rate is None:
            # Random noise is as common far from the boundary as near it. Overlap is not.
            rate = float(np.mean(margins[abs(margins) >= np.median(abs(margins))] <= 0))
        return cls(problem, float(np.mean(margins <= problem.radius)), rate, allowance)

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


def sampling_allowance(noise_rate: float, n_rows: int, n_weights: int) -> float:
    """Return the excess robust error that a sample of this size may show by chance.

    The first term is three standard errors of a difference of shares. The second is the error of
    estimating the weights and a bias from flipped labels, with a factor set by simulation.
    """
    rate = min(noise_rate, HIGHEST_TRIED_RATE)
    spread = math.sqrt(rate * (1 - rate) / n_rows)
    return 3 * (spread + 1 / n_rows) + 2 * spread * math.sqrt(n_weights + 1) / (1 - 2 * rate)


def margin_warning(problem: NoisyLabelProblem, symptom: object) -> MarginWarning:
    """Return the warning for a fit with this symptom."""
    return MarginWarning(
        f"The fit contradicts the assumption that the clean labels are separable at "
        f"margin={problem.margin:g} in the ℓ{problem.p:g} norm: {symptom}. No guarantee holds. "
        "Check noise_rate, and lower margin and radius, which are in the units of X; for classes "
        "that overlap, use RobustClassifier."
    )


def warning_if_no_better_than_constant(
    problem: NoisyLabelProblem, margins: Floats, labels: Indices
) -> MarginWarning | None:
    """Catch a model that gives nearly every row to one class, and calls the other labels noise."""
    if np.count_nonzero(margins > 0) > np.bincount(labels).max():
        return None
    return margin_warning(problem, "it fits the training labels no better than a constant model")


def warning_if_uneven(
    problem: NoisyLabelProblem, scores: Floats, labels: Indices
) -> MarginWarning | None:
    """Catch noise that is taken as uniform, though one class is clearly noisier than another."""
    if problem.noise != "uniform":
        return None
    stride = -(-len(labels) // _ENOUGH_ROWS) | 1  # odd, in case the classes take turns
    counts = label_counts(scores[::stride], labels[::stride])
    sizes = counts.sum(axis=1)
    rates, pooled = 1 - counts.diagonal() / sizes, 1 - counts.trace() / sizes.sum()
    chance = 3 * np.sqrt(pooled * (1 - pooled) * (1 / sizes + 1 / sizes[:, None]))
    if (rates - rates[:, None] - chance).max() <= _UNEVEN_RATES:
        return None
    return MarginWarning(
        "The fit contradicts the assumption that all labels flip alike: far from the boundary, "
        f"{rates.max():.0%} of the labels look wrong in one class and {rates.min():.0%} in "
        'another. No guarantee holds. Use noise="massart", with the highest rate as noise_rate.'
    )


def tolerated_instability(n_rows: int) -> float:
    """Return the share of the rows whose class a refit on half of them may change."""
    return _UNSTABLE_SHARE + _UNSTABLE_ROWS / n_rows


def instability_warning(problem: NoisyLabelProblem, share: float) -> MarginWarning:
    """Return the warning for a fit that depends on which labels happened to flip."""
    other = ' noise="massart" often needs fewer rows.' if problem.noise == "uniform" else ""
    return MarginWarning(
        f"The fit is unstable: refitting on half of the training rows changes the class of "
        f"{share:.0%} of them, so it is likely to be wrong about as often. The rows are too few "
        f"for this much noise at margin={problem.margin:g}. Add rows, drop idle features, or raise "
        f"margin if the clean classes lie farther apart.{other}"
    )
