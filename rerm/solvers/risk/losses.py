"""Convex losses of a row's worst-case margins, one margin for each rival."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import final

import numpy as np
from scipy import special

from rerm.numerics.arrays import Floats


class Loss(ABC):
    """A loss that falls as margins rise. Arrays have shape (rows, rivals).

    The slopes β are minus a subgradient. For any such β, the Fenchel–Young inequality says that
    loss(m) >= dual_value(β) − ⟨β, m⟩ for all m. Every proof of a gap is a sum of these.
    """

    kink: float | None = None  # the loss is 0 once every margin is above this
    greatest_slope = 1.0  # of the sum of a row's slopes

    def slope_bound(self, mean: float) -> float:
        """Bound the mean slope, where the mean loss is `mean`."""
        return 1.0

    @abstractmethod
    def value(self, margins: Floats) -> Floats: ...

    @abstractmethod
    def slopes(self, margins: Floats) -> Floats: ...

    @abstractmethod
    def dual_value(self, slopes: Floats) -> Floats: ...

    @abstractmethod
    def derivatives(self, margins: Floats) -> tuple[Floats, Floats]:
        """Return the slope and the second derivative at single margins, below any kink."""


@final
class Hinge(Loss):
    """max(0, 1 − the least margin)."""

    kink = 1.0

    def value(self, margins: Floats) -> Floats:
        return np.asarray(np.maximum(1 - margins.min(axis=1), 0.0))

    def slopes(self, margins: Floats) -> Floats:
        return _on_least(margins, 1.0 * (self.value(margins) > 0))

    def dual_value(self, slopes: Floats) -> Floats:
        return np.asarray(slopes.sum(axis=1))

    def derivatives(self, margins: Floats) -> tuple[Floats, Floats]:
        return np.ones_like(margins), np.zeros_like(margins)


@final
@dataclass(frozen=True)
class Squared(Loss):
    """The squared hinge for `kink` 1.

    For 0 it is the squared error at the worse end of a prediction's range, the two margins being
    lowest − target and target − highest.
    """

    kink: float
    greatest_slope = math.inf

    def value(self, margins: Floats) -> Floats:
        return self._shortfall(margins) ** 2

    def slopes(self, margins: Floats) -> Floats:
        return _on_least(margins, 2 * self._shortfall(margins))

    def dual_value(self, slopes: Floats) -> Floats:
        total = slopes.sum(axis=1)
        return np.asarray(total * (self.kink - total / 4))

    def derivatives(self, margins: Floats) -> tuple[Floats, Floats]:
        return 2 * (self.kink - margins), np.full_like(margins, 2.0)

    def slope_bound(self, mean: float) -> float:
        return 2 * math.sqrt(mean) or 1.0

    def _shortfall(self, margins: Floats) -> Floats:
        return np.asarray(np.maximum(self.kink - margins.min(axis=1), 0.0))


@final
class Logistic(Loss):
    """log(1 + Σ exp(−m_k))."""

    def value(self, margins: Floats) -> Floats:
        return np.asarray(np.logaddexp.reduce(-margins, axis=1, initial=0.0))

    def slopes(self, margins: Floats) -> Floats:
        return np.exp(-margins - self.value(margins)[:, None])

    def dual_value(self, slopes: Floats) -> Floats:
        rest = np.maximum(1 - slopes.sum(axis=1), 0.0)
        return np.asarray(special.entr(slopes).sum(axis=1) + special.entr(rest))

    def derivatives(self, margins: Floats) -> tuple[Floats, Floats]:
        slopes = special.expit(-margins)
        return slopes, slopes * (1 - slopes)


def _on_least(margins: Floats, slopes: Floats) -> Floats:
    if margins.shape[1] == 1:
        return slopes[:, None]
    is_least = np.arange(margins.shape[1]) == margins.argmin(axis=1)[:, None]
    return np.where(is_least, slopes[:, None], 0.0)


LOSSES: dict[str, Loss] = {"hinge": Hinge(), "squared_hinge": Squared(1.0), "logistic": Logistic()}
SQUARED_ERROR = Squared(0.0)
