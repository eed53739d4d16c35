"""Checking that each row lies in its own set, and saying which do not."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rerm.data.storage import column_ranges
from rerm.data.table import Table
from rerm.errors import InputError, OutsideSetError
from rerm.numerics.arrays import Indices, Mask
from rerm.oracles.canonical.box import Box
from rerm.oracles.canonical.declaration import Declaration
from rerm.oracles.canonical.membership import FeasibilityChecks
from rerm.oracles.canonical.missing import needs_missing_value
from rerm.oracles.canonical.recognition import recognise
from rerm.proofs.duality import EQUALITY_TOLERANCE

_REMEDY = "Widen the set, or check that X has the units that the threat was written for."
_WHOLE_REMEDY = "Pass X before any scaling, or declare the feature as real."
_MOST_LISTED = 3  # rows for each constraint
_MOST_COUNTED = 2**27  # cells that are read after the first fault, only to count the others


class _Breach(NamedTuple):
    """Some `rows` that break one constraint. `explain(row)` says how: in full, and briefly."""

    constraint: str
    rows: Indices
    explain: Callable[[int], tuple[str, str]]
    remedy: str = _REMEDY


def require_inside(checks: FeasibilityChecks, table: Table) -> None:
    """Check each row against all of its set that needs no auxiliary values."""
    _require_needed_cells(checks, table)
    breaches, is_complete = [], True
    for breach in chain(_broken_constraints(checks, table), _fractions(checks, table)):
        breaches.append(breach)
        if (breach.rows[0] - breaches[0].rows[0]) * table.features.count > _MOST_COUNTED:
            is_complete = False
            break
    if breaches:
        first = min(breaches, key=lambda breach: breach.rows[0])
        error = outside_set_error(
            table, first.rows[0], first.explain(first.rows[0])[0], first.remedy
        )
        raise OutsideSetError(f"{error}{_summary(breaches, table, is_complete)}")


def outside_set_error(table: Table, row: int, cause: str, remedy: str = _REMEDY) -> OutsideSetError:
    return OutsideSetError(
        f"{table.describe(row)} is outside its own perturbation set: {cause}. {remedy}"
    )


def _summary(breaches: list[_Breach], table: Table, is_complete: bool) -> str:
    """Count the rows, if there are several, and list the first few for each constraint."""
    if (numbers := table.numbers) is None:
        return ""

    def count(some: list[_Breach]) -> int:
        return len(np.unique(numbers[np.concatenate([breach.rows for breach in some])]))

    if count(breaches) == 1:
        return ""
    amount = f"{'' if is_complete else 'at least '}{count(breaches):,}"
    lines = [f"\nOf {len(np.unique(numbers)):,} rows, {amount} are outside:"]
    for constraint in dict.fromkeys(breach.constraint for breach in breaches):
        own = [breach for breach in breaches if breach.constraint == constraint]
        early = {int(numbers[row]): (b, row) for b in own for row in b.rows[:_MOST_LISTED]}
        listed = [
            f"row {number} ({breach.explain(row)[1]})"
            for number, (breach, row) in sorted(early.items())[:_MOST_LISTED]
        ]
        more = f", and {count(own) - len(listed):,} more" if count(own) > len(listed) else ""
        lines.append(f"  {constraint}: {', '.join(listed)}{more}.")
    return "\n".join(lines)


def stand_in_breaks_set(declaration: Declaration, table: Table) -> bool:
    """Say whether a row with a missing number fails a condition that may be on that cell alone.

    Under `ByClass`, its stand-in may come from a row that has another set.
    """
    if not len(table.features.missing_indicators[0]):
        return False
    X = table.dense(table.probe_rows(1))  # the extremes hold a row for each missing indicator
    if not len(X := X[table.features.missing_cells(X).any(axis=1)]):
        return False
    checks = FeasibilityChecks(recognise(declaration))
    return not checks.conditions.holds(checks.values(X, X), EQUALITY_TOLERANCE).all()


def _require_needed_cells(checks: FeasibilityChecks, table: Table) -> None:
    """Refuse a row whose set would depend on the stand-in for one of its missing numbers."""
    cells, indicators = table.features.missing_indicators
    for clause, is_needed in checks.needed_cells:
        for span in table.dense_blocks():
            is_missing = (table.dense(span)[:, indicators] == 1) & is_needed
            for row, cell in np.argwhere(is_missing)[:1]:
                cause = needs_missing_value(clause, table.features, cells[[cell]])
                raise InputError(f"{table.describe(span.start + row)}: {cause}")


def _fractions(checks: FeasibilityChecks, table: Table) -> Iterator[_Breach]:
    """Check the whole features. A zero is whole, so only stored values are read."""
    whole = checks.structure.declaration.whole

    def explain(row: int) -> tuple[str, str]:
        x = table.dense(np.array([row]))[0]
        feature = int(((x != np.rint(x)) & whole).argmax())
        brief = f"{table.features.describe(feature)} is {float(x[feature])!r}"
        if table.features.missing_cells(x)[feature]:
            brief = brief.replace(" is ", " is missing, and in another row is ")
        return f"{brief}, but it must be whole", brief

    for span in table.stored_blocks() if whole.any() else ():
        block = table.block(span)
        if sparse.issparse(block):
            stored = np.flatnonzero((block.data != np.rint(block.data)) & whole[block.indices])
            rows = np.unique(np.searchsorted(block.indptr, stored, "right") - 1)
        elif len(rows := np.flatnonzero(((block != np.rint(block)) & whole).any(axis=1))):
            # A stand-in is another row's value, and that row is the one to name.
            is_real = (block != np.rint(block)) & whole & ~table.features.missing_cells(block)
            rows = np.flatnonzero(is_real.any(axis=1)) if is_real.any() else rows
        if len(rows):
            yield _Breach("whole numbers", span.start + rows, explain, _WHOLE_REMEDY)


def _broken_constraints(checks: FeasibilityChecks, table: Table) -> Iterator[_Breach]:
    box, conditions, values = checks.structure.box, checks.conditions, checks.values
    steps_allow_x = all(limit.max_move.is_never_negative() for limit in box.outer.varying)
    range_decides = steps_allow_x and not checks.structure.conditions
    # The storage knows its range, which often spares a pass over the rows.
    every = box.outer.directions[1]
    is_in_box = steps_allow_x and box.admits(np.outer(table.storage.extremes, every)).all()
    if range_decides and is_in_box:
        return
    for span in _spans_outside_box(box, table) if range_decides else table.dense_blocks():
        X = table.dense(span)
        # A row that was scaled to meet a constraint, say to sum to 1, meets it only to rounding.
        holds = conditions.holds(values(X, X), EQUALITY_TOLERANCE).all()
        if not (holds and (is_in_box or box.admits(X).all())):
            yield from _breaches(checks, table, span)


def _breaches(checks: FeasibilityChecks, table: Table, span: slice) -> Iterator[_Breach]:
    """Go through the constraints one by one, for a block of rows that fails some."""
    X, box, conditions = table.dense(span), checks.structure.box, checks.conditions

    def in_box(number: int) -> Callable[[int], tuple[str, str]]:
        return lambda row: box.explain(number, table.dense(np.array([row]))[0])

    def in_condition(number: int) -> Callable[[int], tuple[str, str]]:
        def explain(row: int) -> tuple[str, str]:
            x = table.dense(np.array([row]))
            clause, excess = conditions.excess(number, checks.values(x, x))
            failure = "is not defined" if np.isnan(excess) else f"fails by {excess:.3g}"
            return f"{clause} {failure} at z = x", failure

        return explain

    for number, (clause, fails) in enumerate(box.failures(X)):
        yield from _breach(str(clause), span, fails, in_box(number))
    found = conditions.failures(checks.values(X, X), EQUALITY_TOLERANCE)
    for number, (clause, fails) in enumerate(found):
        yield from _breach(str(clause), span, np.broadcast_to(fails, len(X)), in_condition(number))


def _breach(
    constraint: str, span: slice, fails: Mask, explain: Callable[[int], tuple[str, str]]
) -> Iterator[_Breach]:
    if fails.any():
        yield _Breach(constraint, span.start + np.flatnonzero(fails), explain)


def _spans_outside_box(box: Box, table: Table) -> Iterator[slice]:
    """Skip the blocks whose columns' ranges are within the box, which keeps sparse rows so."""
    for stored in table.stored_blocks():
        if not box.admits(column_ranges(table.block(stored))).all():
            for span in table.dense_blocks(stored.stop - stored.start):
                yield slice(stored.start + span.start, stored.start + span.stop)
