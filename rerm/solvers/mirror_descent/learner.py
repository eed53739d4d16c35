"""Learn a robust halfspace from noisy labels, and say whether the fit can be trusted."""

import math
from dataclasses import dataclass
from typing import final

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from rerm.numerics.arrays import Floats
from rerm.solvers.mirror_descent.descent import Descent
from rerm.solvers.mirror_descent.diagnosis import margin_warning
from rerm.solvers.mirror_descent.extent import Extent
from rerm.solvers.mirror_descent.selection import Trial, choose_noise_rate
from rerm.solvers.mirror_descent.state import Matrix
from rerm.solvers.mirror_descent.task import Task
from rerm.solvers.mirror_descent.training import Outcome, default_pass_limit, train

# There are 13 trials, and each need only be good enough to be ranked.
_TRIAL_SHARE_OF_PASSES = 1 / 8


@final
@dataclass(frozen=True)
class Fit:
    """A descent, the noise rate that was given or estimated, and what the user should know."""

    descent: Descent
    noise_rate: float
    passes: int
    warning: Warning | None


def learn(
    task: Task,
    X: Matrix,
    signs: Floats,
    *,
    noise_rate: float | None,
    pass_limit: int | None,
    generator: np.random.Generator,
) -> Fit:
    """Fit rows of shape (n, d) with labels ±1. A `noise_rate` of None is chosen from the data."""
    by_default = default_pass_limit(len(signs))
    limit, trial = pass_limit or by_default, None
    if noise_rate is None:
        trial_limit = min(limit, math.ceil(_TRIAL_SHARE_OF_PASSES * max(limit, by_default)))
        trial = choose_noise_rate(task, X, signs, trial_limit, generator)
        noise_rate = trial.rate
    descent = Descent(task, noise_rate, Extent.of(X), generator)
    outcome = train(descent, X, signs, limit, is_rate_known=trial is None)
    if trial is None:
        return Fit(descent, noise_rate, outcome.passes, _warning_about(outcome))
    warning = _warning_about(outcome) or _warning_if_uninformed(descent, trial, X, outcome)
    return Fit(descent, trial.estimate, outcome.passes, warning)


def _warning_about(outcome: Outcome) -> Warning | None:
    diagnosis = outcome.diagnosis
    if not outcome.has_settled and not diagnosis.meets_target:
        warning: Warning = ConvergenceWarning(
            f"Mirror descent had not settled by pass {outcome.passes}, and {diagnosis}. Raise "
            "max_iter. If that does not help, check that the clean labels are separable at "
            f"margin={diagnosis.task.margin:g}, and that the features have similar scales."
        )
        return warning
    return margin_warning(diagnosis.task, diagnosis) if diagnosis.contradicts_assumption else None


def _warning_if_uninformed(
    descent: Descent, trial: Trial, X: Matrix, outcome: Outcome
) -> Warning | None:
    """Catch the fits that an unknown noise rate would excuse, since they call everything noise."""
    if trial.is_guessing:
        return margin_warning(descent.task, f"it gets {trial.error:.1%} of held-out labels wrong")
    is_positive = descent.halfspace.scores(X) > 0
    is_constant = is_positive.all() or not is_positive.any()
    if is_constant and trial.error > descent.task.epsilon + outcome.diagnosis.allowance:
        return margin_warning(descent.task, "it puts every training row in one class")
    return None
