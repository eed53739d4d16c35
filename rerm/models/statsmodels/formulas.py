"""A formula's design matrix, as functions of the columns of the user's frame.

patsy or formulaic has split the formula into terms, which are products of factors. A term of one
factor is read as levels or as a curve. Any other is opaque, so a threat must freeze its columns.
"""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any, final

import numpy as np
import pandas as pd
from scipy import sparse

from rerm.models.additive import OpaqueStep
from rerm.models.affine import Affine, selection, shift
from rerm.models.statsmodels.factors import (
    column_named,
    columns_in,
    curve_in,
    encoded_column,
    integer_steps_in,
)
from rerm.models.statsmodels.frames import FormulaColumns
from rerm.models.statsmodels.integers import IntegerSteps
from rerm.models.statsmodels.original import called
from rerm.models.tracing.encoders import Encoding
from rerm.models.tracing.opaque import Call
from rerm.models.tracing.terms import Term
from rerm.models.tracing.traced import OpaqueOutput, Signal, Traced, joined
from rerm.numerics.arrays import Floats


@final
class Formula:
    """The right-hand side of a model's formula.

    Attributes
    ----------
    names
        The columns that it reads, in the order of the design matrix.
    columns
        The same, with the types that they had in the fit.
    intercept
        The position of the design matrix's column of ones, or None.
    """

    def __init__(self, model: Any) -> None:
        data = model.data
        self._spec = data.model_spec if hasattr(data, "model_spec") else data.design_info
        self._is_patsy, self._frame = hasattr(self._spec, "factor_infos"), data.frame
        spans = self._spec.term_slices
        self._terms = [(self._codes(term), spans[term]) for term in self._spec.terms]
        read = (columns_in(code, self._frame) for codes, _ in self._terms for code in codes)
        self.names = tuple(dict.fromkeys(name for names in read for name in names))
        self.columns = FormulaColumns.of(self._frame, self.names)
        self.intercept = next((span.start for codes, span in self._terms if not codes), None)

    @property
    def is_plain(self) -> bool:
        """Whether the design matrix holds the columns as they are, and perhaps an intercept."""
        return all(
            len(codes) == 1
            and self._levels(codes[0]) is None
            and column_named(codes[0], self.names) is not None
            for codes, _ in self._terms
            if codes
        )

    def integer_steps(self) -> dict[Hashable, list[IntegerSteps]]:
        """Return, by column, what the curves compute in its own type if that is an integer."""
        found: dict[Hashable, list[IntegerSteps]] = {}
        for code in (codes[0] for codes, _ in self._terms if len(codes) == 1):
            term = curve_in(code, self.names)
            if term is not None and (steps := integer_steps_in(code, self.names)):
                found.setdefault(self.names[term.column], []).append(steps)
        return found

    def traced(self) -> Traced:
        """Return the design matrix."""
        rows = Traced.of_columns(len(self.names))
        return joined([self._term(rows, *term) for term in self._terms])

    def _term(self, rows: Traced, codes: list[str], span: slice) -> Traced:
        if not codes:
            nothing = 0 * selection(np.zeros(1, np.intp), len(self.names)).matrix
            return rows.then(Affine(nothing, np.zeros(1), nothing, np.zeros(1)), shift(1.0))
        if len(codes) == 1 and (levels := self._levels(codes[0])) is not None:
            if (name := encoded_column(codes[0], self.names)) is not None and _are_plain(levels):
                return rows.replaced_by(list(self._contrasts(name, levels, span)))
        elif len(codes) == 1 and (term := curve_in(codes[0], self.names)) is not None:
            return rows.replaced_by([term]) if term.transforms else rows.pick([term.column])
        return rows.replaced_by(self._opaque(codes, span))

    def _contrasts(self, name: Hashable, levels: list[Any], span: slice) -> Iterator[Term]:
        """Yield the term's columns, from their values at each level. Other cells are refused."""
        table = self._design(pd.DataFrame({name: pd.Categorical(levels, levels)}), span)
        table = np.vstack([table, np.full(table.shape[1], np.nan)])
        for transform in Encoding(levels, sparse.csr_array(table)).transforms():
            term = Term(self.names.index(name)).then(transform)
            assert term is not None
            yield term

    def _opaque(self, codes: list[str], span: slice) -> list[Signal]:
        name, count = f"the term {':'.join(codes)}", span.stop - span.start
        read = {self.names.index(own) for code in codes for own in columns_in(code, self.names)}
        calls = [partial(self.columns.evaluate, partial(self._design, span=span))]
        step = OpaqueStep(name, (*sorted(read),), count, Call(name, calls, count, np.arange(count)))
        return [OpaqueOutput(step, position) for position in range(count)]

    def _design(self, rows: Any, span: slice) -> Floats:
        """Return the columns of the term that lies at `span`, coded as they were in fitting."""
        spans = self._spec.term_name_slices if self._is_patsy else self._spec.term_slices
        own = self._spec.subset([term for term, at in spans.items() if at == span])
        if not self._is_patsy:
            return np.asarray(called(own.get_model_matrix, rows, na_action="raise"), dtype=float)
        import patsy  # it is installed, since it made the model

        return np.asarray(called(patsy.build_design_matrices, [own], rows, NA_action="raise")[0])

    def _codes(self, term: Any) -> list[str]:
        codes = (factor.name() if self._is_patsy else factor.expr for factor in term.factors)
        return [code for code in codes if code != "1"]

    def _levels(self, code: str) -> list[Any] | None:
        """Return the levels of a categorical factor, and None for a numeric one."""
        if self._is_patsy:
            own = {factor.name(): info for factor, info in self._spec.factor_infos.items()}
            levels = own[code].categories
        else:
            levels = self._spec.encoder_state.get(code, (None, {}))[1].get("categories")
        return None if levels is None else pd.Series(list(levels)).tolist()


def _are_plain(levels: list[Any]) -> bool:
    is_number = [isinstance(level, int | float) and abs(level) < 2**53 for level in levels]
    return all(is_number) or all(isinstance(level, str) for level in levels)
