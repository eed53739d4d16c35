"""Points beyond a jump of the model's curves that a set reaches only to within rounding.

A lower bound rounds the set outwards, so it allows for the far side of such a jump. A checked point
rounds it inwards, and stays on the near side. No search can close that gap, and the certifier calls
the row robust only if it is so on both sides. So training takes the far side to be in the set.
"""

from dataclasses import replace

import numpy as np

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.rounding import values_at
from rerm.oracles.query import Query
from rerm.oracles.results import Minimizers, OracleResult
from rerm.oracles.separable.block import Block, Objective
from rerm.oracles.separable.bounds import MOST_NODES, Bounded, direction_error_of
from rerm.oracles.separable.declared_set import SeparableSet
from rerm.oracles.separable.search import Goals
from rerm.proofs.separable.minorants import Minorants

_LEEWAY = 1e-7  # of each limit: well above the margin by which a search keeps inside it
_LEAST_JUMP = 1e-6  # of a bound; a gap below this may come from the minorants of smooth curves


@np.errstate(all="ignore")
def with_limit_points(
    declared: SeparableSet,
    table: Table,
    query: Query,
    minorants: Minorants,
    reach: Floats,
    found: Bounded,
) -> OracleResult:
    """Search a slightly larger set, on the rows whose finished search left their bounds apart.

    `lower` still holds for the declared set. The points may lie outside it, so they prove nothing
    about it: they are neither attacks nor a witness against separators.
    """
    result, sizes = found.result, found.trees.sizes
    objective = Objective(query.c, direction_error_of(query), minorants)
    is_due = ~found.is_settled & (sizes > 0) & (sizes <= MOST_NODES)
    # The box that the lower bound used comes first, as a wider one may pass jumps that it did not.
    for leeway in (0.0, _LEEWAY):
        is_due &= result.upper - result.lower > _LEAST_JUMP * np.abs(result.lower) + query.accuracy
        if not len(rows := np.flatnonzero(is_due)):
            break
        blocks = (declared.block(table.dense(rows[at])) for at in table.dense_blocks(len(rows)))
        larger = (_let_out(block, leeway, reach) for block in blocks)
        Z = np.vstack([_best_points(declared, block, objective, query) for block in larger])
        values = values_at(Z, query.c)[1]
        is_lower = values < result.upper[rows]
        result = _with_points(result, rows[is_lower], Z[is_lower], values[is_lower])
    return result


def _best_points(
    declared: SeparableSet, block: Block, objective: Objective, query: Query
) -> Floats:
    assert declared.feature_map is not None
    endless = np.full(len(block.X), np.inf)
    goals = Goals(endless, -endless, False, False, float(query.accuracy), MOST_NODES)
    return declared.feature_map.update(block.search(objective, goals, query.clock).best.Z, block.X)


def _let_out(block: Block, leeway: float, reach: Floats) -> Block:
    """Loosen the sums, and the box by `leeway`. Beyond `reach` the minorants are too rough."""
    steps, edges = block.outer_box
    box = steps * (1 + leeway), np.minimum(edges, reach * [[-1], [1]])
    return block.loosened(_LEEWAY)._replace(outer_box=box, inner_box=box)


def _with_points(result: OracleResult, rows: Indices, Z: Floats, values: Floats) -> OracleResult:
    """Give some rows, which are in rising order, other points with these values."""

    def build(chosen: Indices) -> Floats:
        points, is_new = result.points(chosen), np.isin(chosen, rows)
        points[is_new] = Z[np.searchsorted(rows, chosen[is_new])]
        return points

    upper = result.upper.copy()
    upper[rows] = values
    points = Minimizers(build, are_exact=False)
    return replace(result, lower=np.minimum(result.lower, upper), upper=upper, points=points)
