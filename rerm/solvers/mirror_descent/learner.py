"""Learn a robust halfspace from noisy labels, and say whether the fit can be trusted."""

from dataclasses import dataclass
from typing import final

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from rerm.data.table import Table
from rerm.numerics.arrays import Floats
from rerm.solvers.mirror_descent.descent import Descent
from rerm.solvers.mirror_descent.diagnosis import RateKnowledge, margin_warning, sampling_allowance
from rerm.solvers.mirror_descent.extent import Extent
from rerm.solvers.mirror_descent.selection import Trial, choose_noise_rate
from rerm.solvers.mirror_descent.task import Task
from rerm.solvers.mirror_descent.training import ConicSolution, default_pass_limit, train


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
    X: Table,
    signs: Floats,
    *,
    noise_rate: float | None,
    pass_limit: int | None,
    generator: np.random.Generator,
) -> Fit:
    """Fit rows of shape (n, d) with labels ±1. A `noise_rate` of None is chosen from the data."""
    limit = pass_limit or default_pass_limit(len(signs))
    if noise_rate is None:
        return _learn_with_unknown_rate(task, X, signs, limit, generator)
    descent = Descent(task, noise_rate, Extent.of(X), generator)
    outcome = train(descent, X, signs, limit, RateKnowledge(noise_rate, is_exact=True))
    return Fit(descent, noise_rate, outcome.passes, _warning_about(outcome, noise_rate))


def _learn_with_unknown_rate(
    task: Task, X: Table, signs: Floats, limit: int, generator: np.random.Generator
) -> Fit:
    # The trials are many, and each need only be good enough to be ranked.
    trial_limit = min(limit, max(limit, default_pass_limit(len(signs))) // 8)
    trial = choose_noise_rate(task, X, signs, trial_limit, generator)
    descent = Descent(task, trial.rate, Extent.of(X), generator)
    outcome = train(descent, X, signs, limit, trial.knowledge)
    warning = _warning_about(outcome, trial.knowledge.at_most)
    warning = warning or _warning_if_uninformed(descent, trial, X)
    return Fit(descent, trial.estimate, outcome.passes, warning)


def _warning_about(outcome: ConicSolution, highest_rate: float) -> Warning | None:
    """Blame the data only for a fit that has settled, and the limit only for one that is poor."""
    diagnosis = outcome.diagnosis
    is_poor = diagnosis.robust_error > highest_rate + diagnosis.task.epsilon
    if not outcome.has_settled and (is_poor or diagnosis.contradicts_assumption):
        warning: Warning = ConvergenceWarning(
            f"Mirror descent had not settled by pass {outcome.passes}, and {diagnosis}. Raise "
            "max_iter. If that does not help, check that the clean labels are separable at "
            f"margin={diagnosis.task.margin:g}, and that the features have similar scales."
        )
        return warning
    return margin_warning(diagnosis.task, diagnosis) if diagnosis.contradicts_assumption else None


def _warning_if_uninformed(descent: Descent, trial: Trial, X: Table) -> Warning | None:
    """Catch the fits that an unknown noise rate would excuse, since they call everything noise."""
    if trial.is_guessing:
        return margin_warning(descent.task, f"it gets {trial.error:.1%} of held-out labels wrong")
    is_positive = descent.halfspace.scores(X) > 0
    is_constant = is_positive.all() or not is_positive.any()
    # A constant model has no weights whose estimation could excuse it.
    allowance = sampling_allowance(trial.knowledge.at_most, len(is_positive), 0)
    if is_constant and trial.error > descent.task.epsilon + allowance:
        return margin_warning(descent.task, "it puts every training row in one class")
    return None
