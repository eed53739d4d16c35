"""The robust risk with its penalty, and the linear functions that lie below it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Sparse
from rerm.numerics.norms import norm
from rerm.oracles.interface import BatchOracle
from rerm.solvers.risk.adversaries import Adversary
from rerm.solvers.risk.losses import Loss


@final
@dataclass(frozen=True)
class Block:
    """Rows whose margins are the same mixes of the model's outputs, plus constants.

    A class against a rival mixes +1 and −1. Two classes share one output, as does a regression.
    """

    position: int  # of the class
    oracle: BatchOracle
    rows: Indices  # among all the training rows
    shares: Floats  # (rows,), adding up to 1 over all blocks
    mixes: Floats | Sparse  # (rivals, outputs); dense for one output
    constants: Floats  # (rows, rivals)

    @property
    def rivals(self) -> int:
        return int(self.mixes.shape[0])


@final
@dataclass(frozen=True)
class Minorant:
    """risk(θ) >= height + ⟨slope, θ⟩ for every θ: an averaged cut."""

    height: float
    slope: Floats


@final
@dataclass(frozen=True)
class Evaluation:
    """θ with its objective, by the adversary's lower bounds on the margins, and a cut there.

    `doubt` is how much lower the objective would be by the adversary's upper bounds.
    """

    theta: Floats
    objective: float
    cut: Minorant
    doubt: float


Assess: TypeAlias = Callable[[Floats], Evaluation]
Risk: TypeAlias = tuple[float, Minorant]  # some rows' part of the mean loss, and of its cut


@final
@dataclass(frozen=True)
class Objective:
    """The mean loss + alpha/2 ‖W‖², over ‖W‖ <= max_norm, as a function of θ = [W | b].

    θ has a row for each output, and acts on (z − centre) / units, so W is what is penalised. An
    infinite unit holds a weight at 0.

    Attributes
    ----------
    spread
        The deviation of a typical feature in those units, if it was measured; else 1.
    summaries
        Each class's share, how far its mean row is from the centre, and its mean constant.
    """

    loss: Loss
    alpha: float
    max_norm: float
    fit_intercept: bool
    centre: Floats
    units: Floats
    rows: int
    outputs: int
    spread: float
    summaries: Floats

    def origin(self) -> Floats:
        return np.zeros((self.outputs, len(self.units) + 1))

    def in_raw_units(self, theta: Floats) -> tuple[Floats, Floats]:
        coef = theta[:, :-1] / self.units
        return coef, theta[:, -1] - coef @ self.centre

    def project(self, theta: Floats) -> Floats:
        """Return the nearest θ within `max_norm`, beyond any doubt from rounding."""
        length, limit = float(norm(theta[:, :-1].ravel())), self.max_norm * (1 - 1e-12)
        if length <= limit:
            return theta
        return np.column_stack([theta[:, :-1] * (limit / length), theta[:, -1]])

    def against(self, blocks: Sequence[Block], adversaries: Sequence[Adversary]) -> Assess:
        pairs = list(zip(blocks, adversaries, strict=True))
        return lambda theta: self.evaluation(theta, (self.risk(theta, *pair) for pair in pairs))

    def risk(self, theta: Floats, block: Block, adversary: Adversary) -> Risk:
        coef, intercept = self.in_raw_units(theta)
        offsets = block.mixes @ intercept + block.constants
        thresholds = (self.loss.kink or 0.0) - offsets.min(axis=0)
        play = adversary.play(block.mixes @ coef, thresholds, self.loss.kink is not None)
        with np.errstate(all="ignore"):
            value = float(block.shares @ self.loss.value(play.lower + offsets))
            slopes = self.loss.slopes(play.upper + offsets)
        slopes[~np.isfinite(slopes)] = 0.0
        return value, self.cut(block, slopes, play.sums(block.shares[:, None] * slopes))

    def evaluation(self, theta: Floats, parts: Iterable[Risk]) -> Evaluation:
        """Add up the blocks' parts one at a time, since each is as large as θ."""
        risk, height, slope = 0.0, 0.0, np.zeros_like(theta)
        for part, cut in parts:
            risk, height, slope = risk + part, height + cut.height, slope + cut.slope
        value = risk + self.alpha / 2 * float(norm(theta[:, :-1].ravel())) ** 2
        doubt = risk - height - float((slope * theta).sum())
        return Evaluation(
            theta, np.inf if np.isnan(value) else value, Minorant(height, slope), doubt
        )

    def cut(self, block: Block, slopes: Floats, sums: Floats) -> Minorant:
        """Return a block's minorant, from any slopes and the sums of allowed points under them."""
        weights = block.shares[:, None] * slopes
        totals = weights.sum(axis=0)[:, None]
        height = block.shares @ self.loss.height(slopes) - (weights * block.constants).sum()
        moved = (sums - totals * self.centre) / self.units
        return Minorant(
            float(height), -(block.mixes.T @ np.hstack([moved, totals * self.fit_intercept]))
        )

    def weight_limit(self, value: float) -> float:
        """Bound ‖W‖ wherever the objective is at most `value`."""
        return min(self.max_norm, float(np.sqrt(2 * value / self.alpha)) if self.alpha else np.inf)

    def intercept_limit(self, value: float) -> float:
        """Bound |b| at some minimiser, given that the minimum is at most `value`.

        By Jensen's inequality a block's mean margin cannot be far below 0. With each mix comes its
        opposite, so that holds b from both sides; for several outputs, their differences.
        """
        shares, distances, constants = self.summaries
        shortfalls = np.maximum(value / shares, np.sqrt(value / shares))
        # A mix has length 1 or √2.
        return float((shortfalls + 1.5 * self.weight_limit(value) * distances + constants).max())
