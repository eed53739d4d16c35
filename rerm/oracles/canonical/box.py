"""Per-feature limits on how far x may move. Every route keeps to them exactly."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import final

import numpy as np

from rerm.data.blocks import row_blocks
from rerm.data.features import Features
from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import EXTRA_ROUNDINGS, add_towards, add_up, gamma
from rerm.oracles.canonical.affine import AffineForm
from rerm.oracles.canonical.declaration import Clause
from rerm.proofs.box_ball import move_limits
from rerm.proofs.convex_pieces import ConvexPiece, Steps
from rerm.proofs.sparse_rows import BLOCK_CELLS, SparseRowsBuilder
from rerm.sets.standard import Relative


@final
@dataclass(frozen=True)
class Limit:
    """Each of `features` may rise (or fall) by at most its entry of `max_move`, a function of x."""

    features: Indices
    upward: bool
    max_move: AffineForm
    is_one_product: bool = False  # whether each entry is known to be an exact number times |xⱼ|

    @property
    def sign(self) -> float:
        return 1.0 if self.upward else -1.0


@final
class RoundedLimits:
    """A box's limits, all rounded outwards (`rounding` 1) or all inwards (−1).

    Most limits are of two constant kinds. Those are merged into arrays with one row for falling
    and one for rising, and cost one pass whatever their number.

    Attributes
    ----------
    steps, edges : (2, features)
        −steps[0] <= z − x <= steps[1], and −edges[0] <= z <= edges[1].
    varying
        The other limits, which depend on x.
    directions
        The values of `upward` for which every feature falls, and for which every feature rises.
    """

    def __init__(self, count: int, limits: Sequence[Limit], rounding: float) -> None:
        self._rounding = rounding
        self.directions = np.zeros(count, dtype=bool), np.ones(count, dtype=bool)
        self.steps, self.edges = np.full((2, count), np.inf), np.full((2, count), np.inf)
        self.varying: list[Limit] = []
        for limit in limits:
            form, side = limit.max_move, int(limit.upward)
            value = rounding * add_up(rounding * form.constant, form.error)
            is_step, is_edge = ~form.varies(), _is_edge(limit)
            for merged, chosen in ((self.steps[side], is_step), (self.edges[side], is_edge)):
                features = limit.features[chosen]
                merged[features] = np.minimum(merged[features], value[chosen])
            if len(others := np.flatnonzero(~is_step & ~is_edge)):
                own, max_move = limit.features[others], form.take(others)
                self.varying.append(replace(limit, features=own, max_move=max_move))
        # Only then may a row have a stand-in for a missing number, which may lie beyond an edge.
        self._has_varied = bool(self.varying)

    def step(self, X: Floats, upward: Mask) -> Floats:
        """Return how far each feature may move its way, edges aside; one row if all agree."""
        step = np.atleast_2d(np.where(upward, self.steps[1], self.steps[0]))
        for limit in self.varying:
            if (chosen := upward[limit.features] == limit.upward).any():
                values, own = np.where(chosen, self.evaluate(limit, X), np.inf), limit.features
                if np.array_equal(own, np.arange(len(upward))):
                    step = np.minimum(step, values)
                else:
                    step = step if len(step) == len(X) else np.repeat(step, len(X), axis=0)
                    step[:, own] = np.minimum(step[:, own], values)
        return np.asarray(step)

    def both_steps(self, X: Floats) -> Floats:
        """Return `step` for falling and for rising, of shape (2, rows or 1, features)."""
        return np.stack(np.broadcast_arrays(*(self.step(X, way) for way in self.directions)))

    def with_steps(self, steps: Floats) -> "RoundedLimits":
        """Return the limits of some rows, whose `both_steps` are already known."""
        known = copy.copy(self)
        known.steps, known.varying = steps, []
        return known

    def move_limits(self, X: Floats, upward: Mask) -> Floats:
        """Return how far each feature may move its way, to within one rounding."""
        step, edge = self.step(X, upward), np.where(upward, self.edges[1], self.edges[0])
        if (edge == np.inf).all():
            return step
        limits = move_limits(X, step, edge, np.where(upward, -1.0, 1.0))
        return np.maximum(limits, 0.0, out=limits) if self._has_varied else limits

    def evaluate(self, limit: Limit, X: Floats) -> Floats:
        """Return how far one of the `varying` limits lets its features move."""
        with np.errstate(all="ignore"):
            value, error = limit.max_move.at(X)
            if limit.is_one_product:  # a model may jump within a few floats of the limit
                error = np.where(np.abs(X[:, limit.features]) > 0, np.spacing(value), 0.0)
            elif limit.max_move.matrix.nnz:
                # The coefficient of x is what is left after taking δ = z − x out of it.
                error = error + gamma(EXTRA_ROUNDINGS) * np.abs(X[:, limit.features])
            return value + self._rounding * error

    def place(self, X: Floats, moves: Floats) -> Floats:
        """Return X + moves, cut short so that these limits hold with no rounding error."""
        down, up = (np.maximum(self.step(X, way), 0.0) for way in self.directions)
        with np.errstate(invalid="ignore", over="ignore"):
            Z = add_towards(X, np.minimum(np.maximum(moves, -down), up))
        if np.isfinite(self.edges).any():
            np.maximum(Z, np.minimum(-self.edges[0], X), out=Z)
            np.minimum(Z, np.maximum(self.edges[1], X), out=Z)
        return Z


def _is_edge(limit: Limit) -> Mask:
    """Say which entries of a limit bound z itself by a constant."""
    rows, _, features, values = limit.max_move.entries()
    own = (features == limit.features[rows]) & (values == -limit.sign)
    counts = np.bincount(rows, minlength=len(limit.max_move))
    has_own = np.bincount(rows[own], minlength=len(counts)) == 1
    return np.asarray((counts == 1) & has_own & ~limit.max_move.has_terms())


@final
class Box:
    """All of a declaration's limits. Proofs use `outer`, and points keep within `inner`."""

    def __init__(self, features: Features, limits: Sequence[tuple[Limit, Clause]]) -> None:
        self._features, self._limits = features, limits
        has_curves = features.layout is not None and features.layout.feature_map is not None
        plain = [
            replace(limit, is_one_product=isinstance(clause.source, Relative) and has_curves)
            for limit, clause in limits
        ]
        self.outer = RoundedLimits(features.count, plain, 1.0)
        exact = not self.outer.varying and not any(limit.max_move.error.any() for limit in plain)
        self.inner = self.outer if exact else RoundedLimits(features.count, plain, -1.0)

    @property
    def is_translation_invariant(self) -> bool:
        """Whether the box is the same around every x."""
        return not self.outer.varying and bool((self.outer.edges == np.inf).all())

    @cached_property
    def is_finite(self) -> bool:
        """Whether a constant step or edge limits every feature both ways."""
        return bool(np.isfinite(np.minimum(self.outer.steps, self.outer.edges)).all())

    @cached_property
    def may_move(self) -> Mask:
        """Which features are not plainly frozen, for every x."""
        return np.asarray((self.outer.steps > 0).any(axis=0))

    def unlimited(self) -> Mask:
        """Say which features may fall (row 0) or rise (row 1) without limit, for every x."""
        free = (self.outer.steps == np.inf) & (self.outer.edges == np.inf)
        for limit in self.outer.varying:
            free[int(limit.upward), limit.features] = False
        return np.asarray(free)

    def moves(self, X: Floats) -> Interval:
        """Return intervals that hold every allowed move of every row."""
        both = (np.maximum(self.outer.move_limits(X, way), 0.0) for way in self.outer.directions)
        down, up = (np.broadcast_to(limits * (1 + gamma(4)), X.shape) for limits in both)
        return Interval(-down, up)

    def tabulate(self, X: Floats) -> Callable[[Indices | slice], "Box"]:
        """Work out the limits that depend on x once. Return a function from rows to their box."""
        outer, inner = self.outer.both_steps(X), self.inner.both_steps(X)

        def box_of(rows: Indices | slice) -> Box:
            box = copy.copy(self)
            box.outer = self.outer.with_steps(outer[:, rows])
            box.inner = self.inner.with_steps(inner[:, rows])
            return box

        return box_of

    def piece(self, table: Table) -> ConvexPiece:
        """Return the outer limits around a table's rows, for a certificate."""
        width, outer = table.features.count, self.outer

        def steps_at(span: slice) -> Floats:
            return np.maximum(outer.both_steps(table.dense(span)), 0.0)

        steps: Steps = steps_at(slice(1))
        if outer.varying and table.storage.is_sparse:
            down, up = SparseRowsBuilder(), SparseRowsBuilder()
            for block in map(steps_at, row_blocks(len(table), width=width, cells=BLOCK_CELLS)):
                down.add(block[0])
                up.add(block[1])
            steps = down.rows(), up.rows()
        elif outer.varying:
            steps = np.empty((2, len(table), width))
            for span in table.dense_blocks():
                steps[:, span] = steps_at(span)
        return ConvexPiece(np.arange(len(table)), None, steps, outer.edges, np.zeros(width, bool))

    def place(self, X: Floats, moves: Floats) -> Floats:
        """Return X + moves, cut short so that every limit holds exactly."""
        return self.inner.place(X, moves)

    def extent(self, x: Floats) -> Interval:
        """Return the least and the greatest float that each feature of one row may take."""
        return Interval(*(self.outer.place(x[None], np.array(way))[0] for way in (-np.inf, np.inf)))

    def admits(self, X: Floats) -> Mask:
        """Say which rows lie within their own limits."""
        outer = self.outer
        inside = np.full(len(X), (outer.steps >= 0).all())
        if (outer.edges < np.inf).any():
            inside &= ((-outer.edges[0] <= X) & (outer.edges[1] >= X)).all(axis=1)
        for limit in outer.varying:
            inside &= (outer.evaluate(limit, X) >= 0).all(axis=1)
        return inside

    def failures(self, X: Floats) -> Iterator[tuple[Clause, Mask]]:
        """Yield the clause of each limit, and the rows that break it. No missing cell does."""
        for limit, clause in self._limits:
            yield clause, np.asarray(self._broken(limit, X).any(axis=1))

    def explain(self, number: int, x: Floats) -> tuple[str, str]:
        """Say how a row breaks one of the limits: in full, and briefly."""
        limit, clause = self._limits[number]
        with np.errstate(all="ignore"):
            values = limit.max_move.at(x[None])[0][0]
        room = np.where(np.isnan(values), -np.inf, values)
        entry = int(np.argmin(np.where(self._broken(limit, x[None])[0], room, np.inf)))
        feature = limit.features[entry]
        edge = limit.max_move.constant[entry] if _is_edge(limit)[entry] else None
        allowed = x[feature] + limit.sign * values[entry] if edge is None else limit.sign * edge
        brief = f"{self._features.describe(feature)} is {_format(x[feature])}"
        side = "most" if limit.upward else "least"
        return f"{brief}, but {clause} allows at {side} {_format(allowed)}", brief

    def _broken(self, limit: Limit, X: Floats) -> Mask:
        """Say which of a limit's entries each row breaks."""
        alone, side = RoundedLimits(self._features.count, [limit], 1.0), int(limit.upward)
        is_within = (alone.step(X, alone.directions[side]) >= 0) & (
            limit.sign * X <= alone.edges[side]
        )
        return np.asarray(~(is_within | self._features.missing_cells(X))[:, limit.features])


def missing_cell_limits(features: Features) -> list[Limit]:
    """Return the limits that hold each missing number still, and say nothing of the others."""
    cells, indicators = features.missing_indicators

    def max_move(X: Floats) -> tuple[Floats, None]:
        return np.where(X[:, indicators] == 1, 0.0, np.inf), None

    form = AffineForm.of_function(max_move, cells.shape, features.count)
    return [Limit(cells, upward, form) for upward in (False, True)]


def _format(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0")
