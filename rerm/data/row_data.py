"""`row_data`: a value or a vector for each row, which threats may ask for by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rerm.data.reading import read_numbers
from rerm.data.row_order import RowOrder
from rerm.errors import InputError
from rerm.numerics.arrays import Floats


def read_row_data(given: Any, rows: int, order: RowOrder) -> dict[str, Floats]:
    """Check each entry, and return them in the order of their names."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InputError(
            "row_data must be a dict from the names of a threat's parameters to one value for each "
            f'row, such as {{"effort": values}}, not a {type(given).__name__}.'
        )
    for key in given:
        if not (isinstance(key, str) and key.isidentifier()):
            raise InputError(
                f"row_data has the key {key!r:.60}, which cannot be the name of a parameter. "
                "Name each entry as the threat function names its parameter."
            )
    return {
        key: _read_entry(f"row_data[{key!r}]", given[key], rows, order) for key in sorted(given)
    }


def _read_entry(name: str, given: Any, rows: int, order: RowOrder) -> Floats:
    if order.is_reordered(column := order.fetch(name, given)):
        raise InputError(
            f"{name} has X's index in another order, and rows pair up by position. Put it in X's "
            "order with .loc[X.index], or pass .to_numpy() if its order is right."
        )
    values, _ = read_numbers(name, column)
    if values.ndim not in (1, 2) or len(values) != rows or not values.size:
        raise InputError(
            f"{name} must have shape ({rows},) or ({rows}, length), a value or a vector for each "
            f"row of X, not {values.shape}. Write what all rows share into the threat itself."
        )
    for at in np.argwhere(~np.isfinite(values))[:1]:
        raise InputError(
            f"{name} is {values[tuple(at)]} in row {at[0]}. Give every row a finite value."
        )
    return values
