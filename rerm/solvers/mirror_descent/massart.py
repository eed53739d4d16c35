"""Training under Massart noise: several descents, and a choice among them by held-out labels.

Each row's label flips with its own chance, which is at most a bound. The candidates are the
Perspectron, and every stage of `annealing`. A step's size comes from the gradients so far, and the
choice of a stage decides how finely the model may follow the labels.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices
from rerm.solvers.mirror_descent.annealing import anneal
from rerm.solvers.mirror_descent.diagnosis import HIGHEST_ESTIMATE, HIGHEST_TRIED_RATE
from rerm.solvers.mirror_descent.flips import flip_matrix
from rerm.solvers.mirror_descent.halfspaces import Halfspaces
from rerm.solvers.mirror_descent.optimizer import MirrorDescent
from rerm.solvers.mirror_descent.settling import Method, Run, default_pass_limit, run_until_settled

_FOLDS = 5
_ENOUGH_HELD_OUT = 1500  # rows; further folds are skipped
_TRIED_BOUNDS = (0.1, 0.25, HIGHEST_TRIED_RATE)
# Without a limit from the user, each run of the Perspectron makes about so many products.
_PRODUCTS, _FEWEST_PASSES, _MOST_PASSES = 2**26, 8, 512

_Path = Callable[[MirrorDescent, Table, Indices], Iterator[Run]]
_Candidate = tuple[_Path, int]  # a path, and a stage along it


class _Outcome(NamedTuple):
    """The scores of some rows, and their distances from the nearest boundary."""

    scores: Floats
    distances: Floats

    @classmethod
    def of(cls, models: Sequence[Halfspaces], parts: Sequence[Table]) -> Self:
        """Apply each model to its own part of the rows."""
        scores = [model.scores(X) for model, X in zip(models, parts, strict=True)]
        distances = [m.margins(s, s.argmax(axis=1)) for m, s in zip(models, scores, strict=True)]
        return cls(np.concatenate(scores), np.concatenate(distances))

    def error(self, labels: Indices) -> float:
        return float(np.mean(self.scores.argmax(axis=1) != labels))

    def merit(self, credits: Floats, radius: float) -> Floats:
        """Return each row's accuracy, with a third of the weight on its robust accuracy.

        Robust accuracy alone would favour a constant classifier if the radius is too large.
        `credits`, of shape (n, K), are unbiased estimates of whether each row is of each class.
        """
        earned = credits[np.arange(len(credits)), self.scores.argmax(axis=1)]
        return np.asarray(earned * (2 + (self.distances > radius)) / 3)


def fit_best(
    origin: MirrorDescent, X: Table, labels: Indices, limit: int | None, *, bound_is_given: bool
) -> tuple[Run, Method, float]:
    """Fit all rows by the candidate that does best on held-out ones.

    Return that run, its method, and the flip rate of the noisiest class.
    """
    problem, paths = origin.problem, _paths(origin, limit, bound_is_given)
    folds = np.array_split(origin.generator.permutation(len(labels)), min(_FOLDS, len(labels)))
    folds = folds[: math.ceil(_ENOUGH_HELD_OUT / len(folds[0]))]
    models = [_trained_without(fold, paths, origin, X, labels) for fold in folds]
    held_out, given = [X.take(fold) for fold in folds], labels[np.concatenate(folds)]
    outcomes = {key: _Outcome.of([each[key] for each in models], held_out) for key in models[0]}
    leader = min(outcomes.values(), key=lambda outcome: outcome.error(given))
    credits = np.linalg.inv(flip_matrix(leader.scores, given, origin.noise_rate))[given]
    merits = {key: outcome.merit(credits, problem.radius) for key, outcome in outcomes.items()}
    for key in _ranked(merits):
        method = partial(_up_to, *key)
        run = method(origin, X, labels)
        # No loss here is convex, so a new run may end in a worse minimum than its trials did.
        again = _Outcome.of([run.descent.model] * len(folds), held_out)
        if np.mean(merits[key] - again.merit(credits, problem.radius)) <= problem.epsilon:
            break
    flips = flip_matrix(outcomes[key].scores, given, HIGHEST_ESTIMATE)
    return run, method, float(1 - flips.diagonal().min())


def _ranked(merits: dict[_Candidate, Floats]) -> list[_Candidate]:
    """Order the candidates by their mean merit, but let a middle stage of the best path lead.

    The first stages are too blunt and the last follow the flips, yet either can win by luck. So the
    stage nearest the middle leads, of those within one standard error of the best.
    """
    best, *_ = ranked = sorted(merits, key=lambda key: -merits[key].mean())
    stages = [key for key in ranked if key[0] is best[0]]
    behind = {key: merits[best] - merits[key] for key in stages}
    close = [key for key, by in behind.items() if by.mean() <= by.std() / math.sqrt(len(by))]
    leader = min(close, key=lambda key: abs(key[1] - len(stages) // 2))
    return [leader, *(key for key in ranked if key != leader)]


def _paths(origin: MirrorDescent, limit: int | None, bound_is_given: bool) -> list[_Path]:
    """List the descents to try. The Perspectron comes first, and so wins ties."""
    # Where few rows flip as often as the bound, it does better with a lower one.
    bounds = {origin.noise_rate, origin.noise_rate / 2} if bound_is_given else _TRIED_BOUNDS
    # The ℓ1 ball that suits p = inf favours a few features, which fits dense signals less well.
    geometries = (False,) if origin.problem.p == 2 else (False, True)
    return [
        *(partial(_perspectron, limit, bound) for bound in sorted(bounds, reverse=True)),
        *(partial(_annealed, limit, is_euclidean) for is_euclidean in geometries),
    ]


def _annealed(
    limit: int | None, is_euclidean: bool, origin: MirrorDescent, X: Table, labels: Indices
) -> Iterator[Run]:
    descent = origin.restarted(is_euclidean=is_euclidean)
    return anneal(descent, X, labels, limit or default_pass_limit(len(labels)))


def _perspectron(
    limit: int | None, bound: float, origin: MirrorDescent, X: Table, labels: Indices
) -> Iterator[Run]:
    products = len(labels) * max(X.storage.width, 64) * len(origin.iterate.w)
    limit = limit or min(max(_PRODUCTS // products, _FEWEST_PASSES), _MOST_PASSES)
    yield run_until_settled(origin.restarted(noise_rate=bound), X, labels, limit)


def _up_to(path: _Path, stage: int, origin: MirrorDescent, X: Table, labels: Indices) -> Run:
    return next(islice(path(origin, X, labels), stage, None))


def _trained_without(
    fold: Indices, paths: list[_Path], origin: MirrorDescent, X: Table, labels: Indices
) -> dict[_Candidate, Halfspaces]:
    """Return the model at each path and stage."""
    kept = np.delete(np.arange(len(labels)), fold)
    X_kept = X.take(kept)
    return {
        (path, stage): run.descent.model
        for path in paths
        for stage, run in enumerate(path(origin, X_kept, labels[kept]))
    }
