"""Reading the values in a model's JSON, none of which is trusted."""

import reprlib
from collections.abc import Collection
from typing import Any

import numpy as np

from rerm.data.messages import abbreviate
from rerm.errors import FormatError
from rerm.models.linear import is_label
from rerm.numerics.arrays import Floats

AGAIN = "Save the model again."


def require_fields(
    owner: str, fields: Any, required: Collection[str], optional: Collection[str] = ()
) -> None:
    if not isinstance(fields, dict):
        raise FormatError(f"{owner} must be a JSON object. {AGAIN}")
    # Passing over a misspelt field would silently load another model.
    if unknown := [name[:40] for name in fields if name not in (*required, *optional)]:
        known = ", ".join((*required, *optional))
        raise FormatError(f"{owner} has unknown fields, {abbreviate(unknown)}. Use only {known}.")
    if missing := [name for name in required if name not in fields]:
        raise FormatError(f"{owner} lacks the fields {abbreviate(missing)}. {AGAIN}")


def numbers_in(name: str, given: Any) -> Floats:
    """Read a number, a list of them or a list of rows. NumPy would also take text and booleans."""
    rows = given if isinstance(given, list) else [given]
    for row in rows if all(isinstance(row, list) for row in rows) else [rows]:
        for cell in row:
            if type(cell) not in (int, float):
                raise bad_field(name, "made of numbers", cell)
    try:
        return np.array(given, dtype=float)
    except (OverflowError, ValueError):
        raise FormatError(f'"{name}" has rows of unequal length, or overflows. {AGAIN}') from None


def labels_in(name: str, given: Any) -> Any:
    if given is not None and not (isinstance(given, list) and all(map(is_label, given))):
        raise bad_field(name, "null, or a list of texts, numbers or booleans", given)
    return given


def bad_field(name: str, wanted: str, found: Any) -> FormatError:
    return FormatError(f'"{name}" must be {wanted}, not {reprlib.repr(found)}. {AGAIN}')
