"""The `union` route: the least of the parts' minima."""

from collections.abc import Sequence
from dataclasses import replace
from typing import final

import numpy as np

from rerm.errors import OutsideSetError
from rerm.numerics.arrays import Floats, Mask
from rerm.oracles.answers import Answer, Query, Route, member_of_any
from rerm.oracles.export import Export
from rerm.oracles.hull import HullRegions
from rerm.oracles.routes.merging import inner_answers, least_by_row
from rerm.oracles.table import Table


@final
class UnionRegions(HullRegions):
    def __init__(self, routes: Sequence[Route], table: Table) -> None:
        super().__init__(table)
        try:
            self._parts = tuple(route.around(table) for route in routes)
        except OutsideSetError as error:
            raise OutsideSetError(f"{error} Every part of a union must hold x.") from None

    def minimize(self, query: Query) -> Answer:
        quiet = replace(query, clock=query.clock.silent())
        answers = tuple(part.minimize(quiet) for part in self._parts)
        query.clock.advance(len(self.table))
        owners = np.tile(np.arange(len(self.table)), len(answers))
        return least_by_row(answers, owners, self.table, answers)

    def contains(self, z: Floats) -> bool:
        return any(part.contains(z) for part in self._parts)

    def member_near(self, z: Floats, allowance: Floats) -> Floats | None:
        return member_of_any(self._parts, z, allowance)

    def unlimited(self) -> Mask:
        # Callers move any point of the set along these features, whichever part it is from.
        return np.asarray(np.logical_and.reduce([part.unlimited() for part in self._parts]))

    def unbounded(self) -> Mask:
        return np.asarray(np.logical_or.reduce([part.unbounded() for part in self._parts]))

    def pieces(self, answers: Sequence[Answer | None]) -> list[Export]:
        return [
            e
            for at, part in enumerate(self._parts)
            for e in part.pieces(inner_answers(answers, at))
        ]

    def accuracy(self) -> float:
        return max(part.accuracy() for part in self._parts)
