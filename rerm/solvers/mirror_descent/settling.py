"""Running a descent on a fixed set of rows until more passes would change little."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rerm.data.table import Table
from rerm.numerics.arrays import Indices
from rerm.solvers.mirror_descent.diagnosis import Diagnosis
from rerm.solvers.mirror_descent.optimizer import MirrorDescent

# Progress depends on the number of steps, so small sets get more passes than large ones.
_ROWS_IN_FIRST_ROUND, _ROWS_AT_MOST = 2**14, 2**23
_PASSES_AT_LEAST, _PASSES_AT_MOST = 32, 10_000


class Run(NamedTuple):
    """A descent, the passes that it made, and whether it stopped of its own accord."""

    descent: MirrorDescent
    passes: int
    is_settled: bool


# Trains on some rows, from a descent at the origin which it leaves as it is.
Method = Callable[[MirrorDescent, Table, Indices], Run]


def default_pass_limit(n_rows: int) -> int:
    """Return the limit on passes for a user who sets none."""
    return min(max(_PASSES_AT_LEAST, _ROWS_AT_MOST // n_rows), _PASSES_AT_MOST)


def run_until_settled(
    descent: MirrorDescent,
    X: Table,
    labels: Indices,
    limit: int,
    *,
    rate_is_guessed: bool = False,
    patience: int = 3,
) -> Run:
    """Double the passes until the loss hardly changes.

    A fit that misses its target must stay settled for `patience` doublings, so that the data are
    not blamed for a slow start. The Perspectron's loss is not convex, and its last round need not
    be its best, so it returns the round with the least robust error.
    """
    problem = descent.problem
    first = max(1, min(_ROWS_IN_FIRST_ROUND // len(labels), limit // 8))
    passes, objective, settled_rounds = 0, math.inf, 0
    best, least_error = descent, math.inf
    while passes < limit:
        total = max(first, 2 * passes)
        # A short last round would look settled for lack of steps, so it joins the one before.
        total = limit if 2 * total > limit else total
        descent.run(X, labels, total - passes)
        passes, former, objective = total, objective, descent.objective(X, labels)
        is_settled = abs(former - objective) <= descent.loss.negligible_change
        settled_rounds = settled_rounds + 1 if is_settled else 0
        if problem.noise == "massart":
            error = float(np.mean(descent.model.margins_on(X, labels) <= problem.radius))
            if error <= least_error:
                best, least_error = descent.snapshot(), error
        if is_settled:
            rate = None if rate_is_guessed else descent.noise_rate
            diagnosis = Diagnosis.of(problem, descent.model.margins_on(X, labels), rate)
            if settled_rounds >= (1 if diagnosis.robust_error <= diagnosis.target else patience):
                break
    return Run(best, passes, is_settled)
