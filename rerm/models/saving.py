"""An additive model as plain data: the fields of its JSON file, and the state of its pickle."""

from collections.abc import Hashable
from dataclasses import fields
from typing import Any

import numpy as np

from rerm.data.features import Features
from rerm.errors import InputError
from rerm.models.additive import AdditiveForm, Special
from rerm.models.linear import (
    EXTENDED_VERSION,
    LinearModel,
    classes_of,
    file_fields,
    plain_labels,
    rounding_of,
    with_rounding,
)
from rerm.numerics.curves import BOX_COX, IDENTITY, PROBIT, Curves

LINKS = {"identity": IDENTITY, "box-cox": BOX_COX, "probit": PROBIT}

_LINK_NAMES = {link: name for name, link in LINKS.items()}
_PICKLED_AS_THEY_ARE = (
    *("linear", "width", "feature_names", "levels", "sources", "ignored", "missing_markers"),
)


def additive_fields(form: AdditiveForm) -> dict[str, Any]:
    """Return the fields of a model's file. An affine model's are those of a `LinearModel`."""
    for step in form.opaque_steps:
        column = Features(form.width, form.feature_names).describe(min(step.columns, default=0))
        raise InputError(
            f"The model cannot be saved as JSON: its step {step.name}, on {column}, is not known "
            "to be additive, so it can only be called. Save the pipeline with skops or joblib."
        )
    linear, names = form.linear, form.feature_names
    if not form.states and not len(form.curves) and not form.levels:
        named = LinearModel(linear.coef, linear.intercept, classes_of(linear), feature_names=names)
        vars(named).update(_input_shape=linear._input_shape)
        return file_fields(with_rounding(named, rounding_of(linear)))
    return {
        **file_fields(with_rounding(linear, rounding_of(linear))),
        "version": EXTENDED_VERSION,
        "feature_names": plain_labels("feature name", names),
        "columns": [_column(form, position) for position in range(form.width)],
        "states": [_state(*state) for state in form.states],
        "curves": [
            {"column": source, "pieces": _pieces(form.curves, curve)}
            for curve, source in enumerate(form.sources.tolist())
        ],
    }


def _column(form: AdditiveForm, position: int) -> dict[str, Any]:
    given = {
        "ignored": position in form.ignored or None,
        "levels": plain_labels("level", form.levels.get(position)),
        "missing_marker": (form.missing_markers or {}).get(position),
    }
    return {name: value for name, value in given.items() if value is not None}


def _state(column: int, state: Hashable) -> dict[str, Any]:
    if isinstance(state, Special):
        return {"column": column, "special": state.value}
    return {"column": column, "level": state}


def _pieces(curves: Curves, curve: int) -> list[dict[str, Any]]:
    pieces = []
    for at in range(*curves.starts[curve : curve + 2]):
        stages = [_stage(curves, at, stage) for stage in range(curves.links.shape[1])]
        while len(stages) > 1 and stages[-1] == {"coefficients": [0, 1], "sizes": [0, 0]}:
            stages.pop()
        low, is_undefined = float(curves.lows[at]), np.isnan(curves.coefficients[at]).any()
        pieces.append(
            {"from": None if low == -np.inf else low, "stages": None if is_undefined else stages}
        )
    return pieces


def _stage(curves: Curves, *at: int) -> dict[str, Any]:
    coefficients, sizes = curves.coefficients[at], curves.sizes[at]
    count = 1 + int(np.flatnonzero((coefficients != 0) | (sizes != 0)).max(initial=0))
    optional = {
        "centre": float(curves.centres[at]),
        "link": curves.links[at] != IDENTITY and _LINK_NAMES[int(curves.links[at])],
        "exponent": float(curves.exponents[at]),
    }
    polynomial = {"coefficients": coefficients[:count].tolist(), "sizes": sizes[:count].tolist()}
    return polynomial | {name: value for name, value in optional.items() if value}


def plain_state(form: AdditiveForm) -> dict[str, Any]:
    """Return a model that has no original as arrays, built-in types and a `LinearModel`."""
    return {
        **{name: getattr(form, name) for name in _PICKLED_AS_THEY_ARE},
        "states": [_state(*state) for state in form.states],
        "curves": {field.name: getattr(form.curves, field.name) for field in fields(Curves)},
    }


def from_plain_state(state: dict[str, Any]) -> AdditiveForm:
    states = tuple(
        (each["column"], Special(each["special"]) if "special" in each else each["level"])
        for each in state["states"]
    )
    return AdditiveForm(**{**state, "states": states, "curves": Curves(**state["curves"])})
