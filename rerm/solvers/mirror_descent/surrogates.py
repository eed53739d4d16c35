"""The losses whose minimisers are robust to label noise. `loss_kernel` evaluates them.

For two classes, each is a function of t = y · score / margin. The two for uniform noise are convex,
with the slope −1/2 + (1/2 − leak) · h(t), where h rises from −1 to 1. Beyond the margin the slope
is still −`leak`, which cancels, on average, the gradient of the flipped rows there.

For K classes, t holds the K scores over the margin. With β = 1 − leak · K / (K − 1), those two are

    β Φ(t) + (1 − β) mean(t) − t[y]

for a convex Φ whose gradient is the indicator of a class that leads by 1. The same gradients then
cancel, if a flipped label goes to each other class alike.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats

LEAKY, MATCHING, PERSPECTRON, SMOOTHED_ERROR = range(4)


class RowLoss(NamedTuple):
    """A loss of t = scores / `width`. It is a tuple so that compiled code can take it.

    `band` is the lead, in t, that an attack can undo. Only the smoothed error reads `rewards`,
    where rewards[y, k] is the credit for predicting k on a row labelled y.
    """

    kind: int
    width: float
    leak: float
    band: float
    rewards: Floats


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

    kind: ClassVar[int]

    @property
    @abstractmethod
    def leak(self) -> float:
        """Minus the slope beyond the margin."""

    @property
    @abstractmethod
    def negligible_change(self) -> float:
        """A change in the mean loss that is not worth more passes."""

    def at_width(self, margin: float) -> RowLoss:
        """Return the loss of scores in the units of X."""
        return RowLoss(self.kind, margin, self.leak, 1 - self.undefended, np.empty((0, 0)))


class ConvexSurrogate(Surrogate):
    """A loss for uniform noise, whose distance from its least value bounds the robust error."""

    @property
    @abstractmethod
    def loss_per_error(self) -> float:
        """The least that the expected loss rises per unit of robust error."""

    @property
    @abstractmethod
    def sufficient_gap(self) -> float:
        """An expected loss this close to the least implies a robust error of at most η + ε."""


@final
class Leaky(ConvexSurrogate):
    """A hinge that keeps a slope beyond its kink (Theorem 4.5 and Remark 4.6).

    Here h jumps at t = 1, and Φ(t) is the largest of t[y] and the other classes' t[k] + 1.
    """

    kind = LEAKY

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


@final
class GeneralizedLinear(ConvexSurrogate):
    """The matching loss of a link that ramps from η to 1 − η (Theorem 5.1), over the margin.

    Here h is t clipped to [−1, 1], and the gradient of Φ is the projection of t on the simplex.
    """

    kind = MATCHING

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


@final
class Perspectron(Surrogate):
    """The loss whose gradient is the Perspectron's step, for flips with chances of at most η.

    With r = radius / margin, its slope in the label's lead t over its strongest rival is

        −η / (1 + |t|)                    if t > r
        −(1 − η) / ((1 − 2η) (1 − r))     if |t| <= r
        −(1 − η) / (1 + |t|)              if t < −r

    The outer two are the step of Chandrasekaran, Kontonis, Stavropoulos and Tian, halved. The
    middle one is added for the attack. The loss is not convex, but for two classes its expected
    gradient g at any w of the unit ball points away from the true w*:

        ⟨g, w − w*⟩  >=  (robust error of w on noisy labels) − η

    This holds row by row. Let a row flip with the chance e <= η, and have the true lead t* >= 1.
    If w is right on it beyond r, the left side is (e − η) (|t| − t*) / (1 + |t|) >= e − η. If w is
    wrong beyond r, it is (1 − e − η) (|t| + t*) / (1 + |t|) >= 1 − e − η. In between it is at least
    the middle slope's size times (1 − 2e) (t* − r), and so at least 1 − η.
    """

    kind = PERSPECTRON

    @property
    def leak(self) -> float:
        return self.noise_rate

    @property
    def negligible_change(self) -> float:
        return self.epsilon / 4


SURROGATES: dict[str, type[ConvexSurrogate]] = {"leaky": Leaky, "glm": GeneralizedLinear}
