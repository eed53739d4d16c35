"""What `RobustClassifier` and `RobustRegressor` share."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import validate_data

from rerm.data.labels import read_labels
from rerm.data.partitions import RemoteRows
from rerm.data.reading import read_numbers
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.estimators.base import LinearEstimator, as_input_errors, blank_row
from rerm.numerics.arrays import Floats
from rerm.numerics.options import require_choice, require_count, require_number, require_positive
from rerm.numerics.randomness import Seed, make_generator
from rerm.oracles.remote import RemoteRoute
from rerm.oracles.routing import route_of
from rerm.runtime.clock import Clock
from rerm.runtime.cluster import DaskBlocks, is_dask
from rerm.runtime.parallel import count_jobs
from rerm.sets.base import Threat
from rerm.sets.by_class import Labels
from rerm.sets.standard import Ball
from rerm.solvers.risk.driver import METHODS, RiskSolution, StoppingCriteria, minimise_risk
from rerm.solvers.risk.problem import Penalty, local_problem
from rerm.solvers.risk.remote import distributed_problem
from rerm.solvers.risk.tasks import LearningTask

Constraints = Callable[[Any, Any], Any]

_LARGEST_MAX_NORM = 1e50  # beyond this it is no limit, and its square could overflow


class RiskMinimiser(LinearEstimator):
    """Reads the options and the data, and runs `minimise_risk`."""

    # Estimators that were pickled before these options existed find their defaults here.
    l1_ratio: float = 0
    constraints: Constraints | None = None
    feature_map: Any = None

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        alpha: float = 0.01,
        l1_ratio: float = 0,
        constraints: Constraints | None = None,
        feature_map: Any = None,
        standardize: bool = False,
        fit_intercept: bool = True,
        max_norm: float | None = None,
        method: str = "auto",
        tol: float = 1e-3,
        max_iter: int = 10_000,
        random_state: Seed = 0,
        solver: str | None = None,
        n_jobs: int | None = None,
        time_limit: float | None = None,
        progress: bool | None = None,
    ) -> None:
        self.threat, self.alpha, self.max_norm = threat, alpha, max_norm
        self.l1_ratio, self.constraints, self.feature_map = l1_ratio, constraints, feature_map
        self.standardize, self.fit_intercept = standardize, fit_intercept
        self.method, self.tol, self.max_iter = method, tol, max_iter
        self.random_state, self.solver, self.n_jobs = random_state, solver, n_jobs
        self.time_limit, self.progress = time_limit, progress

    def _penalty(self) -> Penalty:
        alpha = require_number("alpha", self.alpha)
        given = math.inf if self.max_norm is None else self.max_norm
        max_norm = require_number("max_norm", given, least=1 / _LARGEST_MAX_NORM, finite=False)
        max_norm = max_norm if max_norm < _LARGEST_MAX_NORM else math.inf
        if alpha == 0 and max_norm == math.inf:
            raise InputError(
                "With alpha=0 and no max_norm there may be no minimum, and no gap can be proven. "
                "Give alpha a positive value, or set max_norm."
            )
        l1_ratio = require_number("l1_ratio", self.l1_ratio)
        if l1_ratio > 1:
            raise InputError(
                f"l1_ratio is the ℓ1 norm's share of the penalty, from 0 to 1, not {l1_ratio:g}. "
                "For a stronger penalty, raise alpha."
            )
        if not (self.constraints is None or callable(self.constraints)):
            raise InputError(
                "constraints must be a function of the weights and the intercept, such as "
                f"`lambda w, b: [w >= 0]`, not {type(self.constraints).__name__}."
            )
        spread = bool(self.standardize) or self.method == "projected_gradient"
        flags = bool(self.standardize), bool(self.fit_intercept), spread
        return Penalty(alpha, max_norm, *flags, l1_ratio=l1_ratio, constraints=self.constraints)

    def _stopping_criteria(self) -> StoppingCriteria:
        require_choice("method", self.method, METHODS)
        clock = Clock(self.time_limit, self.progress, "Training")
        tol = require_positive("tol", self.tol)
        return StoppingCriteria(tol, require_count("max_iter", self.max_iter), clock)

    def _read(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None, *, y_numeric: bool = False
    ) -> tuple[Table | RemoteRows, NDArray[Any], Floats]:
        if hasattr(self, "coef_"):
            del self.coef_  # a failed fit must not leave the last one's model behind
        if isinstance(X, Table):  # of an `EncodedTable`
            return X, np.asarray(y), _read_weights(sample_weight, len(X))
        read = self._validate_blocks if is_dask(X) else self._validate_training_data
        rows, targets = read(X, y, y_numeric=y_numeric)
        sample_weight = rows.order.fetch("sample_weight", sample_weight)
        return rows, targets, _read_weights(sample_weight, len(rows))

    def _validate_blocks(
        self, X: Any, y: ArrayLike, *, y_numeric: bool
    ) -> tuple[RemoteRows, NDArray[Any]]:
        X, image = self._flat_rows(X, reset=True)
        rows = RemoteRows.of(DaskBlocks.of(X, persist=True))
        rows = replace(rows, template=rows.template.with_image(image))
        with as_input_errors():
            y = self._plain_targets(rows.order.fetch("y", y))
            targets = validate_data(self, y=y, y_numeric=y_numeric)
            validate_data(self, blank_row(rows.blocks))
        read_labels(targets, len(rows))
        return rows, targets

    def _solve(
        self,
        rows: Table | RemoteRows,
        targets: NDArray[Any],
        weights: Floats,
        task: LearningTask,
        penalty: Penalty,
        stopping: StoppingCriteria,
        labels: Labels | None = None,
    ) -> RiskSolution:
        threat = Ball(0, math.inf) if self.threat is None else self.threat
        if isinstance(rows, RemoteRows):
            count_jobs(self.n_jobs)  # Dask does not use it, but a bad value is still an error
            sets = RemoteRoute.of(threat, rows, self.solver, stopping.clock, labels)
            problem = distributed_problem(rows.blocks, sets, targets, weights, task, penalty)
        else:
            route = route_of(threat, rows, self.solver, self.n_jobs, labels=labels)
            problem = local_problem(rows, route, targets, weights, task, penalty)
        with stopping.clock:
            random = make_generator(self.random_state)
            fit = minimise_risk(problem, self.method, stopping, random)
        self.objective_, self.gap_, self.n_iter_ = fit.objective, fit.gap, fit.rounds
        self.gap_curve_ = fit.gaps
        return fit

    @staticmethod
    def _warn_if_short(fit: RiskSolution) -> None:
        if fit.shortfall:
            warnings.warn(fit.shortfall, ConvergenceWarning, stacklevel=3)


def _read_weights(given: ArrayLike | None, rows: int) -> Floats:
    weights, _ = read_numbers("sample_weight", 1.0 if given is None else given)
    if weights.shape not in ((), (rows,)):
        raise InputError(f"sample_weight must have shape ({rows},), not {weights.shape}.")
    weights = np.full(rows, weights)
    for row in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
        raise InputError(
            f"sample_weight is {weights[row]} in row {row}. Weights must be finite and at least 0."
        )
    if not weights.any():
        raise InputError("Every sample_weight is zero. Give at least one row a positive weight.")
    return weights
