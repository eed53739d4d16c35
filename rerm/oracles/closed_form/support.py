"""The closed form: the worst move within a box and a budget, for one direction."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.norms import dual_exponent, norm
from rerm.numerics.rounding import EXTRA_ROUNDINGS, TINY, gamma
from rerm.oracles.canonical.ball import LpBall
from rerm.oracles.canonical.box import Box
from rerm.oracles.query import Query
from rerm.proofs.box_ball import exposure, support_bound


@final
@dataclass(frozen=True)
class _Moves:
    """How far each feature goes against c. Arrays have one row where x is no matter."""

    room: Floats
    sizes: Floats  # the best move within the outer limits, to rounding
    shrink: Floats | None  # (rows, 1): what takes the budgeted part of it surely within budget
    gain: Floats  # at least the true best −⟨c, δ⟩, to relative rounding
    prices: Floats


@final
class Effect(NamedTuple):
    """What the worst move does. Arrays have one row where x is no matter."""

    gain: Floats  # at least the true best −⟨c, δ⟩, to relative rounding
    reached: Floats  # what the move that `points` makes achieves of it
    exposure: Floats  # how much more the move may gain, for a direction within the blur
    prices: Floats | None  # for a budget


@final
class BoxBallSupport:
    """The closed form for one direction."""

    def __init__(self, box: Box, budget: LpBall | None, query: Query) -> None:
        self._budget, self._query = budget, query
        self.pull, self._upward = np.abs(query.c), query.c < 0
        self.direction_error = (
            np.zeros_like(query.c) if query.direction_error is None else query.direction_error
        )
        # Moving with c, not against it, helps only where the blur can overturn c's sign.
        self.doubtful = np.where(self.direction_error >= self.pull, self.direction_error, 0.0)
        self._rounding = gamma(len(query.c) + 2 * EXTRA_ROUNDINGS)
        weights = np.zeros_like(query.c) if budget is None else budget.weights
        self._budgeted = weights > 0
        chosen = np.flatnonzero(self._budgeted & (query.c != 0))
        with np.errstate(over="ignore"):
            rates = self.pull[chosen] / weights[chosen]
        ranking = np.argsort(-rates, kind="stable")
        self._order, self._rates = chosen[ranking], rates[ranking]
        self._weights = weights[self._order]
        self._free_limit = np.where(~self._budgeted & (query.c != 0), np.inf, 0.0)
        self._all_room_is_usable = budget is None and box.is_finite

    @cached_property
    def blurred_share(self) -> float | None:
        """The share of each weight that its blur is, if they all have the same to rounding."""
        share = float((self.direction_error / self.pull).max(where=self.pull > 0, initial=0.0))
        is_even = (
            np.abs(share * self.pull - self.direction_error) <= gamma(2) * self.direction_error
        ).all()
        return share if is_even else None

    def effect(self, box: Box, X: Floats) -> Effect:
        moves = self._moves(box, X)
        sizes = self._shrunk(moves)
        if box.inner is not box.outer:
            sizes = np.clip(box.inner.room(X, self._upward), 0.0, sizes)
        exposed: Floats = np.zeros(1)
        if self._query.direction_error is not None:
            exposed = self._exposure(X, moves.room, self.direction_error)
        if self.doubtful.any():
            exposed = exposed + self._exposure(X, box.outer.room(X, ~self._upward), self.doubtful)
        return Effect(moves.gain, sizes @ self.pull, exposed, moves.prices)

    def bounds(
        self, value: Floats, size: Floats, gain: Floats, reached: Floats
    ) -> tuple[Floats, Floats]:
        """Bound the minimum, given ⟨c, x⟩, the size of its terms, and the move's effect."""
        underflow = TINY * len(self.pull) * self.pull.any()
        lower = value - gain - (self._rounding * (size + gain) + underflow)
        upper = value - reached + (self._rounding * (size + reached) + underflow)
        lower[~np.isfinite(lower)], upper[~np.isfinite(upper)] = -np.inf, np.inf
        return lower, upper

    def stays_finite(self, size: Floats, reached: Floats) -> Mask:
        """Say which rows' points are sure not to overflow, going by the sizes of their terms."""
        return np.asarray(size + reached < 1e300 * self.pull.min(where=self.pull > 0, initial=1.0))

    def points(self, box: Box, X: Floats, tied: Mask) -> Floats:
        moves, signs = self._moves(box, X), -np.sign(self._query.c)
        # Asking for more than the room lands exactly on a limit, where adding the room may not.
        signs[~self._budgeted] *= 1 + gamma(4)
        Z = box.place(X, signs * self._shrunk(moves))
        if self._budget is not None and tied.any():
            # The safety margin on the budget would turn a tie, which is an attack, into a miss.
            whole = box.place(X, signs * moves.sizes)
            for row in np.flatnonzero(tied & np.isfinite(whole).all(axis=1)):
                if self._budget.holds_exactly(X[row], whole[row]):
                    Z[row] = whole[row]
        broken = ~np.isfinite(Z).all(axis=1)
        Z[broken] = X[broken]
        return Z

    def _moves(self, box: Box, X: Floats) -> _Moves:
        room = box.outer.room(X, self._upward)
        sizes = room if self._all_room_is_usable else np.minimum(room, self._free_limit)
        gain, shrink = sizes @ self.pull, None
        prices: Floats = np.zeros((1, 2))
        if self._budget is not None and len(self._order):
            inner, outer = self._budget.radii(X)
            caps = np.take(room, self._order, axis=1) * self._weights
            amounts, prices = spend(self._rates, caps, outer, self._budget.p)
            gain = gain + support_bound(self._rates, caps, outer, self._budget.p, prices)
            gain += TINY * (self._rates.sum() + len(self._rates) * outer)
            if len(sizes) < len(amounts):
                sizes = np.repeat(sizes, len(amounts), axis=0)
            sizes[:, self._order] = amounts / self._weights
            shrink = fit_within(self._budget, amounts, inner)
        if not np.isfinite(gain).all():
            sizes = self._push(X, sizes)
        return _Moves(room, sizes, shrink, gain, prices)

    def _shrunk(self, moves: _Moves) -> Floats:
        if moves.shrink is None:
            return moves.sizes
        if self._budgeted.all():
            return moves.sizes * moves.shrink
        return moves.sizes * np.where(self._budgeted, moves.shrink, 1.0)

    def _push(self, X: Floats, sizes: Floats) -> Floats:
        """Replace endless moves by one finite move, far enough to clear the threshold."""
        endless = np.broadcast_to(np.isinf(sizes), X.shape)
        sizes = np.where(endless, 0.0, sizes)
        if (threshold := self._query.threshold) is not None:
            rows = np.flatnonzero(endless.any(axis=1))
            features = np.where(endless[rows], self.pull, 0.0).argmax(axis=1)
            height = X[rows] @ self._query.c - sizes[rows] @ self.pull - threshold
            scale = np.abs(X[rows]) @ self.pull + abs(threshold) + self.pull[features]
            sizes[rows, features] = (np.maximum(height, 0.0) + scale / 16) / self.pull[features]
        return sizes

    def _exposure(self, X: Floats, room: Floats, direction_error: Floats) -> Floats:
        if (budget := self._budget) is None:
            return exposure(room, direction_error)
        return exposure(room, direction_error, (budget.weights, budget.p, budget.radii(X)[1]))


