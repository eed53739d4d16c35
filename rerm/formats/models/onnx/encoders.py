"""The operators that look up levels: text, or numbers that are cut to whole ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np
from scipy import sparse

from rerm.formats.models.onnx.column_operators import terms_of, with_terms
from rerm.formats.models.onnx.operators import Attributes, affine, constant
from rerm.formats.models.onnx.tensors import AffineTensor, Unsupported, require_few_terms
from rerm.models.tracing.encoders import Encoding, imputation, unknown_level
from rerm.models.tracing.terms import Term, Transform, as_cells
from rerm.numerics import piecewise
from rerm.numerics.piecewise import Piecewise, after

_KINDS = ("strings", "int64s", "floats")


@final
@dataclass(frozen=True)
class Truncated:
    """Floats that are cast to integers. That has no end of steps, so only an encoder takes it."""

    tensor: AffineTensor


def _listed(attributes: Attributes, prefix: str) -> tuple[str, list[Any]]:
    """Return the kind and the values of an attribute such as `keys_strings`."""
    for kind in _KINDS:
        if values := attributes.get(f"{prefix}_{kind}"):
            if kind == "int64s" and max(map(abs, values)) >= 2**53:
                raise Unsupported("has whole numbers that a float cannot hold")
            require_few_terms(len(values))
            return kind, [value.decode() if kind == "strings" else value for value in values]
    raise Unsupported(f"has no list of {prefix}")


def _encoded(given: Any, kind: str, levels: list[Any], table: Any) -> list[Term | None]:
    """Look each entry up. The table has a row for each level, and then one for any other cell."""
    rows = _tensor(given)
    if rows.is_text != (kind == "strings") or len(set(levels)) < len(levels):
        raise Unsupported("has levels that repeat, or that are not of its input's type")
    terms: list[Term | None] = list(terms_of(rows))
    if kind == "int64s" and not rows.is_integer:
        terms = [term and term.then(_truncation(levels)) for term in terms]
    outputs = Encoding(levels, table).transforms()
    require_few_terms(len(terms) * len(outputs))
    return [term and term.then(output) for term in terms for output in outputs]


def _truncation(levels: list[int]) -> Transform:
    """Cut off the fraction, where that gives a level. Elsewhere give a number that is none."""
    other = piecewise.constant(0.5)
    pieces = [(-np.inf, other)]
    for level in sorted(levels):
        low, stop = (
            level if level > 0 else after(level - 1),
            level + 1 if level >= 0 else after(level),
        )
        pieces += [(float(low), piecewise.constant(level)), (float(stop), other)]
    return Transform(Piecewise.of(pieces), keeps_levels=True)


def _tensor(given: Any) -> AffineTensor:
    return given.tensor if isinstance(given, Truncated) else affine(given)


def _one_hot(attributes: Attributes, given: Any) -> AffineTensor:
    kind, levels = _listed(attributes, "cats")
    other = np.full((1, len(levels)), 0.0 if attributes.get("zeros", 1) else np.nan)
    table, rows = sparse.vstack([sparse.eye_array(len(levels)), other]), _tensor(given)
    return with_terms(rows, _encoded(given, kind, levels, table), *rows.shape, len(levels))


def _label_encoder(attributes: Attributes, given: Any) -> Any:
    (kind, keys), (result, values) = _listed(attributes, "keys"), _listed(attributes, "values")
    if len(keys) != len(values) or "default_tensor" in attributes:
        raise Unsupported("does not have one value for each key, and one default")
    if isinstance(given, np.ndarray) and result == "strings":
        known, default = dict(zip(keys, values, strict=True)), attributes.get("default_string")
        texts = [known.get(key, (default or b"_Unused").decode()) for key in given.ravel().tolist()]
        return as_cells(texts).reshape(given.shape)
    if result == "strings":
        raise Unsupported("gives text")
    default = attributes.get(f"default_{result[:-1]}", -1 if result == "int64s" else 0.0)
    terms = _encoded(given, kind, keys, np.array([*values, default], dtype=float)[:, None])
    return replace(with_terms(_tensor(given), terms), is_integer=result == "int64s")


def _where(_: Attributes, condition: Any, fill: Any, rows: Any) -> AffineTensor:
    """Read the imputation of text: where a column holds one marker, it gets a constant."""
    if affine(rows).is_text and rows.shape == affine(condition).shape == (1,):
        (test,), (term,) = terms_of(condition), terms_of(rows)
        levels = test.transforms[0].levels if test.transforms else None
        if levels and not term.transforms and test.column == term.column and len(levels) == 1:
            is_marked = test.at(as_cells([*levels, unknown_level(levels)]))[0].tolist()
            if is_marked == [1, 0] and constant(fill, "O").size == 1:
                filled = with_terms(rows, [term.then(imputation(levels[0], fill.item()))])
                return replace(filled, is_text=True)
    raise Unsupported("does something other than fill in missing text")


OPERATORS: dict[str, Callable[..., Any]] = {"Where": _where}
ML_OPERATORS: dict[str, Callable[..., Any]] = {
    "LabelEncoder": _label_encoder,
    "OneHotEncoder": _one_hot,
}
