"""How far an adversary can push a regressor's output."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from rerm.certify.overflow import may_overflow
from rerm.compatibility import public
from rerm.models.reading import read_job
from rerm.models.statsmodels.results import response_link
from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.rounding import add_down
from rerm.oracles.interface import BatchOracle
from rerm.oracles.query import Query
from rerm.oracles.routing import route_of
from rerm.proofs.pairwise_margin import PairwiseMargin
from rerm.runtime.clock import Clock
from rerm.sets.base import Threat


@public
@final
@dataclass(frozen=True, eq=False)
class PredictionBounds:
    """What `prediction_bounds` found.

    Attributes
    ----------
    lower, upper : ndarray of shape (n_rows,), or (n_rows, n_outputs) for several outputs
        Every prediction on U(x) lies between them, the model's own rounding included. They are
        infinite where there is no bound, or where none could be proven.
    checked : boolean ndarray of shape (n_rows,)
        The bounds were checked here, and not taken from a MILP solver or the user's own oracle.
    """

    lower: Floats
    upper: Floats
    checked: Mask


def prediction_bounds(
    model: Any,
    X: Any,
    threat: Threat,
    *,
    row_data: Mapping[str, Any] | None = None,
    solver: str | None = None,
    n_jobs: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> PredictionBounds:
    """Bound a linear regressor's output over U(x), for each row x.

    Parameters
    ----------
    model : LinearModel, tuple (coef, intercept), or fitted scikit-learn linear regressor
        It may end a pipeline that transforms each column by itself. Its link must be the identity.
        A statsmodels result may have another link, and the bounds are then on its own `predict`.
    X : array, DataFrame or sparse matrix of shape (n_rows, n_features)
    threat : set, or function (z, x) -> CVXPY constraints
        It acts on X as passed, before any scaler.
    row_data : dict of arrays of shape (n_rows,) or (n_rows, length), optional
        A value or a vector for each row, for the threat functions with a parameter of that name.
    solver : {"clarabel", "ecos", "scs", "highs"}, optional
        Naming one forces a solver route, even where there is a closed form.
    n_jobs : int, optional
        Cores to use, or -1 for all. The bounds do not depend on it.
    time_limit : float, optional
        Seconds. Rows that are not reached by then have infinite bounds.
    progress : bool, optional
        Whether to show a bar on standard error. By default, long jobs do on a terminal.
    """
    job = read_job(model, X, row_data, regressor=True)
    table, outputs = job.table, job.scores.outputs()
    lower, upper = np.empty((2, len(table), len(outputs)))
    checked = np.ones(len(table), dtype=bool)
    with Clock(time_limit, progress, "Bounding", 2 * lower.size) as clock:
        oracle = route_of(threat, table, solver, n_jobs).oracle_for(table)
        for column, output in enumerate(outputs):
            lower[:, column], lower_checked = _lower_bound(
                oracle, PairwiseMargin(output, 1, 0), clock
            )
            negated, upper_checked = _lower_bound(oracle, PairwiseMargin(output, 0, 1), clock)
            upper[:, column] = 0.0 - negated
            checked &= lower_checked & upper_checked
        unsafe, is_proven = may_overflow(oracle, job.scores.guard, clock)
        checked &= unsafe | is_proven
        lower[unsafe], upper[unsafe] = -np.inf, np.inf
    lower[:], upper[:] = response_link(model).bounds(lower, upper, job.scores.precision)
    if len(outputs) == 1:
        return PredictionBounds(lower[:, 0], upper[:, 0], checked)
    return PredictionBounds(lower, upper, checked)


def _lower_bound(
    oracle: BatchOracle, pairwise: PairwiseMargin, clock: Clock
) -> tuple[Floats, Mask]:
    """Return  min ⟨c, z⟩ + offset − (the error of evaluating it),  and whether that is checked."""
    query = Query(pairwise.c, direction_error=pairwise.direction_error, clock=clock)
    result = oracle.minimize(query)
    _, error = pairwise.errors(result.objective_error)
    return add_down(add_down(result.lower, pairwise.offset), -error), result.checked
