"""The `closed_form` route: a box and at most one budget, with no solver."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.answers import OUT_OF_TIME, Answer, Cut, Query, no_reasons
from rerm.oracles.box import Box
from rerm.oracles.descent import Descent, fit_within
from rerm.oracles.export import Export
from rerm.oracles.routes.declared import Checks, DeclaredRegions
from rerm.oracles.table import Table
from rerm.proofs import pieces
from rerm.proofs.conic import Interval

_MOST_TABULATED = 2**20  # cells


@final
class ClosedFormRegions(DeclaredRegions):
    def __init__(self, checks: Checks, table: Table) -> None:
        super().__init__(checks, table)
        self._budget = next(iter(checks.structure.budgets or ()), None)

    def minimize(self, query: Query) -> Answer:
        table, descent = self.table, Descent(self._box, self._budget, query)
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
                    self._box_of(span), table.dense(span)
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
                    Z[span] = descent.points(
                        self._box_of(rows[span]), table.dense(rows[span]), tied[rows[span]]
                    )
            return Z

        checked = np.ones(len(table), dtype=bool)
        return Answer(lower, upper, slack, checked, reason, points, True, 1, prices)

    @cached_property
    def _box_of(self) -> Callable[[Indices | slice], Box]:
        """Training asks about the same rows again and again, so small tables keep their limits."""
        box, table = self._box, self.table
        if box.outer.varying and len(table) * table.features.count <= _MOST_TABULATED:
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

    def pieces(self, answers: Sequence[Answer | None]) -> list[Export]:
        piece, budget = self._box.piece(self.table), self._budget
        if budget is not None:
            prices = np.zeros((len(answers), len(self.table), 2))
            for rival, answer in enumerate(answers):
                if answer is not None:
                    prices[rival] = np.nan_to_num(cast(Floats, answer.proof), posinf=np.inf)
            radii = budget.radii(self.table.dense(slice(None)))[1]
            piece = replace(piece, budget=pieces.Budget(budget.weights, budget.p, radii, prices))
        return [Export(piece)]

    def _cuts(self, z: Floats) -> Iterator[Cut]:
        if self._budget is not None:
            yield self._supporting(self._budget.normal(z - self._x))
