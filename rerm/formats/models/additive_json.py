"""Reading the fields that version 2 of the model file adds: columns, states and curves."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from rerm.data.features import Features
from rerm.errors import FormatError
from rerm.formats.models.json_fields import AGAIN, bad_field, labels_in, numbers_in, require_fields
from rerm.models.additive import AdditiveForm, Special
from rerm.models.linear import LinearModel
from rerm.models.saving import LINKS
from rerm.numerics.curves import Curves
from rerm.numerics.piecewise import UNDEFINED, Formula, Piecewise, Stage

ADDITIVE_FIELDS = ("columns", "states", "curves")
_MOST_COEFFICIENTS = 2**25  # once every piece is padded to the most stages and the highest degree
_MOST_IN_ONE_PIECE = 64  # stages, or coefficients of one stage

_State = tuple[int, Hashable]


def read_additive(fields: dict[str, Any], linear: LinearModel) -> AdditiveForm:
    """Return the model whose weights on its basis are `linear`."""
    columns = _objects("columns", fields["columns"], (), ("ignored", "levels", "missing_marker"))
    width, given = len(columns), _objects("curves", fields["curves"], ("column", "pieces"))
    listed = _objects("states", fields["states"], ("column",), ("level", "special"))
    form = AdditiveForm(
        linear=linear,
        width=width,
        feature_names=_names(fields.get("feature_names"), width),
        levels={j: _levels(own["levels"]) for j, own in enumerate(columns) if "levels" in own},
        states=tuple(_state(state, width) for state in listed),
        curves=_joined([_curve(curve["pieces"]) for curve in given]),
        sources=np.array([_position(curve["column"], width) for curve in given], dtype=np.intp),
        ignored=frozenset(j for j, is_ignored in _each(columns, "ignored", bool) if is_ignored),
        missing_markers=dict(_each(columns, "missing_marker", str)),
    )
    _require_consistent(form)
    return form


def _require_consistent(form: AdditiveForm) -> None:
    coef, count = np.atleast_2d(form.linear.coef), len(form.states) + len(form.curves)
    if not form.width or coef.shape[1] != form.width + count:
        raise FormatError(
            f'"coef" has {coef.shape[1]} weights a row, but there are {form.width} columns, '
            f"{len(form.states)} states and {len(form.curves)} curves, which take one each. {AGAIN}"
        )
    text = {(j, v) for j, levels in form.levels.items() for v in levels if isinstance(v, str)}
    levels = {(j, state) for j, state in form.states if not isinstance(state, Special)}
    others = {j for j, state in form.states if state is Special.OTHER}
    of_text = {j for j, _ in text}
    numeric = {*form.sources.tolist(), *np.flatnonzero(coef[:, : form.width].any(axis=0)).tolist()}
    faults = {
        "lists a state twice": len(set(form.states)) < len(form.states),
        "must have one state for each level that is text, and no other": text != levels,
        'has the state "other" in a column with no levels of text': not others <= of_text,
        "has a curve or a weight for the number in a column of text": numeric & of_text,
        "has curves whose columns are out of order": (np.diff(form.sources) < 0).any(),
        "uses a column that it says is ignored": form.ignored
        & {*numeric, *form.levels, *(j for j, _ in form.states)},
        "has a missing marker that is also a level": text & {*(form.missing_markers or {}).items()},
    }
    for fault in (fault for fault, is_present in faults.items() if is_present):
        raise FormatError(f"It {fault}. {AGAIN}")


def _objects(
    name: str, given: Any, required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> list[dict[str, Any]]:
    if not isinstance(given, list):
        raise bad_field(name, "a list", given)
    for each in given:
        require_fields(f'An entry of "{name}"', each, required, optional)
    return given


def _each(columns: list[dict[str, Any]], name: str, kind: type) -> list[tuple[int, Any]]:
    found = [(position, own[name]) for position, own in enumerate(columns) if name in own]
    for _, value in found:
        if not isinstance(value, kind):
            raise bad_field(name, "text" if kind is str else "true or false", value)
    return found


def _names(given: Any, width: int) -> tuple[Hashable, ...] | None:
    names = labels_in("feature_names", given)
    return Features(width, None if names is None else tuple(names)).names


def _levels(given: Any) -> tuple[Hashable, ...]:
    levels = labels_in("levels", given)
    if levels is None or len(set(levels)) < len(levels):
        raise bad_field("levels", "a list with no repeats", given)
    if len({isinstance(level, str) for level in levels}) > 1:
        raise bad_field("levels", "all text or all numbers", given)
    return tuple(levels)


def _position(given: Any, width: int) -> int:
    if type(given) is not int or not 0 <= given < width:
        raise bad_field("column", f"a position from 0 to {width - 1}", given)
    return given


def _state(given: dict[str, Any], width: int) -> _State:
    column = _position(given["column"], width)
    if len(given) == 2 and isinstance(given.get("level"), str):
        return column, given["level"]
    if len(given) == 2 and given.get("special") in [kind.value for kind in Special]:
        return column, Special(given["special"])
    raise bad_field("states", 'each a text "level", or a "special" "other" or "missing"', given)


def _curve(given: Any) -> Piecewise:
    pieces = _objects("pieces", given, ("from", "stages"))
    lows = np.array([-math.inf, *(_number("from", piece["from"]) for piece in pieces[1:])])
    if not pieces or pieces[0]["from"] is not None or (lows[1:] <= lows[:-1]).any():
        raise FormatError(f'A curve\'s pieces must start "from" null, and then rise. {AGAIN}')
    return Piecewise(lows, tuple(_formula(piece["stages"]) for piece in pieces))


def _formula(given: Any) -> Formula:
    if given is None:
        return UNDEFINED
    stages = _objects("stages", given, ("coefficients", "sizes"), ("centre", "link", "exponent"))
    if not 0 < len(stages) <= _MOST_IN_ONE_PIECE:
        raise bad_field("stages", f"null, or a list of 1 to {_MOST_IN_ONE_PIECE}", given)
    return tuple(map(_stage, stages))


def _stage(given: dict[str, Any]) -> Stage:
    coefficients, sizes = (numbers_in(name, given[name]) for name in ("coefficients", "sizes"))
    if coefficients.ndim != 1 or not 0 < len(coefficients) <= _MOST_IN_ONE_PIECE:
        raise bad_field("coefficients", f"1 to {_MOST_IN_ONE_PIECE} numbers", given["coefficients"])
    if not np.isfinite(coefficients).all():
        raise bad_field("coefficients", "finite", given["coefficients"])
    if sizes.shape != coefficients.shape or not (np.isfinite(sizes) & (sizes >= 0)).all():
        raise bad_field("sizes", "finite, at least 0, and one for each coefficient", given["sizes"])
    if not isinstance(link := given.get("link", "identity"), str) or link not in LINKS:
        raise bad_field("link", f"one of {', '.join(LINKS)}", link)
    centre, exponent = (_number(name, given.get(name, 0)) for name in ("centre", "exponent"))
    # Whatever the file says, only a constant and ±v are computed with no rounding.
    if len(coefficients) > 1 and (centre or np.abs(coefficients).tolist() != [0, 1]):
        sizes = np.maximum(sizes, np.abs(coefficients))
    return Stage(centre, tuple(coefficients.tolist()), tuple(sizes.tolist()), LINKS[link], exponent)


def _number(name: str, given: Any) -> float:
    if (value := numbers_in(name, given)).ndim or not np.isfinite(value):
        raise bad_field(name, "a finite number", given)
    return float(value)


def _joined(functions: list[Piecewise]) -> Curves:
    formulas = [formula for function in functions for formula in function.formulas]
    powers = max((len(stage.sizes) for formula in formulas for stage in formula), default=0)
    if len(formulas) * max(map(len, formulas), default=0) * powers > _MOST_COEFFICIENTS:
        raise FormatError(
            f"Its curves take more than {_MOST_COEFFICIENTS:,} coefficients, which is the limit. "
            "Fit the model with fewer knots or quantiles."
        )
    return Curves.joined([function.curve for function in functions])
