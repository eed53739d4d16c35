"""Dual coordinate ascent, for boxes and one output.

Over a box a margin is linear in (w⁺, w⁻), so the problem is an ordinary SVM on twice the features.
Each row's slope β is improved in turn. The intercept follows by the method of multipliers.
"""

from collections.abc import Iterator, Sequence
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.corners import CornerRows, Corners
from rerm.runtime.clock import Clock
from rerm.solvers.risk import kernel
from rerm.solvers.risk.adversaries import CornerAdversary
from rerm.solvers.risk.bundle import Bundle
from rerm.solvers.risk.kernel import DualProblem
from rerm.solvers.risk.losses import Hinge, Logistic
from rerm.solvers.risk.methods import is_closing
from rerm.solvers.risk.objective import MarginBlock, Minorant, Objective

_SWEEPS = 8  # over the rows whose slopes are moving, after each sweep over all rows
_PATIENCE = 40  # rounds, before a gap that is not closing hands over to another method


def coordinate_ascent(
    objective: Objective,
    bundle: Bundle,
    blocks: Sequence[MarginBlock],
    corners: Corners,
    random: np.random.Generator,
    clock: Clock,
) -> Iterator[None]:
    """Yield until progress stalls, as it does on features of very different sizes."""
    adversaries = [CornerAdversary(corners, block.span) for block in blocks]
    evaluate, ascent = (
        objective.evaluator(blocks, adversaries),
        _DualAscent(objective, blocks, corners),
    )
    gaps: list[float] = []
    while is_closing(gaps, _PATIENCE, 0.5):
        order = np.arange(len(ascent.slopes))
        for _ in range(1 + _SWEEPS):
            order = ascent.sweep(random.permutation(order), clock)
        bundle.offer(evaluate(ascent.theta()))
        bundle.add(_dual_minorant(objective, blocks, adversaries, ascent.slopes))
        bundle.minimise(bundle.best.theta)
        gaps.append(bundle.gap)
        yield


@final
class _DualAscent:
    """The slope of every margin, and the model that they add up to."""

    def __init__(self, objective: Objective, blocks: Sequence[MarginBlock], corners: Corners):
        base, scale = corners.base - objective.centre, 1 / objective.units
        self._corners = corners
        self._rows, signs, shares, constants, partners = _list_margins(blocks)
        self._sums = (_LazyWeights if corners.is_sparse else _EagerWeights)(base, scale)
        self.slopes, loss = np.zeros(len(self._rows)), objective.loss
        kind = {Hinge: kernel.HINGE, Logistic: kernel.LOGISTIC}.get(type(loss), kernel.SQUARED)
        # The intercept acts as one more feature, of a tenth of a row's length. That is judged by
        # one block of rows from all over the table.
        count, block_rows = len(corners.table), corners.table.storage.block_rows
        _, ends, places = next(corners.gather(np.arange(0, count, -(-count // block_rows))))
        bias = max(float(self._sums.squared_lengths(ends, places).mean()) / 100, 1e-300)
        kink, alpha = loss.kink or 0.0, objective.regulariser.ridge
        bias *= objective.fit_intercept
        self._dual = DualProblem(
            signs, shares, constants, partners, self.slopes, np.zeros(2), kind, kink, alpha, bias
        )

    def sweep(self, order: Indices, clock: Clock) -> Indices:
        """Improve the slopes of these margins in turn, and return those that moved."""
        moved, dual = np.zeros(len(order), dtype=bool), self._dual
        for at, ends, places in self._corners.gather(self._rows[order]):
            moved[at] = self._sums.sweep(dual, order[at], places, ends)
            if clock.is_spent():
                break
        dual.intercept[0] += dual.bias * dual.intercept[1]
        return order[moved]

    def theta(self) -> Floats:
        (P, N), intercept = self._sums.read(), self._dual.intercept @ (1, self._dual.bias)
        return np.append(np.maximum(P, 0.0) + np.minimum(N, 0.0), intercept)[None]


@final
class _EagerWeights:
    """The sums P and N of `kernel`, for dense rows."""

    def __init__(self, base: Floats, scale: Floats) -> None:
        self._base, self._scale, self._sums = base, scale, np.zeros(base.shape)

    def read(self) -> tuple[Floats, Floats]:
        return self._sums[0], self._sums[1]

    def squared_lengths(self, ends: CornerRows, places: Indices) -> Floats:
        low, high = ((ends[side][places] + self._base[side]) * self._scale for side in (0, 1))
        with np.errstate(over="ignore"):
            return np.asarray(np.maximum(low * low, high * high).sum(axis=1))

    def sweep(self, dual: DualProblem, order: Indices, places: Indices, ends: CornerRows) -> Mask:
        corners = ends.low, ends.high
        return kernel.eager_sweep(dual, order, places, corners, self._base, self._scale, self._sums)


@final
class _LazyWeights:
    """The same for sparse rows, as `kernel.LazySums`."""

    def __init__(self, base: Floats, scale: Floats) -> None:
        self._scale, features = scale, np.zeros((len(scale), 4))
        features[:, 2:] = (base * scale).T
        self._sums = kernel.LazySums(features, np.zeros(2), np.zeros((len(scale), 2), dtype=bool))

    def read(self) -> tuple[Floats, Floats]:
        (P, N, low, high), (plus, minus) = self._sums.features.T, self._sums.totals
        return P + plus * low - minus * high, N + plus * high - minus * low

    def squared_lengths(self, ends: CornerRows, places: Indices) -> Floats:
        stored = np.maximum(*(end.power(2) @ self._scale**2 for end in ends))[places]
        return np.asarray(stored + (self._sums.features[:, 2:] ** 2).max(axis=1).sum())

    def sweep(self, dual: DualProblem, order: Indices, places: Indices, ends: CornerRows) -> Mask:
        starts, columns, lows, highs = ends.low.indptr, ends.low.indices, ends[0].data, ends[1].data
        if (self._scale != 1).any():
            lows, highs = lows * self._scale[columns], highs * self._scale[columns]
        return kernel.lazy_sweep(dual, order, places, (starts, columns, lows, highs), self._sums)


def _list_margins(blocks: Sequence[MarginBlock]) -> list[NDArray[Any]]:
    """List all margins one after another: their rows, signs, shares, constants and partners."""
    parts, start = [], 0
    for block in blocks:
        count = len(block.rows)
        for rival, sign in enumerate(block.contrasts[:, 0]):
            partners = start + (block.rivals - 1 - rival) * count + np.arange(count)
            constants = block.constants[:, rival]
            parts.append((block.rows, np.full(count, sign), block.shares, constants, partners))
        start += block.constants.size
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _dual_minorant(
    objective: Objective,
    blocks: Sequence[MarginBlock],
    adversaries: Sequence[CornerAdversary],
    slopes: Floats,
) -> Minorant:
    """Return the minorant of these slopes, with the allowed points that make it flattest.

    It is summed afresh from the corners, so that the bound does not rest on the compiled loop.
    """
    sides, start = [], 0
    for block, adversary in zip(blocks, adversaries, strict=True):
        stop = start + block.constants.size
        own, start = slopes[start:stop].reshape(block.rivals, -1).T, stop
        (low, high), rising = adversary.sums(block.shares[:, None] * own), block.contrasts > 0
        sides.append(
            [objective.minorant(block, own, np.where(way, low, high)) for way in (rising, ~rising)]
        )
    most, least = (sum(own.slope for own in side) for side in zip(*sides, strict=True))
    # Each feature's slope can be anything between those of the two corners.
    return Minorant(sum(pair[0].height for pair in sides), np.minimum(np.maximum(least, 0.0), most))
