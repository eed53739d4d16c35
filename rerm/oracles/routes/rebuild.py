"""The `rebuild` route: the threat is declared afresh for each row, with x as an array."""

from collections.abc import Callable, Sequence
from typing import TypeVar, final

import numpy as np

from rerm.errors import InputError, OutsideSetError
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.answers import OUT_OF_TIME, Answer, Cut, Query, Regions, Route, no_reasons
from rerm.oracles.export import Export
from rerm.oracles.routes.merging import inner_answers
from rerm.oracles.table import Table

_Result = TypeVar("_Result")


@final
class RebuildRegions(Regions):
    """Hands each row to the route that its own declaration takes."""

    def __init__(self, route_for: Callable[[Floats], Route], table: Table) -> None:
        super().__init__(table)
        self._route_for = route_for
        self._built: dict[int, Regions] = {}

    def minimize(self, query: Query) -> Answer:
        count = len(self.table)
        lower, upper, slack = np.full(count, -np.inf), np.full(count, np.inf), np.zeros(count)
        reason, answers, proven = no_reasons(count), [], lower.copy()
        checked = np.ones(count, dtype=bool)
        for row in range(count):
            if query.clock.is_spent():
                reason[row:] = OUT_OF_TIME
                break
            answers.append(found := self._regions(row).minimize(query))
            lower[row], upper[row] = found.lower[0], found.upper[0]
            slack[row], reason[row] = found.slack[0], found.reason[0]
            checked[row], proven[row] = found.checked[0], found.checked_lower()[0]

        def points(rows: Indices) -> Floats:
            Z = self.table.dense(rows)
            for at in np.flatnonzero(rows < len(answers)):
                Z[at] = answers[rows[at]].points(np.zeros(1, dtype=np.intp))[0]
            return Z

        return Answer(
            *(lower, upper, slack, checked, reason, points),
            exact_points=all(found.exact_points for found in answers),
            calls=sum(found.calls for found in answers),
            proof=answers,
            proven=proven,
            admitted=np.ones(count, dtype=bool),
        )

    def contains(self, z: Floats) -> bool:
        return self._regions(0).contains(z)

    def member_near(self, z: Floats, allowance: Floats) -> Floats | None:
        return self._regions(0).member_near(z, allowance)

    def project(self, z: Floats) -> Floats:
        return self._regions(0).project(z)

    def separate(self, z: Floats) -> Cut | None:
        return self._regions(0).separate(z)

    def unlimited(self) -> Mask:
        free = np.ones((2, self.table.features.count), dtype=bool)
        for row in range(len(self.table)):
            if free.any():
                free &= self._regions(row).unlimited()
        return free

    def pieces(self, answers: Sequence[Answer | None]) -> list[Export]:
        return [
            export.within(np.array([row]))
            for row in range(len(self.table))
            for export in self._regions(row).pieces(inner_answers(answers, row))
        ]

    def _regions(self, row: int) -> Regions:
        if row not in self._built:
            lone = self.table.take(np.array([row]))
            self._built[row] = _at(self._route_for, lone).around(lone)
        return self._built[row]


def signature_by_row(sign: Callable[[Floats], bytes], table: Table) -> bytes:
    return b"".join(_at(sign, table.take(row)) for row in np.arange(len(table))[:, None])


def _at(function: Callable[[Floats], _Result], row: Table) -> _Result:
    """Apply a function to the one row of a table, and name that row in any error."""
    name = row.describe(0)
    try:
        return function(row.dense(slice(None))[0])
    except OutsideSetError as error:
        raise OutsideSetError(f"{name} is outside its own perturbation set. {error}") from None
    except InputError as error:
        raise type(error)(f"{name}: {error}") from error.__cause__
