"""The `points` route: a finite set, alone or with another set around each of its points."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import final

import numpy as np

from rerm.errors import OutsideSetError
from rerm.numerics.arrays import Floats, Mask
from rerm.oracles.answers import (
    OUT_OF_TIME,
    Answer,
    Query,
    Regions,
    Route,
    member_of_any,
    no_reasons,
)
from rerm.oracles.export import Export
from rerm.oracles.hull import HullRegions
from rerm.oracles.programmes.tally import values_at
from rerm.oracles.routes.merging import inner_answers, least_by_row
from rerm.oracles.sets.finite import ListedSet
from rerm.oracles.table import Table
from rerm.proofs.pieces import Piece


class _ListedRegions(HullRegions):
    def __init__(self, threat: ListedSet, table: Table) -> None:
        super().__init__(table)
        self._points, self._owners = threat._list(table)
        numbers = None if table.numbers is None else table.numbers[self._owners]
        self._listed = replace(table.with_values(self._points), numbers=numbers)


@final
class PointRegions(_ListedRegions):
    def minimize(self, query: Query) -> Answer:
        Z, count = self._points, len(self._points)
        lower, upper, slack = np.full(count, -np.inf), np.full(count, np.inf), np.zeros(count)
        reason = no_reasons(count)
        for span in self._listed.spans():
            if query.clock.is_spent():
                reason[span.start :] = OUT_OF_TIME
                break
            lower[span], upper[span] = values_at(Z[span], query.c)
            if query.blur is not None:
                with np.errstate(all="ignore"):
                    slack[span] = np.abs(Z[span]) @ query.blur
        reason[np.isinf(lower) & (reason == "")] = "the value overflows"
        query.clock.advance(len(self.table))
        checked = np.ones(count, dtype=bool)
        each = Answer(lower, upper, slack, checked, reason, Z.__getitem__, True, 1, None)
        return least_by_row([each], self._owners, self.table, None)

    def contains(self, z: Floats) -> bool:
        return bool((self._points == z).all(axis=1).any())

    def member_near(self, z: Floats, allowance: Floats) -> Floats | None:
        near = self._points[(np.abs(self._points - z) <= allowance).all(axis=1)]
        return z if self.contains(z) else next(iter(near), None)

    def unlimited(self) -> Mask:
        return np.zeros((2, self.table.features.count), dtype=bool)

    def pieces(self, answers: Sequence[Answer | None]) -> list[Export]:
        return [Export(Piece.of_points(self._owners, self._points, self.table.features.count))]


@final
class ThenRegions(_ListedRegions):
    def __init__(self, threat: ListedSet, second: Route, table: Table) -> None:
        super().__init__(threat, table)
        self._second = second
        try:
            self._regions = second.around(self._listed)
        except OutsideSetError as error:
            raise OutsideSetError(
                f"{error} The set after `then` must hold every point of {threat!r}."
            ) from None

    def minimize(self, query: Query) -> Answer:
        answer = self._regions.minimize(replace(query, clock=query.clock.silent()))
        query.clock.advance(len(self.table))
        return least_by_row([answer], self._owners, self.table, answer)

    def contains(self, z: Floats) -> bool:
        return any(part.contains(z) for part in self._around_each_point())

    def member_near(self, z: Floats, allowance: Floats) -> Floats | None:
        return member_of_any(self._around_each_point(), z, allowance)

    def _around_each_point(self) -> Iterator[Regions]:
        rows = np.arange(len(self._points))[:, None]
        return (self._second.around(self._listed.take(row)) for row in rows)

    def unlimited(self) -> Mask:
        return self._regions.unlimited()

    def pieces(self, answers: Sequence[Answer | None]) -> list[Export]:
        inner = self._regions.pieces(inner_answers(answers))
        return [export.within(self._owners, self._points) for export in inner]

    def accuracy(self) -> float:
        return self._regions.accuracy()
