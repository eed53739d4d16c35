"""Minimise a smoothed count of robust mistakes, corrected for each class's own flip rate.

The Perspectron treats every label as if it flipped at the bound. On a few hundred rows, that moves
its boundary well into whichever class is the noisier. Here the flips are estimated instead, as a
matrix T whose entry (j, k) is the chance that class j is labelled k. If those chances depend on the
class alone, then T⁻¹[y, k] is an unbiased estimate of whether a row labelled y is of class k. The
descent maximises

    Σₖ T⁻¹[y, k] · (a softmax's chance that class k wins, under attack)

That is not convex, and no theorem covers it. So the softmax starts wide, where the loss is nearly
linear, and each stage halves its width and estimates T again.
"""

from collections.abc import Iterator

import numpy as np

from rerm.data.table import Table
from rerm.numerics.arrays import Indices
from rerm.solvers.mirror_descent.flips import flip_matrix, leads
from rerm.solvers.mirror_descent.halfspaces import Halfspaces
from rerm.solvers.mirror_descent.optimizer import MirrorDescent
from rerm.solvers.mirror_descent.settling import Run
from rerm.solvers.mirror_descent.surrogates import SMOOTHED_ERROR, RowLoss

_STAGES = 7
_ROWS_PER_STAGE, _FEWEST_PASSES, _MOST_PASSES = 2**13, 2, 64
_BALANCE_FADES = (1, 3)  # between these numbers of halvings
_WIDEST_BAND = 8.0  # in widths. Rows that deep in the band would have no slope to leave it by


def anneal(descent: MirrorDescent, X: Table, labels: Indices, limit: int) -> Iterator[Run]:
    """Yield the descent after each stage. All stages together make at most `limit` passes."""
    problem, stages = descent.problem, min(_STAGES, limit)
    wanted = min(max(_ROWS_PER_STAGE // len(labels), _FEWEST_PASSES), _MOST_PASSES)
    passes = min(wanted, limit // stages)
    model = _nearest_mean(descent, X, labels)
    scores = model.scores(X)
    widest = max(float(np.median(leads(scores))), problem.margin)
    for stage, halvings in enumerate(np.linspace(0, _STAGES - 1, stages), 1):
        width = widest / 2**halvings
        rewards = np.linalg.inv(flip_matrix(scores, labels, descent.noise_rate))
        scale = rewards.max()
        # A wide softmax would give every row to the commonest class, so at first none is favoured.
        rewards -= np.interp(halvings, _BALANCE_FADES, (1, 0)) * rewards[labels].mean(axis=0)
        norms = model.pair_norms
        lost_lead = problem.radius * norms.sum() / (norms.size - len(norms))
        band = min(lost_lead / width, _WIDEST_BAND)
        descent.begin_stage(RowLoss(SMOOTHED_ERROR, width, 0.0, band, rewards / scale))
        descent.run(X, labels, passes)
        yield Run(descent, stage * passes, passes == wanted)
        model = descent.average
        scores = model.scores(X)


def _nearest_mean(descent: MirrorDescent, X: Table, labels: Indices) -> Halfspaces:
    """Score each class along its mean, counted from the centre and scaled to the weights' ball."""
    problem, members = descent.problem, labels == np.arange(descent.n_classes)[:, None]
    members = members[-len(descent.iterate.w) :]
    w = X.weighted_sum((members - members.mean(axis=1, keepdims=True)) / len(labels))
    in_ball = Halfspaces(w, np.zeros(len(w)), 2 if descent.is_euclidean else problem.p)
    w = in_ball.normalized().w
    return Halfspaces(w, -w @ descent.extent.centre(problem.fit_intercept), problem.p)
