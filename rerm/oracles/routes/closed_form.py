"""The `closed_form` route: a box and at most one budget, with no solver."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.norms import dual_exponent, norm
from rerm.numerics.rounding import SPARE, TINY, gamma
from rerm.oracles.answers import OUT_OF_TIME, Answer, Cut, Query, no_reasons
from rerm.oracles.box import Box
from rerm.oracles.budget import Budget, spend
from rerm.oracles.routes.declared import Checks, DeclaredRegions
from rerm.oracles.table import Table
from rerm.proofs.budget import gain_bound
from rerm.proofs.conic import Interval

_HUGE = float(np.finfo(float).max)


@final
class ClosedFormRegions(DeclaredRegions):
    def __init__(self, checks: Checks, table: Table) -> None:
        super().__init__(checks, table)
        self._budget = next(iter(checks.structure.budgets or ()), None)

    def minimize(self, query: Query) -> Answer:
        table, descent = self.table, _Descent(self._box, self._budget, query)
        lower, upper = np.full(len(table), -np.inf), np.full(len(table), np.inf)
        slack, prices, reason = (
            np.zeros(len(table)),
            np.zeros((len(table), 2)),
            no_reasons(len(table)),
        )
        for span in table.spans():
            if query.clock.is_spent():
                reason[span.start :] = OUT_OF_TIME
                break
            with np.errstate(all="ignore"):
                lower[span], upper[span], slack[span], prices[span] = descent.bounds(
                    table.dense(span)
                )
            query.clock.advance(span.stop - span.start)
        reason[np.isinf(lower) & np.isfinite(upper)] = "the set is unbounded in this direction"
        reason[np.isinf(upper) & (reason == "")] = "the value overflows"
        threshold = np.nan if query.threshold is None else query.threshold
        tied = (lower <= threshold) & (threshold < upper)

        def points(rows: Indices) -> Floats:
            Z = np.empty((len(rows), table.features.count))
            for span in table.spans(len(rows)):
                with np.errstate(all="ignore"):
                    Z[span] = descent.points(table.dense(rows[span]), tied[rows[span]])
            return Z

        checked = np.ones(len(table), dtype=bool)
        return Answer(lower, upper, slack, checked, reason, points, True, 1, prices)

    def project(self, z: Floats) -> Floats:
        if self.contains(z):
            return z
        X, move, budget = self._x[None], z - self._x, self._budget
        if budget is None:
            extent = self._box.extent(self._x)
            inside = (extent.lower <= z) & (z <= extent.upper)
            return np.where(inside, z, self._box.place(X, 2 * move)[0])
        room = np.maximum(self._box.inner.room(X, move > 0)[0], 0.0)
        radius = budget.radii(X)[0]
        sizes = budget.project(np.abs(move), room, float(radius[0]))
        sizes *= np.where(
            budget.weights > 0, _fit(budget, budget.weights * sizes[None], radius), 1
        )[0]
        return np.asarray(self._box.place(X, np.sign(move) * sizes)[0])

    def unlimited(self) -> Mask:
        return self._box.unlimited() & (True if self._budget is None else self._budget.weights == 0)

    def corners(self) -> Interval | None:
        if self._budget is not None:
            return None
        table = self.table
        ends = np.empty((2, len(table), table.features.count))
        for span in table.spans():
            X = table.dense(span)
            for end, way in zip(ends, (-np.inf, np.inf), strict=True):
                end[span] = self._box.place(X, np.full((1, 1), way))
        return Interval(*ends)

    def _cuts(self, z: Floats) -> Iterator[Cut]:
        if self._budget is not None:
            yield self._supporting(self._budget.normal(z - self._x))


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
class _Descent:
    """The closed form for one direction."""

    def __init__(self, box: Box, budget: Budget | None, query: Query) -> None:
        self._box, self._budget, self._query = box, budget, query
        self._pull, self._upward = np.abs(query.c), query.c < 0
        self._rounding = gamma(len(query.c) + 2 * SPARE)
        weights = np.zeros_like(query.c) if budget is None else budget.weights
        self._budgeted = weights > 0
        chosen = np.flatnonzero(self._budgeted & (query.c != 0))
        with np.errstate(over="ignore"):
            rates = self._pull[chosen] / weights[chosen]
        ranking = np.argsort(-rates, kind="stable")
        self._order, self._rates = chosen[ranking], rates[ranking]
        self._weights = weights[self._order]
        self._free_limit = np.where(~self._budgeted & (query.c != 0), np.inf, 0.0)
        self._all_room_is_usable = budget is None and box.is_finite

    def bounds(self, X: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return lower and upper bounds, their slack and their prices."""
        moves, magnitudes = self._moves(X), np.abs(X)
        sizes = self._shrunk(moves)
        if self._box.inner is not self._box.outer:
            sizes = np.clip(self._box.inner.room(X, self._upward), 0.0, sizes)
        value, size, reached = X @ self._query.c, magnitudes @ self._pull, sizes @ self._pull
        underflow = TINY * len(self._pull) * self._pull.any()
        lower = value - moves.gain - (self._rounding * (size + moves.gain) + underflow)
        upper = value - reached + (self._rounding * (size + reached) + underflow)
        return (
            np.where(np.isfinite(lower), lower, -np.inf),
            np.where(np.isfinite(upper), upper, np.inf),
            self._slack(X, magnitudes, moves.room),
            moves.prices,
        )

    def points(self, X: Floats, tied: Mask) -> Floats:
        moves, signs = self._moves(X), -np.sign(self._query.c)
        # Asking for more than the room lands exactly on a limit, where adding the room may not.
        signs[~self._budgeted] *= 1 + gamma(4)
        Z = self._box.place(X, signs * self._shrunk(moves))
        if self._budget is not None and tied.any():
            # The safety margin on the budget would turn a tie, which is an attack, into a miss.
            whole = self._box.place(X, signs * moves.sizes)
            for row in np.flatnonzero(tied & np.isfinite(whole).all(axis=1)):
                if self._budget.holds_exactly(X[row], whole[row]):
                    Z[row] = whole[row]
        broken = ~np.isfinite(Z).all(axis=1)
        Z[broken] = X[broken]
        return Z

    def _moves(self, X: Floats) -> _Moves:
        room = self._box.outer.room(X, self._upward)
        sizes = room if self._all_room_is_usable else np.minimum(room, self._free_limit)
        gain, shrink = sizes @ self._pull, None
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
            shrink = _fit(self._budget, amounts, inner)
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
            features = np.where(endless[rows], self._pull, 0.0).argmax(axis=1)
            height = X[rows] @ self._query.c - sizes[rows] @ self._pull - threshold
            scale = np.abs(X[rows]) @ self._pull + abs(threshold) + self._pull[features]
            sizes[rows, features] = (np.maximum(height, 0.0) + scale / 16) / self._pull[features]
        return sizes

    def _slack(self, X: Floats, magnitudes: Floats, room: Floats) -> Floats:
        blur = self._query.blur
        if blur is None:
            return np.zeros(1)
        slack = magnitudes @ blur + self._exposure(X, room, blur)
        # Moving with c, not against it, helps only where the blur can overturn c's sign.
        doubtful = np.where(blur >= self._pull, blur, 0.0)
        if doubtful.any():
            slack += self._exposure(X, self._box.outer.room(X, ~self._upward), doubtful)
        return np.where(np.isnan(slack), np.inf, slack)

    def _exposure(self, X: Floats, room: Floats, blur: Floats) -> Floats:
        """Bound ⟨blur, |δ|⟩ over the moves within `room` and the budget."""
        room, budget = np.minimum(room, _HUGE), self._budget
        exposure = room @ np.where(self._budgeted, 0.0, blur)
        if budget is None:
            return np.asarray(exposure)
        rates = blur[self._budgeted] / budget.weights[self._budgeted]
        by_budget = budget.radii(X)[1] * norm(rates, dual_exponent(budget.p))
        return np.asarray(exposure + np.fmin(room @ (blur * self._budgeted), by_budget))


def _fit(budget: Budget, amounts: Floats, radius: Floats) -> Floats:
    """Return the factor, at most 1, that takes each row within the radius beyond all rounding."""
    used = norm(amounts, budget.p) * (1 + gamma(2 * (len(budget.weights) + SPARE)))
    return np.asarray(np.divide(radius, used, out=np.ones_like(used), where=used > radius)[:, None])