def fit_within(budget: LpBall, amounts: Floats, radius: Floats) -> Floats:
    """Return the factor, at most 1, that takes each row within the radius beyond all rounding."""
    used = norm(amounts, budget.p) * (1 + gamma(2 * (len(budget.weights) + EXTRA_ROUNDINGS)))
    return np.asarray(np.divide(radius, used, out=np.ones_like(used), where=used > radius)[:, None])


# A feature counts as saturated only past this, so that the others always have some budget left.
_SATURATED = 1 + 1e-12


def spend(rates: Floats, caps: Floats, radius: Floats, p: float) -> tuple[Floats, Floats]:
    """Maximise ⟨rates, t⟩ over 0 <= t <= caps, ‖t‖_p <= radius, for each row of `caps`.

    `rates` are positive and fall from left to right. Return t, and the prices that prove it best
    to `proofs.budget.support_bound`.
    """
    caps = np.broadcast_to(caps, np.broadcast_shapes(caps.shape, (len(radius), 1)))
    radius = np.broadcast_to(radius, len(caps))
    with np.errstate(all="ignore"):
        return _fill(rates, caps, radius) if p == 1 else _saturate(rates, caps, radius, p)


def _fill(rates: Floats, caps: Floats, radius: Floats) -> tuple[Floats, Floats]:
    """Spend an ℓ1 budget on the best features first."""
    spent = np.cumsum(caps, axis=1)
    left = np.empty_like(spent)
    left[:, 0], left[:, 1:] = radius, radius[:, None] - spent[:, :-1]
    level = np.append(rates, 0.0)[(spent <= radius[:, None]).sum(axis=1)]
    return np.clip(left, 0.0, caps), np.column_stack([level, np.ones_like(level)])


def _saturate(rates: Floats, caps: Floats, radius: Floats, p: float) -> tuple[Floats, Floats]:
    """Share the budget as Hölder's equality asks, capping features until none is over its cap."""
    exponent = dual_exponent(p) - 1
    amounts, prices = np.empty(caps.shape), np.empty((len(caps), 2))
    rows, free = np.arange(len(caps)), caps > 0
    left = np.ones(len(caps))  # the share of radius^p that the free features have
    while len(rows):
        level = np.where(free.any(axis=1), rates[free.argmax(axis=1)], 0.0)
        shares = free * rates
        shares /= np.where(level > 0, level, 1.0)[:, None]
        shares **= exponent
        unit = radius * (left / np.maximum((shares**p).sum(axis=1), 1.0)) ** (1 / p)
        shares *= unit[:, None]
        over = shares > caps * _SATURATED
        amounts[rows] = np.where(free, np.minimum(shares, caps), caps)
        prices[rows] = np.column_stack([level, unit])
        left = np.maximum(left - ((np.where(over, caps, 0.0) / radius[:, None]) ** p).sum(1), 0.0)
        again = over.any(axis=1)
        rows, caps, radius, left = rows[again], caps[again], radius[again], left[again]
        free = (free & ~over)[again]
    return amounts, prices
