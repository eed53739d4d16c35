"""The two convex losses whose minimisers are robust to random label noise.

Both are functions of t = y · score / margin, with the slope −1/2 + (1/2 − leak) · h(t), where h
rises from −1 to 1. Beyond the margin the slope is still −`leak`, which cancels, on average, the
gradient of the flipped rows there.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, final

import numpy as np

from rerm.numerics.arrays import Floats


@dataclass(frozen=True)
class Surrogate(ABC):
    """A loss tuned to a noise rate η and an excess error ε.

    `undefended` is c = 1 − radius / margin, of the paper's Remark 4.6. `relative_margin` is its γ,
    the margin over the largest score.
    """

    noise_rate: float
    epsilon: float
    undefended: float
    relative_margin: float

    is_smooth: ClassVar[bool]  # whether h is t clipped to [−1, 1], rather than a jump at t = 1

    @property
    @abstractmethod
    def leak(self) -> float:
        """Minus the slope beyond the margin."""

    @property
    @abstractmethod
    def loss_per_error(self) -> float:
        """The least that the expected loss rises per unit of robust error."""

    @property
    @abstractmethod
    def sufficient_gap(self) -> float:
        """An expected loss this close to the least implies a robust error of at most η + ε."""

    @property
    @abstractmethod
    def negligible_change(self) -> float:
        """A change in the mean loss that is not worth more passes."""

    @abstractmethod
    def values(self, t: Floats) -> Floats:
        """Return the loss of each row."""


@final
class Leaky(Surrogate):
    """A hinge that keeps a slope beyond its kink (Theorem 4.5 and Remark 4.6)."""

    is_smooth = False

    @property
    def leak(self) -> float:
        lift = self.undefended * self.epsilon * self.relative_margin
        return (self.noise_rate + lift) / (1 + 2 * lift)

    @property
    def loss_per_error(self) -> float:
        return self.undefended * (1 - 2 * self.leak)

    @property
    def sufficient_gap(self) -> float:
        # This is leak − η, without the cancellation.
        return self.epsilon * self.relative_margin * self.loss_per_error

    @property
    def negligible_change(self) -> float:
        # At the rate 1/√steps, 2.4 times the gain from doubling the steps is still to come.
        return self.epsilon * self.loss_per_error / 4

    def values(self, t: Floats) -> Floats:
        return np.where(t > 1, self.leak, 1 - self.leak) * (1 - t)


@final
class GeneralizedLinear(Surrogate):
    """The matching loss of a link that ramps from η to 1 − η (Theorem 5.1), over the margin."""

    is_smooth = True

    @property
    def leak(self) -> float:
        return self.noise_rate

    @property
    def loss_per_error(self) -> float:
        return self.undefended**2 * (1 - 2 * self.noise_rate) / 4

    @property
    def sufficient_gap(self) -> float:
        return self.epsilon * self.loss_per_error

    @property
    def negligible_change(self) -> float:
        # This gap is very cautious already, and going further only fits the flipped labels.
        return self.sufficient_gap

    def values(self, t: Floats) -> Floats:
        ramp = np.clip(t, -1, 1)
        return np.asarray((0.5 - self.leak) * ramp * (t - ramp / 2) - t / 2)


SURROGATES: dict[str, type[Surrogate]] = {"leaky": Leaky, "glm": GeneralizedLinear}
