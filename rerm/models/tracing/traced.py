"""`Traced`: the rows between two steps of a model, as functions of the columns of X."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias, final

import numpy as np
from scipy import sparse

from rerm.data.reading import coarsest
from rerm.models.additive import OpaqueStep
from rerm.models.affine import Affine, selection, side_by_side, widened
from rerm.models.tracing.terms import Term, Transform
from rerm.numerics.arrays import Indices
from rerm.numerics.piecewise import UNDEFINED, Piecewise, after, constant, line


@final
class OpaqueOutput(NamedTuple):
    step: OpaqueStep
    position: int


Signal: TypeAlias = Term | OpaqueOutput


@final
@dataclass(frozen=True, eq=False)
class Signals:
    """What the steps so far have computed, but for affine maps. The first are the columns of X.

    Attributes
    ----------
    later
        Those that are not columns, in the order in which they were found.
    read
        The columns that some step, other than an opaque one, computes with.
    """

    width: int
    later: list[Signal] = field(default_factory=list)
    read: set[int] = field(default_factory=set)

    def __len__(self) -> int:
        return self.width + len(self.later)

    def __getitem__(self, position: int) -> Signal:
        return Term(position) if position < self.width else self.later[position - self.width]


@final
@dataclass(frozen=True, eq=False)
class Traced:
    """Rows that are an affine `map` of the first few `signals`.

    `term_at` gives an entry as a function of one column, with the arithmetic that led to it, or
    None for an entry that is no such thing. It works only when asked, since few steps need it.
    """

    signals: Signals
    map: Affine
    term_at: Callable[[int], Term | None]

    @classmethod
    def of_columns(cls, width: int) -> "Traced":
        return cls(Signals(width), selection(np.arange(width), width), Term)

    def then(self, *stages: Affine) -> "Traced":
        """Apply affine steps."""
        rows = self
        for stage in stages:
            rows = Traced(rows.signals, rows.map.then(stage), _terms_after(stage, rows.term_at))
        return rows

    def pick(self, entries: Iterable[int]) -> "Traced":
        return self.then(selection(np.fromiter(entries, dtype=np.intp), self.map.outputs))

    def replaced_by(self, outputs: Sequence[Signal], precision: Any = np.float64) -> "Traced":
        """Return the outputs of a step that is not affine, and that gives them in `precision`."""
        first = len(self.signals)
        self.signals.later.extend(outputs)
        picked = selection(np.arange(first, len(self.signals)), len(self.signals))
        precision = coarsest(self.map.precision, np.dtype(precision))
        terms = [output if isinstance(output, Term) else None for output in outputs]
        new_map = replace(picked, precision=precision, follows_input=True)
        return Traced(self.signals, new_map, terms.__getitem__)

    def signals_used(self) -> Indices:
        return np.unique(sparse.coo_array(self.map.matrix_size != 0).col)

    def columns(self) -> tuple[int, ...]:
        """Return the columns of X that these rows may depend on."""
        found: set[int] = set()
        for position in self.signals_used().tolist():
            signal = self.signals[position]
            found.update([signal.column] if isinstance(signal, Term) else signal.step.columns)
        return tuple(sorted(found))

    def mark_as_read(self) -> None:
        used = self.signals_used()
        self.signals.read.update(used[used < self.signals.width].tolist())


def joined(parts: Sequence[Traced]) -> Traced:
    """Lay rows side by side."""
    starts = [0, *accumulate(part.map.outputs for part in parts)]
    inputs = max(part.map.inputs for part in parts)

    def term_at(entry: int) -> Term | None:
        part = int(np.searchsorted(starts, entry, side="right")) - 1
        return parts[part].term_at(entry - starts[part])

    whole = side_by_side([widened(part.map, inputs) for part in parts])
    return Traced(parts[0].signals, whole, term_at)


def arithmetic(operation: np.ufunc, operand: Any) -> Piecewise:
    """Return v + operand, v × operand or v / operand. The operand's type takes part."""
    number = float(operand)
    if operation is np.add:
        formula = line(1.0, centre=-number, size=abs(number))  # the operand may be converted
    elif operation is np.multiply and not number:
        limit = float(np.finfo(operand.dtype).max)  # beyond it a value is inf, and 0 × inf is NaN
        return Piecewise.of(
            [(-np.inf, UNDEFINED), (-limit, constant(0)), (after(limit), UNDEFINED)]
        )
    else:
        formula = line(number if operation is np.multiply else float(np.divide(1.0, number)))
    return Piecewise.of([(-np.inf, formula)], lambda values: operation(values, operand))


def _terms_after(
    stage: Affine, earlier: Callable[[int], Term | None]
) -> Callable[[int], Term | None]:
    @cache
    def term_at(entry: int) -> Term | None:
        if stage.picked is not None:
            return earlier(int(stage.picked[entry]))
        if stage.elementwise is None or (term := earlier(entry)) is None:
            return None
        operation, operands = stage.elementwise
        return term.then(Transform(arithmetic(operation, operands[entry])))

    return term_at
