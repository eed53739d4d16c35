"""Run mirror descent on a fixed set of rows until its loss settles."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from rerm.data.table import Table
from rerm.numerics.arrays import Floats
from rerm.solvers.mirror_descent.descent import Descent
from rerm.solvers.mirror_descent.diagnosis import Diagnosis, RateKnowledge

# Progress depends on the number of steps, so small sets get more passes than large ones.
_ROWS_IN_FIRST_ROUND = 2**14
_ROWS_AT_MOST = 2**23
_PASSES_AT_LEAST = 32
_PASSES_AT_MOST = 10_000


class ConicSolution(NamedTuple):
    """How a run ended."""

    passes: int
    has_settled: bool
    diagnosis: Diagnosis


def default_pass_limit(n_rows: int) -> int:
    """Return the number of passes allowed when the user sets no limit."""
    return min(max(_PASSES_AT_LEAST, _ROWS_AT_MOST // n_rows), _PASSES_AT_MOST)


def train(
    descent: Descent,
    X: Table,
    signs: Floats,
    pass_limit: int,
    rate: RateKnowledge,
    *,
    patience: int = 3,
) -> ConicSolution:
    """Advance `descent` until doubling its passes hardly changes the loss.

    A fit that misses its target must stay quiet for `patience` doublings, so that the data are not
    blamed for a slow start.
    """
    quiet_rounds = 0
    for passes, is_quiet in _rounds(descent, X, signs, pass_limit):
        quiet_rounds = quiet_rounds + 1 if is_quiet else 0
        if is_quiet or passes == pass_limit:
            margins = descent.halfspace.margins(X, signs)
            diagnosis = Diagnosis.of(descent.task, margins, X.features.count, rate)
            if quiet_rounds >= (1 if diagnosis.meets_target else patience):
                break
    return ConicSolution(passes, quiet_rounds > 0, diagnosis)


def _rounds(
    descent: Descent, X: Table, signs: Floats, pass_limit: int
) -> Iterator[tuple[int, bool]]:
    """Yield the passes made so far, and whether the last doubling left the loss unchanged."""
    first = max(1, min(_ROWS_IN_FIRST_ROUND // len(signs), pass_limit // 8))
    passes, objective = 0, math.inf
    while passes < pass_limit:
        total = max(first, 2 * passes)
        # A short last round would look quiet for lack of steps, so it joins the one before.
        if 2 * total > pass_limit:
            total = pass_limit
        descent.run(X, signs, total - passes)
        passes, former, objective = total, objective, descent.objective(X, signs)
        yield passes, abs(former - objective) <= descent.loss.negligible_change
