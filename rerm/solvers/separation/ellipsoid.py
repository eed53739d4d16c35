"""The ellipsoid method over halfspaces: the paper's Theorem 3.5, by way of Lemma 3.8."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import final

import numpy as np

from rerm.errors import InputError
from rerm.numerics.arrays import Floats
from rerm.numerics.ellipsoid import Ellipsoid
from rerm.numerics.norms import norm
from rerm.numerics.simplex import minimise_on_simplex
from rerm.solvers.separation.frame import Frame, Points
from rerm.solvers.separation.problem import Problem, Step, Trial
from rerm.solvers.separation.results import Round

_MOST_FEATURES = 5000
_MOST_ROUNDS = 100_000
_DRAWABLE = 15  # features; beyond this, keeping each round's ellipsoid would only fill memory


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
    Points that the adversary has played before are tried first, since that needs no oracle.
    """

    def __init__(self, problem: Problem, tol: float) -> None:
        self._problem, self._tol = problem, tol
        self._pool = problem.clean(np.array([group.rows[0] for group in problem.sample.groups]))

    def usual_rounds(self) -> int:
        """A cut shrinks the volume by exp(−1 / 2(n + 1)), and each phase must reach tol^n."""
        size = self._problem.frame.size
        return min(math.ceil(4 * size * (size + 1) * (abs(math.log(self._tol)) + 30)), _MOST_ROUNDS)

    def separate(self) -> Iterator[Step]:
        problem, frame = self._problem, self._problem.frame
        ellipsoid = Ellipsoid(np.zeros(frame.size), np.ones(frame.size))
        vectors, bound, due, count = frame.embed(self._pool), np.inf, float(frame.size), 0
        while True:
            alive = _keep_in_ball(ellipsoid, frame.size)
            round_, trial, vectors, normal = self._try(ellipsoid, frame, vectors, 0.0, False)
            alive = alive and normal is not None and ellipsoid.cut(normal, self._tol / 4)
            # Once nothing is left, the cuts prove that no margin exceeds tol, so they hold a
            # witness. They often do much sooner.
            count, witness = count + 1, None
            if count >= due or not alive:
                witness = problem.witness(self._pool, minimise_on_simplex(vectors)[0])
                bound, due = min(bound, witness.margin_bound), 1.3 * count
            yield Step(replace(round_, margin_bound=bound), trial, witness)
            if not alive:
                return

    def widen(self, start: Trial) -> Iterator[Step]:
        """Maximise the margin over ‖w‖₂ <= 1, cutting off whatever cannot beat the best so far."""
        problem, features = self._problem, len(start.coef)
        # The best hyperplane passes between the rows, which bounds the intercept.
        farthest = float(norm(problem.deviation)) * math.sqrt(len(problem.sample.table))
        frame = replace(problem.with_units(np.ones(features)), bias=farthest * problem.frame.bias)
        ellipsoid = Ellipsoid(np.zeros(frame.size), np.full(frame.size, math.sqrt(2)))
        vectors, best, bound = (
            frame.embed(self._pool),
            start.margin / float(norm(start.coef)),
            np.inf,
        )
        while True:
            alive = _keep_in_ball(ellipsoid, features)
            round_, trial, vectors, normal = self._try(ellipsoid, frame, vectors, best, True)
            best = max(best, round_.margin)
            if alive and normal is not None:
                bound = min(bound, ellipsoid.highest(normal))
            alive = alive and normal is not None and ellipsoid.cut(normal, best)
            if not alive and normal is not None:
                bound = best
            yield Step(replace(round_, margin_bound=max(bound, best)), trial)
            if not alive:
                return

    def _try(
        self, ellipsoid: Ellipsoid, frame: Frame, vectors: Floats, level: float, widening: bool
    ) -> tuple[Round, Trial | None, Floats, Floats | None]:
        """Find the worst point for the centre. Return also the pool's vectors, and the point's."""
        coef, intercept = frame.halfspace(ellipsoid.centre)
        trial, margin, found = None, -np.inf, True
        if (vectors @ ellipsoid.centre).min() > level:
            trial = self._problem.attack(coef, intercept, tight=widening)
            length = norm(coef) if widening else frame.length(coef, trial.best_intercept)
            margin = trial.margin / (float(length) or 1.0)
            cuts: Points = trial.worst(frame.size, np.inf if widening else self._tol / 4)
            self._pool, vectors = self._pool + cuts, np.vstack([vectors, frame.embed(cuts)])
            found = len(cuts) > 0
        worst = np.array([np.argmin(vectors @ ellipsoid.centre)])[: int(found)]
        round_ = Round(
            coef=coef,
            intercept=intercept,
            rows=self._pool.rows[worst],
            points=self._pool.Z[worst],
            widening=widening,
            margin=margin,
            margin_bound=np.inf,
            ellipsoid=_in_units_of_X(ellipsoid, frame) if len(coef) <= _DRAWABLE else None,
        )
        return round_, trial, vectors, vectors[worst[0]] if found else None


def _keep_in_ball(ellipsoid: Ellipsoid, size: int) -> bool:
    """Cut until the centre's first `size` coordinates are in the unit ball. Say if any is left."""
    while (length := float(norm(ellipsoid.centre[:size]))) > 1 + 1e-12:
        normal = np.zeros_like(ellipsoid.centre)
        normal[:size] = -ellipsoid.centre[:size] / length
        if not ellipsoid.cut(normal, -1.0):
            return False
    return True


def _in_units_of_X(ellipsoid: Ellipsoid, frame: Frame) -> Floats:
    factor = np.zeros((len(frame.units) + 1,) * 2)
    factor[:-1, : frame.size] = ellipsoid.factor[: len(frame.units)] / frame.units[:, None]
    if frame.bias:
        factor[-1] = frame.bias * ellipsoid.factor[-1] - frame.centre @ factor[:-1]
    return factor
