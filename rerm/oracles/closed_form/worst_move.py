"""The move that lowers ⟨c, z⟩ most within a box and at most one ℓp ball, for dense rows."""

from typing import NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.norms import dual_exponent
from rerm.numerics.rounding import gamma
from rerm.oracles.canonical.ball import LpBall
from rerm.oracles.canonical.box import Box
from rerm.oracles.query import Query
from rerm.proofs.box_ball import NO_MULTIPLIERS, NO_RADII, BoxBallSupport

# A feature counts as saturated only past this, so that the others always have some radius left.
_SATURATED = 1 + 1e-12


@final
class MoveEffect(NamedTuple):
    """What the worst move does to ⟨c, z⟩. Arrays have one row if that is the same for every x."""

    decrease: Floats  # at least the true maximum of −⟨c, δ⟩, up to relative rounding
    attained: Floats  # −⟨c, δ⟩ for the move that `WorstMove.points` makes
    move_error: Floats  # see `BoxBallSupport.move_error`
    multipliers: Floats  # those behind `decrease`


class _Lengths(NamedTuple):
    """How far each feature moves against c, with the bound that shows this to be the best."""

    optimal: Floats  # within the outer limits, to rounding
    safe: Floats  # the same, shrunk until it is certainly within the ball
    decrease: Floats
    multipliers: Floats


@final
class WorstMove:
    """The minimiser for one query, and its effect on the objective."""

    def __init__(self, box: Box, ball: LpBall | None, query: Query) -> None:
        error = np.zeros_like(query.c) if query.direction_error is None else query.direction_error
        self.support, self.ball, self.query = BoxBallSupport(query.c, error, ball), ball, query
        self._free_limit = np.where(~self.support.in_ball & (query.c != 0), np.inf, 0.0)
        self._is_finite_box = ball is None and box.is_finite  # then the limits are the lengths

    def effect(self, box: Box, X: Floats) -> MoveEffect:
        support, radii = self.support, radii_of(self.ball, X)
        limits = box.outer.move_limits(X, support.upward)
        _, lengths, decrease, multipliers = self._lengths(X, limits, radii)
        if box.inner is not box.outer:
            lengths = np.clip(box.inner.move_limits(X, support.upward), 0.0, lengths)
        error = support.move_error(
            limits, lambda: box.outer.move_limits(X, ~support.upward), radii[1]
        )
        return MoveEffect(decrease, lengths @ support.abs_c, error, multipliers)

    def points(self, box: Box, X: Floats, tied: Mask) -> Floats:
        """Return the worst points. The bounds of the `tied` rows straddle the threshold."""
        limits, signs = box.outer.move_limits(X, self.support.upward), -np.sign(self.query.c)
        lengths = self._lengths(X, limits, radii_of(self.ball, X))
        # Asking for a little too much lands exactly on a limit, where adding the distance may not.
        signs[~self.support.in_ball] *= 1 + gamma(4)
        Z = box.place(X, signs * lengths.safe)
        if self.ball is not None and tied.any():
            # The safety margin on the radius would turn a tie, which is an attack, into a miss.
            optimal = box.place(X, signs * lengths.optimal)
            for row in np.flatnonzero(tied & np.isfinite(optimal).all(axis=1)):
                if self.ball.holds_exactly(X[row], optimal[row]):
                    Z[row] = optimal[row]
        overflowed = ~np.isfinite(Z).all(axis=1)
        Z[overflowed] = X[overflowed]
        return Z

    def _lengths(self, X: Floats, limits: Floats, radii: tuple[Floats, Floats]) -> _Lengths:
        support, (inner, outer) = self.support, radii
        lengths = limits if self._is_finite_box else np.minimum(limits, self._free_limit)
        caps, multipliers, shrinkage = support.caps(limits), NO_MULTIPLIERS, None
        if self.ball is not None and len(support.order):
            t, multipliers = maximize(support.rates, caps, outer, self.ball.p)
            if len(lengths) < len(t):
                lengths = np.repeat(lengths, len(t), axis=0)
            lengths[:, support.order] = t / support.weights
            shrinkage = self.ball.shrinkage(t, inner)
        decrease = support.decrease(limits, caps, outer, multipliers)
        if not np.isfinite(decrease).all():
            lengths = self._made_finite(X, lengths)
        safe = lengths if shrinkage is None else lengths * shrinkage
        return _Lengths(lengths, safe, decrease, multipliers)

    def _made_finite(self, X: Floats, lengths: Floats) -> Floats:
        """Replace a row's infinite moves by one finite move that ends below the threshold."""
        infinite, abs_c = np.broadcast_to(np.isinf(lengths), X.shape), self.support.abs_c
        lengths = np.where(infinite, 0.0, lengths)
        if (threshold := self.query.threshold) is not None:
            rows = np.flatnonzero(infinite.any(axis=1))
            features = np.where(infinite[rows], abs_c, 0.0).argmax(axis=1)
            excess = X[rows] @ self.query.c - lengths[rows] @ abs_c - threshold
            scale = np.abs(X[rows]) @ abs_c + abs(threshold) + abs_c[features]
            lengths[rows, features] = (np.maximum(excess, 0.0) + scale / 16) / abs_c[features]
        return lengths


