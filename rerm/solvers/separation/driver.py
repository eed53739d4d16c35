"""`find_separator`: the one loop that stops the methods, keeps their history and judges them."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Literal, final

from numpy.typing import NDArray

from rerm.certify.certificate import Certificate
from rerm.certify.sample import Sample
from rerm.certify.verdicts import judge
from rerm.data.labels import read_labels, two_classes
from rerm.data.reading import read_table
from rerm.data.table import index_of
from rerm.errors import InputError
from rerm.models.linear import LinearModel
from rerm.models.scores import Scores
from rerm.numerics.norms import norm
from rerm.numerics.options import require_choice, require_count, require_positive
from rerm.oracles.oracle import route_of
from rerm.runtime.clock import Clock
from rerm.runtime.memory import physical_memory
from rerm.sets.base import Threat
from rerm.solvers.separation.cutting_plane import CuttingPlanes
from rerm.solvers.separation.ellipsoid import EllipsoidMethod, require_room_for_ellipsoid
from rerm.solvers.separation.problem import Problem, Step, Trial
from rerm.solvers.separation.results import Round, Solution

Method = CuttingPlanes | EllipsoidMethod
_METHODS: dict[str, type[Method]] = {"cutting_plane": CuttingPlanes, "ellipsoid": EllipsoidMethod}
_INEXACT = 1e-4  # of the margin


def find_separator(
    X: Any,
    y: Any,
    threat: Threat,
    *,
    method: str = "cutting_plane",
    fit_intercept: bool = True,
    max_margin: bool = False,
    tol: float = 1e-6,
    max_iter: int | None = None,
    callback: Callable[[Round], object] | None = None,
    solver: str | None = None,
    n_jobs: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Solution:
    """Find a halfspace that is right on all of every row's set, or show that there is none.

    Parameters
    ----------
    X : array, DataFrame or sparse matrix of shape (n_rows, n_features)
    y : array of shape (n_rows,), with two classes
    threat : set, or function (z, x) -> CVXPY constraints
    method : {"cutting_plane", "ellipsoid"}
        The second is the paper's. It takes about n_features² rounds.
    fit_intercept : bool
    max_margin : bool
        Go on to the widest worst-case margin over ‖w‖₂, in the units of X.
    tol : float
        A standardised margin this small counts as none. With `max_margin`, it is also the
        relative distance from the widest margin at which to stop.
    max_iter : int, optional
        The most rounds. By default, 2,000 for cutting planes, and for the ellipsoid method what
        the theory asks for, up to 100,000.
    callback : callable, optional
        Called with each `Round`.
    solver, n_jobs, time_limit, progress
        As in `certify_model`.

    Warns
    -----
    sklearn.exceptions.ConvergenceWarning
        If the outcome is undecided, or the margin was not shown to be the widest.
    """
    kind, tol = _METHODS[require_choice("method", method, _METHODS)], require_positive("tol", tol)
    rounds = None if max_iter is None else require_count("max_iter", max_iter)
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function of one Round, not {callback!r:.60}.")
    table = read_table(X)
    if kind is EllipsoidMethod:
        require_room_for_ellipsoid(table.features.count + bool(fit_intercept))
    classes, positions = two_classes(read_labels(y, table))
    with Clock(time_limit, progress, "Separating") as clock:
        route = route_of(threat, table, solver, n_jobs)
        sample = Sample.gather(table, positions, route, index_of(X))
        problem = Problem(sample, bool(fit_intercept), clock.silent())
        chosen = kind(problem, tol)
        run = _Run(problem, classes, tol, rounds or chosen.usual_rounds(), callback, clock)
        solution = run.solve(chosen, max_margin)
    if run.shortfall:
        from sklearn.exceptions import ConvergenceWarning  # scikit-learn takes a second to import

        warnings.warn(run.shortfall, ConvergenceWarning, stacklevel=2)
    return solution


@final
class _Run:
    def __init__(
        self,
        problem: Problem,
        classes: NDArray[Any],
        tol: float,
        rounds: int,
        callback: Callable[[Round], object] | None,
        clock: Clock,
    ) -> None:
        self._problem, self._classes, self._tol = problem, classes, tol
        self._rounds, self._callback, self._clock = rounds, callback, clock
        self._history: list[Round] = []
        self._held, self.shortfall = 0, ""

    def solve(self, method: Method, max_margin: bool) -> Solution:
        best: Trial | None = None
        for step in self._follow(method.separate()):
            trial = step.trial
            if trial is not None and trial.margin > 0 and (found := self._separator(trial)):
                if max_margin:
                    found = self._widen(method, trial) or found
                return self._solution("separated", *found)
            if step.witness is not None and step.witness.margin_bound <= self._tol:
                return Solution(
                    status="inseparable",
                    witness=step.witness,
                    history=(*self._history,),
                    oracle_calls=self._problem.calls,
                )
            if trial is not None and (best is None or trial.share_robust() >= best.share_robust()):
                best = trial
        last = self._history[-1] if best is None else best
        model, certificate = self._certify(last.coef, last.intercept)
        if certificate.robust.all():
            self.shortfall = (
                f"The margin is not shown to be the widest: {self._limit()}." * max_margin
            )
            return self._solution("separated", model, certificate)
        self.shortfall = (
            f"Neither a separator nor a witness against one was found: {self._limit()}."
        )
        return self._solution("undecided", model, certificate)

    def _widen(self, method: Method, best: Trial) -> tuple[LinearModel, Certificate] | None:
        start, widest, bound = best, best.margin / float(norm(best.coef)), float("inf")
        for step in self._follow(method.widen(start)):
            if step.trial is not None and step.round.margin > widest:
                best, widest = step.trial, step.round.margin
            bound = min(bound, step.round.margin_bound)
            if bound <= widest * (1 + self._tol) + self._problem.accuracy:
                break
            if _is_as_wide_as_can_be_told(step, bound / (1 + self._tol)):
                self.shortfall = (
                    f"The separator's margin is {widest:.6g}, and the widest may be up to "
                    f"{bound:.6g}: the minima over this threat are no more exact. Raise tol."
                )
                break
        else:
            self.shortfall = (
                f"The separator's margin is {widest:.6g}, and the widest may be up to "
                f"{bound:.6g}: {self._limit()}."
            )
        found = self._separator(best)
        if found is None:
            self.shortfall = "Rounding kept the widest separator from being certified."
        return found

    def _follow(self, steps: Iterator[Step]) -> Iterator[Step]:
        """Pass on a method's steps until a limit is reached. The first round is always run."""
        while not self._history or not self._is_spent():
            if (step := next(steps, None)) is None:
                return
            self._history.append(step.round)
            self._held += step.round.points.nbytes
            self._clock.advance(note=f"round {len(self._history):,}")
            if self._callback is not None:
                self._callback(step.round)
            yield step

    def _is_spent(self) -> bool:
        return len(self._history) >= self._rounds or self._clock.is_spent() or self._is_full()

    def _is_full(self) -> bool:
        """The history holds every cut, densely, and the master takes a few copies of many."""
        return self._held > physical_memory() / 8

    def _limit(self) -> str:
        if self._clock.is_spent():
            return "the time ran out. Raise time_limit"
        if self._is_full():
            return "its cuts, which are dense, would outgrow the memory. Use RobustClassifier"
        if self._is_spent():
            return f"max_iter={self._rounds} rounds were not enough. Raise max_iter or tol"
        return "the method stalled, on an unbounded set or at the limit of rounding. Raise tol"

    def _separator(self, trial: Trial) -> tuple[LinearModel, Certificate] | None:
        model, certificate = self._certify(trial.coef, trial.best_intercept)
        return (model, certificate) if certificate.robust.all() else None

    def _certify(self, coef: Any, intercept: float) -> tuple[LinearModel, Certificate]:
        sample, length = self._problem.sample, float(norm(coef)) or 1.0
        names = sample.table.features.names
        model = LinearModel(coef / length, intercept / length, self._classes, feature_names=names)
        if self._clock.remaining() == math.inf:
            return model, self._judge(model, Clock(), tight=True)
        # The verdicts come first, and tight bounds only if there is time for them too.
        rough = self._judge(model, self._clock.with_grace(), tight=False)
        if self._clock.is_spent():
            return model, rough
        fine = self._judge(model, self._clock.silent(), tight=True)
        return model, rough if self._clock.is_spent() else fine

    def _judge(self, model: LinearModel, clock: Clock, *, tight: bool) -> Certificate:
        certificate = judge(Scores.of(model), self._problem.sample, tight=tight, clock=clock)
        self._problem.calls += certificate.oracle_calls
        return certificate

    def _solution(
        self,
        status: Literal["separated", "undecided"],
        model: LinearModel,
        certificate: Certificate,
    ) -> Solution:
        return Solution(
            status=status,
            model=model,
            certificate=certificate,
            margin=float(certificate.lower.min() / (norm(model.coef) or 1.0)),
            history=tuple(self._history),
            oracle_calls=self._problem.calls,
        )


def _is_as_wide_as_can_be_told(step: Step, bound: float) -> bool:
    """Say whether only the gap in the oracle's own answer keeps a margin from the bound."""
    if step.trial is None:
        return False
    doubt = step.trial.doubt() / (float(norm(step.trial.coef)) or 1.0)
    # The gap of a solver that works is worth more rounds, since it differs from one to the next.
    return doubt > _INEXACT * bound and step.round.margin + doubt >= bound
