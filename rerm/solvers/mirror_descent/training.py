"""Mirror descent on a fixed set of rows: when to stop, which noise rate to use, when to warn."""

import math
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Mask
from rerm.solvers.mirror_descent.diagnosis import (
    HIGHEST_TRIED_RATE,
    Diagnosis,
    margin_warning,
    sampling_allowance,
)
from rerm.solvers.mirror_descent.optimizer import ColumnSummary, MirrorDescent
from rerm.solvers.mirror_descent.problem import NoisyLabelProblem

# Progress depends on the number of steps, so small sets get more passes than large ones.
_ROWS_IN_FIRST_ROUND, _ROWS_AT_MOST = 2**14, 2**23
_PASSES_AT_LEAST, _PASSES_AT_MOST = 32, 10_000

_HELD_OUT_SHARE = 0.2
_GRID_STEP = 0.05
_HIGHEST_ESTIMATE = 0.49


class TrainingResult(NamedTuple):
    """A descent, the noise rate that was given or estimated, and what the user should know."""

    descent: MirrorDescent
    noise_rate: float
    passes: int
    warning: Warning | None


class _HeldOutErrors(NamedTuple):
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
        return min(self.error, _HIGHEST_ESTIMATE)


def train(
    problem: NoisyLabelProblem,
    X: Table,
    signs: Floats,
    noise_rate: float | None,
    max_passes: int | None,
    generator: np.random.Generator,
) -> TrainingResult:
    """Fit rows of shape (n, d) with labels ±1. A `noise_rate` of None is chosen from the data."""
    default_limit = min(max(_PASSES_AT_LEAST, _ROWS_AT_MOST // len(signs)), _PASSES_AT_MOST)
    limit = max_passes or default_limit
    if noise_rate is not None:
        descent = MirrorDescent(problem, noise_rate, ColumnSummary.of(X), generator)
        return TrainingResult(descent, noise_rate, *_run_until_settled(descent, X, signs, limit))
    # The candidates are many, and each need only be good enough to be ranked.
    short_limit = min(limit, max(limit, default_limit) // 8)
    chosen = _choose_noise_rate(problem, X, signs, short_limit, generator)
    # Three rows are added, since a handful of rows may well hold no flipped label.
    rate_bound = chosen.error + 3 / len(chosen.mistakes)
    descent = MirrorDescent(problem, chosen.rate, ColumnSummary.of(X), generator)
    passes, warning = _run_until_settled(descent, X, signs, limit, rate_bound=rate_bound)
    warning = warning or _warning_if_uninformative(descent, chosen, rate_bound, X)
    return TrainingResult(descent, chosen.estimate, passes, warning)


def _run_until_settled(
    descent: MirrorDescent,
    X: Table,
    signs: Floats,
    limit: int,
    *,
    rate_bound: float | None = None,
    patience: int = 3,
) -> tuple[int, Warning | None]:
    """Double the passes until the loss hardly changes. Return their number, and any warning.

    A fit that misses its target must stay settled for `patience` doublings, so that the data are
    not blamed for a slow start. `rate_bound` is a likely upper bound on a rate that was not given.
    """
    problem, highest_rate = descent.problem, rate_bound or descent.noise_rate
    allowance = sampling_allowance(highest_rate, len(signs), X.features.count)
    first = max(1, min(_ROWS_IN_FIRST_ROUND // len(signs), limit // 8))
    passes, objective, settled_rounds = 0, math.inf, 0
    while passes < limit:
        total = max(first, 2 * passes)
        # A short last round would look settled for lack of steps, so it joins the one before.
        total = limit if 2 * total > limit else total
        descent.run(X, signs, total - passes)
        passes, former, objective = total, objective, descent.objective(X, signs)
        is_settled = abs(former - objective) <= descent.loss.negligible_change
        settled_rounds = settled_rounds + 1 if is_settled else 0
        if is_settled or passes == limit:
            margins, explained = descent.halfspace.margins(X, signs), highest_rate
            if rate_bound is not None:
                # Random noise is as common far from the boundary as near it. Overlap is not.
                explained = float(np.mean(margins[abs(margins) >= np.median(abs(margins))] <= 0))
            robust_error = float(np.mean(margins <= problem.radius))
            diagnosis = Diagnosis(problem, robust_error, explained, allowance)
            if settled_rounds >= (1 if robust_error <= diagnosis.target else patience):
                break
    # Blame the data only for a fit that has settled, and the limit only for one that is poor.
    is_poor = robust_error > highest_rate + problem.epsilon
    if not is_settled and (is_poor or diagnosis.contradicts_assumption):
        return passes, ConvergenceWarning(
            f"Mirror descent had not settled by pass {passes}, and {diagnosis}. Raise "
            "max_iter. If that does not help, check that the clean labels are separable at "
            f"margin={problem.margin:g}, and that the features have similar scales."
        )
    return passes, margin_warning(problem, diagnosis) if diagnosis.contradicts_assumption else None


def _choose_noise_rate(
    problem: NoisyLabelProblem, X: Table, signs: Floats, limit: int, generator: np.random.Generator
) -> _HeldOutErrors:
    """Try a grid of rates, then finer ones near the best, against held-out noisy labels.

    Under random noise at rate η their error is η + (1 − 2η) · the clean error, so it ranks models
    as clean labels would, and for a good model it estimates η.
    """
    order = generator.permutation(len(signs))
    held_out, kept = np.split(order, [math.ceil(_HELD_OUT_SHARE * len(order))])
    X_kept, X_held_out = X.take(kept), X.take(held_out)
    columns = ColumnSummary.of(X_kept)

    def validate(rate: float) -> _HeldOutErrors:
        descent = MirrorDescent(problem, rate, columns, generator)
        _run_until_settled(descent, X_kept, signs[kept], limit, patience=1)
        margins = descent.halfspace.margins(X_held_out, signs[held_out])
        return _HeldOutErrors(rate, margins <= 0, margins <= problem.radius)

    grid = np.arange(0, HIGHEST_TRIED_RATE + _GRID_STEP / 2, _GRID_STEP)
    candidates = [validate(float(rate)) for rate in grid]
    best = _best(candidates)
    # The GLM surrogate needs the rate more exactly than the grid has it.
    finer = (best.estimate, best.rate - _GRID_STEP / 2, best.rate + _GRID_STEP / 2)
    return _best(candidates + [validate(rate) for rate in finer if rate >= 0])


def _best(candidates: list[_HeldOutErrors]) -> _HeldOutErrors:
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


def _warning_if_uninformative(
    descent: MirrorDescent, chosen: _HeldOutErrors, rate_bound: float, X: Table
) -> Warning | None:
    """Catch the fits that an unknown noise rate would excuse, since they call everything noise."""
    problem = descent.problem
    if chosen.error - 1.5 / math.sqrt(len(chosen.mistakes)) > HIGHEST_TRIED_RATE:
        return margin_warning(problem, f"it gets {chosen.error:.1%} of held-out labels wrong")
    is_positive = descent.halfspace.scores(X) > 0
    is_constant = is_positive.all() or not is_positive.any()
    # A constant model has no weights whose estimation could excuse it.
    if is_constant and chosen.error > problem.epsilon + sampling_allowance(rate_bound, len(X), 0):
        return margin_warning(problem, "it puts every training row in one class")
    return None