def radii_of(ball: LpBall | None, X: Floats) -> tuple[Floats, Floats]:
    """Return `LpBall.radii`, or infinite ones if there is no ball."""
    return (NO_RADII, NO_RADII) if ball is None else ball.radii(X)


def maximize(rates: Floats, caps: Floats, radii: Floats, p: float) -> tuple[Floats, Floats]:
    """Maximise ⟨rates, t⟩ over 0 <= t <= caps and ‖t‖_p <= radius, for each row.

    `rates` are positive and fall from left to right. Return t, and the multipliers with which
    `proofs.box_ball.support_bound` proves it optimal.
    """
    caps = np.broadcast_to(caps, np.broadcast_shapes(caps.shape, (len(radii), 1)))
    radii = np.broadcast_to(radii, len(caps))
    return _knapsack(rates, caps, radii) if p == 1 else _water_filling(rates, caps, radii, p)


def _knapsack(rates: Floats, caps: Floats, radii: Floats) -> tuple[Floats, Floats]:
    """Solve the fractional knapsack of an ℓ1 ball, by filling the best features first."""
    used = np.cumsum(caps, axis=1)
    left = np.empty_like(used)
    left[:, 0], left[:, 1:] = radii, radii[:, None] - used[:, :-1]
    level = np.append(rates, 0.0)[(used <= radii[:, None]).sum(axis=1)]
    return np.clip(left, 0.0, caps), np.column_stack([level, np.ones_like(level)])


def _water_filling(rates: Floats, caps: Floats, radii: Floats, p: float) -> tuple[Floats, Floats]:
    """Set t ∝ rates^(q−1), as equality in Hölder's asks. Fix those over their caps, and repeat."""
    exponent = dual_exponent(p) - 1
    t, multipliers = np.empty(caps.shape), np.empty((len(caps), 2))
    rows, free = np.arange(len(caps)), caps > 0
    left = np.ones(len(caps))  # the share of radius^p that the free features have
    while len(rows):
        level = np.where(free.any(axis=1), rates[free.argmax(axis=1)], 0.0)
        trial = free * rates
        trial /= np.where(level > 0, level, 1.0)[:, None]
        trial **= exponent
        scale = radii * (left / np.maximum((trial**p).sum(axis=1), 1.0)) ** (1 / p)
        trial *= scale[:, None]
        over = trial > caps * _SATURATED
        t[rows] = np.where(free, np.minimum(trial, caps), caps)
        multipliers[rows] = np.column_stack([level, scale])
        left = np.maximum(left - ((np.where(over, caps, 0.0) / radii[:, None]) ** p).sum(1), 0.0)
        again = over.any(axis=1)
        rows, caps, radii, left = rows[again], caps[again], radii[again], left[again]
        free = (free & ~over)[again]
    return t, multipliers
