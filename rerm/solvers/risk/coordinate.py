"""Dual coordinate ascent, for boxes and one output.

Over a box a margin is linear in (w⁺, w⁻), so the problem is an ordinary SVM on twice the features.
Each row's slope β is improved in turn. The intercept follows by the method of multipliers.
"""

from collections.abc import Iterator, Sequence
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.oracles.corners import Corners
from rerm.runtime.clock import Clock
from rerm.solvers.risk import kernel, sparse_kernel
from rerm.solvers.risk.adversaries import CornerAdversary
from rerm.solvers.risk.bundle import Bundle
from rerm.solvers.risk.losses import Hinge, Logistic
from rerm.solvers.risk.objective import Block, Minorant, Objective

_SWEEPS = 8  # over the rows whose slopes are moving, after each sweep over all rows
_PATIENCE = 40  # rounds, before a gap that is not closing hands over to another method


def coordinate_ascent(
    objective: Objective,
    bundle: Bundle,
    blocks: Sequence[Block],
    corners: Corners,
    random: np.random.Generator,
    clock: Clock,
) -> Iterator[None]:
    """Yield until progress stalls, as it does on features of very different sizes."""
    adversaries = [CornerAdversary(corners, block.rows) for block in blocks]
    assess, ascent = objective.against(blocks, adversaries), _Ascent(objective, blocks, corners)
    gaps: list[float] = []
    while len(gaps) < _PATIENCE or gaps[-1] < gaps[len(gaps) // 2] / 2:
        order = np.arange(len(ascent.slopes))
        for _ in range(1 + _SWEEPS):
            order = ascent.sweep(random.permutation(order), clock)
        bundle.offer(assess(ascent.theta()))
        bundle.add(_dual_cut(objective, blocks, adversaries, ascent.slopes))
        bundle.minimise(bundle.best.theta)
        gaps.append(bundle.gap)
        yield


@final
class _Ascent:
    """The slope of every margin, and the model that they add up to."""

    def __init__(self, objective: Objective, blocks: Sequence[Block], corners: Corners) -> None:
        self._corners, (self._rows, self._items) = corners, _items(blocks)
        self._frame = kernel.Frame(corners.base - objective.centre, 1 / objective.units)
        self.slopes = np.zeros(len(self._rows))
        self._state = kernel.State(self.slopes, np.zeros(2))
        self._kernel = sparse_kernel if corners.is_sparse else kernel
        self._sums = self._kernel.start(self._frame)
        loss = objective.loss
        kind = {Hinge: kernel.HINGE, Logistic: kernel.LOGISTIC}.get(type(loss), kernel.SQUARED)
        # The intercept acts as one more feature, of a tenth of a row's length.
        bias = max(self._squared_length() / 100, 1e-300) * objective.fit_intercept
        self._settings = kernel.Settings(kind, loss.kink or 0.0, objective.alpha, bias)

    def sweep(self, order: Indices, clock: Clock) -> Indices:
        """Improve the slopes of these items in turn, and return those that moved."""
        moved, intercept = np.zeros(len(order), dtype=bool), self._state.intercept
        for at, ends, places in self._corners.gather(self._rows[order]):
            job = kernel.Job(order[at], places, self._items, self._settings, self._state)
            moved[at] = self._kernel.sweep(ends, self._frame, self._sums, job)
            if clock.is_spent():
                break
        intercept[0] += self._settings.bias * intercept[1]
        return order[moved]

    def theta(self) -> Floats:
        intercept = self._state.intercept @ (1, self._settings.bias)
        return np.append(self._kernel.weights(self._sums), intercept)[None]

    def _squared_length(self) -> float:
        """Return that of a typical row, going by one block of them from all over the table."""
        table = self._corners.table
        rows = np.arange(0, len(table), -(-len(table) // table.storage.block_rows))
        _, ends, places = next(self._corners.gather(rows))
        return float(self._kernel.squared_lengths(ends, places, self._frame).mean())


def _items(blocks: Sequence[Block]) -> tuple[Indices, kernel.Items]:
    """Lay out every row's margins one after another, with the row that each belongs to."""
    parts, start = [], 0
    for block in blocks:
        count = len(block.rows)
        for rival, sign in enumerate(block.mixes[:, 0]):
            partners = start + (block.rivals - 1 - rival) * count + np.arange(count)
            constants = block.constants[:, rival]
            parts.append((block.rows, np.full(count, sign), block.shares, constants, partners))
        start += block.constants.size
    rows, *columns = map(np.concatenate, zip(*parts, strict=True))
    return rows, kernel.Items(*columns)


def _dual_cut(
    objective: Objective,
    blocks: Sequence[Block],
    adversaries: Sequence[CornerAdversary],
    slopes: Floats,
) -> Minorant:
    """Return the cut of these slopes, with the allowed points that make it flattest.

    It is summed afresh from the corners, so that the bound does not rest on the compiled loop.
    """
    sides, start = [], 0
    for block, adversary in zip(blocks, adversaries, strict=True):
        stop = start + block.constants.size
        own, start = slopes[start:stop].reshape(block.rivals, -1).T, stop
        (low, high), rising = adversary.sums(block.shares[:, None] * own), block.mixes > 0
        sides.append(
            [objective.cut(block, own, np.where(way, low, high)) for way in (rising, ~rising)]
        )
    most, least = (sum(cut.slope for cut in side) for side in zip(*sides, strict=True))
    # Each feature's slope can be anything between those of the two corners.
    return Minorant(sum(cuts[0].height for cuts in sides), np.minimum(np.maximum(least, 0.0), most))
