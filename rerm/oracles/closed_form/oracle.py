"""The oracle for a box and at most one ℓp ball, which needs no solver."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import final

import numpy as np

from rerm.data.blocks import row_blocks
from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.rounding import EXTRA_ROUNDINGS, TINY, gamma
from rerm.oracles.canonical.ball import LpBall
from rerm.oracles.canonical.box import Box
from rerm.oracles.canonical.membership import FeasibilityChecks
from rerm.oracles.closed_form.row_sums import RowSummation
from rerm.oracles.closed_form.worst_move import WorstMove, radii_of
from rerm.oracles.corners import corners_of
from rerm.oracles.declared import DeclaredOracle
from rerm.oracles.distance import Nearest, nearest_in_balls
from rerm.oracles.interface import Cut, ExportedPiece, Route
from rerm.oracles.query import Query
from rerm.oracles.results import OUT_OF_TIME, Minimizers, OracleResult, no_reasons
from rerm.proofs.box_ball import relaxed_support
from rerm.proofs.convex_pieces import BallProof
from rerm.proofs.kinds import BoxBallProof, Proof
from rerm.runtime.parallel import in_threads

_BLOCKS_A_BATCH = 32  # enough to be worth a call of NumPy, with sums that fit in the cache


def closed_form_route(checks: FeasibilityChecks, jobs: int) -> Route | None:
    """Return the route, if the set is a box with at most one ℓp ball."""
    box, balls = checks.structure.box, checks.structure.balls
    if balls is None or len(balls) > 1:
        return None
    oracle_for = partial(ClosedFormOracle, checks, jobs)
    route = Route(
        "closed_form", oracle_for, is_convex=True, is_tight_to_rounding=True, is_cheap=True
    )
    if not balls:
        return replace(route, corners=partial(corners_of, box))
    if not box.is_translation_invariant or balls[0].radius.varies().any():
        return route
    return replace(route, is_shift=True, ellipsoid_axes=_ellipsoid_axes(box, balls[0]))


def _ellipsoid_axes(box: Box, ball: LpBall) -> Floats | None:
    """Return the semi-axes of an ℓ2 ball, if the box does no more than freeze some features."""
    moving, axes = box.may_move, np.zeros(len(ball.weights))
    if ball.p != 2 or not (box.unlimited() & (ball.weights > 0))[:, moving].all():
        return None
    axes[moving] = ball.radii(axes[None])[0][0] / ball.weights[moving]
    return axes * (1 - gamma(2 * (len(axes) + EXTRA_ROUNDINGS)))


@final
class ClosedFormOracle(DeclaredOracle):
    """Bounds the minimum from the `RowSums` of each row, with ε from `rounding_error`:

    lower = ⟨c, x⟩ − decrease − ε(decrease),    upper = ⟨c, x⟩ − attained + ε(attained).
    """

    def __init__(self, checks: FeasibilityChecks, jobs: int, table: Table) -> None:
        super().__init__(checks, table)
        self._ball, self._jobs = next(iter(checks.structure.balls or ()), None), jobs

    def minimize(self, query: Query) -> OracleResult:
        table, count = self.table, len(self.table)
        with np.errstate(all="ignore"):
            move = WorstMove(self._box, self._ball, query)
            summation, support = RowSummation(table, self._box, self._box_of, move), move.support
        lower, upper, at_x = np.full(count, -np.inf), np.full(count, np.inf), np.full(count, np.nan)
        objective_error, shortcut = np.zeros(count), summation.shortcut
        multipliers = (
            np.zeros((count, 2))
            if shortcut is None
            else np.broadcast_to(shortcut.multipliers, (count, 2))
        )
        reason, evaluated = no_reasons(count), np.zeros(count, dtype=bool)
        # A point whose terms add up to less than this cannot overflow in any feature.
        safe_size = 1e300 * support.abs_c.min(where=support.abs_c > 0, initial=1.0)

        @np.errstate(all="ignore")
        def bound(spans: list[slice]) -> None:
            rows = slice(spans[0].start, spans[-1].stop)
            if query.clock.is_spent():
                reason[rows] = OUT_OF_TIME
                return
            value, size, error, effect = summation(spans)
            low = value - effect.decrease - support.rounding_error(size, effect.decrease)
            high = value - effect.attained + support.rounding_error(size, effect.attained)
            unbounded, overflows = ~np.isfinite(low), ~np.isfinite(high)
            low[unbounded], high[overflows] = -np.inf, np.inf
            reason[rows][unbounded] = "the set is unbounded in this direction"
            reason[rows][overflows] = "the value overflows"
            lower[rows], upper[rows], at_x[rows] = low, high, value
            np.fmin(error + effect.move_error, np.inf, out=objective_error[rows])
            evaluated[rows] = size + effect.attained < safe_size
            if shortcut is None:
                multipliers[rows] = effect.multipliers

        blocks = summation.blocks
        batches = [blocks[at] for at in row_blocks(len(blocks), _BLOCKS_A_BATCH)]
        with in_threads(bound, batches, self._jobs) as done:
            for batch, _ in zip(batches, done, strict=True):
                query.clock.advance(batch[-1].stop - batch[0].start)
        threshold = np.nan if query.threshold is None else query.threshold
        build = partial(self._points, move, (lower <= threshold) & (threshold < upper))
        total = None if shortcut is None else partial(shortcut.weighted_sum, table)
        points = Minimizers(build, are_exact=True, evaluated=evaluated, weighted_sum=total)
        proof = BoxBallProof(multipliers)
        return OracleResult(
            lower, upper, objective_error, reason, points, proof, checked_lower=None, at_x=at_x
        )

    @np.errstate(all="ignore")
    def _points(self, move: WorstMove, tied: Mask, rows: Indices) -> Floats:
        Z = np.empty((len(rows), self.table.features.count))
        for span in self.table.dense_blocks(len(rows)):
            own = rows[span]
            Z[span] = move.points(self._box_of(own), self.table.dense(own), tied[own])
        return Z

    @np.errstate(all="ignore")
    def lower_bounds(self, C: Floats, direction_error: Floats) -> tuple[Floats, Floats]:
        """Bound min ⟨c, z⟩ for all the rows c of C at once, by `relaxed_support`."""
        table, ball, width = self.table, self._ball, C.shape[1]
        lower, objective_error = np.empty((2, len(table), len(C)))
        for span in table.dense_blocks():
            X, outer = table.dense(span), self._box_of(span).outer
            down, up = (np.maximum(outer.move_limits(X, way), 0.0) for way in outer.directions)
            sides, radii = [(down, np.maximum(C, 0)), (up, np.maximum(-C, 0))], radii_of(ball, X)[1]
            decrease = relaxed_support(sides, ball, radii)
            error = gamma(2 * (width + EXTRA_ROUNDINGS)) * (np.abs(X) @ np.abs(C).T + decrease)
            lower[span] = X @ C.T - decrease - (error + 2 * TINY * width)
            move_error = relaxed_support([(np.maximum(down, up), direction_error)], ball, radii)
            objective_error[span] = np.abs(X) @ direction_error.T + 2 * move_error
        return np.where(np.isfinite(lower), lower, -np.inf), objective_error

    @cached_property
    def _box_of(self) -> Callable[[Indices | slice], Box]:
        """Training asks about the same rows again and again, so small tables keep their limits."""
        box, table = self._box, self.table
        if box.outer.varying and table.is_small:
            return box.tabulate(table.dense(slice(None)))
        return lambda rows: box

    def project(self, z: Floats) -> Floats:
        if self.contains(z):
            return z
        X, move, ball = self._x[None], z - self._x, self._ball
        if ball is None:
            extent = self._box.extent(self._x)
            inside = (extent.lower <= z) & (z <= extent.upper)
            return np.where(inside, z, self._box.place(X, 2 * move)[0])
        limits, radii = np.maximum(self._box.inner.move_limits(X, move > 0), 0.0), ball.radii(X)[0]
        lengths = ball.project(np.abs(move), limits[0], float(radii[0]))
        lengths = lengths * ball.shrinkage(ball.weights * lengths[None], radii)
        return np.asarray(self._box.place(X, np.sign(move) * lengths)[0])

    def nearest(self, z: Floats) -> Nearest:
        balls = self._checks.structure.balls or ()
        return nearest_in_balls(self.contains, self._box, balls, self._x, z)

    def unlimited(self) -> Mask:
        return self._box.unlimited() & (True if self._ball is None else self._ball.weights == 0)

    def pieces(self, proofs: Sequence[Proof]) -> list[ExportedPiece]:
        piece, ball = self._box.piece(self.table), self._ball
        if ball is not None:
            multipliers = np.zeros((len(proofs), len(self.table), 2))
            for rival, proof in enumerate(proofs):
                if isinstance(proof, BoxBallProof):
                    multipliers[rival] = np.nan_to_num(proof.multipliers, posinf=np.inf)
            spans = self.table.dense_blocks() if ball.radius.varies().any() else [slice(1)]
            radii = np.concatenate([ball.radii(self.table.dense(span))[1] for span in spans])
            piece = replace(piece, ball=BallProof(ball.weights, ball.p, radii, multipliers))
        return [ExportedPiece(piece)]

    def _cuts(self, z: Floats) -> Iterator[Cut]:
        if self._ball is not None:
            yield self._supporting(self._ball.normal(z - self._x))
