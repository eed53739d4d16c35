"""Labelled rows, grouped by class, with an oracle for each group."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np

from rerm.data.table import Table
from rerm.errors import OutsideSetError
from rerm.numerics.arrays import Indices
from rerm.oracles.interface import BatchOracle, Route


@final
@dataclass(frozen=True)
class ClassRows:
    """Rows of the class at one position. One query serves them all, for each rival."""

    position: int
    rows: Indices
    oracle: BatchOracle


@final
@dataclass(frozen=True)
class Sample:
    """A table, the class of each row, and `ClassRows` that share out its rows."""

    table: Table
    positions: Indices  # of each row's class
    groups: tuple[ClassRows, ...]
    route: Route
    index: Any = None  # a DataFrame's row labels

    @classmethod
    def by_class(
        cls, table: Table, positions: Indices, route: Route, index: Any = None
    ) -> "Sample":
        """Group the rows. If some are outside their own sets, the error names the first in X."""
        present = np.flatnonzero(np.bincount(positions)).tolist()
        members = [(k, np.flatnonzero(positions == k)) for k in present]
        try:
            groups = tuple(
                ClassRows(k, rows, route.of_class(k).oracle_for(table.take(rows)))
                for k, rows in members
            )
        except OutsideSetError as error:
            first_of_class = error
        else:
            return cls(table, positions, groups, route, index)
        errors = _outside_errors(table, positions, route)
        raise OutsideSetError("\n".join(errors)) if errors else first_of_class


def _outside_errors(table: Table, positions: Indices, route: Route) -> list[str]:
    """Check the rows again in the order of X, with all the classes that share a set together."""
    in_order = np.argsort(np.arange(len(table)) if table.numbers is None else table.numbers)
    routes = {k: route.of_class(k) for k in np.unique(positions).tolist()}
    errors = []
    for shared in {id(own): own for own in routes.values()}.values():
        classes = [k for k, own in routes.items() if own is shared]
        try:
            shared.oracle_for(table.take(in_order[np.isin(positions[in_order], classes)]))
        except OutsideSetError as error:
            errors.append(str(error))
    return errors
