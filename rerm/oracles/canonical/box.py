"""Per-feature limits on how far x may move. Every route keeps to them exactly."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np

from rerm.data.features import Features
from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import EXTRA_ROUNDINGS, add_towards, add_up, gamma
from rerm.oracles.canonical.affine import AffineForm
from rerm.oracles.canonical.declaration import Clause
from rerm.oracles.canonical.step_limits import StepLimits, room_within
from rerm.proofs.convex_pieces import ConvexPiece


@final
@dataclass(frozen=True)
class Limit:
    """Each of `features` may rise (or fall) by at most its entry of `room`, a function of x."""

    features: Indices
    upward: bool
    room: AffineForm

    @property
    def sign(self) -> float:
        return 1.0 if self.upward else -1.0


@final
class _Walls:
    """The limits with all their rounding taken one way: outwards for `lean` 1, inwards for −1.

    Arrays have one row for falling and one for rising. Most limits are a constant step, or a
    constant edge of the range; those are merged, and cost one pass whatever their number.
    """

    def __init__(self, count: int, limits: Sequence[Limit], lean: float) -> None:
        self._lean = lean
        self.ways = np.zeros(count, dtype=bool), np.ones(count, dtype=bool)
        self.steps, self.edges = np.full((2, count), np.inf), np.full((2, count), np.inf)
        self.varying: list[Limit] = []
        for limit in limits:
            room, side = limit.room, int(limit.upward)
            value = lean * add_up(lean * room.constant, room.error)
            is_step, is_edge = ~room.varies(), _is_edge(limit)
            for merged, chosen in ((self.steps[side], is_step), (self.edges[side], is_edge)):
                features = limit.features[chosen]
                merged[features] = np.minimum(merged[features], value[chosen])
            if len(others := np.flatnonzero(~is_step & ~is_edge)):
                self.varying.append(Limit(limit.features[others], limit.upward, room.take(others)))

    def step(self, X: Floats, upward: Mask) -> Floats:
        """Return how far each feature may move its way, edges aside; one row if x is no matter."""
        step = np.atleast_2d(np.where(upward, self.steps[1], self.steps[0]))
        for limit in self.varying:
            if (chosen := upward[limit.features] == limit.upward).any():
                room = self.room_under(limit, X)
                if not np.array_equal(limit.features, np.arange(len(upward))):
                    room, given = np.full(X.shape, np.inf), room
                    room[:, limit.features] = given
                    chosen = upward == limit.upward
                step = np.minimum(step, np.where(chosen, room, np.inf))
        return np.asarray(step)

    def both_steps(self, X: Floats) -> Floats:
        """Return `step` for falling and for rising, of shape (2, rows or 1, features)."""
        return np.stack(np.broadcast_arrays(*(self.step(X, way) for way in self.ways)))

    def with_steps(self, steps: Floats) -> "_Walls":
        """Return the walls of some rows, whose steps, of shape (2, rows, features), are known."""
        walls = copy.copy(self)
        walls.steps, walls.varying = steps, []
        return walls

    def room(self, X: Floats, upward: Mask) -> Floats:
        """Return how far each feature may move its way, to within one rounding."""
        step, edge = self.step(X, upward), np.where(upward, self.edges[1], self.edges[0])
        if np.isinf(edge).all() and (edge > 0).all():
            return step
        return room_within(X, step, edge, np.where(upward, -1.0, 1.0))

    def rooms(self, upward: Mask) -> StepLimits:
        """Return `room` as a function of the rows, for walls with no varying limits."""
        step, edge = (np.where(upward, both[1], both[0]) for both in (self.steps, self.edges))
        return StepLimits(step, edge, np.where(upward, -1.0, 1.0))

    def room_under(self, limit: Limit, X: Floats) -> Floats:
        with np.errstate(all="ignore"):
            value, error = limit.room.at(X)
            if limit.room.matrix.nnz:
                # The coefficient of x is what is left after taking δ = z − x out of it.
                error = error + gamma(EXTRA_ROUNDINGS) * np.abs(X[:, limit.features])
            return value + self._lean * error

    def place(self, X: Floats, moves: Floats) -> Floats:
        down, up = (np.maximum(self.step(X, way), 0.0) for way in self.ways)
        with np.errstate(invalid="ignore", over="ignore"):
            Z = add_towards(X, np.minimum(np.maximum(moves, -down), up))
        if np.isfinite(self.edges).any():
            np.maximum(Z, np.minimum(-self.edges[0], X), out=Z)
            np.minimum(Z, np.maximum(self.edges[1], X), out=Z)
        return Z


def _is_edge(limit: Limit) -> Mask:
    """Say which entries of a limit bound z itself by a constant."""
    rows, _, features, values = limit.room.entries()
    own = (features == limit.features[rows]) & (values == -limit.sign)
    counts = np.bincount(rows, minlength=len(limit.room))
    return np.asarray(
        (counts == 1)
        & (np.bincount(rows[own], minlength=len(counts)) == 1)
        & (~limit.room.has_terms())
    )


@final
class Box:
    """All of a declaration's limits. Proofs use `outer`, and points keep within `inner`."""

    def __init__(self, features: Features, limits: Sequence[tuple[Limit, Clause]]) -> None:
        self._features, self._limits = features, limits
        plain = [limit for limit, _ in limits]
        self.outer = _Walls(features.count, plain, 1.0)
        exact = not self.outer.varying and not any(limit.room.error.any() for limit in plain)
        self.inner = self.outer if exact else _Walls(features.count, plain, -1.0)

    @property
    def moves_with_x(self) -> bool:
        """Whether the box is the same around every x."""
        return not self.outer.varying and bool((self.outer.edges == np.inf).all())

    @cached_property
    def is_finite(self) -> bool:
        """Whether a constant step or edge limits every feature both ways."""
        return bool(np.isfinite(np.minimum(self.outer.steps, self.outer.edges)).all())

    def unlimited(self) -> Mask:
        """Say which features may fall (row 0) or rise (row 1) without limit, for every x."""
        free = (self.outer.steps == np.inf) & (self.outer.edges == np.inf)
        for limit in self.outer.varying:
            free[int(limit.upward), limit.features] = False
        return np.asarray(free)

    def moves(self, X: Floats) -> Interval:
        """Return intervals that hold every allowed move of every row."""
        down, up = (
            np.broadcast_to(np.maximum(self.outer.room(X, way), 0.0) * (1 + gamma(4)), X.shape)
            for way in self.outer.ways
        )
        return Interval(-down, up)

    def tabulate(self, X: Floats) -> Callable[[Indices | slice], "Box"]:
        """Work out the limits that depend on x once. Return a function from rows to their box."""
        steps = [walls.both_steps(X) for walls in (self.outer, self.inner)]

        def box_of(rows: Indices | slice) -> Box:
            box = copy.copy(self)
            box.outer, box.inner = (self.outer.with_steps(known[:, rows]) for known in steps)
            return box

        return box_of

    def piece(self, table: Table) -> ConvexPiece:
        """Return the outer limits around a table's rows, for a certificate."""
        X = table.dense(slice(None if self.outer.varying else 1))
        steps = self.outer.both_steps(X)
        whole = np.zeros(self._features.count, dtype=bool)
        return ConvexPiece(
            np.arange(len(table)), None, np.maximum(steps, 0.0), self.outer.edges, whole
        )

    def place(self, X: Floats, moves: Floats) -> Floats:
        """Return X + moves, cut short so that every limit holds exactly."""
        return self.inner.place(X, moves)

    def extent(self, x: Floats) -> Interval:
        """Return the least and the greatest float that each feature of one row may take."""
        return Interval(*(self.outer.place(x[None], np.array(way))[0] for way in (-np.inf, np.inf)))

    def admits(self, X: Floats) -> Mask:
        """Say which rows lie within their own limits."""
        walls = self.outer
        inside = np.full(len(X), (walls.steps >= 0).all())
        if (walls.edges < np.inf).any():
            inside &= ((-walls.edges[0] <= X) & (walls.edges[1] >= X)).all(axis=1)
        for limit in walls.varying:
            inside &= (walls.room_under(limit, X) >= 0).all(axis=1)
        return inside

    def explain(self, x: Floats) -> str:
        """Say which limit a row that is not admitted breaks."""
        for limit, clause in self._limits:
            if Box(self._features, [(limit, clause)]).admits(x[None])[0]:
                continue
            with np.errstate(all="ignore"):
                room = limit.room.at(x[None])[0][0]
            entry = int(np.argmin(np.where(np.isnan(room), -np.inf, room)))
            feature = limit.features[entry]
            edge = limit.room.constant[entry] if _is_edge(limit)[entry] else None
            allowed = x[feature] + limit.sign * room[entry] if edge is None else limit.sign * edge
            return (
                f"{self._features.describe(feature)} is {_plain(x[feature])}, but {clause} allows "
                f"at {'most' if limit.upward else 'least'} {_plain(allowed)}"
            )
        raise AssertionError("The row breaks no limit.")


def _plain(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0")
