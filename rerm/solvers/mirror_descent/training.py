"""Mirror descent on a fixed set of rows: which method to run, and when to warn."""

import copy
import math
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices
from rerm.solvers.mirror_descent import massart, uniform
from rerm.solvers.mirror_descent.diagnosis import (
    HIGHEST_TRIED_RATE,
    Diagnosis,
    instability_warning,
    margin_warning,
    sampling_allowance,
    tolerated_instability,
    warning_if_no_better_than_constant,
    warning_if_uneven,
)
from rerm.solvers.mirror_descent.optimizer import MirrorDescent
from rerm.solvers.mirror_descent.problem import NoisyLabelProblem
from rerm.solvers.mirror_descent.settling import Method, Run, default_pass_limit, run_until_settled

_SPLITS = 4
_AMPLE_SAMPLE = 0.05  # a sampling allowance below which the rows are too many for an unstable fit


class TrainingResult(NamedTuple):
    """A descent, the noise rate that was given or estimated, and what the user should know."""

    descent: MirrorDescent
    noise_rate: float
    passes: int
    predicted: Indices  # for the training rows
    warning: Warning | None


class _Fit(NamedTuple):
    """A run, the method that repeats it, and what is known of the noise rate."""

    run: Run
    method: Method
    rate: float
    highest_rate: float  # a likely upper bound
    flips_explain: float | None  # the share of errors that is noise; None to judge by the far rows
    warning: Warning | None = None
    is_limit_tried: bool = False


def train(
    problem: NoisyLabelProblem,
    X: Table,
    labels: Indices,
    noise_rate: float | None,
    max_passes: int | None,
    generator: np.random.Generator,
) -> TrainingResult:
    """Fit rows with labels from 0 to K − 1. A `noise_rate` of None is chosen from the data."""
    rate = HIGHEST_TRIED_RATE if noise_rate is None else noise_rate
    origin = MirrorDescent.start(problem, rate, X, int(labels.max()) + 1, generator)
    learn = _fit_massart if problem.noise == "massart" else _fit_uniform
    fit = learn(origin, X, labels, max_passes, noise_rate is not None)
    descent, passes, _ = fit.run
    scores = descent.model.scores(X)
    warning = _judge(fit, X, labels, scores)
    return TrainingResult(descent, fit.rate, passes, scores.argmax(axis=1), warning)


def _fit_massart(
    origin: MirrorDescent, X: Table, labels: Indices, limit: int | None, is_given: bool
) -> _Fit:
    run, method, estimate = massart.fit_best(origin, X, labels, limit, bound_is_given=is_given)
    rate = origin.noise_rate if is_given else estimate
    # The default budget was tried on held-out rows, so an error within chance is not blamed on it.
    return _Fit(run, method, rate, rate, rate, is_limit_tried=limit is None)


def _fit_uniform(
    origin: MirrorDescent, X: Table, labels: Indices, limit: int | None, is_given: bool
) -> _Fit:
    limit = limit or default_pass_limit(len(labels))
    if is_given:
        run, rate = run_until_settled(origin, X, labels, limit), origin.noise_rate
        return _Fit(run, partial(_refit, run.passes), rate, rate, rate)
    for chosen in uniform.choose_noise_rates(origin, X, labels, limit):
        descent = origin.restarted(noise_rate=chosen.rate)
        run = run_until_settled(descent, X, labels, limit, rate_is_guessed=True)
        if np.ptp(descent.model.predict(X)) > 0:
            break
    held_out, warning = len(chosen.mistakes), None
    if chosen.error - 1.5 / math.sqrt(held_out) > HIGHEST_TRIED_RATE:
        # An unknown rate would excuse this fit, by calling everything noise.
        symptom = f"it gets {chosen.error:.1%} of held-out labels wrong"
        warning = margin_warning(origin.problem, symptom)
    # Three rows are added, since a handful of rows may well hold no flipped label.
    highest = chosen.error + 3 / held_out
    return _Fit(run, partial(_refit, run.passes), chosen.estimate, highest, None, warning)


def _refit(limit: int, origin: MirrorDescent, X: Table, labels: Indices) -> Run:
    return run_until_settled(origin.restarted(), X, labels, limit, patience=1)


def _judge(fit: _Fit, X: Table, labels: Indices, scores: Floats) -> Warning | None:
    """Return the first warning that the fit deserves, trying the cheap checks first."""
    descent, problem = fit.run.descent, fit.run.descent.problem
    allowance = sampling_allowance(fit.highest_rate, len(labels), descent.iterate.w.size)
    margins = descent.model.margins(scores, labels)
    diagnosis = Diagnosis.of(problem, margins, fit.flips_explain, allowance)
    # Blame the data only for a fit that has settled, and the limit only for one that is poor.
    is_poor = diagnosis.robust_error > fit.highest_rate + problem.epsilon and not fit.is_limit_tried
    if not fit.run.is_settled and (is_poor or diagnosis.contradicts_assumption):
        unsettled: Warning = ConvergenceWarning(
            f"Mirror descent had not settled by pass {fit.run.passes}, and {diagnosis}. Raise "
            "max_iter. If that does not help, check that the clean labels are separable at "
            f"margin={problem.margin:g}, and that the features have similar scales."
        )
        return unsettled
    if diagnosis.contradicts_assumption:
        return margin_warning(problem, diagnosis)
    return (
        fit.warning
        or warning_if_no_better_than_constant(problem, margins, labels)
        or warning_if_uneven(problem, scores, labels)
        or (_warning_if_unstable(fit, X, labels) if allowance > _AMPLE_SAMPLE else None)
    )


def _warning_if_unstable(fit: _Fit, X: Table, labels: Indices) -> Warning | None:
    """Refit on halves of the rows, and count the rows whose class that changes.

    Labels cannot expose a poor fit at a high noise rate: at 40%, a fifth of the clean labels wrong
    adds only 4 points to the error. But models that disagree on a row cannot both be right.
    """
    descent = fit.run.descent
    # A copy of the generator, so that a stream goes on as it would have without this check.
    origin = descent.restarted(generator=copy.deepcopy(descent.generator))
    predicted, tolerated = descent.model.predict(X), tolerated_instability(len(labels))
    changed: list[float] = []
    for _ in range(_SPLITS):
        for half in np.array_split(origin.generator.permutation(len(labels)), 2):
            model = fit.method(origin, X.take(half), labels[half]).descent.model
            changed.append(float(np.mean(model.predict(X) != predicted)))
        if max(changed) < tolerated / 2:
            return None
    share = float(np.mean(changed))
    return instability_warning(descent.problem, share) if share > tolerated else None
