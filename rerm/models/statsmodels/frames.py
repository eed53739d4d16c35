"""Handing rows to a formula, whose values may depend on the types of their columns.

`edu >= "mid"` compares ranks in an ordered category and spellings in text, and formulaic takes a
category of numbers as levels only while it has that type.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, final

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from rerm.data.containers import columns_of, names_of
from rerm.data.messages import abbreviate
from rerm.errors import InputError
from rerm.numerics.arrays import Floats


@final
@dataclass(frozen=True, eq=False)
class FormulaColumns:
    """The columns that a formula reads, and the types of those that were categories in the fit.

    If it is `for_trials`, the rows are made up, and so have no types of their own to respect.
    """

    names: tuple[Hashable, ...]
    categories: Mapping[Hashable, Any]
    for_trials: bool = False

    @classmethod
    def of(cls, frame: Any, names: tuple[Hashable, ...]) -> "FormulaColumns":
        return cls(names, {name: kind for name in names if (kind := _category(frame[name]))})

    def evaluate(self, function: Callable[[Any], Floats], X: Any) -> Floats:
        """Call a function of a frame on X in its own types, which must mean what the fit's did.

        If it gives no answer for them, the answer is that for the same cells in the fit's types.
        """
        own = _as_frame(X, self.names)
        if not (others := [name for name in self.names if not self._is_as_fitted(own[name])]):
            return function(own)
        fitted = own.copy()
        for name in others:
            fitted[name] = _converted(own[name], self.categories.get(name))
        expected = function(fitted)
        try:
            found = expected if self.for_trials else function(own)
        except ValueError:
            return expected
        if found.shape != expected.shape or not np.allclose(found, expected, 1e-9, 0, True):
            raise InputError(
                f"its formula reads {abbreviate(others)} otherwise in X's types than in those of "
                "the fit. Give X the fit's categories, in their order, with astype"
            )
        return found

    def _is_as_fitted(self, column: Any) -> bool:
        own, fitted = _category(column), self.categories.get(column.name)
        if own is None or fitted is None:
            # patsy takes none of pandas' nullable numbers.
            is_nullable = column.dtype.kind in "biuf" and not isinstance(column.dtype, np.dtype)
            return own is fitted and not is_nullable
        return bool(own.ordered == fitted.ordered and own.categories.equals(fitted.categories))


def _category(column: Any) -> Any:
    kind = getattr(column, "dtype", None)
    return kind if isinstance(kind, pd.CategoricalDtype) else None


def _converted(column: Any, kind: Any) -> Any:
    """Return the cells in a category type, which gains any that it lacks, or else in none."""
    if kind is None:
        return np.asarray(column)
    codes, cells = pd.factorize(column)
    known = {level: code for code, level in enumerate(kind.categories)}
    if unseen := [cell for cell in cells if cell not in known]:
        return _converted(column, pd.CategoricalDtype([*known, *unseen], kind.ordered))
    return pd.Categorical.from_codes(np.array([*map(known.get, cells), -1])[codes], dtype=kind)


def _as_frame(X: Any, names: tuple[Hashable, ...]) -> Any:
    """Return the columns of X that have these `names`, or all of them if it has no names."""
    if isinstance(X, pd.DataFrame):
        return X[list(names)]
    if (own := names_of(X)) is None:
        return pd.DataFrame(X.toarray() if sparse.issparse(X) else X, columns=list(names))
    columns = dict(zip(own, (column for column, _ in columns_of(X)), strict=True))
    for name, kind in nw.from_native(X, eager_only=True).schema.items():
        if isinstance(kind, nw.Enum):
            columns[name] = pd.Categorical(columns[name], kind.categories, ordered=True)
    return pd.DataFrame({name: columns[name] for name in names})
