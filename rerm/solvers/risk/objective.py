"""The robust risk with its penalty, and the linear functions that lie below it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Sparse
from rerm.oracles.interface import BatchOracle, Route
from rerm.oracles.query import Workspace
from rerm.runtime.clock import Clock
from rerm.solvers.risk.adversaries import Adversary, OracleAdversary, WorstCase
from rerm.solvers.risk.feasible_set import FeasibleSet
from rerm.solvers.risk.losses import Loss
from rerm.solvers.risk.regulariser import Regulariser


@final
@dataclass(frozen=True)
class MarginBlock:
    """Rows whose margins are the same linear contrasts of the model's outputs, plus constants.

    A row's margin against rival k is the least of ⟨contrasts[k], W z + b⟩ + constants[k] over U(x).
    """

    position: int  # of the class
    route: Route
    oracle: BatchOracle
    rows: Indices  # among all the training rows
    shares: Floats  # (rows,), adding up to 1 over all blocks
    contrasts: Floats | Sparse  # (rivals, outputs); dense for one output
    constants: Floats  # (rows, rivals)

    @property
    def rivals(self) -> int:
        return int(self.contrasts.shape[0])

    @property
    def span(self) -> slice:
        """The block's rows, which are consecutive unless they lie with a cluster."""
        return slice(int(self.rows[0]), int(self.rows[-1]) + 1)


class Minorant(NamedTuple):
    """A linear function below the risk:  risk(θ) >= height + ⟨slope, θ⟩  for every θ."""

    height: float
    slope: Floats


class Evaluation(NamedTuple):
    """θ with its objective, by the adversary's lower bounds on the margins, and a minorant there.

    `oracle_gap` is how much lower the objective would be by the adversary's upper bounds.
    """

    theta: Floats
    objective: float
    minorant: Minorant
    oracle_gap: float


Evaluator: TypeAlias = Callable[[Floats], Evaluation]
PartialRisk: TypeAlias = tuple[float, Minorant]  # some rows' part of the risk, and of a minorant


@final
@dataclass(frozen=True)
class Objective:
    """The mean loss + the regulariser, as a function of θ = [W | b].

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
    regulariser: Regulariser
    feasible: FeasibleSet
    fit_intercept: bool
    centre: Floats
    units: Floats
    rows: int
    outputs: int
    spread: float
    statistics: Floats

    def in_raw_units(self, theta: Floats) -> tuple[Floats, Floats]:
        coef = theta[:, :-1] / self.units
        return self.feasible.clipped(coef, self.fit_intercept * theta[:, -1] - coef @ self.centre)

    def evaluator(
        self,
        blocks: Sequence[MarginBlock],
        adversaries: Sequence[Adversary],
        losses: Sequence[Loss] | None = None,
    ) -> Evaluator:
        """Return θ -> its `Evaluation`. Each block may have a smoothed loss of its own."""
        each = list(zip(blocks, adversaries, losses or [self.loss] * len(blocks), strict=True))

        def evaluate(theta: Floats) -> Evaluation:
            model = self.in_raw_units(theta)
            return self.evaluation(theta, (self.risk(model, *own) for own in each))

        return evaluate

    def value(self, theta: Floats, blocks: Sequence[MarginBlock]) -> float:
        """Return the objective by the oracles' own lower bounds, and no minorant."""
        model, risk = self.in_raw_units(theta), 0.0
        for block in blocks:
            adversary = OracleAdversary(block.oracle, Clock(), Workspace())
            risk += _attack(model, block, adversary, self.loss)[0]
        return self._penalised(theta, risk)

    def risk(
        self, model: tuple[Floats, Floats], block: MarginBlock, adversary: Adversary, loss: Loss
    ) -> PartialRisk:
        """Evaluate one block, for a model `in_raw_units`."""
        value, worst, offsets = _attack(model, block, adversary, loss)
        with np.errstate(all="ignore"):
            slopes = loss.slopes(worst.upper + offsets)
        slopes[~np.isfinite(slopes)] = 0.0
        return value, self.minorant(block, slopes, worst.sums(block.shares[:, None] * slopes))

    def evaluation(self, theta: Floats, parts: Iterable[PartialRisk]) -> Evaluation:
        """Add up the blocks' parts one at a time, since each is as large as θ."""
        risk, height, slope = 0.0, 0.0, np.zeros_like(theta)
        for part, own in parts:
            risk, height, slope = risk + part, height + own.height, slope + own.slope
        oracle_gap = risk - height - float((slope * theta).sum())
        return Evaluation(theta, self._penalised(theta, risk), Minorant(height, slope), oracle_gap)

    def _penalised(self, theta: Floats, risk: float) -> float:
        value = risk + self.regulariser.value(theta)
        return np.inf if np.isnan(value) else value

    def minorant(self, block: MarginBlock, slopes: Floats, sums: Floats) -> Minorant:
        """Return a block's minorant, from any slopes and the sums of allowed points under them."""
        weights = block.shares[:, None] * slopes
        height = block.shares @ self.loss.dual_value(slopes) - np.vdot(weights, block.constants)
        totals, moved = weights.sum(axis=0), np.empty((block.rivals, len(self.units) + 1))
        np.subtract(totals[:, None] * self.centre, sums, out=moved[:, :-1])
        moved[:, :-1] /= self.units
        moved[:, -1] = totals * -self.fit_intercept
        return Minorant(float(height), block.contrasts.T.dot(moved))

    def intercept_limit(self, value: float) -> float:
        """Bound |b| at some minimiser, given that the minimum is at most `value`.

        There the regulariser bounds ‖W‖. By Jensen's inequality, the mean margin of a block with
        share s is at least −max(value / s, √(value / s)). With each contrast comes its opposite,
        so that bounds b from both sides; for several outputs, their differences.
        """
        shares, distances, constants = self.statistics
        length = self.regulariser.radius(value)
        shortfalls = np.maximum(value / shares, np.sqrt(value / shares))
        # A contrast has length 1 or √2.
        return float((shortfalls + 1.5 * length * distances + constants).max())


def _attack(
    model: tuple[Floats, Floats], block: MarginBlock, adversary: Adversary, loss: Loss
) -> tuple[float, WorstCase, Floats]:
    """Return a block's part of the risk, its minima, and what makes those into margins."""
    coef, intercept = model
    offsets = block.contrasts @ intercept + block.constants
    thresholds = (loss.kink or 0.0) - offsets.min(axis=0)
    worst = adversary.minimize(block.contrasts @ coef, thresholds, loss.kink is not None)
    with np.errstate(all="ignore"):
        return float(block.shares @ loss.value(worst.lower + offsets)), worst, offsets
