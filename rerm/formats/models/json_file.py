"""Reading the JSON that `LinearModel.save` writes."""

import json
import reprlib
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from rerm.data.messages import abbreviate
from rerm.errors import FormatError
from rerm.models.linear import (
    FORMAT,
    VERSION,
    LinearModel,
    Rounding,
    is_label,
    rounding_of,
    with_rounding,
)
from rerm.numerics.arrays import Floats

_REQUIRED = ("format", "version", "precision", "coef", "intercept")
_OPTIONAL = ("classes", "feature_names", "rounding")
_ROUNDING = ("roundings", "follows_input", "coef_size", "intercept_size")
_PRECISIONS = ("float16", "float32", "float64")
_MOST_ROUNDINGS = 2**40
_AGAIN = "Save the model again with LinearModel.save."


def read_json(text: str) -> LinearModel:
    """Read a model strictly: any field that is unknown, repeated or mistyped is an error."""
    fields = _parse(text)
    _require_version(fields)
    _require_fields("The file", fields, _REQUIRED, _OPTIONAL)
    if fields["precision"] not in _PRECISIONS:
        raise _bad_field("precision", f"one of {', '.join(_PRECISIONS)}", fields["precision"])
    precision = np.dtype(fields["precision"])
    coef, intercept = (_numbers(name, fields[name]) for name in ("coef", "intercept"))
    if (rounding := fields.get("rounding")) is None:
        coef, intercept = _narrowed(coef, precision), _narrowed(intercept, precision)
    classes, names = (_labels(name, fields.get(name)) for name in ("classes", "feature_names"))
    model = LinearModel(coef, intercept, classes, feature_names=names)
    plain = rounding_of(model)
    if rounding is not None:
        return with_rounding(model, _rounding(rounding, plain, precision))
    if plain.precision != precision:  # typed by hand, with digits that the precision lacks
        return with_rounding(model, replace(plain, precision=precision))
    return model


def _parse(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except FormatError:
        raise
    except json.JSONDecodeError as error:
        raise FormatError(
            f"It is not whole JSON, at line {error.lineno}, column {error.colno}: {error.msg}. "
            "Check that it was saved and copied in full."
        ) from None
    except (RecursionError, ValueError):
        raise FormatError(f"It is nested too deeply, or has an endless number. {_AGAIN}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise FormatError(f"It has the field {name!r:.40} twice. Keep one.")
        fields[name] = value
    return fields


def _require_version(fields: dict[str, Any]) -> None:
    if fields.get("format") != FORMAT:
        raise FormatError(f'It is JSON, but without "format": "{FORMAT}". {_AGAIN}')
    version = fields.get("version")
    if type(version) is not int or version < 1:
        raise _bad_field("version", "a whole number of at least 1", version)
    if version > VERSION:
        raise FormatError(
            f"It has format version {version}, and this rerm reads up to version {VERSION}. "
            "Upgrade rerm."
        )


def _require_fields(
    owner: str, fields: Any, required: Collection[str], optional: Collection[str] = ()
) -> None:
    if not isinstance(fields, dict):
        raise FormatError(f"{owner} must be a JSON object. {_AGAIN}")
    # Passing over a misspelt field would silently load another model.
    if unknown := [name[:40] for name in fields if name not in (*required, *optional)]:
        known = ", ".join((*required, *optional))
        raise FormatError(f"{owner} has unknown fields, {abbreviate(unknown)}. Use only {known}.")
    if missing := [name for name in required if name not in fields]:
        raise FormatError(f"{owner} lacks the fields {abbreviate(missing)}. {_AGAIN}")


def _numbers(name: str, given: Any) -> Floats:
    """Read a number, a list of them or a list of rows. NumPy would also take text and booleans."""
    rows = given if isinstance(given, list) else [given]
    for row in rows if all(isinstance(row, list) for row in rows) else [rows]:
        for cell in row:
            if type(cell) not in (int, float):
                raise _bad_field(name, "made of numbers", cell)
    try:
        return np.array(given, dtype=float)
    except (OverflowError, ValueError):
        raise FormatError(f'"{name}" has rows of unequal length, or overflows. {_AGAIN}') from None


def _narrowed(values: Floats, precision: np.dtype[Any]) -> Floats:
    """Return the values in this precision, unless that would change any of them."""
    with np.errstate(all="ignore"):
        narrow = values.astype(precision)
    return narrow if np.array_equal(narrow, values) else values


def _labels(name: str, given: Any) -> Any:
    if given is not None and not (isinstance(given, list) and all(map(is_label, given))):
        raise _bad_field(name, "null, or a list of texts, numbers or booleans", given)
    return given


def _rounding(fields: Any, plain: Rounding, precision: np.dtype[Any]) -> Rounding:
    _require_fields('"rounding"', fields, _ROUNDING)
    roundings, follows_input = fields["roundings"], fields["follows_input"]
    if type(roundings) is not int or not 0 <= roundings <= _MOST_ROUNDINGS:
        raise _bad_field("roundings", "a whole number from 0 to 2^40", roundings)
    if not isinstance(follows_input, bool):
        raise _bad_field("follows_input", "true or false", follows_input)
    coef_size = _sizes("coef_size", fields, plain.coef_size)
    intercept_size = _sizes("intercept_size", fields, plain.intercept_size)
    return Rounding(coef_size, intercept_size, roundings, precision, follows_input)


def _sizes(name: str, fields: dict[str, Any], least: Floats) -> Floats:
    sizes = _numbers(name, fields[name])
    if sizes.shape != least.shape or not (np.isfinite(sizes) & (sizes >= least)).all():
        raise FormatError(
            f'"{name}" must have shape {least.shape}, and be finite and no smaller than the '
            f"absolute values that it stands for. {_AGAIN}"
        )
    return sizes


def _bad_field(name: str, wanted: str, found: Any) -> FormatError:
    return FormatError(f'"{name}" must be {wanted}, not {reprlib.repr(found)}. {_AGAIN}')
