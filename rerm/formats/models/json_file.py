"""Reading the JSON that `LinearModel.save` and `AdditiveModel.save` write."""

import json
import math
from dataclasses import replace
from typing import Any

import numpy as np

from rerm.errors import FormatError
from rerm.formats.models.additive_json import ADDITIVE_FIELDS, read_additive
from rerm.formats.models.json_fields import AGAIN, bad_field, labels_in, numbers_in, require_fields
from rerm.models.additive import AdditiveForm
from rerm.models.linear import (
    EXTENDED_VERSION,
    FORMAT,
    LinearModel,
    OneVsOne,
    Rounding,
    rounding_of,
    with_rounding,
)
from rerm.numerics.arrays import Floats
from rerm.proofs.voting import TIE_RULES

_REQUIRED = ("format", "version", "precision", "coef", "intercept")
_OPTIONAL = ("classes", "feature_names", "rounding")
_EXTENSIONS = ("voting", "input_shape")  # of version 2
_ROUNDING = ("roundings", "follows_input", "coef_size", "intercept_size")
_PRECISIONS = ("float16", "float32", "float64")
_MOST_ROUNDINGS = 2**40


def read_json(text: str) -> LinearModel | AdditiveForm:
    """Read a model strictly: any field that is unknown, repeated or mistyped is an error."""
    fields = _parse(text)
    _require_version(fields)
    if fields["version"] < EXTENDED_VERSION:
        require_fields("The file", fields, _REQUIRED, _OPTIONAL)
        return _weights(fields)
    optional, shape = (*_OPTIONAL, *_EXTENSIONS), fields.get("input_shape")
    if fields.keys() & _EXTENSIONS and fields.keys().isdisjoint(ADDITIVE_FIELDS):
        require_fields("The file", fields, _REQUIRED, optional)
        linear = _weights(fields)
        vars(linear).update(_input_shape=_input_shape(shape, linear.coef.shape[-1]))
        return linear
    require_fields("The file", fields, _REQUIRED + ADDITIVE_FIELDS, optional)
    form = read_additive(fields, _weights({**fields, "feature_names": None}))
    vars(form.linear).update(_input_shape=_input_shape(shape, form.width))
    return form


def _input_shape(given: Any, width: int) -> tuple[int, ...] | None:
    sides = tuple(given) if isinstance(given, list) else ()
    are_sides = len(sides) > 1 and all(type(side) is int and side > 0 for side in sides)
    if given is not None and not (are_sides and math.prod(sides) == width):
        raise bad_field("input_shape", f"the sides of an image with {width} entries", given)
    return sides or None


def _weights(fields: dict[str, Any]) -> LinearModel:
    if fields["precision"] not in _PRECISIONS:
        raise bad_field("precision", f"one of {', '.join(_PRECISIONS)}", fields["precision"])
    precision = np.dtype(fields["precision"])
    coef, intercept = (numbers_in(name, fields[name]) for name in ("coef", "intercept"))
    if (rounding := fields.get("rounding")) is None:
        coef, intercept = _narrowed(coef, precision), _narrowed(intercept, precision)
    classes, names = (labels_in(name, fields.get(name)) for name in ("classes", "feature_names"))
    if "voting" in fields:
        classes = _one_vs_one(classes, fields["voting"])
    model = LinearModel(coef, intercept, classes, feature_names=names)
    plain = rounding_of(model)
    if rounding is not None:
        return with_rounding(model, _rounding(rounding, plain, precision))
    if plain.precision != precision:  # typed by hand, with digits that the precision lacks
        return with_rounding(model, replace(plain, precision=precision))
    return model


def _one_vs_one(classes: Any, tie_rule: Any) -> OneVsOne:
    if tie_rule not in TIE_RULES:
        raise bad_field("voting", f"one of {', '.join(TIE_RULES)}", tie_rule)
    if classes is None:
        raise bad_field("classes", "a list in a model that votes", classes)
    return OneVsOne(classes, tie_rule)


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
        raise FormatError(f"It is nested too deeply, or has an endless number. {AGAIN}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise FormatError(f"It has the field {name!r:.40} twice. Keep one.")
        fields[name] = value
    return fields


def _require_version(fields: dict[str, Any]) -> None:
    if fields.get("format") != FORMAT:
        raise FormatError(f'It is JSON, but without "format": "{FORMAT}". {AGAIN}')
    version = fields.get("version")
    if type(version) is not int or version < 1:
        raise bad_field("version", "a whole number of at least 1", version)
    if version > EXTENDED_VERSION:
        raise FormatError(
            f"It has format version {version}, and this rerm reads up to version "
            f"{EXTENDED_VERSION}. Upgrade rerm."
        )


def _narrowed(values: Floats, precision: np.dtype[Any]) -> Floats:
    """Return the values in this precision, unless that would change any of them."""
    with np.errstate(all="ignore"):
        narrow = values.astype(precision)
    return narrow if np.array_equal(narrow, values) else values


def _rounding(fields: Any, plain: Rounding, precision: np.dtype[Any]) -> Rounding:
    require_fields('"rounding"', fields, _ROUNDING)
    roundings, follows_input = fields["roundings"], fields["follows_input"]
    if type(roundings) is not int or not 0 <= roundings <= _MOST_ROUNDINGS:
        raise bad_field("roundings", "a whole number from 0 to 2^40", roundings)
    if not isinstance(follows_input, bool):
        raise bad_field("follows_input", "true or false", follows_input)
    coef_size = _sizes("coef_size", fields, plain.coef_size)
    intercept_size = _sizes("intercept_size", fields, plain.intercept_size)
    return Rounding(coef_size, intercept_size, roundings, precision, follows_input)


def _sizes(name: str, fields: dict[str, Any], least: Floats) -> Floats:
    sizes = numbers_in(name, fields[name])
    if sizes.shape != least.shape or not (np.isfinite(sizes) & (sizes >= least)).all():
        raise FormatError(
            f'"{name}" must have shape {least.shape}, and be finite and no smaller than the '
            f"absolute values that it stands for. {AGAIN}"
        )
    return sizes
