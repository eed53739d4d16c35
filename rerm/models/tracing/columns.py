"""The terms of one column, as the states and curves of an additive model's basis."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias, final

import numpy as np
import pandas as pd

from rerm.errors import InputError
from rerm.models.additive import Special
from rerm.models.tracing.encoders import unknown_level
from rerm.models.tracing.terms import Term, as_cells
from rerm.numerics.piecewise import Piecewise

State: TypeAlias = tuple[int, Hashable]  # a column, and a level or a `Special`
ONE = ("one",)  # the key of the constant 1


@final
class Entry(NamedTuple):
    """A signal holds `value` times one element of the basis, which `key` stands for."""

    signal: int
    key: tuple[Any, ...]
    value: float = 1.0
    size: float = 1.0


@final
class ColumnTerms:
    """All that a model's steps compute from one column. Its scores are made of the `used` signals.

    Attributes
    ----------
    levels, marker
        The levels that encoders know, and the text that an imputer takes as missing, if any.
    cells
        The states that the model takes, each with a cell that is in it.
    curves
        Those of its numbers.
    """

    def __init__(
        self, column: int, terms: dict[int, Term], used: set[int], refused: Any, name: str
    ) -> None:
        self._column, self._terms = column, list(terms.values())
        self._used = {k: term for k, term in {column: Term(column), **terms}.items() if k in used}
        known = _known_levels(self._terms)
        markers = (each.marker for term in self._terms for each in term.transforms)
        self.marker = min((marker for marker in markers if marker is not None), default=None)
        levels = [level for level in known or () if not pd.isna(level) and level != self.marker]
        self._is_text = any(isinstance(level, str) for level in levels)
        if not self._is_text and any(term.function is None for term in self._used.values()):
            raise InputError(
                f"The pipeline fills {name} with text, and no encoder knows its levels. Encode it, "
                "or fill it with a number."
            )
        tried = self._candidates(levels, known or {})
        self._states, given = list(tried), as_cells(list(tried.values()))
        self._values = {k: term.at(given) for k, term in self._used.items()} if tried else {}
        strict = (t for t in self._terms if t.transforms and t.transforms[-1].is_strict and tried)
        is_taken = np.array([(column, state) not in refused for state in tried], dtype=bool)
        for values, _ in (*self._values.values(), *(term.at(given) for term in strict)):
            is_taken &= np.isfinite(values)
        self.cells = {self._states[k]: given[k] for k in np.flatnonzero(is_taken).tolist()}
        taken = (level for level in levels if not self._is_text or level in self.cells)
        self.levels = None if known is None else tuple(taken)
        self.curves = [] if self._is_text else self._curves()

    def _candidates(self, levels: list[Hashable], known: Any) -> dict[Hashable, Any]:
        """Return the states that the model may take, each with a cell."""
        # An encoder tells None from NaN, and was fitted on the kind that the data has.
        is_none = None in known and not any(level != level for level in known)
        is_none |= any(each.fills_none for term in self._terms for each in term.transforms)
        special: dict[Hashable, Any] = {Special.MISSING: None if is_none else np.nan}
        if self.marker is not None:
            special[Special.MISSING] = self.marker
        if self._is_text:
            other = unknown_level([*levels, self.marker])
            return {**{level: level for level in levels}, Special.OTHER: other, **special}
        takes_cells = any(each.cells for term in self._terms for each in term.transforms)
        return special if takes_cells else {}

    def _curves(self) -> list[Piecewise]:
        functions = (term.function for term in self._used.values())
        curves = list(dict.fromkeys(f for f in functions if f and f.as_line is None))
        # A curve with no weight still tells where the pipeline is not defined.
        for term in reversed(self._terms):
            if (own := term.function) and len(own.undefined_at) and own not in curves:
                is_told = any(np.isnan(curve.at(own.undefined_at)[0]).all() for curve in curves)
                curves += [] if is_told else [own]
        return curves

    def entries(self) -> Iterator[Entry]:
        for signal, term in self._used.items():
            function, offset, offset_size = None if self._is_text else term.function, 0.0, 0.0
            if function and (line := function.as_line) is None:
                yield Entry(signal, ("curve", self._column, function))
            elif function and line:  # it needs no curve, so that every route can take the column
                (value, slope), (size, slope_size) = line.coefficients, line.sizes
                slope_size = max(slope_size, abs(slope))
                offset = value - slope * line.centre
                offset_size = max(size, abs(value)) + slope_size * abs(line.centre)
                yield Entry(signal, ("number", self._column), slope, slope_size)
                yield Entry(signal, ONE, offset, offset_size)
            values, sizes = self._values.get(signal, np.zeros((2, 0)))
            for k in np.flatnonzero(sizes + offset_size).tolist():
                if (state := self._states[k]) in self.cells:
                    key = ("state", self._column, state)
                    yield Entry(signal, key, values[k] - offset, sizes[k] + offset_size)


def _known_levels(terms: Iterable[Term]) -> dict[Hashable, None] | None:
    """Return the levels of all the column's encoders, in order, or None if it has no encoder."""
    each = {id(levels): levels for term in terms if (levels := term.levels) is not None}
    return dict.fromkeys(level for levels in each.values() for level in levels) if each else None
