"""Finding the radius at which the worst-case margin over one rival crosses zero.

The search only proposes radii. Every bound that comes of it is a verdict of the certifier, so a
poor proposal costs time or tightness, and never soundness.
"""

from typing import final

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.distances import Bracket
from rerm.certify.neighbourhoods import Neighbourhoods
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices
from rerm.proofs.pairwise_margin import PairwiseMargin
from rerm.runtime.clock import Clock

_MOST_ROUNDS = 80
_FARTHEST = 1e300
# For a closed form, and for a solver: the share of the margin that its bounds may be off by, and
# the share of the radius to which a jump in the margin is located.
_EXACT, _SOLVED = (0.0, 1e-13), (1e-7, 1e-5)


@final
class Crossing:
    """The search for some rows of one class.

    Over a convex set the margin is convex in the radius, so secants through radii below the
    crossing stay below it, and converge fast. Bisection takes over where they fail.
    """

    def __init__(
        self, near: Neighbourhoods, pair: Scores, bracket: Bracket, rows: Indices, clock: Clock
    ) -> None:
        self._near, self._pair, self._bracket = near, pair, bracket
        self._rows, self._clock, self._table = rows, clock, bracket.table.take(rows)
        pairwise, metric = PairwiseMargin(pair, 1, 0), bracket.metric
        X = np.pad(self._table.dense(slice(None)), ((0, 0), (0, 1)))
        jitter, self._resolution = _EXACT if near.route.is_exact else _SOLVED
        # The last radius that is known to be below the crossing, with the margin and slope there.
        self._left, self._margin = np.zeros(len(rows)), pairwise.upper_at(X)
        self._slope = np.full(len(rows), metric.steepness(pairwise.c[:-1]))
        # A first guess at the margin that a verdict needs. The move is taken to add as much as x.
        rounding = 2 * (np.abs(X) @ pairwise.direction_error + pairwise.threshold_error)
        self._noise = rounding + jitter * np.abs(self._margin)
        self._proven = np.zeros(len(rows))

    def skip_if_farther(self) -> None:
        """Settle with one look the rows for which a nearer rival has been found."""
        known = self._bracket.upper[self._rows]
        if len(at := np.flatnonzero(known < _FARTHEST)):
            self._look(at, known[at])
            self._left = self._proven.copy()

    def run(self) -> None:
        self._approach(1)
        self._approach(-1)
        self._bracket.limit(self._rows, self._proven)

    def _approach(self, side: int) -> None:
        """Aim for a margin that is just clear of the noise: above it for side 1, else below."""
        right = self._bracket.upper[self._rows]
        at = np.flatnonzero((side < 0) | (self._margin > 3 * self._noise))
        for round_ in range(_MOST_ROUNDS):
            right = np.minimum(right, self._bracket.upper[self._rows])
            at = at[self._left[at] < np.minimum(right[at] * (1 - self._resolution), _FARTHEST)]
            if not len(at) or self._clock.is_spent():
                return
            radii = self._propose(at, right[at], side, hugging=round_ % 2 == 1)
            found = self._look(at, radii)
            margin, below = (
                (found.lower, found.robust) if side > 0 else (found.upper, ~found.attacked)
            )
            self._advance(at[below], radii[below], margin[below])
            right[at[~below]] = radii[~below]
            is_decided = found.robust if side > 0 else found.attacked
            # A margin of the right sign that earned no verdict shows the noise to be larger.
            short = ~is_decided & (side * margin > 0) & np.isfinite(margin)
            self._noise[at[short]] = np.maximum(self._noise[at[short]], np.abs(margin[short]))
            at = at[~(is_decided & (np.abs(margin) <= 3 * self._noise[at]))]

    def _propose(self, at: Indices, right: Floats, side: int, *, hugging: bool) -> Floats:
        left, margin, slope = self._left[at], self._margin[at], self._slope[at]
        secant = left + (margin - 2 * side * self._noise[at]) / slope
        # With whole numbers the margin jumps, most likely at the nearest attack so far.
        hugging_rows = hugging & (right == self._bracket.upper[self._rows[at]])
        inside = np.where(hugging_rows, right * (1 - self._resolution / 2), (left + right) / 2)
        fallback = np.where(np.isfinite(right), inside, np.where(left > 0, 4 * left, 1.0))
        return np.minimum(np.where((left < secant) & (secant < right), secant, fallback), _FARTHEST)

    def _look(self, at: Indices, radii: Floats) -> Certificate:
        found = self._near.judge(self._pair, self._table.take(at), radii, self._clock)
        self._bracket.absorb(self._rows[at], found)
        self._proven[at] = np.maximum(self._proven[at], np.where(found.robust, radii, 0.0))
        return found

    def _advance(self, at: Indices, radii: Floats, margin: Floats) -> None:
        fall = self._margin[at] - margin
        # A fall that is lost in the noise says nothing of the slope, except over a long way.
        is_short = radii - self._left[at] < 1e-6 * radii
        stays = is_short & (np.abs(fall) < self._noise[at] / 4)
        slope = np.maximum(fall, 0.0) / (radii - self._left[at])
        self._slope[at] = np.where(stays, self._slope[at] / 4, slope)
        self._left[at], self._margin[at] = radii, margin
