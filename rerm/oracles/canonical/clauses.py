"""Calling one set for its constraints, with the arguments that it expects."""

import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, final

import cvxpy as cp
import numpy as np

from rerm.data.column_index import ColumnIndex
from rerm.data.features import Features
from rerm.data.named_array import POSITIONAL_INDEX, named_row
from rerm.errors import DeclarationError, InputError, OutsideSetError
from rerm.numerics.arrays import Floats
from rerm.oracles.canonical.named_variable import (
    NamedVariable,
    has_ambiguous_position,
    without_names,
)
from rerm.oracles.canonical.placeholder import NeedsNumericRow, Placeholder
from rerm.oracles.canonical.trees import Node
from rerm.sets.base import ConstraintSet, DeclaredSet, PerturbationSet
from rerm.sets.row_data import row_arguments

_REMEDY = "Return a list of CVXPY constraints, such as [cp.norm(z - x, 2) <= 0.1]."
_NAME_ERRORS = "only integers, slices", "invalid literal for int()"  # from NumPy, and from CVXPY
_NAMES_HINT = (
    " A name can index z, x, and their sums and multiples, if X or the model has column names. "
    "Select first and compute afterwards, as in cp.abs((z - x)['age'])."
)
_PANDAS_HINT = (
    " pandas cannot multiply a CVXPY expression. Put the values in z's order and take their array, "
    "as in prices[X.columns].to_numpy() @ cp.abs(z - x)."
)


@final
@dataclass(frozen=True)
class Clause:
    """One `constraint`, as it was `written` at some `position` in the list that `source` gave.

    `shown` is the same again, with the user's column names.
    """

    constraint: Node
    written: Node
    shown: Node
    source: PerturbationSet
    position: int

    def __str__(self) -> str:
        if not isinstance(self.source, ConstraintSet):
            return repr(self.source)
        text = " ".join(str(self.shown).split())
        text = text if len(text) <= 90 else f"{text[:60]} ... {text[-25:]}"
        return f"constraint {self.position} of {self.source!r} (`{text}`)"

    @property
    def sentence(self) -> str:
        """The same name, to start a sentence with."""
        return (text := str(self))[0].upper() + text[1:]


def clauses_of(part: DeclaredSet, z: Node, features: Features, row: Floats | None) -> list[Clause]:
    """Return a set's constraints on z, for a placeholder x or for the numbers in `row`."""
    clauses = []
    for position, item in enumerate(_call(part, z, features, row)):
        if item is False:
            raise OutsideSetError(f"Constraint {position} of {part!r} is False: the set is empty.")
        if isinstance(item, cp.Constraint):
            clauses.append(Clause(item, item, item, part, position))
        elif item is not True:
            raise DeclarationError(
                f"{part!r} returned {item!r:.80} where a constraint was expected. {_REMEDY}"
            )
    if not isinstance(part, ConstraintSet):
        return clauses
    if ColumnIndex.of(features) is not None:
        clauses = [_on_z_itself(clause, z, features) for clause in clauses]
    if not any(variable is z for clause in clauses for variable in clause.written.variables()):
        raise DeclarationError(
            f"{part!r} returned no constraints on z, its first argument. {_REMEDY}"
        )
    return clauses


def _call(part: DeclaredSet, z: Node, features: Features, row: Floats | None) -> list[Any]:
    is_function = isinstance(part, ConstraintSet)
    # With x as a symbol, z − x shows no trace of the stand-in for a missing number.
    is_symbolic = row is None or (not part._takes_numbers and features.missing_cells(row).any())
    x: Any = Placeholder(features.count) if row is None or is_symbolic else row.copy()
    try:
        with np.errstate(all="ignore"), x.guarded() if is_symbolic else nullcontext():
            if not isinstance(part, ConstraintSet):
                return list(_flatten(part._constraints(z, x, features)))
            row_data = row_arguments(part, x, features) | part._hidden_arguments(x, features)
            if is_symbolic:
                row_data = {name: value.as_named(None, name) for name, value in row_data.items()}
            return list(_flatten(part._constraints(*_named(z, x, features), features, **row_data)))
    except Exception as error:
        if isinstance(error, InputError) and not is_function:
            raise
        kind = NeedsNumericRow if row is None else DeclarationError
        is_a_name = any(text in str(error) for text in _NAME_ERRORS)
        hint = _NAMES_HINT if is_a_name else _PANDAS_HINT * _is_from_pandas_operator(error)
        raise kind(f"{part!r} raised {type(error).__name__}: {error}{hint}") from error


def _is_from_pandas_operator(error: Exception) -> bool:
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(
        frame.f_code.co_name == "__matmul__" and frame.f_globals["__name__"].startswith("pandas.")
        for frame in frames
    )


def _named(z: Node, x: Any, features: Features) -> tuple[Node, Any]:
    """Return the visible parts of z and x, which take column names if there are any."""
    if (index := ColumnIndex.of(features)) is None:
        return z, x
    visible = slice(features.visible) if features.visible < features.count else None
    named_z = NamedVariable(z[visible] if visible else z, index, Placeholder(z.size), lambda: "z")
    if isinstance(x, Placeholder):
        return named_z, (x[visible] if visible else x).as_named(index, "x")
    return named_z, named_row(x, features)


def _on_z_itself(clause: Clause, z: Node, features: Features) -> Clause:
    if features.is_categorical.any() and has_ambiguous_position(clause.shown, features):
        raise DeclarationError(f"{clause.sentence} {POSITIONAL_INDEX}")
    written = without_names(clause.shown, z, features.layout is not None)
    return replace(clause, constraint=written, written=written)


def _flatten(returned: object) -> Iterator[Any]:
    if isinstance(returned, np.ndarray) and returned.dtype == bool:
        yield bool(returned.all())
    elif isinstance(returned, Iterable) and not isinstance(returned, str | Mapping | cp.Expression):
        for item in returned:
            yield from _flatten(item)
    else:
        yield bool(returned) if isinstance(returned, np.bool_) else returned
