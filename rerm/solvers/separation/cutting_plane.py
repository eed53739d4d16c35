"""Cutting planes: fit the widest halfspace to the adversarial points so far, and ask for more."""

from collections.abc import Iterator
from dataclasses import replace
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.numerics.simplex import minimise_on_simplex
from rerm.solvers.separation.frame import Frame, Points
from rerm.solvers.separation.problem import Problem, Step, Trial
from rerm.solvers.separation.results import Round

_CUTS = 40  # added in a round
_IDLE_ROUNDS = 2  # that a cut may stay slack before it is dropped
_SLACK = 0.6  # of the master's margin; until a separator is found, a part of it will do
_HEADROOM = 1e4


@final
class CuttingPlanes:
    """Each method's generators end only when they can make no more progress."""

    def __init__(self, problem: Problem, tol: float) -> None:
        self._problem = problem
        # Every row is in its own set, so a spread of them makes the first cuts at no cost.
        spreads = [
            group.rows[:: 1 + 2 * len(group.rows) // _CUTS] for group in problem.sample.groups
        ]
        self._pool = problem.clean(np.concatenate(spreads))
        self._idle = np.zeros(len(self._pool), dtype=int)
        self._weights: Floats = np.zeros(len(self._pool))

    def usual_rounds(self) -> int:
        return 2000

    def separate(self) -> Iterator[Step]:
        problem = self._problem
        # A feature is measured by its spread or by the adversary's reach, whichever is larger.
        reach = problem.deviation.copy()
        while True:
            frame = problem.with_units(np.where(reach > 0, reach, problem.standard.units))
            coef, intercept, level = self._fit(frame, _SLACK)
            witness = problem.witness(self._pool, self._weights)
            trial = problem.attack(coef, intercept, tight=False)
            cuts = trial.worst(_CUTS, level / 2)
            length = problem.standard.length(coef, trial.best_intercept)
            yield Step(_round(trial, cuts, False, length, witness.margin_bound), trial, witness)
            if not len(cuts) or level <= 0:
                return
            self._add(cuts)
            moved = np.abs(cuts.Z - problem.clean(cuts.rows).Z).max(axis=0)
            reach = np.where(moved > 2 * reach, moved, reach)

    def widen(self, start: Trial) -> Iterator[Step]:
        trial = start
        while True:
            frame = self._raw_frame(trial.coef)
            coef, intercept, level = self._fit(frame, 0.0)
            trial = self._problem.attack(coef, intercept, tight=True)
            cuts = trial.worst(_CUTS, level * (1 - 1e-10))
            yield Step(
                _round(trial, cuts, True, float(norm(coef)), self._raw_bound(frame, coef)), trial
            )
            if level <= 0:
                return
            self._add(cuts)

    def _fit(self, frame: Frame, slack: float) -> tuple[Floats, float, float]:
        """Return the widest halfspace for the pool, and its least margin there."""
        vectors = frame.embed(self._pool)
        # The dual of a hard-margin SVM: the point of the vectors' hull nearest to the origin.
        self._weights, nearest = minimise_on_simplex(vectors, None, self._weights, slack)
        direction = nearest / (norm(nearest) or 1.0)
        return *frame.halfspace(direction), float((vectors @ direction).min())

    def _add(self, cuts: Points) -> None:
        self._idle = np.where(self._weights > 0, 0, self._idle + 1)
        kept = self._idle <= _IDLE_ROUNDS
        self._pool = self._pool[kept] + cuts
        self._idle = np.append(self._idle[kept], np.zeros(len(cuts), dtype=int))
        self._weights = np.append(self._weights[kept], np.zeros(len(cuts)))

    def _raw_frame(self, coef: Floats) -> Frame:
        """Return the units of X, changed only where they would cost the master its accuracy.

        A feature whose spread dwarfs the scores has a weight too small to matter to ‖w‖₂, so it
        can be shrunk. The intercept is free because the centre lies on the last hyperplane.
        """
        problem, pool = self._problem, self._pool
        spread = np.maximum(problem.deviation, pool.Z.std(axis=0))
        score = float(norm(coef * spread) / norm(coef))
        frame = problem.with_units(np.maximum(spread / (_HEADROOM * score), 1.0))
        if not frame.bias:
            return frame
        return replace(frame, centre=self._balanced_weights() @ pool.Z, bias=16 * score)

    def _balanced_weights(self) -> Floats:
        """Give each class half of the weight, so that an intercept cancels out of their sum."""
        positive = self._pool.signs > 0
        shares = np.where(positive, self._weights @ positive, self._weights @ ~positive)
        return np.asarray(
            np.divide(self._weights, 2 * shares, out=np.zeros(len(shares)), where=shares > 0)
        )

    def _raw_bound(self, frame: Frame, coef: Floats) -> float:
        # If the master leant on a shrunken feature, its bound says nothing about the units of X.
        if norm(coef * np.where(coef != 0, frame.units, 0.0)) > (1 + 1e-7) * norm(coef):
            return np.inf
        weights = self._balanced_weights() if frame.bias else self._weights
        return float(norm(weights @ frame.embed(self._pool))) if weights.sum() > 0.75 else np.inf


def _round(trial: Trial, cuts: Points, widening: bool, length: float, bound: float) -> Round:
    return Round(
        coef=trial.coef,
        intercept=trial.intercept,
        rows=cuts.rows,
        points=cuts.Z,
        widening=widening,
        margin=trial.margin / (length or 1.0),
        margin_bound=bound,
    )
