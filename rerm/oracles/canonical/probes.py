"""Calling a threat's functions on rows of numbers, to see whether one call can speak for all rows.

The placeholder for x notices whatever is done to it. It cannot notice a function that asks for its
type, or that declares something else on every call. A probe can send the first kind to the
`rebuild` route and refuse the second, but never sends a function to a faster route.

A plain formula is of neither kind. It is compared on a few rows only, which is enough to see
whether its operators treat an array as they treat the placeholder.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from rerm.data.features import Features
from rerm.data.storage import column_ranges
from rerm.data.table import Table
from rerm.errors import DeclarationError, InputError
from rerm.numerics.arrays import Floats
from rerm.oracles.canonical.declaration import Declaration, NotConvex, declare
from rerm.oracles.canonical.formulas import is_formula
from rerm.oracles.canonical.lint import lint, linting_labels
from rerm.oracles.canonical.placeholder import NeedsNumericRow, Placeholder
from rerm.oracles.canonical.row_checks import stand_in_breaks_set
from rerm.oracles.canonical.signature import Fingerprint
from rerm.oracles.canonical.trees import cvxpy_guard
from rerm.sets.base import ConstraintSet, DeclaredSet, PerturbationSet, parts_of

_MOST_ROWS = 256  # up to this many, every row is compared, at under a millisecond each
_SAMPLED, MOST_EXTREMES = 16, 64  # of a longer table, a sample and the rows with extreme values
_MOST_NODES = 20_000  # in all the declarations that are compared, so that long ones get fewer rows


@final
@dataclass(frozen=True)
class RowByRow(DeclaredSet):
    """All of space. In an intersection, it has the other parts declared afresh for each row."""

    _takes_numbers = True

    def _constraints(self, z: Any, x: Any, features: Features) -> object:
        if isinstance(x, Placeholder):
            raise NeedsNumericRow("A probe found that it needs the numbers in x.")
        return []


def probe_declared(
    threat: PerturbationSet, features: Features, rows: Table | None
) -> PerturbationSet:
    """Return an intersection of declared sets, with `RowByRow` if one call cannot speak for it."""
    with cvxpy_guard(threat):
        try:
            _require_agreement(threat, features, rows)
        except NeedsNumericRow as obstacle:
            _require_usable(threat, features, rows, obstacle)
            return threat & RowByRow()
    return threat


def _declare(threat: PerturbationSet, features: Features, row: Floats | None = None) -> Declaration:
    # CVXPY drops a zero x from z == x + k, which must not then be read as something else.
    return declare(threat, features, row, infers_whole=False)


def _probe_rows(rows: Table | None, most: int) -> list[Floats]:
    """Return all the rows if there are at most `most`; else their extremes, and a sample."""
    if rows is None or len(rows) <= most:
        return [] if rows is None else list(rows.dense(slice(None)))
    chosen, sampled = rows.probe_rows(min(most, _SAMPLED)), min(most, _SAMPLED)
    if len(chosen) <= min(most, sampled + MOST_EXTREMES):
        return list(rows.dense(chosen))
    # With many features most rows are extreme in some. Two points hold all those values at once.
    return [*rows.dense(chosen[:: len(chosen) // sampled]), *column_ranges(rows.block(chosen))]


def _with_stand_ins(row: Floats, features: Features) -> Floats:
    """Return a row with no missing number, since a placeholder has none to compare with."""
    filled = row.copy()
    filled[features.missing_indicators[1]] = 0.0
    return filled


def _require_agreement(threat: PerturbationSet, features: Features, rows: Table | None) -> None:
    """Raise `NeedsNumericRow` if the threat declares something else when x is an array."""
    with linting_labels(features):
        declaration = _declare(threat, features)
    symbolic, made_up = Fingerprint(declaration), _made_up_rows(features)[:2]
    is_convex_somewhere = not declaration.assumes_signs
    probes = _probe_rows(rows, _rows_to_compare(threat, declaration))
    for row in (*made_up, *(_with_stand_ins(row, features) for row in probes)):
        try:
            numeric = Fingerprint(_declare(threat, features, row))
        except InputError as error:
            # A row may be made up, or outside its set, which is reported later with its number.
            if isinstance(error, NotConvex) and not any(row is other for other in made_up):
                raise NeedsNumericRow(str(error)) from None
            _require_repeatable(threat, symbolic, row)
            continue
        is_convex_somewhere = True
        if not symbolic.agrees(numeric, row):
            _require_repeatable(threat, numeric, row)
            _require_repeatable(threat, symbolic, row)
            raise NeedsNumericRow("It means something else when x is an array.")
    if not is_convex_somewhere:
        raise NeedsNumericRow("No row that was tried gives its weights the signs that it needs.")
    if rows is not None and stand_in_breaks_set(declaration, rows):
        raise NeedsNumericRow("A constraint does not apply to a row with a missing number.")
    lint(declaration, made_up[0])


def _require_usable(
    threat: PerturbationSet, features: Features, rows: Table | None, obstacle: NeedsNumericRow
) -> None:
    """Raise now what every row would raise later: a mistake that does not depend on x."""
    errors = []
    for row in (*([] if rows is None else rows.dense(slice(1))), *_made_up_rows(features)):
        try:
            with linting_labels(features):
                numeric = _declare(threat, features, row)
        except InputError as error:
            errors.append(error)
            continue
        count, first = 1 if rows is None else len(rows), Fingerprint(numeric)
        for _ in range(count if count <= _rows_to_compare(threat, numeric) else 2):
            _require_repeatable(threat, first, row)
        lint(numeric, row)
        return
    if all(isinstance(error, NotConvex) for error in errors):
        raise DeclarationError(str(obstacle) if "not convex" in str(obstacle) else str(errors[0]))
    if all(str(error) == str(obstacle) for error in errors):
        raise errors[0]


def _rows_to_compare(threat: PerturbationSet, declaration: Declaration) -> int:
    """Return how many rows to compare. A large constant counts as many nodes."""
    if all(is_formula(p.declare) for p in parts_of(threat) if isinstance(p, ConstraintSet)):
        return 1  # of a table with more, its columns' least and greatest values are compared too
    cost = sum((1 + node.size / 2000 for node in declaration.nodes()), 1)
    return int(np.clip(_MOST_NODES / cost, 2, _MOST_ROWS))


def _require_repeatable(threat: PerturbationSet, first: Fingerprint, row: Floats) -> None:
    """Declare the threat again as `first` was, and refuse it if that gives another set."""
    with suppress(InputError):
        again = _declare(threat, first.declaration.features, first.declaration.row)
        if first.agrees(Fingerprint(again), row):
            return
    raise DeclarationError(
        f"{threat!r} declares another set each time it is called, as with next(radii) or random "
        "numbers. It is not called once a row, nor in order. Make the set depend on x alone: pass "
        "a value that differs by row as row_data={'radius': values}, and take it as a parameter, "
        "as in `def threat(z, x, radius)`."
    )


def _made_up_rows(features: Features) -> list[Floats]:
    positive = np.random.default_rng(0).uniform(0.25, 0.75, features.count)
    return [positive, np.zeros(features.count), -positive]
