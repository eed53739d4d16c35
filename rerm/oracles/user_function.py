"""Calling the user's function for one row, and validating what it returns."""

from collections.abc import Callable
from typing import Any, final

import numpy as np

from rerm.data.reading import read_numbers
from rerm.data.table import Table
from rerm.errors import DeclarationError, InputError, OutsideSetError
from rerm.numerics.arrays import Floats


@final
class UserFunction:
    """A set's function, for one row. It counts calls, and its errors name the row and the set."""

    def __init__(self, owner: object, function: Callable[..., Any], table: Table, row: int) -> None:
        self._owner, self._function, self._name = owner, function, table.describe(row)
        self.x: Floats = table.dense(slice(row, row + 1))[0]
        self._names, self.calls = table.features.names, 0

    def __call__(self, *arguments: Any) -> Any:
        self.calls += 1
        # The function may write to its arguments.
        copies = [item.copy() if isinstance(item, np.ndarray) else item for item in arguments]
        try:
            return self._function(*copies)
        except Exception as error:
            raise self.error(f"raised {type(error).__name__}: {error}") from error

    def numbers(self, returned: object) -> Floats:
        try:
            values, _ = read_numbers("it", self._in_column_order(returned))
        except InputError:
            raise self.error(f"returned {returned!r:.60}. Return an array of numbers.") from None
        if not np.isfinite(values).all():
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
