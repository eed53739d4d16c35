"""Calling a threat's functions on rows of numbers, to see whether one call can speak for all rows.

The placeholder for x notices whatever is done to it. It cannot notice a function that asks for its
type, or that declares something else on every call. A probe can send the first kind to the
`rebuild` route and refuse the second, but never sends a function to a faster route.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, final

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom

from rerm.data.features import Features
from rerm.data.storage import column_ranges
from rerm.data.table import Table
from rerm.errors import DeclarationError, InputError
from rerm.numerics.arrays import Floats
from rerm.oracles.canonical.declaration import Declaration, NotConvex, declare
from rerm.oracles.canonical.evaluation import Values, with_error
from rerm.oracles.canonical.placeholder import NeedsNumericRow, Placeholder
from rerm.oracles.canonical.signature import digest_of, facts_of
from rerm.oracles.canonical.slips import warn_of_slips, watching_labels
from rerm.oracles.canonical.trees import Node, is_fixed, reading_trees, rewrite, walk
from rerm.sets.base import (
    DeclaredSet,
    PerturbationSet,
)

_FEW = 256  # rows, which are all compared; that takes about a millisecond each
_SAMPLED, MOST_EXTREMES = 16, 64  # of more rows than that
_MOST_NODES = 20_000  # in all the declarations that are compared, so that long ones get fewer rows


@final
@dataclass(frozen=True)
class RowByRow(DeclaredSet):
    """All of space. In an intersection, it has the other parts declared afresh for each row."""

    def _constraints(self, z: Any, x: Any, features: Features) -> object:
        if isinstance(x, Placeholder):
            raise NeedsNumericRow("A probe found that it needs the numbers in x.")
        return []


def probe_declared(
    threat: PerturbationSet, features: Features, rows: Table | None
) -> PerturbationSet:
    """Return an intersection of declared sets, with `RowByRow` if one call cannot speak for it."""
    with reading_trees(threat):
        try:
            _require_one_meaning(threat, features, rows)
        except NeedsNumericRow as obstacle:
            _require_usable(threat, features, rows, obstacle)
            return threat & RowByRow()
    return threat


def probe_points(rows: Table | None, most: int = _FEW) -> list[Floats]:
    """Return all the rows if there are at most `most`; else their extremes, and a sample."""
    if rows is None or len(rows) <= most:
        return [] if rows is None else list(rows.dense(slice(None)))
    chosen, sampled = rows.probe_rows(min(most, _SAMPLED)), min(most, _SAMPLED)
    if len(chosen) <= min(most, sampled + MOST_EXTREMES):
        return list(rows.dense(chosen))
    # With many features most rows are extreme in some. Two points hold all those values at once.
    return [*rows.dense(chosen[:: len(chosen) // sampled]), *column_ranges(rows.block(chosen))]


def _require_one_meaning(threat: PerturbationSet, features: Features, rows: Table | None) -> None:
    """Raise `NeedsNumericRow` if the threat declares something else when x is an array."""
    with watching_labels(features):
        symbolic = declare(threat, features)
    made_up = list(_made_up_rows(features))[:2]
    for row in (*made_up, *probe_points(rows, _affordable(symbolic))):
        try:
            numeric = declare(threat, features, row)
        except InputError as error:
            # A row may be made up, or outside its set, which is reported later with its number.
            if isinstance(error, NotConvex) and not any(row is other for other in made_up):
                raise NeedsNumericRow(str(error)) from None
            _require_repeatable(threat, symbolic, row)
            continue
        if not _agree(symbolic, numeric, row):
            _require_repeatable(threat, numeric, row)
            _require_repeatable(threat, symbolic, row)
            raise NeedsNumericRow("It means something else when x is an array.")
    warn_of_slips(symbolic, _arbitrary_point(symbolic, made_up[0]))


def _require_usable(
    threat: PerturbationSet, features: Features, rows: Table | None, obstacle: NeedsNumericRow
) -> None:
    """Raise now what every row would raise later: a mistake that does not depend on x."""
    errors = []
    for row in (*([] if rows is None else rows.dense(slice(1))), *_made_up_rows(features)):
        try:
            with watching_labels(features):
                numeric = declare(threat, features, row)
        except InputError as error:
            errors.append(error)
            continue
        count = 1 if rows is None else len(rows)
        for _ in range(count if count <= _affordable(numeric) else 2):
            _require_repeatable(threat, numeric, row)
        warn_of_slips(numeric, _arbitrary_point(numeric, row))
        return
    if all(isinstance(error, NotConvex) for error in errors):
        raise DeclarationError(str(obstacle) if "not convex" in str(obstacle) else str(errors[0]))
    if all(str(error) == str(obstacle) for error in errors):
        raise errors[0]


def _affordable(declaration: Declaration) -> int:
    """Return how many rows to compare. A large constant counts as many nodes."""
    nodes = [node for clause in declaration.clauses for node in walk(clause.constraint)]
    return int(np.clip(_MOST_NODES / sum((1 + node.size / 2000 for node in nodes), 1), 2, _FEW))


def _require_repeatable(threat: PerturbationSet, first: Declaration, row: Floats) -> None:
    with suppress(InputError):
        if _agree(first, declare(threat, first.features, first.row), row):
            return
    raise DeclarationError(
        f"{threat!r} declares another set each time it is called, as with next(radii) or random "
        "numbers. It is not called once a row, nor in order. Make the set depend on x alone: put "
        "a value that differs by row in a frozen column of X."
    )


def _made_up_rows(features: Features) -> Iterator[Floats]:
    positive = np.random.default_rng(0).uniform(0.25, 0.75, features.count)
    yield from (positive, np.zeros(features.count), -positive)


def _arbitrary_point(declaration: Declaration, row: Floats) -> Values:
    """Give every variable a value, and z one near x, so that small limits on the move tell."""
    random = np.random.default_rng(1)
    values = {declaration.x.id: row[None]}
    values[declaration.z.id] = row[None] + random.uniform(0.25, 0.75, len(row))
    for clause in declaration.clauses:
        for variable in clause.constraint.variables():
            if variable.id not in values:
                values[variable.id] = random.uniform(0.25, 0.75, (1, *variable.shape))
    return values


def _agree(one: Declaration, other: Declaration, row: Floats) -> bool:
    """Say whether two declarations are the same for this row, to rounding."""
    (shape, ours), (other_shape, theirs) = _fingerprint(one, row), _fingerprint(other, row)
    return shape == other_shape and all(map(_are_close, ours, theirs))


def _fingerprint(
    declaration: Declaration, row: Floats
) -> tuple[bytes, list[tuple[Floats, Floats]]]:
    """Return a digest of the nonlinear structure, and the affine parts at an arbitrary point.

    A nonlinear atom could hide a difference, as a maximum hides its smaller entries. So each is
    replaced by a variable, and its arguments are compared as the sides of a constraint are. Two
    affine functions that differ do so at almost every point.
    """
    point, random = dict(_arbitrary_point(declaration, row)), np.random.default_rng(2)
    facts: list[Any] = [declaration.whole, *declaration.integers.values()]
    results: list[tuple[Floats, Floats]] = []

    def flatten(node: Node) -> Node:
        if isinstance(node, cp.Variable):
            facts.append(node.attributes)
        if not node.args or isinstance(node, AffAtom) or is_fixed(node):
            return node
        with np.errstate(all="ignore"):
            sides = [with_error(arg)(point) for arg in node.args]
        if isinstance(node, cp.constraints.Equality):
            # Python may swap the sides of an equality when one of them is an array.
            (left, one), (right, other) = ((v[0], e[0]) for v, e in sides)
            sides = [(order(left, right), one + other) for order in (np.minimum, np.maximum)]
        results.extend(sides)
        facts.append(facts_of(node, {}))
        if isinstance(node, cp.Constraint):
            return node
        stand_in = cp.Variable(node.shape)
        point[stand_in.id] = random.uniform(0.25, 0.75, (1, *node.shape))
        return stand_in

    for clause in declaration.clauses:
        rewrite(clause.constraint, flatten)
    return digest_of(facts), results


def _are_close(ours: tuple[Floats, Floats], theirs: tuple[Floats, Floats]) -> bool:
    (one, error), (other, more) = ours, theirs
    if one.shape != other.shape:
        return False
    allowed = np.minimum(2 * (error + more), np.finfo(float).max)
    with np.errstate(all="ignore"):
        return bool(np.isclose(one, other, rtol=1e-14, atol=allowed, equal_nan=True).all())
