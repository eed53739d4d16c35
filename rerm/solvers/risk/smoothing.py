"""Smooth stand-ins for the minima in the risk, by the method of multipliers.

A minimum is a minimum over mixtures, min v = min over p in the simplex of ⟨p, v⟩. Holding p near a
centre p̄ makes it differentiable in v, with gradient p:

    min over p in the simplex of  ⟨p, v⟩ + temperature/2 ‖p − p̄‖².

Any p mixes allowed points or valid slopes, so the smoothed risk's gradient is still the slope of a
true minorant. Moving p̄ to p between solves converges to the true optimum at a fixed temperature.
"""

from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.norms import norm
from rerm.runtime.compiler import compiled
from rerm.solvers.risk.losses import Hinge, Loss

COLD = 1e-300  # the temperature at which nothing is smoothed


@final
class SmoothedMinima:
    """The smoothed minimum of each run of values. Run i is from `starts[i]` to `starts[i + 1]`."""

    def __init__(self, starts: Indices, centre: Floats, temperature: float) -> None:
        self.starts, self.centre, self.temperature = starts, centre, temperature
        self.mixture = centre.copy()  # the p of the latest call

    def __call__(self, values: Floats) -> Floats:
        return smoothed_minima(values, self.centre, self.starts, self.temperature, self.mixture)

    def recentre(self, temperature: float) -> None:
        self.centre, self.temperature = self.mixture.copy(), temperature


@final
class SmoothedLoss(Loss):
    """A hinge or a square, of the smoothed least margin. For the hinge, 1 is one more margin."""

    def __init__(self, loss: Loss, shape: tuple[int, ...]) -> None:
        self._loss, self._rivals, self._is_hinge = loss, shape[1], isinstance(loss, Hinge)
        self._margins = np.ones((shape[0], self._rivals + self._is_hinge))
        size, width = self._margins.size, self._margins.shape[1]
        self._least = SmoothedMinima(np.arange(0, size + 1, width), np.full(size, 1 / width), 1.0)
        self._slope: Floats | float = 1.0

    def value(self, margins: Floats) -> Floats:
        self._margins[:, : self._rivals] = margins
        least = self._least(self._margins.ravel())
        if self._is_hinge:
            return 1 - least
        self._slope = self._loss.slopes(least[:, None])
        return self._loss.value(least[:, None])

    def slopes(self, margins: Floats) -> Floats:
        """Return the slopes where `value` was last taken."""
        return self._slope * self._least.mixture.reshape(len(margins), -1)[:, : self._rivals]

    def dual_value(self, slopes: Floats) -> Floats:
        return self._loss.dual_value(slopes)

    def derivatives(self, margins: Floats) -> tuple[Floats, Floats]:
        return self._loss.derivatives(margins)

    def recentre(self, temperature: float) -> None:
        self._least.recentre(temperature)


@final
class SmoothedMagnitude:
    """A norm is the greatest ⟨t, c⟩ over a unit ball. This is that, less widths/2 ‖t − t̄‖².

    It stands for the size of each entry of c, or if `of_rows` for the length of each row. The
    `widths` are those at temperature 1.
    """

    def __init__(self, widths: Floats | float, *, of_rows: bool) -> None:
        self._widths, self._of_rows, self._temperature = widths, of_rows, 1.0
        self._centre = self._slopes = np.zeros(())

    def __call__(self, c: Floats) -> tuple[Floats, Floats]:
        widths = self._widths * self._temperature
        t = self._centre + c / widths
        self._slopes = t = t / np.maximum(norm(t)[:, None] if self._of_rows else np.abs(t), 1.0)
        terms = t * c - widths / 2 * (t - self._centre) ** 2
        return terms.sum(axis=1, keepdims=True) if self._of_rows else terms, t

    def recentre(self, temperature: float) -> None:
        self._centre, self._temperature = self._slopes, temperature


@compiled
def smoothed_minima(
    values: Floats, centre: Floats, starts: Indices, temperature: float, mixture: Floats
) -> Floats:
    """Project centre − values / temperature on each run's simplex, by Michelot's method."""
    minima = np.empty(len(starts) - 1)
    for run in range(len(minima)):
        first, stop, least = starts[run], starts[run + 1], np.inf
        for at in range(first, stop):
            least = min(least, values[at])
        for at in range(first, stop):
            mixture[at] = centre[at] - (values[at] - least) / temperature
        level, count = -1.5, 0  # below the threshold, which is at least −1
        for _ in range(stop - first):
            total, before, count = 0.0, count, 0
            for at in range(first, stop):
                if mixture[at] > level:
                    total, count = total + mixture[at], count + 1
            if count == before:
                break
            level = (total - 1) / count
        excess = 0.0
        for at in range(first, stop):
            mixture[at] = share = max(mixture[at] - level, 0.0)
            excess += temperature / 2 * (share - centre[at]) ** 2
            if share > 0:
                excess += share * (values[at] - least)
        minima[run] = least + excess
    return minima
