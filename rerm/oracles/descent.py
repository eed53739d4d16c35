"""The closed form: the worst move within a box and a budget, for one direction."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.norms import norm
from rerm.numerics.rounding import SPARE, TINY, gamma
from rerm.oracles.answers import Query
from rerm.oracles.box import Box
from rerm.oracles.budget import Budget, spend
from rerm.proofs.budget import exposure, gain_bound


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
class Descent:
    """The closed form for one direction."""

    def __init__(self, box: Box, budget: Budget | None, query: Query) -> None:
        self._budget, self._query = budget, query
        self.pull, self._upward = np.abs(query.c), query.c < 0
        self.blur = np.zeros_like(query.c) if query.blur is None else query.blur
        # Moving with c, not against it, helps only where the blur can overturn c's sign.
        self.doubtful = np.where(self.blur >= self.pull, self.blur, 0.0)
        self._rounding = gamma(len(query.c) + 2 * SPARE)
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
        share = float((self.blur / self.pull).max(where=self.pull > 0, initial=0.0))
        is_even = (np.abs(share * self.pull - self.blur) <= gamma(2) * self.blur).all()
        return share if is_even else None

    def effect(self, box: Box, X: Floats) -> Effect:
        moves = self._moves(box, X)
        sizes = self._shrunk(moves)
        if box.inner is not box.outer:
            sizes = np.clip(box.inner.room(X, self._upward), 0.0, sizes)
        exposed: Floats = np.zeros(1)
        if self._query.blur is not None:
            exposed = self._exposure(X, moves.room, self.blur)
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
            gain = gain + gain_bound(self._rates, caps, outer, self._budget.p, prices)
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

    def _exposure(self, X: Floats, room: Floats, blur: Floats) -> Floats:
        if (budget := self._budget) is None:
            return exposure(room, blur)
        return exposure(room, blur, (budget.weights, budget.p, budget.radii(X)[1]))


def fit_within(budget: Budget, amounts: Floats, radius: Floats) -> Floats:
    """Return the factor, at most 1, that takes each row within the radius beyond all rounding."""
    used = norm(amounts, budget.p) * (1 + gamma(2 * (len(budget.weights) + SPARE)))
    return np.asarray(np.divide(radius, used, out=np.ones_like(used), where=used > radius)[:, None])
