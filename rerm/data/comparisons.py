"""Refusing comparisons that take a categorical column's indicators for the level itself.

NumPy finds numbers unequal to any text, so `"car" in x["purpose"]` would be False for every row.
"""

from collections.abc import Hashable, Iterator, Mapping, Set
from typing import Any, NamedTuple, final

import numpy as np

from rerm.data.cells import is_number
from rerm.errors import InputError

COMPARISONS = "__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"


@final
class Category(NamedTuple):
    """Says that a vector holds the indicators of one column, whose name or position is `key`."""

    key: Hashable
    levels: tuple[Hashable, ...]


def require_comparable(vector: Any, other: Any, operation: str) -> None:
    """Refuse to compare a part of z or x with a level, or to put two levels in order."""
    category: Category | None = vector.category
    is_ordering = operation in COMPARISONS[2:]
    if category and is_ordering and isinstance(getattr(other, "category", None), Category):
        raise InputError(
            f"The levels of {category.key!r} have no order, and comparing its indicators would "
            f"freeze it. Limit single levels, as in {_indicator('z', category)} <= "
            f"{_indicator('x', category)}."
        )
    has_numbers = category is not None and any(map(is_number, category.levels))
    # A vector of values from 0 to 1 can be meant for the indicators, entry by entry.
    is_by_entry = operation in COMPARISONS and not is_number(other)
    for value in _cells(other, with_numbers=has_numbers):
        is_level = has_numbers and is_number(value) and not (is_by_entry and 0 <= value <= 1)
        if is_level or isinstance(value, str | bytes):
            example = _indicator("x", category or Category("column", (value,)), value)
            raise InputError(
                f"z and x cannot be compared with {value!r:.60}, since they hold a categorical "
                f"column as one indicator for each level. Use {example}, which is 1 if the row "
                "has that level and else 0."
            )


def _indicator(vector: str, category: Category, wanted: Any = None) -> str:
    level = wanted if wanted in category.levels else category.levels[0]
    return f"{vector}[{category.key!r}, {level!r}]"


def _cells(given: Any, *, with_numbers: bool) -> Iterator[Any]:
    """Yield the values in a constant. Arrays of numbers, which may be long, only if asked for."""
    if isinstance(given, list | tuple | range | Set | Mapping):
        for item in given:
            yield from _cells(item, with_numbers=with_numbers)
    elif isinstance(given, np.ndarray | np.generic) or hasattr(given, "to_numpy"):
        if (values := np.asarray(given)).dtype.kind not in "biuf" or with_numbers:
            yield from values.ravel().tolist()
    else:
        yield given
