"""The route of a threat that depends on the class: one route for each of its plain threats."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from rerm.data.partitions import PROBE_ROWS
from rerm.data.table import Table
from rerm.numerics.arrays import Indices
from rerm.oracles.interface import Route


def route_by_class(routes: Sequence[Route], of_class: Indices, threat: str) -> Route:
    """Return a route with `routes[of_class[k]]` for class k. It is named after the slowest."""
    slowest = max(routes, key=lambda route: (not route.is_cheap, not route.is_tight_to_rounding))
    return Route(
        slowest.name,
        _without_a_class,
        is_convex=all(route.is_convex for route in routes),
        is_tight_to_rounding=all(route.is_tight_to_rounding for route in routes),
        is_cheap=slowest.is_cheap,
        checks_membership=all(route.checks_membership for route in routes),
        threat=threat,
        solver=slowest.solver,
        by_class=[routes[at] for at in of_class],
    )


def _without_a_class(table: Table) -> NoReturn:
    raise AssertionError("Ask `Route.of_class` for the oracle.")


def probes_by_threat(table: Table, of_rows: Indices, count: int) -> list[Table | None]:
    """Return the rows to probe each of so many threats on, or None for one that has no rows."""
    return [_probes(table, np.flatnonzero(of_rows == at)) for at in range(count)]


def _probes(table: Table, rows: Indices) -> Table | None:
    if not table.is_small and len(rows):
        # Finding the extremes of some of a table's rows copies them, so it goes block by block.
        blocks = (rows[span] for span in table.stored_blocks(len(rows)))
        rows = np.concatenate([own[table.take(own).probe_rows(PROBE_ROWS)] for own in blocks])
    return table.take(rows) if len(rows) else None
