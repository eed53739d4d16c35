"""The ellipsoid method over halfspaces: the paper's Theorem 3.5, by way of Lemma 3.8."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import final

import numpy as np

from rerm.errors import InputError
from rerm.numerics.arrays import Floats
from rerm.numerics.ellipsoid import Ellipsoid
from rerm.numerics.norms import norm
from rerm.numerics.simplex import minimize_on_simplex
from rerm.solvers.separation.problem import (
    Candidate,
    Embedding,
    RoundOutcome,
    SeparationProblem,
)
from rerm.solvers.separation.results import Round

_MOST_FEATURES = 5000
_MOST_ROUNDS = 100_000
_MOST_RECORDED = 15  # features; beyond this, keeping each round's ellipsoid would only fill memory


def require_room_for_ellipsoid(size: int) -> None:
    if size > _MOST_FEATURES:
        raise InputError(
            f"method='ellipsoid' would keep a {size:,} × {size:,} matrix "
            f"({8 * size**2 / 1e9:.1f} GB) and update it about as often as it has entries. "
            "Use method='cutting_plane'."
        )


@final
class EllipsoidMethod:
    """Keeps an ellipsoid around the halfspaces still in question, and tries its centre.

    A point z of class y with too small a margin rules out a halfspace of them, with normal y·z.
    The adversary's earlier points are tried first, since that needs no oracle.
    """

    def __init__(self, problem: SeparationProblem) -> None:
        self._problem, size = problem, problem.embedding.size
        self._pool = problem.clean(np.array([group.rows[0] for group in problem.sample.groups]))
        # A cut shrinks the volume by exp(−1 / 2(n + 1)), and each phase must reach tol^n.
        needed = math.ceil(4 * size * (size + 1) * (abs(math.log(problem.tol)) + 30))
        self.default_rounds = min(needed, _MOST_ROUNDS)

    def separate(self) -> Iterator[RoundOutcome]:
        problem, size = self._problem, self._problem.embedding.size
        ellipsoid, bound, due = self._start(problem.embedding, radius=1.0), np.inf, float(size)
        for count in itertools.count(1):
            is_nonempty = _keep_in_ball(ellipsoid, size)
            round_, candidate, normal = self._try_centre(ellipsoid, 0.0, widening=False)
            goes_on = is_nonempty and normal is not None and ellipsoid.cut(normal, problem.tol / 4)
            # Once nothing is left, the cuts prove that no margin exceeds tol, so they hold a
            # witness. They often do much sooner.
            witness = None
            if count >= due or not goes_on:
                witness = problem.witness(self._pool, minimize_on_simplex(self._vectors)[0])
                bound, due = min(bound, witness.margin_bound), 1.3 * count
            yield RoundOutcome(replace(round_, margin_bound=bound), candidate, witness)
            if not goes_on:
                return

    def widen(self, start: Candidate) -> Iterator[RoundOutcome]:
        """Maximise the margin over ‖w‖₂ <= 1, cutting off whatever cannot beat the best so far."""
        problem, features = self._problem, len(start.coef)
        # The best hyperplane passes between the rows, which bounds the intercept.
        farthest = float(norm(problem.deviation)) * math.sqrt(len(problem.sample.table))
        raw = replace(problem.with_units(np.ones(features)), bias=farthest * problem.embedding.bias)
        ellipsoid = self._start(raw, radius=math.sqrt(2))
        best, bound, is_nonempty = start.margin / float(norm(start.coef)), np.inf, True
        while is_nonempty:
            is_nonempty = _keep_in_ball(ellipsoid, features)
            round_, candidate, normal = self._try_centre(ellipsoid, best, widening=True)
            best = max(best, round_.margin)
            if is_nonempty and normal is not None:
                bound = min(bound, ellipsoid.highest(normal))
            is_nonempty = is_nonempty and normal is not None and ellipsoid.cut(normal, best)
            if not is_nonempty and normal is not None:
                bound = best
            yield RoundOutcome(replace(round_, margin_bound=max(bound, best)), candidate)

    def _start(self, embedding: Embedding, radius: float) -> Ellipsoid:
        """Begin a phase in these coordinates, and return its first ellipsoid."""
        self._embedding, self._vectors = embedding, embedding.embed(self._pool)
        return Ellipsoid(np.zeros(embedding.size), np.full(embedding.size, radius))

    def _try_centre(
        self, ellipsoid: Ellipsoid, level: float, *, widening: bool
    ) -> tuple[Round, Candidate | None, Floats | None]:
        """Find the worst point for the centre. The last result is its vector, if there is one."""
        problem, embedding = self._problem, self._embedding
        coef, intercept = embedding.halfspace(ellipsoid.centre)
        candidate, margin, found = None, -np.inf, True
        if (self._vectors @ ellipsoid.centre).min() > level:
            candidate = problem.attack(coef, intercept, tight=widening)
            length = norm(coef) if widening else embedding.length(coef, candidate.best_intercept)
            margin = candidate.margin / (float(length) or 1.0)
            cuts = candidate.worst(embedding.size, np.inf if widening else problem.tol / 4)
            self._pool, found = self._pool + cuts, len(cuts) > 0
            self._vectors = np.vstack([self._vectors, embedding.embed(cuts)])
        worst = np.array([np.argmin(self._vectors @ ellipsoid.centre)])[: int(found)]
        round_ = Round(
            coef=coef,
            intercept=intercept,
            rows=self._pool.rows[worst],
            points=self._pool.Z[worst],
            widening=widening,
            margin=margin,
            margin_bound=np.inf,
            ellipsoid=_in_units_of_X(ellipsoid, embedding) if len(coef) <= _MOST_RECORDED else None,
        )
        return round_, candidate, self._vectors[worst[0]] if found else None


def _keep_in_ball(ellipsoid: Ellipsoid, size: int) -> bool:
    """Cut until the centre's first `size` coordinates are in the unit ball. Say if any is left."""
    while (length := float(norm(ellipsoid.centre[:size]))) > 1 + 1e-12:
        normal = np.zeros_like(ellipsoid.centre)
        normal[:size] = -ellipsoid.centre[:size] / length
        if not ellipsoid.cut(normal, -1.0):
            return False
    return True


def _in_units_of_X(ellipsoid: Ellipsoid, embedding: Embedding) -> Floats:
    factor = np.zeros((len(embedding.units) + 1,) * 2)
    factor[:-1, : embedding.size] = (
        ellipsoid.factor[: len(embedding.units)] / embedding.units[:, None]
    )
    if embedding.bias:
        factor[-1] = embedding.bias * ellipsoid.factor[-1] - embedding.centre @ factor[:-1]
    return factor
