"""Where the columns of a user's table lie among the numeric features that every route works on.

The *visible* features come first, and are the z and x of a threat. They are the table's columns in
order, with a categorical column spread out into one indicator for each of its levels.

The *hidden* features follow. A threat cannot see them or move them, with two exceptions: a row may
leave a level that the model does not know, and the images of a `FeatureMap` follow their sources.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, final

from rerm.numerics.feature_map import FeatureMap


@final
class Column(NamedTuple):
    """One column of X. Of a categorical one's indicators, hidden or not, exactly one is 1.

    Attributes
    ----------
    start
        Its first visible feature.
    levels
        None for numbers. A column that the model ignores may have no levels, and so no features.
    other
        The hidden indicator of a level that is not among `levels`, if some row may have one.
    missing
        The hidden indicator of a missing cell, if some row may have one. A missing number is stored
        as some other row's value, so that it is within any range that the other rows are in.
    """

    start: int
    levels: tuple[Hashable, ...] | None = None
    other: int | None = None
    missing: int | None = None

    @property
    def stop(self) -> int:
        return self.start + (1 if self.levels is None else len(self.levels))


@final
class RowDatum(NamedTuple):
    """The hidden features that hold one entry of `row_data`, whose shape is () or (length,)."""

    start: int
    shape: tuple[int, ...]


@final
@dataclass(frozen=True, eq=False)
class Layout:
    """The meaning of a table's features, where they are not simply the columns of X.

    Attributes
    ----------
    columns, names
        X's own.
    not_additive
        For each column that a threat must freeze, the step of the model that makes it so.
    numeric_levels, booleans
        For each column of numbers that an encoder reads, the levels that it knows; and the other
        columns of booleans that the model reads. They serve only to warn, so no file holds them.
    constants
        The value of each column that stands for the intercept. A threat sees it, but can neither
        move it nor limit it with a ready-made set.
    has_limit_points
        Whether a set's worst point may lie beyond a jump of the `feature_map` that the set reaches
        only to within rounding. That suits training, but no verdict may rest on such a point.
    """

    columns: tuple[Column, ...]
    names: tuple[Hashable, ...] | None = None
    row_data: Mapping[str, RowDatum] = field(default_factory=dict)
    feature_map: FeatureMap | None = None
    not_additive: Mapping[int, str] = field(default_factory=dict)
    numeric_levels: Mapping[int, tuple[Hashable, ...]] = field(default_factory=dict)
    booleans: frozenset[int] = frozenset()
    constants: Mapping[int, float] = field(default_factory=dict)
    has_limit_points: bool = False

    @property
    def visible(self) -> int:
        return self.columns[-1].stop
