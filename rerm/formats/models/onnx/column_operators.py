"""The operators that are not affine, but act on each column by itself.

They take entries that are each a function of one input column, and give such entries.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from rerm.formats.models.onnx.operators import Attributes, affine, constant, per_column
from rerm.formats.models.onnx.sizes import Sizes
from rerm.formats.models.onnx.tensors import AffineTensor, Unsupported, require_few_terms
from rerm.models.tracing import transforms
from rerm.models.tracing.encoders import imputation, with_points
from rerm.models.tracing.terms import Term, Transform, as_numbers
from rerm.numerics import piecewise
from rerm.numerics.piecewise import IDENTICAL, Piecewise


def terms_of(rows: Any) -> list[Term]:
    require_few_terms(len(affine(rows).traced.signals.later) + rows.map.outputs)
    terms = [term for term in map(rows.traced.term_at, range(rows.map.outputs)) if term]
    if rows.activation or len(terms) < rows.map.outputs:
        raise Unsupported("is not affine, and comes after a node that mixes columns")
    return terms


def with_terms(rows: AffineTensor, terms: Iterable[Term | None], *shape: int) -> AffineTensor:
    """Return a tensor of these terms, in the shape of `rows` unless another is given."""
    found = list(terms)
    require_few_terms(len(rows.traced.signals.later) + len(found))
    if len(known := [term for term in found if term]) < len(found):
        raise Unsupported("is not affine, and comes after a curve that may turn")
    return AffineTensor(rows.traced.replaced_by(known), shape or rows.shape)


def applied(rows: Any, function: Piecewise) -> AffineTensor:
    return with_terms(rows, (term.then(Transform(function)) for term in terms_of(rows)))


def _imputer(attributes: Attributes, rows: Any) -> AffineTensor:
    kind = "float" if "imputed_value_floats" in attributes else "int64"
    marker = attributes.get(f"replaced_value_{kind}", 0)
    fills = per_column(np.array(attributes[f"imputed_value_{kind}s"], dtype=float), affine(rows))
    if np.isinf(marker) or not np.isfinite(fills).all():
        raise Unsupported("fills in for an overflow")
    pairs = zip(terms_of(rows), fills.tolist(), strict=True)
    filled = with_terms(rows, (term.then(imputation(marker, fill)) for term, fill in pairs))
    return replace(filled, is_integer=rows.is_integer)


def _clip(attributes: Attributes, rows: Any, low: Any = None, high: Any = None) -> AffineTensor:
    low = attributes.get("min", -np.inf) if low is None else constant(low).item()
    high = attributes.get("max", np.inf) if high is None else constant(high).item()
    if not low < high:
        raise Unsupported("has limits that leave no range")
    return applied(rows, transforms.clipped(low, high))


def _less(_: Attributes, rows: Any, limits: Any) -> AffineTensor:
    """Compare each column with its limit, or one column with several."""
    if affine(rows).width == 1 and constant(limits).ndim == 1:
        rows = rows.pick(np.zeros(len(limits), dtype=np.intp))
    pairs = zip(terms_of(rows), per_column(limits, rows).tolist(), strict=True)
    return with_terms(rows, (term.then(_below(limit)) for term, limit in pairs))


def _below(limit: float) -> Transform:
    if np.isnan(limit):
        raise Unsupported("compares with NaN")
    pieces = (-np.inf, piecewise.constant(1)), (limit, piecewise.constant(0))
    return Transform(Piecewise.of(pieces), lambda cells: 1.0 * (as_numbers(cells) < limit))


def bin_numbers(attributes: Attributes, rows: Any) -> AffineTensor | None:
    """Return an `ArgMax` of step functions of one column, or None if it is any other."""
    if not isinstance(rows, AffineTensor) or attributes.get("axis") not in (1, -1):
        return None
    if rows.activation or attributes.get("select_last_index") or not rows.traced.term_at(0):
        return None
    terms = [rows.traced.term_at(entry) for entry in range(rows.width)]
    steps = [t for t in terms if t and t.function and t.function.is_piecewise_constant]
    column = steps[0].column if steps else None
    others: dict[int, Any] = {
        k: _only_value(term) for k, term in enumerate(steps) if term.column != column
    }
    if len(steps) < len(terms) or None in others.values():
        return None
    # skl2onnx makes a constant as 0 x + 1, of any column x. That must not turn into NaN.
    for k in others:
        with_terms(rows, [steps[k].then(Transform(IDENTICAL, is_strict=True))])
    functions = [term.function for term in steps if term.function]
    lows = np.unique(np.concatenate([function.lows for function in functions]))

    def winners(values: list[Any]) -> Any:
        found = np.array(np.broadcast_arrays(*(others.get(k, v) for k, v in enumerate(values))))
        return np.where(np.isnan(found).any(axis=0), np.nan, found.argmax(axis=0))

    numbers = map(piecewise.constant, winners([function.at(lows)[0] for function in functions]))
    function = Piecewise.of(zip(lows.tolist(), numbers, strict=True))
    whole = Transform(function, lambda v: winners([t.at(v)[0] for t in steps]), is_strict=True)
    number = with_terms(rows, [Term(steps[0].column, function, (whole,))], 1)
    return replace(number, shape=(1,) if attributes.get("keepdims", 1) else (), is_integer=True)


def _only_value(term: Term) -> float | None:
    values = term.function.at(term.function.lows)[0] if term.function else np.zeros(0)
    distinct = np.unique(values[~np.isnan(values)])
    return float(distinct[0]) if len(distinct) == 1 else None


def as_booleans(rows: Any) -> AffineTensor:
    return applied(rows, with_points(piecewise.constant(1), {0.0: 0.0}))


def _product(attributes: Attributes, rows: Any, axes: Any = None) -> AffineTensor:
    axes = attributes.get("axes") if axes is None else constant(axes, "i").tolist()
    first, *others = terms_of(rows)
    if axes not in ([1], [-1]) or any(other is not first for other in others):
        raise Unsupported("multiplies different columns")
    power = with_terms(rows, [first.then(Transform(transforms.monomial(rows.width)))], 1)
    return power if attributes.get("keepdims", 1) else replace(power, shape=())


def _filled(attributes: Attributes, shape: Any) -> AffineTensor:
    if not isinstance(shape, Sizes) or shape.tensor is None:
        raise Unsupported("takes a shape that is not that of the rows")
    value = constant(attributes.get("value", np.zeros(1))).item()
    return applied(shape.tensor, Piecewise.of([(-np.inf, piecewise.constant(value))]))


def _root(_: Attributes, value: Any) -> Any:
    if isinstance(value, AffineTensor):
        return applied(value, transforms.FUNCTIONS[np.sqrt])
    return np.asarray(np.sqrt(constant(value)))


OPERATORS: dict[str, Callable[..., Any]] = {
    "Clip": _clip,
    "ConstantOfShape": _filled,
    "Less": _less,
    "Log": lambda _, rows: applied(rows, transforms.FUNCTIONS[np.log]),
    "ReduceProd": _product,
    "Sqrt": _root,
}
ML_OPERATORS: dict[str, Callable[..., Any]] = {
    "Binarizer": lambda given, rows: applied(rows, transforms.exceeds(given.get("threshold", 0.0))),
    "Imputer": _imputer,
}
