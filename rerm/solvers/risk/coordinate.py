"""Dual coordinate ascent, for boxes and one output.

Over a box a margin is linear in (w⁺, w⁻), so the problem is an ordinary SVM on twice the features.
Each row's slope β is improved in turn. The intercept follows by the method of multipliers.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.solvers.risk import kernel
from rerm.solvers.risk.adversaries import Corners
from rerm.solvers.risk.bundle import Bundle
from rerm.solvers.risk.losses import Hinge, Logistic
from rerm.solvers.risk.objective import Minorant, Objective

_SWEEPS = 8  # over the rows whose slopes are moving, after each sweep over all rows
_PATIENCE = 40  # rounds, before a gap that is not closing hands over to another method


def coordinate_ascent(
    objective: Objective,
    bundle: Bundle,
    adversaries: Sequence[Corners],
    random: np.random.Generator,
) -> Iterator[None]:
    """Yield until progress stalls, as it does on features of very different sizes."""
    items, loss = _items(objective, adversaries), objective.loss
    kind = (
        kernel.HINGE
        if isinstance(loss, Hinge)
        else kernel.LOGISTIC
        if isinstance(loss, Logistic)
        else kernel.SQUARED
    )
    reach = kernel.squared_lengths(items)
    # The intercept acts as one more feature, of a tenth of a row's length.
    bias = max(float(reach.mean()) / 100, 1e-300) * objective.fit_intercept
    state = kernel.State(np.zeros(len(reach)), np.zeros((2, len(objective.units))), np.zeros(2))
    settings = kernel.Settings(kind, loss.kink or 0.0, objective.alpha, bias)
    gaps: list[float] = []
    while len(gaps) < _PATIENCE or gaps[-1] < gaps[len(gaps) // 2] / 2:
        order = random.permutation(len(reach))
        for _ in range(1 + _SWEEPS):
            order = random.permutation(order[kernel.sweep(items, reach, order, settings, state)])
        weights, intercept = kernel.model(settings, state)
        bundle.offer(objective.evaluate(np.append(weights, intercept)[None], adversaries))
        bundle.add(_dual_cut(objective, adversaries, state.slopes))
        bundle.minimise(bundle.best.theta)
        gaps.append(bundle.gap)
        yield


def _items(objective: Objective, adversaries: Sequence[Corners]) -> kernel.Items:
    """Lay out every row's margins one after another, each as the box of its signed points."""
    parts, start = [], 0
    for block, adversary in zip(objective.blocks, adversaries, strict=True):
        rows, corners = len(block.shares), adversary.corners
        low, high = (
            (end - objective.centre) / objective.units for end in (corners.lower, corners.upper)
        )
        for rival, sign in enumerate(block.mixes[:, 0]):
            ends = (low, high) if sign > 0 else (-high, -low)
            partners = start + (len(block.mixes) - 1 - rival) * rows + np.arange(rows)
            parts.append(
                (*ends, np.full(rows, sign), block.shares, block.constants[:, rival], partners)
            )
        start += block.constants.size
    return kernel.Items(*map(np.concatenate, zip(*parts, strict=True)))


def _dual_cut(objective: Objective, adversaries: Sequence[Corners], slopes: Floats) -> Minorant:
    """Return the cut of these slopes, with the allowed points that make it flattest.

    It is summed afresh from the corners, so that the bound does not rest on the compiled loop.
    """
    sides, start = [], 0
    for block, adversary in zip(objective.blocks, adversaries, strict=True):
        stop = start + block.constants.size
        own, start = slopes[start:stop].reshape(len(block.mixes), -1).T, stop
        weights, rising = (block.shares[:, None] * own).T, block.mixes > 0
        low, high = weights @ adversary.corners.lower, weights @ adversary.corners.upper
        sides.append(
            [objective.cut(block, own, np.where(way, low, high)) for way in (rising, ~rising)]
        )
    most, least = (sum(cut.slope for cut in side) for side in zip(*sides, strict=True))
    # Each feature's slope can be anything between those of the two corners.
    return Minorant(sum(cuts[0].height for cuts in sides), np.minimum(np.maximum(least, 0.0), most))
