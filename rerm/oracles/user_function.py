"""Calling the user's function for one row, and validating what it returns."""

from collections.abc import Callable
from typing import Any, final

import numpy as np

from rerm.data.reading import read_numbers
from rerm.data.table import Table
from rerm.errors import DeclarationError, InputError, OutsideSetError
from rerm.numerics.arrays import Floats
from rerm.sets.base import PerturbationSet
from rerm.sets.row_data import row_arguments


@final
class UserFunction:
    """A set's function, for one row. It counts calls, and its errors name the row and the set.

    `x` is the visible part of the `row`. The function also gets the row's own `row_data`.
    """

    def __init__(
        self, owner: PerturbationSet, function: Callable[..., Any], table: Table, row: int
    ) -> None:
        self._owner, self._function, self._name = owner, function, table.describe(row)
        self.row: Floats = table.dense(slice(row, row + 1))[0]
        features, self.calls = table.features, 0
        self.x, self._row_data = (
            self.row[: features.visible],
            row_arguments(owner, self.row, features),
        )
        self._names = None if features.is_categorical.any() else features.columns.names

    def __call__(self, *arguments: Any) -> Any:
        self.calls += 1
        # The function may write to its arguments.
        copies = [item.copy() if isinstance(item, np.ndarray) else item for item in arguments]
        row_data = {name: value.copy() for name, value in self._row_data.items()}
        try:
            return self._function(*copies, **row_data)
        except Exception as error:
            raise self.error(f"raised {type(error).__name__}: {error}") from error

    def numbers(self, returned: object, *, allows_nan: bool = False) -> Floats:
        try:
            values, _ = read_numbers("it", self._in_column_order(returned))
        except InputError:
            raise self.error(f"returned {returned!r:.60}. Return an array of numbers.") from None
        if not (np.isfinite(values) | (allows_nan & np.isnan(values))).all():
            raise self.error("returned NaN or inf. Look for a division by zero or a failed solve.")
        return values

    def vector(self, returned: object) -> Floats:
        values = self.numbers(returned)
        if values.shape != self.x.shape:
            raise self.error(
                f"returned shape {values.shape}. Return one value per feature, "
                f"in shape {self.x.shape}."
            )
        return values

    def truth(self, returned: object) -> bool:
        if isinstance(returned, bool | np.bool_):
            return bool(returned)
        values = self.numbers(returned)
        if values.shape != () or values not in (0, 1):
            shown = f"shape {values.shape}" if values.shape else repr(float(values))
            raise self.error(f"returned {shown}. Return one True or False, or one 1 or 0.")
        return bool(values)

    def _in_column_order(self, returned: Any) -> Any:
        """Reorder a Series or DataFrame, or a list of Series, that has X's column names."""
        if isinstance(returned, list | tuple) and self._names is not None:
            return [self._in_column_order(item) for item in returned]
        if hasattr(returned, "iloc") and self._names is not None:
            labels = list(returned.keys())
            if len(labels) == len(set(labels)) and set(labels) == set(self._names):
                return np.asarray(returned)[..., [labels.index(name) for name in self._names]]
        return returned

    def error(self, what: str) -> DeclarationError:
        return DeclarationError(f"{self._name}: the function of {self._owner!r} {what}")

    def outside_error(self, what: str) -> OutsideSetError:
        return OutsideSetError(
            f"{self._name} is outside its own perturbation set: the function of {self._owner!r} "
            f"{what}"
        )

    def radius_error(self, distance: float) -> DeclarationError:
        return self.error(
            f"allows a point at least {distance:.6g} from x, beyond outer_radius. Raise that."
        )
