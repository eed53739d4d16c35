"""From a threat and its rows to `Moves`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from rerm.data.blocks import row_blocks
from rerm.data.table import Table
from rerm.errors import OutsideSetError
from rerm.numerics.arrays import Floats
from rerm.oracles.canonical.membership import FeasibilityChecks
from rerm.oracles.canonical.placeholder import NeedsNumericRow
from rerm.oracles.canonical.recognition import Structure, structure_of
from rerm.oracles.canonical.row_checks import require_inside
from rerm.oracles.conic.oracle import conic_route
from rerm.oracles.finite.listing import list_points
from rerm.oracles.query import Query
from rerm.oracles.rebuild import at_row
from rerm.oracles.routing import probed
from rerm.sets.algebra import simplify
from rerm.sets.base import DeclaredSet, Intersection, PerturbationSet, Then, Union
from rerm.sets.by_class import Labels, class_threats, members_of
from rerm.sets.finite import ListedSet
from rerm.sets.row_data import require_row_data
from rerm.solvers.counterpart.combinations import ByRows, Choice, Jumps, Product
from rerm.solvers.counterpart.components import independent_parts
from rerm.solvers.counterpart.conic import ConicMoves
from rerm.solvers.counterpart.factors import DeclaredMoves
from rerm.solvers.counterpart.moves import Moves, no_counterpart
from rerm.solvers.counterpart.regularity import require_strong_duality
from rerm.solvers.counterpart.whole import UnknownHull

_BLOCK_CELLS = 2**22  # of the rows that are dense at one time


def read_moves(threat: PerturbationSet, table: Table, labels: Labels) -> Moves:
    """Return the moves of every row, each of which is checked to lie in its own set."""
    require_row_data(members_of(threat), table.features)

    def moves(own: PerturbationSet, rows: Table) -> Moves:
        return _moves(probed(own, rows.features, rows), rows)

    if (split := class_threats(threat, labels)) is None:
        return moves(threat, table)
    members = (np.flatnonzero(split.of_rows(labels) == at) for at in range(len(split.threats)))
    each = zip(split.threats, members, strict=True)
    return ByRows(tuple((rows, moves(own, table.take(rows))) for own, rows in each if len(rows)))


def _moves(threat: PerturbationSet, table: Table) -> Moves:
    match threat := simplify(threat):
        case Union():
            with _advising("Every part of a union must hold x."):
                return Choice(tuple(_moves(option, table) for option in threat.options))
        case ListedSet():
            return _jumps(threat, None, table)
        case Then(first=ListedSet() as first):
            return _jumps(first, threat.second, table)
        case DeclaredSet() | Intersection():
            try:
                with suppress(NeedsNumericRow):
                    return _declared(threat, table)
                return _rebuilt(threat, table)
            except UnknownHull as cause:
                raise no_counterpart(threat, str(cause)) from None
    raise no_counterpart(threat, "a black box answers queries, but has no constraints to dualise")


def _jumps(first: ListedSet, second: PerturbationSet | None, table: Table) -> Moves:
    first._require_fit(table.features)
    listed, owners = list_points(first, table)
    offsets = sparse.csr_array(listed.block(slice(None))) - sparse.csr_array(table.block(owners))
    with _advising(f"The set after `then` must hold every point of {first!r}."):
        around = Product(()) if second is None else _moves(second, listed)
    return Jumps(offsets[:, : table.features.visible], owners, around)


def _declared(threat: PerturbationSet, table: Table) -> Moves:
    """Read a set that one declaration states for all rows."""
    declared = _checked(structure_of(threat, table.features), table)

    def moves(span: slice) -> Moves:
        rows = table.take(np.arange(len(table))[span])
        factors = [
            part
            for factor in declared.factors(rows.dense(slice(None)))
            for part in (independent_parts(factor) if isinstance(factor, ConicMoves) else [factor])
        ]
        return _product(threat, factors, rows)

    if declared.is_shared_by(table):
        return moves(slice(1))
    spans = row_blocks(len(table), width=table.features.count, cells=_BLOCK_CELLS)
    return ByRows(tuple((np.arange(len(table))[span], moves(span)) for span in spans))


def _rebuilt(threat: PerturbationSet, table: Table) -> Moves:
    """Declare a set for each row, and join the rows whose factors are of the same kinds."""
    groups: dict[Any, dict[int, list[Moves]]] = {}
    for row in range(len(table)):
        lone = table.take(np.array([row]))
        structure = at_row(partial(structure_of, threat, table.features), lone)
        x: Floats = lone.dense(slice(None))
        factors = list(_checked(structure, lone).factors(x))
        groups.setdefault(tuple(map(_kind, factors)), {})[row] = factors
    parts = []
    for group in groups.values():
        rows, stacked = np.array(list(group)), map(_stacked, zip(*group.values(), strict=True))
        parts.append((rows, _product(threat, list(stacked), table.take(rows))))
    return ByRows(tuple(parts))


def _checked(structure: Structure, table: Table) -> DeclaredMoves:
    if structure.declaration.assumes_signs:
        raise NeedsNumericRow("Whether it is convex depends on the signs in x.")
    declared, checks = DeclaredMoves(structure), FeasibilityChecks(structure)
    require_inside(checks, table)
    if declared.form is not None and declared.form.auxiliaries:
        # At its first query, the oracle looks for values of them that admit each row.
        conic_route(checks, None).oracle_for(table).minimize(Query(np.zeros(table.features.count)))
    return declared


def _product(threat: PerturbationSet, factors: list[Moves], table: Table) -> Moves:
    for conic in (factor for factor in factors if isinstance(factor, ConicMoves)):
        require_strong_duality(conic, threat, table)
    return Product(tuple(factors))


def _kind(factor: Moves) -> tuple[Any, ...]:
    """Return what two rows' factors must have in common, to be `_stacked`."""
    fixed = (value for value in vars(factor).values() if not isinstance(value, np.ndarray))
    shape = factor.matrices[0].shape if isinstance(factor, ConicMoves) else ()
    return type(factor), shape, *fixed


def _stacked(factors: Sequence[Any]) -> Any:
    names = [name for name, value in vars(factors[0]).items() if isinstance(value, np.ndarray)]
    arrays = {name: np.concatenate([vars(factor)[name] for factor in factors]) for name in names}
    return replace(factors[0], **arrays)


@contextmanager
def _advising(advice: str) -> Iterator[None]:
    try:
        yield
    except OutsideSetError as error:
        raise OutsideSetError(f"{error} {advice}") from None
