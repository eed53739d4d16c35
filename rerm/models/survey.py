"""What a table's encoding depends on besides the model, gathered from all the blocks of X."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import final

import numpy as np

from rerm.data.cells import MISSING, UNHASHABLE, Cells, Factor, is_number
from rerm.data.features import Features
from rerm.models.additive import AdditiveForm
from rerm.models.narrow_types import safe_integers
from rerm.numerics.arrays import Floats

MOST_OWN_LEVELS = 100  # of a text column that no encoder takes


@final
@dataclass(frozen=True)
class Survey:
    """The kinds of cell that occur in each column.

    Attributes
    ----------
    values
        The distinct cells of the columns that may be categorical. Of those that no encoder takes
        only one more than `MOST_OWN_LEVELS` are kept.
    categories, gaps
        The columns whose type makes them categorical, and those that have a missing cell.
    examples
        A number from each column, or NaN if it has none. In a column with gaps it is whole if any
        is, so that it suits a class whose threat keeps the column whole.
    has_text
        Whether any cell is text, or is infinite. The features keep neither.
    booleans
        The columns of that type.
    safe_integers
        For some columns of integers, the size past which a formula may wrap them around.
    """

    features: Features
    values: Mapping[int, tuple[Hashable, ...]]
    categories: frozenset[int]
    gaps: frozenset[int]
    examples: Floats
    has_text: bool
    booleans: frozenset[int] = frozenset()
    safe_integers: Mapping[int, float] = field(default_factory=dict)

    @classmethod
    def of(cls, model: AdditiveForm, cells: Cells) -> "Survey":
        values, gaps, examples = {}, set(), np.zeros(cells.features.count)
        text_levels = {j for j, levels in model.levels.items() if has_text(levels)}
        booleans = frozenset(j for j, kind in enumerate(cells.types) if kind.kind == "b")
        flags = booleans.intersection(model.levels if model.by_name else ())  # a formula's levels
        for position in cells.factors.keys() | text_levels | flags:
            factor = factor_of(model, cells, position)
            values[position] = _kept(model, position, tuple(factor.values))
            gaps |= {position} if (factor.codes == MISSING).any() else set()
        irregular = cells.irregular_columns().tolist()
        gaps |= set(irregular) - values.keys()
        first = cells.numbers[[0]]
        examples[:] = (first if isinstance(first, np.ndarray) else first.toarray())[0]
        for position in irregular:
            column = cells.column(position)
            examples[position] = column[_fitness(column).argmax()]
        examples[~np.isfinite(examples)] = np.nan
        categories = frozenset(j for j, factor in cells.factors.items() if factor.is_category)
        any_text = any(factor.has_text for factor in cells.factors.values())
        any_text |= any(bool(np.isinf(cells.column(j)).any()) for j in irregular)
        return cls(
            cells.features,
            values,
            categories | flags,
            frozenset(gaps),
            examples,
            any_text,
            booleans,
            safe_integers(model, cells),
        )

    def merged(self, other: "Survey", model: AdditiveForm) -> "Survey":
        """Return the survey of these rows followed by some others."""
        values = {
            j: _kept(model, j, (*self.values.get(j, ()), *other.values.get(j, ())))
            for j in self.values.keys() | other.values.keys()
        }
        sizes = [*self.safe_integers.items(), *other.safe_integers.items()]
        is_fitter = _fitness(other.examples) > _fitness(self.examples)
        return Survey(
            self.features,
            values,
            self.categories | other.categories,
            self.gaps | other.gaps,
            np.where(is_fitter, other.examples, self.examples),
            self.has_text or other.has_text,
            self.booleans | other.booleans,
            dict(sorted(sizes, reverse=True)),  # a column's least size comes last, and stays
        )

    def levels_of(self, model: AdditiveForm, position: int) -> tuple[Hashable, ...] | None:
        """Return the levels of a categorical column, and None for a column of numbers."""
        if (known := model.levels.get(position)) is not None:
            return known if has_text(known) or position in self.categories else None
        own = self.values.get(position, ())
        if not has_text(own) or not is_unread(model, position):
            return None
        is_listable = len(own) <= MOST_OWN_LEVELS and own != (UNHASHABLE,)
        return tuple(sorted(own, key=str)) if is_listable else ()


def has_text(values: tuple[Hashable, ...]) -> bool:
    return not all(map(is_number, values))


def is_unread(model: AdditiveForm, position: int) -> bool:
    """Say whether a column may hold anything, since at most an opaque step reads it."""
    if position in model.ignored:
        return True
    return (
        any(position in step.columns for step in model.opaque_steps)
        and position not in model.levels
        and position not in model.sources
        and not np.atleast_2d(model.linear.coef)[:, position].any()
    )


def factor_of(model: AdditiveForm, cells: Cells, position: int) -> Factor:
    """Return a column in which the text that the model takes as a missing cell is one."""
    factor, marker = cells.factor(position), (model.missing_markers or {}).get(position)
    if marker is None:
        return factor
    cause = f", but the model takes only {marker!r} as a missing cell there. Write it so."
    cells.require(factor.codes != MISSING, position, cause)
    kept = np.array([value != marker for value in factor.values], dtype=bool)
    codes = np.where(kept, np.cumsum(kept) - 1, MISSING)[factor.codes]
    return factor._replace(codes=codes, values=[v for v in factor.values if v != marker])


def _fitness(values: Floats) -> Floats:
    """Rank numbers as examples: whole, then finite, then neither."""
    return np.where(np.isfinite(values), 1.0 + (values == np.rint(values)), 0.0)


def _kept(model: AdditiveForm, position: int, values: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
    distinct = tuple(dict.fromkeys(values))
    if position in model.levels or len(distinct) <= MOST_OWN_LEVELS:
        return distinct
    return tuple(sorted(distinct, key=is_number)[: MOST_OWN_LEVELS + 1])  # any text comes first
