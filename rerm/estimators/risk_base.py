"""What `RobustClassifier` and `RobustRegressor` share."""

import math
import warnings
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from rerm.data.partitions import RemoteRows
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.estimators.tables import TableEstimator, TrainingData
from rerm.numerics.options import require_choice, require_count, require_number, require_positive
from rerm.numerics.randomness import Seed, make_generator
from rerm.oracles.remote import RemoteRoute
from rerm.oracles.routing import route_of
from rerm.runtime.clock import Clock
from rerm.runtime.parallel import count_jobs
from rerm.sets.base import Threat
from rerm.sets.by_class import Labels
from rerm.sets.standard import Ball
from rerm.solvers.feature_space import image_route, image_sets
from rerm.solvers.risk.driver import METHODS, RiskSolution, StoppingCriteria, minimise_risk
from rerm.solvers.risk.problem import Penalty, local_problem
from rerm.solvers.risk.remote import distributed_problem
from rerm.solvers.risk.tasks import LearningTask

Constraints = Callable[[Any, Any], Any]

_LARGEST_MAX_NORM = 1e50  # beyond this it is no limit, and its square could overflow


class RiskMinimiser(TableEstimator):
    """Reads the options, and runs `minimise_risk`."""

    # Estimators that were pickled before these options existed find their defaults here.
    l1_ratio: float = 0
    constraints: Constraints | None = None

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

    def _solve(
        self,
        data: TrainingData,
        targets: NDArray[Any],
        task: LearningTask,
        penalty: Penalty,
        stopping: StoppingCriteria,
        labels: Labels | None = None,
    ) -> RiskSolution:
        threat = Ball(0, math.inf) if self.threat is None else self.threat
        rows, space, weights = data.rows, data.space, data.weights
        attacked = rows if space is None else space.rows
        if isinstance(attacked, RemoteRows):
            count_jobs(self.n_jobs)  # Dask does not use it, but a bad value is still an error
            sets = RemoteRoute.of(threat, attacked, self.solver, stopping.clock, labels)
            sets = sets if space is None else image_sets(sets, space.map)
            problem = distributed_problem(attacked.blocks, sets, targets, weights, task, penalty)
        else:
            assert isinstance(rows, Table)
            route = route_of(threat, attacked, self.solver, self.n_jobs, labels=labels)
            route = route if space is None else image_route(route, space.map)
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
