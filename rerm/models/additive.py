"""`AdditiveForm`: scores that are a sum of one function of each column."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, final

from rerm.models.linear import LinearModel
from rerm.numerics.arrays import Indices, Matrix
from rerm.numerics.curves import Curves


class Special(Enum):
    """What a cell may hold, besides a number or a level that the model knows."""

    OTHER = "other"
    MISSING = "missing"


@final
class OpaqueStep(NamedTuple):
    """A step that is not known to be additive, so that it can only be called.

    `transform` takes rows as the model does, and returns the step's `outputs` for them.
    """

    name: str
    columns: tuple[int, ...]  # all that it may depend on
    outputs: int
    transform: Callable[[Any], Matrix]


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class AdditiveForm:
    """A linear model of a *basis* that is computed from the columns of X. In order, it holds

    - each column's number, or 0 where the cell is text or missing;
    - an indicator for each of `states`;
    - each of `curves` at the number in its column of `sources`, or 0 where that is missing;
    - the outputs of each of `opaque_steps`.

    Attributes
    ----------
    linear
        The weights on the basis, with the classes and the rounding of all the steps.
    levels
        For each column that an encoder takes, the levels that it knows. If any is text, each has
        a state. If they are all numbers, the column has curves instead, like any numeric column.
    states
        A column, and one of its levels or a `Special`. A cell with no state and no number is one
        that the model refuses, unless it ignores the column or only an opaque step reads it.
    ignored
        The columns that no step reads. They may hold anything.
    missing_markers
        For some columns, the text that an imputer takes as a missing cell.
    original
        The fitted model that this one was read from.
    estimator
        What that computes of these columns. Its scores are 0 where its threshold is.
    vectorizer
        For a model of documents, what turns them into the counts that are its columns.
    by_name, needs_names
        Whether it finds its columns among any others by their names, as a formula does, and
        whether it cannot do without them.
    constants
        The value of each ignored column that stands for the intercept, and so never moves.
    """

    linear: LinearModel
    width: int
    feature_names: tuple[Hashable, ...] | None
    levels: Mapping[int, tuple[Hashable, ...]]
    states: tuple[tuple[int, Hashable], ...]
    curves: Curves
    sources: Indices  # in rising order
    ignored: frozenset[int] = frozenset()
    missing_markers: Mapping[int, str] | None = None
    opaque_steps: tuple[OpaqueStep, ...] = ()
    original: Any = None
    estimator: Any = None
    vectorizer: Callable[[Any], Matrix] | None = None
    by_name: bool = False
    needs_names: bool = False
    constants: Mapping[int, float] = field(default_factory=dict)
