"""`find_separator`: the one loop that stops the methods, keeps their history and judges them."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, final

from numpy.typing import NDArray

from rerm.certify.certificate import Certificate
from rerm.certify.certifier import certify_model
from rerm.certify.report.subject import subject_of
from rerm.certify.sample import Sample
from rerm.certify.verdicts import certify_sample
from rerm.data.labels import read_labels, two_classes
from rerm.data.reading import read_table
from rerm.data.row_order import index_of
from rerm.errors import InputError
from rerm.models.linear import LinearModel
from rerm.models.reading import JobModel
from rerm.models.scores import Scores
from rerm.models.table_encoder import advising_a_feature_map
from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.numerics.options import require_choice, require_count, require_positive
from rerm.oracles.routing import route_of
from rerm.runtime.clock import Clock
from rerm.runtime.memory import physical_memory
from rerm.sets.base import Threat
from rerm.sets.by_class import Labels
from rerm.solvers.feature_space import image_route
from rerm.solvers.separation.cutting_plane import CuttingPlanes
from rerm.solvers.separation.ellipsoid import EllipsoidMethod, require_room_for_ellipsoid
from rerm.solvers.separation.mapped import MappedRows
from rerm.solvers.separation.problem import Candidate, RoundOutcome, SeparationProblem
from rerm.solvers.separation.results import Round, Solution

_Method = CuttingPlanes | EllipsoidMethod
_METHODS: dict[str, type[_Method]] = {"cutting_plane": CuttingPlanes, "ellipsoid": EllipsoidMethod}
_INEXACT = 1e-4  # of the margin: a smaller gap between the oracle's bounds is a solver's tolerance


def find_separator(
    X: Any,
    y: Any,
    threat: Threat,
    *,
    feature_map: Any = None,
    row_data: Any = None,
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
    feature_map : scikit-learn transformer, optional
        As in `RobustClassifier`. The halfspace is then one of its outputs, and the threat acts
        before it.
    row_data : dict or DataFrame, optional
        As in `certify_model`.
    method : {"cutting_plane", "ellipsoid"}
        The second is the paper's. It takes about n_features² rounds.
    fit_intercept : bool
    max_margin : bool
        Go on to the widest worst-case margin over ‖w‖₂, in the units of X.
    tol : float
        A standardised margin this small counts as none. With `max_margin`, it is also the
        relative distance from the widest margin at which to stop, plus a black-box set's own `tol`.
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
    job: dict[str, Any] = {"solver": solver, "n_jobs": n_jobs, "progress": False}
    certify = partial(certify_model, X=X, y=y, threat=threat, row_data=row_data, **job)
    mapped = MappedRows.read(X, y, feature_map, row_data, certify)
    with advising_a_feature_map():
        table = read_table(X) if mapped is None else mapped.space.map.table(mapped.rows)
    if kind is EllipsoidMethod:
        require_room_for_ellipsoid(table.features.count + bool(fit_intercept))
    classes, positions = two_classes(read_labels(y, table))
    with Clock(time_limit, progress, "Separating") as clock:
        attacked = table if mapped is None else mapped.rows
        route = route_of(threat, attacked, solver, n_jobs, labels=Labels(positions, classes))
        route = route if mapped is None else image_route(route, mapped.space.map)
        sample = Sample.by_class(table, positions, route, index_of(X))
        problem = SeparationProblem(sample, bool(fit_intercept), tol, clock.silent())
        chosen = kind(problem)
        rounds = rounds or chosen.default_rounds
        search = _SeparatorSearch(problem, chosen, classes, rounds, callback, clock, mapped)
        solution = search.solve(max_margin)
    if (
        mapped is None
        and solution.certificate is not None
        and isinstance(solution.model, LinearModel)
    ):
        own = JobModel(solution.model, table.precision)
        subject = subject_of(solution.model, own, table.features, positions, threat)
        solution = replace(solution, certificate=replace(solution.certificate, _subject=subject))
    if search.shortfall:
        from sklearn.exceptions import ConvergenceWarning  # scikit-learn takes a second to import

        warnings.warn(search.shortfall, ConvergenceWarning, stacklevel=2)
    return solution


@final
@dataclass
class _SeparatorSearch:
    """One run of a method. `shortfall` says why it ended without all that was asked, if it did."""

    problem: SeparationProblem
    method: _Method
    classes: NDArray[Any]
    most_rounds: int
    callback: Callable[[Round], object] | None
    clock: Clock
    mapped: MappedRows | None
    history: list[Round] = field(default_factory=list)
    history_bytes: int = 0
    shortfall: str = ""

    def solve(self, max_margin: bool) -> Solution:
        best: Candidate | None = None
        for _, candidate, witness in self._record(self.method.separate()):
            if candidate and candidate.margin > 0 and (found := self._separator(candidate)):
                return self._finish((self._widen(candidate) or found) if max_margin else found)
            if witness is not None and witness.margin_bound <= self.problem.tol:
                return self._finish(Solution(status="inseparable", witness=witness, history=()))
            if candidate and (best is None or candidate.share_robust() >= best.share_robust()):
                best = candidate
        last = best or self.history[-1]
        solution, why = self._certify(last.coef, last.intercept), self._why_stopped()
        if solution.status == "undecided":
            self.shortfall = f"Neither a separator nor a witness against one was found: {why}."
        elif max_margin:
            self.shortfall = f"The margin is not shown to be the widest: {why}."
        return self._finish(solution)

    def _finish(self, solution: Solution) -> Solution:
        if self.mapped is not None:
            solution = self.mapped.restored(solution)
        elif (witness := solution.witness) is not None:
            points = self.problem.sample.table.features.shaped(witness.points)
            solution = replace(solution, witness=replace(witness, points=points))
        return replace(solution, history=tuple(self.history), oracle_calls=self.problem.calls)

    def _widen(self, best: Candidate) -> Solution | None:
        widest, bound, why = best.margin / float(norm(best.coef)), math.inf, ""
        tol = self.problem.tol
        for round_, candidate, _ in self._record(self.method.widen(best)):
            if candidate and round_.margin > widest:
                best, widest = candidate, round_.margin
            bound = min(bound, round_.margin_bound)
            if bound <= widest * (1 + tol) + self.problem.accuracy:
                break
            if candidate and _is_limited_by_oracle(candidate, round_, bound / (1 + tol)):
                why = "the minima over this threat are no more exact. Raise tol"
                break
        else:
            why = self._why_stopped()
        if why:
            self.shortfall = (
                f"The separator's margin is {widest:.6g}, and the widest may be up to "
                f"{bound:.6g}: {why}."
            )
        if (found := self._separator(best)) is None:
            self.shortfall = "Rounding kept the widest separator from being certified."
        return found

    def _record(self, outcomes: Iterator[RoundOutcome]) -> Iterator[RoundOutcome]:
        """Pass on a method's rounds until a limit is reached. The first round is always run."""
        while not (self.history and self._spent_limit()) and (outcome := next(outcomes, None)):
            self.history.append(outcome.round)
            self.history_bytes += outcome.round.points.nbytes
            self.clock.advance(note=f"round {len(self.history):,}")
            if self.callback is not None:
                self.callback(outcome.round)
            yield outcome

    def _spent_limit(self) -> str:
        if self.clock.is_spent():
            return "the time ran out. Raise time_limit"
        # The history holds every cut, densely, and the master takes a few copies of many.
        if self.history_bytes > physical_memory() / 8:
            return "its dense cutting planes would outgrow the memory. Use RobustClassifier"
        if len(self.history) >= self.most_rounds:
            return f"max_iter={self.most_rounds} rounds were not enough. Raise max_iter or tol"
        return ""

    def _why_stopped(self) -> str:
        stalled = "the method stalled, on an unbounded set or at the limit of rounding. Raise tol"
        return self._spent_limit() or stalled

    def _separator(self, candidate: Candidate) -> Solution | None:
        solution = self._certify(candidate.coef, candidate.best_intercept)
        return solution if solution.status == "separated" else None

    def _certify(self, coef: Floats, intercept: float) -> Solution:
        """Judge a halfspace as `certify_model` would. Only this can call it a separator."""
        names, length = self.problem.sample.table.features.names, float(norm(coef)) or 1.0
        plane = LinearModel(coef / length, intercept / length, self.classes, feature_names=names)
        image = self.problem.sample.table.features.image
        vars(plane).update(_input_shape=image and image.shape)
        model = plane if self.mapped is None else self.mapped.model(plane)
        if self.clock.remaining() == math.inf:
            certificate = self._judge(model, Clock(), tight=True)
        else:
            # The verdicts come first, and tight bounds only if there is time for them too.
            certificate = self._judge(model, self.clock.with_grace(), tight=False)
            if not self.clock.is_spent():
                tight = self._judge(model, self.clock.silent(), tight=True)
                certificate = certificate if self.clock.is_spent() else tight
        return Solution(
            status="separated" if certificate.robust.all() else "undecided",
            model=model,
            halfspace=None if model is plane else plane,
            certificate=certificate if self.mapped else replace(certificate, _image=image),
            margin=float(certificate.lower.min() / (norm(plane.coef) or 1.0)),
            history=(),
        )

    def _judge(self, model: Any, clock: Clock, *, tight: bool) -> Certificate:
        if self.mapped is not None:
            certificate = self.mapped.judge(model, clock, tight=tight)
        else:
            sample = self.problem.sample
            certificate = certify_sample(Scores.of(model), sample, tight=tight, clock=clock)
        self.problem.calls += certificate.oracle_calls
        return certificate


def _is_limited_by_oracle(candidate: Candidate, round_: Round, bound: float) -> bool:
    """Say whether only the gap between the oracle's own bounds keeps a margin from `bound`."""
    gap = candidate.oracle_gap() / (float(norm(candidate.coef)) or 1.0)
    # The gap of a solver that works is worth more rounds, since it differs from one to the next.
    return gap > _INEXACT * bound and round_.margin + gap >= bound
