"""Cutting planes: fit the widest halfspace to the adversarial points so far, and ask for more."""

from collections.abc import Iterator
from dataclasses import replace
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm
from rerm.numerics.simplex import minimize_on_simplex
from rerm.solvers.separation.problem import (
    Candidate,
    Embedding,
    LabelledPoints,
    RoundOutcome,
    SeparationProblem,
)
from rerm.solvers.separation.results import Round

_CUTS_PER_ROUND = 40
_IDLE_ROUNDS = 2  # that a cut may stay slack before it is dropped
_MASTER_TOLERANCE = 0.6  # of its margin; until a separator is found, a part of it will do
_MOST_SPREAD_PER_SCORE = 1e4  # a feature whose spread is larger than this is rescaled


@final
class CuttingPlanes:
    """The master problem is a hard-margin SVM on a pool of allowed points, which are the cuts.

    `separate` looks for a separator, and `widen` for the widest. As in `EllipsoidMethod`, they end
    only when they can make no more progress.
    """

    default_rounds = 2000

    def __init__(self, problem: SeparationProblem) -> None:
        # Every row is in its own set, so a spread of them makes the first cuts at no cost.
        groups = [group.rows for group in problem.sample.groups]
        first = [rows[:: 1 + 2 * len(rows) // _CUTS_PER_ROUND] for rows in groups]
        self._problem, self._pool = problem, problem.clean(np.concatenate(first))
        self._idle = np.zeros(len(self._pool), dtype=int)
        self._weights: Floats = np.zeros(len(self._pool))

    def separate(self) -> Iterator[RoundOutcome]:
        problem = self._problem
        # A feature is measured by its spread or by the adversary's moves, whichever is larger.
        scale = problem.deviation.copy()
        while True:
            embedding = problem.with_units(np.where(scale > 0, scale, problem.standard.units))
            coef, intercept, level = self._solve_master(embedding, _MASTER_TOLERANCE)
            witness = problem.witness(self._pool, self._weights)
            candidate = problem.attack(coef, intercept, tight=False)
            cuts = candidate.worst(_CUTS_PER_ROUND, level / 2)
            length = problem.standard.length(coef, candidate.best_intercept)
            round_ = _round(candidate, cuts, False, length, witness.margin_bound)
            yield RoundOutcome(round_, candidate, witness)
            if not len(cuts) or level <= 0:
                return
            self._add(cuts)
            moved = np.abs(cuts.Z - problem.clean(cuts.rows).Z).max(axis=0)
            scale = np.where(moved > 2 * scale, moved, scale)

    def widen(self, start: Candidate) -> Iterator[RoundOutcome]:
        coef = start.coef
        while True:
            embedding = self._raw_embedding(coef)
            coef, intercept, level = self._solve_master(embedding, 0.0)
            candidate = self._problem.attack(coef, intercept, tight=True)
            cuts = candidate.worst(_CUTS_PER_ROUND, level * (1 - 1e-10))
            bound = self._raw_bound(embedding, coef)
            yield RoundOutcome(_round(candidate, cuts, True, float(norm(coef)), bound), candidate)
            if level <= 0:
                return
            self._add(cuts)

    def _solve_master(self, embedding: Embedding, slack: float) -> tuple[Floats, float, float]:
        """Return the widest halfspace for the pool, and its least margin there."""
        vectors = embedding.embed(self._pool)
        # The dual of a hard-margin SVM: the point of the vectors' hull nearest to the origin.
        self._weights, nearest = minimize_on_simplex(vectors, None, self._weights, slack)
        direction = nearest / (norm(nearest) or 1.0)
        return *embedding.halfspace(direction), float((vectors @ direction).min())

    def _add(self, cuts: LabelledPoints) -> None:
        self._idle = np.where(self._weights > 0, 0, self._idle + 1)
        kept = self._idle <= _IDLE_ROUNDS
        self._pool = self._pool[kept] + cuts
        self._idle = np.append(self._idle[kept], np.zeros(len(cuts), dtype=int))
        self._weights = np.append(self._weights[kept], np.zeros(len(cuts)))

    def _raw_embedding(self, coef: Floats) -> Embedding:
        """Return the units of X, changed only where they would cost the master its accuracy.

        A feature whose spread dwarfs the scores has a weight too small to matter to ‖w‖₂, so it
        can be shrunk. The intercept is free because the centre lies on the last hyperplane.
        """
        problem, pool = self._problem, self._pool
        spread = np.maximum(problem.deviation, pool.Z.std(axis=0))
        score = float(norm(coef * spread) / norm(coef))
        embedding = problem.with_units(np.maximum(spread / (_MOST_SPREAD_PER_SCORE * score), 1.0))
        if not embedding.bias:
            return embedding
        return replace(embedding, centre=self._balanced_weights() @ pool.Z, bias=16 * score)

    def _balanced_weights(self) -> Floats:
        """Give each class half of the weight, so that an intercept cancels out of their sum."""
        positive = self._pool.signs > 0
        shares = np.where(positive, self._weights @ positive, self._weights @ ~positive)
        return np.asarray(self._weights / np.where(shares > 0, 2 * shares, np.inf))

    def _raw_bound(self, embedding: Embedding, coef: Floats) -> float:
        """Bound every margin in the units of X. Unlike a witness's bound, it ignores rounding."""
        # If the master relied on a rescaled feature, its bound says nothing about the units of X.
        if norm(coef * np.where(coef != 0, embedding.units, 0.0)) > (1 + 1e-7) * norm(coef):
            return np.inf
        weights = self._balanced_weights() if embedding.bias else self._weights
        return (
            float(norm(weights @ embedding.embed(self._pool))) if weights.sum() > 0.75 else np.inf
        )


def _round(
    candidate: Candidate, cuts: LabelledPoints, widening: bool, length: float, bound: float
) -> Round:
    return Round(
        coef=candidate.coef,
        intercept=candidate.intercept,
        rows=cuts.rows,
        points=cuts.Z,
        widening=widening,
        margin=candidate.margin / (length or 1.0),
        margin_bound=bound,
    )
