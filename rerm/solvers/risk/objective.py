"""The robust risk with its penalty, and the linear functions that lie below it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Sparse
from rerm.numerics.norms import norm
from rerm.oracles.interface import BatchOracle
from rerm.oracles.query import Workspace
from rerm.runtime.clock import Clock
from rerm.solvers.risk.adversaries import Adversary, OracleAdversary, WorstCase
from rerm.solvers.risk.losses import Loss


@final
@dataclass(frozen=True)
class MarginBlock:
    """Rows whose margins are the same linear contrasts of the model's outputs, plus constants.

    A row's margin against rival k is the least of ⟨contrasts[k], W z + b⟩ + constants[k] over U(x).
    """

    position: int  # of the class
    oracle: BatchOracle
    rows: Indices  # among all the training rows
    shares: Floats  # (rows,), adding up to 1 over all blocks
    contrasts: Floats | Sparse  # (rivals, outputs); dense for one output
    constants: Floats  # (rows, rivals)

    @property
    def rivals(self) -> int:
        return int(self.contrasts.shape[0])


class Minorant(NamedTuple):
    """A cut, averaged over rows:  risk(θ) >= height + ⟨slope, θ⟩  for every θ."""

    height: float
    slope: Floats


class Evaluation(NamedTuple):
    """θ with its objective, by the adversary's lower bounds on the margins, and a cut there.

    `oracle_gap` is how much lower the objective would be by the adversary's upper bounds.
    """

    theta: Floats
    objective: float
    cut: Minorant
    oracle_gap: float


Evaluator: TypeAlias = Callable[[Floats], Evaluation]
PartialRisk: TypeAlias = tuple[float, Minorant]  # some rows' part of the mean loss, and of its cut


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
    statistics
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
    statistics: Floats

    def origin(self) -> Floats:
        return np.zeros((self.outputs, len(self.units) + 1))

    def in_raw_units(self, theta: Floats) -> tuple[Floats, Floats]:
        coef = theta[:, :-1] / self.units
        return coef, theta[:, -1] - coef @ self.centre

    def project(self, theta: Floats) -> Floats:
        """Return the nearest θ within `max_norm`, with room to spare for rounding."""
        length, limit = float(norm(theta[:, :-1].ravel())), self.max_norm * (1 - 1e-12)
        if length <= limit:
            return theta
        return np.column_stack([theta[:, :-1] * (limit / length), theta[:, -1]])

    def evaluator(
        self, blocks: Sequence[MarginBlock], adversaries: Sequence[Adversary]
    ) -> Evaluator:
        pairs = list(zip(blocks, adversaries, strict=True))
        return lambda theta: self.evaluation(theta, (self.risk(theta, *pair) for pair in pairs))

    def value(self, theta: Floats, blocks: Sequence[MarginBlock]) -> float:
        """Return the objective by the oracles' own lower bounds, without the work of a cut."""
        adversaries = (OracleAdversary(block.oracle, Clock(), Workspace()) for block in blocks)
        pairs = zip(blocks, adversaries, strict=True)
        return self._penalised(theta, sum(self._attack(theta, *pair)[0] for pair in pairs))

    def risk(self, theta: Floats, block: MarginBlock, adversary: Adversary) -> PartialRisk:
        value, worst, offsets = self._attack(theta, block, adversary)
        with np.errstate(all="ignore"):
            slopes = self.loss.slopes(worst.upper + offsets)
        slopes[~np.isfinite(slopes)] = 0.0
        return value, self.cut(block, slopes, worst.sums(block.shares[:, None] * slopes))

    def _attack(
        self, theta: Floats, block: MarginBlock, adversary: Adversary
    ) -> tuple[float, WorstCase, Floats]:
        """Return a block's part of the risk, its minima, and what makes those into margins."""
        coef, intercept = self.in_raw_units(theta)
        offsets = block.contrasts @ intercept + block.constants
        thresholds = (self.loss.kink or 0.0) - offsets.min(axis=0)
        worst = adversary.minimize(block.contrasts @ coef, thresholds, self.loss.kink is not None)
        with np.errstate(all="ignore"):
            return float(block.shares @ self.loss.value(worst.lower + offsets)), worst, offsets

    def evaluation(self, theta: Floats, parts: Iterable[PartialRisk]) -> Evaluation:
        """Add up the blocks' parts one at a time, since each is as large as θ."""
        risk, height, slope = 0.0, 0.0, np.zeros_like(theta)
        for part, cut in parts:
            risk, height, slope = risk + part, height + cut.height, slope + cut.slope
        oracle_gap = risk - height - float((slope * theta).sum())
        return Evaluation(theta, self._penalised(theta, risk), Minorant(height, slope), oracle_gap)

    def _penalised(self, theta: Floats, risk: float) -> float:
        value = risk + self.alpha / 2 * float(norm(theta[:, :-1].ravel())) ** 2
        return np.inf if np.isnan(value) else value

    def cut(self, block: MarginBlock, slopes: Floats, sums: Floats) -> Minorant:
        """Return a block's minorant, from any slopes and the sums of allowed points under them."""
        weights = block.shares[:, None] * slopes
        totals = weights.sum(axis=0)[:, None]
        height = block.shares @ self.loss.dual_value(slopes) - (weights * block.constants).sum()
        moved = (sums - totals * self.centre) / self.units
        slope = -(block.contrasts.T @ np.hstack([moved, totals * self.fit_intercept]))
        return Minorant(float(height), slope)

    def intercept_limit(self, value: float) -> float:
        """Bound |b| at some minimiser, given that the minimum is at most `value`.

        There ‖W‖ <= √(2 value / alpha). By Jensen's inequality, the mean margin of a block with
        share s is at least −max(value / s, √(value / s)). With each contrast comes its opposite,
        so that bounds b from both sides; for several outputs, their differences.
        """
        shares, distances, constants = self.statistics
        length = min(self.max_norm, math.sqrt(2 * value / self.alpha) if self.alpha else math.inf)
        shortfalls = np.maximum(value / shares, np.sqrt(value / shares))
        # A contrast has length 1 or √2.
        return float((shortfalls + 1.5 * length * distances + constants).max())
