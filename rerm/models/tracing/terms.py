"""Functions of one column, which may hold numbers, text or missing cells."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from rerm.numerics.arrays import Floats
from rerm.numerics.piecewise import IDENTICAL, Piecewise

Cells: TypeAlias = NDArray[Any]  # of objects


def as_cells(values: Any) -> Cells:
    return np.fromiter(values, dtype=object, count=len(values))


@final
@dataclass(frozen=True, eq=False)
class Transform:
    """What a step makes of one of its inputs, for one of its outputs.

    Attributes
    ----------
    function
        What it does to numbers. None if it takes only text.
    cells
        What it does to any cell, if that is more than `function` does to the cell's number.
        It gives NaN for a cell that it refuses.
    levels
        The levels that it knows, if it is an encoder.
    marker
        The text that it takes as a missing cell.
    fills_none
        Whether it takes None, and not NaN, as a missing cell.
    keeps_levels
        Whether an encoder after it sees the column's own levels, as it does after an imputer.
    is_strict
        Whether the model must refuse a cell that this turns into NaN, whatever comes later.
    """

    function: Piecewise | None
    cells: Callable[[Cells], Any] | None = None
    levels: tuple[Hashable, ...] | None = None
    marker: str | None = None
    fills_none: bool = False
    keeps_levels: bool = False
    is_strict: bool = False


@final
@dataclass(frozen=True, eq=False)
class Term:
    """A column after some transforms. `function` is what they all do to a number."""

    column: int
    function: Piecewise | None = IDENTICAL
    transforms: tuple[Transform, ...] = ()

    @property
    def is_raw(self) -> bool:
        """Whether it holds the column's own cells, with missing ones perhaps filled in."""
        return all(transform.keeps_levels for transform in self.transforms)

    @property
    def levels(self) -> tuple[Hashable, ...] | None:
        """The column's own levels, if an encoder has taken them."""
        first = next((each for each in self.transforms if not each.keeps_levels), None)
        return None if first is None else first.levels

    def then(self, transform: Transform, compose: Any = Piecewise.then) -> "Term | None":
        """Apply a transform, or return None if the result cannot be written as a curve."""
        longer = replace(self, function=None, transforms=(*self.transforms, transform))
        if self.function is None:
            return longer
        if transform.function is None:
            return longer if self.is_raw else None
        function = compose(self.function, transform.function)
        return None if function is None else replace(longer, function=function)

    def at(self, cells: Cells) -> tuple[Floats, Floats]:
        """Return its value at some cells, or NaN, and the size of the terms behind that value."""
        values: Any = cells
        errors: Floats = np.zeros(len(cells))
        for transform in self.transforms:
            if transform.cells is not None:
                values = transform.cells(values)
            elif transform.function is not None:
                numbers = as_numbers(values)
                values, errors = transform.function(numbers), transform.function.at(numbers)[1]
        numbers = as_numbers(values).astype(float)
        return numbers, np.abs(numbers) + np.nan_to_num(errors)


def as_numbers(cells: Any) -> Any:
    """Convert cells as a step that takes numbers does. What it would refuse becomes NaN."""
    return np.array([_as_number(cell) for cell in cells]) if cells.dtype == object else cells


def _as_number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError):
        return np.nan
