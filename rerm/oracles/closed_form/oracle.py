"""The `closed_form` route: a box and at most one budget, with no solver."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import final

import numpy as np

from rerm.data.blocks import row_blocks
from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.norms import dual_exponent, norm
from rerm.numerics.rounding import EXTRA_ROUNDINGS, TINY, gamma
from rerm.oracles.canonical.box import Box
from rerm.oracles.canonical.feasibility import FeasibilityChecks
from rerm.oracles.closed_form.row_sums import RowSummation
from rerm.oracles.closed_form.shortcuts import shortcut
from rerm.oracles.closed_form.support import BoxBallSupport, fit_within
from rerm.oracles.corners import corners_of
from rerm.oracles.declared import DeclaredOracle
from rerm.oracles.interface import Cut, ExportedPiece, Route
from rerm.oracles.query import Query
from rerm.oracles.results import (
    OUT_OF_TIME,
    Minimizers,
    OracleResult,
    no_reasons,
)
from rerm.proofs.convex_pieces import BallProof
from rerm.proofs.kinds import BoxBallProof, Proof
from rerm.runtime.parallel import in_threads

_BLOCKS_A_BATCH = 32  # enough to be worth a call of NumPy, with sums that fit in the cache


def closed_form_route(checks: FeasibilityChecks, jobs: int) -> Route | None:
    """Return the route, if the set is a box with at most one ℓp ball."""
    box, balls = checks.structure.box, checks.structure.budgets
    if balls is None or len(balls) > 1:
        return None
    oracle_for = partial(ClosedFormOracle, checks, jobs)
    route = Route("closed_form", oracle_for, is_convex=True, is_exact=True, is_cheap=True)
    return route if balls else replace(route, corners=partial(corners_of, box))


@final
class ClosedFormOracle(DeclaredOracle):
    def __init__(self, checks: FeasibilityChecks, jobs: int, table: Table) -> None:
        super().__init__(checks, table)
        self._budget, self._jobs = next(iter(checks.structure.budgets or ()), None), jobs

    def minimize(self, query: Query) -> OracleResult:
        table, count = self.table, len(self.table)
        with np.errstate(all="ignore"):
            support = BoxBallSupport(self._box, self._budget, query)
            quick = shortcut(self._box, self._budget, support, query.c)
            summer = RowSummation(table, query, support, quick, self._box_of)
        lower, upper, at_x = np.full(count, -np.inf), np.full(count, np.inf), np.full(count, np.nan)
        objective_error, prices, reason = np.zeros(count), np.zeros((count, 2)), no_reasons(count)
        evident = np.zeros(count, dtype=bool)

        def settle(spans: list[slice]) -> None:
            rows = slice(spans[0].start, spans[-1].stop)
            if query.clock.is_spent():
                reason[rows] = OUT_OF_TIME
                return
            with np.errstate(all="ignore"):
                value, size, blurred, (gain, reached, exposure, priced) = summer(spans)
                low, high = lower[rows], upper[rows] = support.bounds(value, size, gain, reached)
                at_x[rows], objective_error[rows] = value, np.fmin(blurred + exposure, np.inf)
                evident[rows] = support.stays_finite(size, reached)
            if priced is not None:
                prices[rows] = priced
            reason[rows][np.isinf(low)] = "the set is unbounded in this direction"
            reason[rows][np.isinf(high)] = "the value overflows"

        batches = [
            summer.dense_blocks[at] for at in row_blocks(len(summer.dense_blocks), _BLOCKS_A_BATCH)
        ]
        with in_threads(settle, batches, self._jobs) as settled:
            for batch, _ in zip(batches, settled, strict=True):
                query.clock.advance(batch[-1].stop - batch[0].start)
        threshold = np.nan if query.threshold is None else query.threshold
        tied = (lower <= threshold) & (threshold < upper)

        def points(rows: Indices) -> Floats:
            Z = np.empty((len(rows), table.features.count))
            for span in table.dense_blocks(len(rows)):
                with np.errstate(all="ignore"):
                    Z[span] = support.points(
                        self._box_of(rows[span]), table.dense(rows[span]), tied[rows[span]]
                    )
            return Z

        total = None if quick is None else partial(quick.total, table)
        found = Minimizers(points, are_exact=True, evaluated=evident, weighted_sum=total)
        proof = BoxBallProof(prices)
        return OracleResult(lower, upper, objective_error, reason, found, proof, at_x=at_x)

    def lower_bounds(self, C: Floats, direction_error: Floats) -> tuple[Floats, Floats]:
        """Bound min ⟨c, z⟩ for all the rows c of C at once, with each `objective_error`.

        Both have shape (rows, directions). The budgeted features are held to the budget alone, or
        to the box alone, so the bounds are tight unless the two bind together.
        """
        table, width = self.table, C.shape[1]
        lower, objective_error = np.empty((2, len(table), len(C)))
        for span in table.dense_blocks():
            X, walls = table.dense(span), self._box_of(span).outer
            with np.errstate(all="ignore"):
                down, up = (walls.room(X, np.full(width, upward)) for upward in (False, True))
                gain = self._gain(X, (down, np.maximum(C, 0.0)), (up, np.maximum(-C, 0.0)))
                error = gamma(2 * (width + EXTRA_ROUNDINGS)) * (np.abs(X) @ np.abs(C).T + gain)
                lower[span] = X @ C.T - gain - (error + 2 * TINY * width)
                objective_error[span] = np.abs(X) @ direction_error.T + 2 * self._gain(
                    X, (np.maximum(down, up), direction_error)
                )
        return np.where(np.isfinite(lower), lower, -np.inf), objective_error

    def _gain(self, X: Floats, *sides: tuple[Floats, Floats]) -> Floats:
        """Bound what a move can gain, given each side's room and its gains per unit of room."""
        budget = self._budget
        paid = np.zeros(X.shape[1], dtype=bool) if budget is None else budget.weights > 0

        def within_box(features: Mask) -> Floats:
            rooms = np.hstack([np.broadcast_to(room, X.shape)[:, features] for room, _ in sides])
            pulls, endless = np.hstack([pull[:, features] for _, pull in sides]).T, np.isinf(rooms)
            gain = np.where(endless, 0.0, np.maximum(rooms, 0.0)) @ pulls
            return np.where(endless @ pulls > 0, np.inf, gain)

        if budget is None:
            return within_box(~paid)
        moving = paid & np.any([(room != 0).any(axis=0) for room, _ in sides], axis=0)
        rates = np.sum([pull for _, pull in sides], axis=0)[:, moving] / budget.weights[moving]
        radius, steepest = budget.radii(X)[1][:, None], norm(rates, dual_exponent(budget.p))
        by_budget = (radius + TINY) * (steepest + TINY * len(paid))
        return np.asarray(within_box(~paid) + np.fmin(within_box(paid), by_budget))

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
        X, move, budget = self._x[None], z - self._x, self._budget
        if budget is None:
            extent = self._box.extent(self._x)
            inside = (extent.lower <= z) & (z <= extent.upper)
            return np.where(inside, z, self._box.place(X, 2 * move)[0])
        room = np.maximum(self._box.inner.room(X, move > 0)[0], 0.0)
        radius = budget.radii(X)[0]
        sizes = budget.project(np.abs(move), room, float(radius[0]))
        sizes *= np.where(
            budget.weights > 0, fit_within(budget, budget.weights * sizes[None], radius), 1
        )[0]
        return np.asarray(self._box.place(X, np.sign(move) * sizes)[0])

    def unlimited(self) -> Mask:
        return self._box.unlimited() & (True if self._budget is None else self._budget.weights == 0)

    def pieces(self, proofs: Sequence[Proof]) -> list[ExportedPiece]:
        piece, budget = self._box.piece(self.table), self._budget
        if budget is not None:
            prices = np.zeros((len(proofs), len(self.table), 2))
            for rival, proof in enumerate(proofs):
                if isinstance(proof, BoxBallProof):
                    prices[rival] = np.nan_to_num(proof.multipliers, posinf=np.inf)
            radii = budget.radii(self.table.dense(slice(None)))[1]
            piece = replace(piece, budget=BallProof(budget.weights, budget.p, radii, prices))
        return [ExportedPiece(piece)]

    def _cuts(self, z: Floats) -> Iterator[Cut]:
        if self._budget is not None:
            yield self._supporting(self._budget.normal(z - self._x))
