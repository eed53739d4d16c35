"""Reading the text files that LIBLINEAR's `train` and `save_model` write."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from rerm.errors import FormatError
from rerm.models.affine import product
from rerm.models.linear import LinearModel
from rerm.numerics.arrays import Floats

_Line: TypeAlias = tuple[int, list[str]]  # its number and its words
_Header: TypeAlias = dict[str, _Line]

_CLASSIFIERS = (
    *("L2R_LR", "L2R_LR_DUAL", "L1R_LR", "MCSVM_CS", "L1R_L2LOSS_SVC"),
    *("L2R_L2LOSS_SVC_DUAL", "L2R_L2LOSS_SVC", "L2R_L1LOSS_SVC_DUAL"),
)
_REGRESSORS = ("L2R_L2LOSS_SVR", "L2R_L2LOSS_SVR_DUAL", "L2R_L1LOSS_SVR_DUAL")
_ONE_CLASS = "ONECLASS_SVM"
_FIELDS = ("solver_type", "nr_class", "label", "nr_feature", "bias", "rho")
_AGAIN = "Check that it was copied in full, or save it again with LIBLINEAR."


def read_liblinear(text: str) -> LinearModel:
    """Read the scores w·x + bias·w₀, where w₀ is an extra line of weights if bias >= 0."""
    if not text[-1].isspace():
        raise FormatError(f"Its last line has no end, so it may be cut off in a number. {_AGAIN}")
    lines = ((at, line.split()) for at, line in enumerate(text.splitlines(), 1) if line.strip())
    header = _read_header(lines)
    solver, classes = _solver_and_classes(header)
    features, bias = _integers(header, "nr_feature")[0], _number(header, "bias")
    count = len(classes or (0, 1))
    columns = 1 if count == 2 and solver != "MCSVM_CS" else count
    weights = _read_weights(lines, features + (bias >= 0), columns)
    if count == 2:
        weights = weights[:, :1]  # LIBLINEAR decides by the first score, even where it keeps two
    with np.errstate(all="ignore"):
        intercept = bias * weights[features] if bias >= 0 else np.zeros(1)
    if solver == _ONE_CLASS:
        if bias >= 0:
            raise FormatError(f"A {_ONE_CLASS} has no bias, but this one has {bias:g}. {_AGAIN}")
        intercept -= _number(header, "rho")
    # The product bias·w₀ is rounded once here, unless the bias is 0 or 1.
    scores = product(weights[:features].T, intercept)
    return replace(scores, folding=int(bias > 0 and bias != 1)).as_model(classes, None)


def _read_header(lines: Iterator[_Line]) -> _Header:
    header: _Header = {}
    for at, (name, *values) in lines:
        if name == "w" and not values:
            return header
        if name not in _FIELDS or name in header:
            raise FormatError(f"Line {at} has an unknown or repeated field, {name!r:.40}. {_AGAIN}")
        header[name] = at, values
    raise FormatError(f'It ends before the line "w" that starts the weights. {_AGAIN}')


def _solver_and_classes(header: _Header) -> tuple[str, list[int] | None]:
    at, (solver,) = _field(header, "solver_type", 1)
    if solver in _REGRESSORS:
        return solver, None
    if solver == _ONE_CLASS:
        return solver, [-1, 1]
    if solver not in _CLASSIFIERS:
        raise FormatError(
            f"Line {at} names an unknown solver, {solver!r:.40}. If a newer LIBLINEAR wrote it, "
            "upgrade rerm, or pass the weights as a LinearModel."
        )
    if (count := _integers(header, "nr_class")[0]) < 2:
        raise FormatError("It was trained on one class. Train it on rows of at least two.")
    labels = _integers(header, "label", count, signed=True)
    # With two classes, a positive score means the first label; here it means the second.
    return solver, labels[::-1] if count == 2 else labels


def _field(header: _Header, name: str, length: int) -> _Line:
    if name not in header:
        raise FormatError(f"It has no line for {name}. {_AGAIN}")
    at, values = header[name]
    if len(values) != length:
        raise FormatError(f"Line {at} has {len(values)} values of {name}, not {length}. {_AGAIN}")
    return at, values


def _integers(header: _Header, name: str, length: int = 1, *, signed: bool = False) -> list[int]:
    at, values = _field(header, name, length)
    for value in values:
        if not re.fullmatch(r"[+-]?[0-9]{1,10}" if signed else r"[0-9]{1,10}", value):
            raise FormatError(f"Line {at} has {value!r:.40} for {name}, not an integer. {_AGAIN}")
    return [int(value) for value in values]


def _number(header: _Header, name: str) -> float:
    at, (value,) = _field(header, name, 1)
    return _finite(at, value)


def _finite(at: int, word: str) -> float:
    try:
        # Python also reads "1_0" and other scripts' digits, where LIBLINEAR would stop.
        value = float(word) if word.isascii() and "_" not in word else math.nan
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise FormatError(f"Line {at} has {word!r:.40}, which is not a finite number. {_AGAIN}")
    return value


def _read_weights(lines: Iterator[_Line], rows: int, columns: int) -> Floats:
    weights: list[float] = []
    for at, words in lines:
        if len(words) != columns:
            raise FormatError(f"Line {at} has {len(words)} weights, not {columns}. {_AGAIN}")
        weights += [_finite(at, word) for word in words]
    if len(weights) != rows * columns:
        raise FormatError(
            f"It has {len(weights) // columns} lines of weights, but its header calls for {rows}. "
            + _AGAIN
        )
    return np.array(weights).reshape(rows, columns)
