"""Following symbolic rows through scikit-learn's transformers."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
from sklearn import preprocessing as pre
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion
from sklearn.utils import _safe_indexing  # documented as public, in spite of its name

from rerm.errors import InputError
from rerm.models.additive import OpaqueStep
from rerm.models.affine import scaling
from rerm.models.tracing import encoders, transforms
from rerm.models.tracing.calls import REFUSALS, call_step
from rerm.models.tracing.opaque import Call
from rerm.models.tracing.splines import splines
from rerm.models.tracing.traced import OpaqueOutput, Signal, Traced, joined
from rerm.models.transformers import NotAffine, positions_of, stages_of
from rerm.models.wrappers import overridden_method, require_fitted, steps_of
from rerm.numerics.piecewise import Piecewise

Calls: TypeAlias = tuple[Callable[[Any], Any], ...]  # what makes the real rows out of X

_READERS: tuple[tuple[Any, Callable[[Any], transforms.Outputs]], ...] = (
    ((pre.OneHotEncoder, pre.OrdinalEncoder, pre.TargetEncoder), encoders.encoder),
    (SimpleImputer, encoders.imputer),
    (MissingIndicator, encoders.indicator),
    (pre.KBinsDiscretizer, transforms.bins),
    (pre.SplineTransformer, splines),
    (pre.PolynomialFeatures, transforms.polynomial),
    (pre.PowerTransformer, transforms.power),
    (pre.QuantileTransformer, transforms.quantile),
)


class UnknownWidth(InputError):
    """Nothing tells how many outputs an opaque step has."""


def trace(rows: Traced, steps: Sequence[Any], calls: Calls, width: int | None) -> Traced:
    """Apply transformers in turn. `width` is the number of their outputs, if it is known."""
    widths = [*(getattr(step, "n_features_in_", None) for step in steps[1:]), width]
    done = 0  # an opaque step takes the next ones in, until the number of outputs is known
    for stop, outputs in enumerate(widths[: len(steps)], 1):
        due, before = steps[done:stop], (*calls, *(step.transform for step in steps[:done]))
        try:
            found = _read(rows, due[0], before) if len(due) == 1 else None
            rows, done = found or _opaque(rows, due, before, outputs), stop
        except UnknownWidth:
            if stop == len(steps):
                raise
    return rows


def _read(rows: Traced, step: Any, calls: Calls) -> Traced | None:
    """Return a step's outputs, or None if it is not of a kind that is known."""
    if overridden_method(step) is not None:
        return None
    if isinstance(step, ColumnTransformer | FeatureUnion):
        require_fitted(step)
        return _branches(rows, step, calls)
    with suppress(NotAffine):
        if stages := stages_of([step]):
            rows.mark_as_read()
        return rows.then(*stages)
    apply = partial(_transformed, step=step, calls=calls)
    if (
        read := next((read for kinds, read in _READERS if isinstance(step, kinds)), None)
    ) is not None:
        require_fitted(step)
        return apply(rows, list(read(step)))
    count = rows.map.outputs
    if isinstance(step, pre.Binarizer):
        return apply(rows, list(transforms.each(transforms.exceeds(step.threshold), count)))
    if isinstance(step, pre.FunctionTransformer):
        function = next((f for g, f in transforms.FUNCTIONS.items() if g is step.func), None)
        is_known = function is not None and not step.kw_args
        return (
            apply(rows, list(transforms.each(function, count))) if function and is_known else None
        )
    if isinstance(step, pre.MinMaxScaler | pre.MaxAbsScaler):
        clip = transforms.clipped(*map(float, getattr(step, "feature_range", (-1, 1))))
        scaled = rows.then(*stages_of([_with(step, clip=False)]))
        return apply(scaled, list(transforms.each(clip, count)))
    if isinstance(step, TfidfTransformer) and step.norm is None:
        linear, logarithm = _with(step, sublinear_tf=False), transforms.SUBLINEAR
        logged = _with(step, use_idf=False)
        vars(logged).pop("idf_", None)
        outputs = list(transforms.each(logarithm, count))
        return _transformed(rows, outputs, logged, calls).then(*stages_of([linear]))
    return None


def _with(step: Any, **settings: Any) -> Any:
    return copy.copy(step).set_params(**settings)


def _transformed(rows: Traced, outputs: list[Any], step: Any, calls: Calls) -> Traced:
    """Apply each output's transform to its input. Where that gives no curve, call the step."""
    inputs = (rows.term_at(entry) if transform else None for entry, transform in outputs)
    compose = cache(Piecewise.then)  # thousands of words may go through the same two functions
    pairs = zip(inputs, outputs, strict=True)
    terms = [term and term.then(own, compose) for term, (_, own) in pairs]
    rows.signals.read.update(term.column for term in terms if term)
    signals: list[Signal] = [term for term in terms if term]
    if unknown := [position for position, term in enumerate(terms) if term is None]:
        entries = {outputs[position][0] for position in unknown}
        if isinstance(step, pre.PolynomialFeatures):
            entries.update(np.flatnonzero(step.powers_[unknown].any(axis=0)).tolist())
        sources = rows.pick(entries)
        is_blocked = any(outputs[position][1] for position in unknown)
        name, columns = _name(step) + _obstacle(sources, is_blocked), sources.columns()
        call = Call(name, (*calls, step.transform), len(terms), np.array(unknown))
        opaque = OpaqueStep(name, columns, len(unknown), call)
        rest = (OpaqueOutput(opaque, position) for position in range(len(unknown)))
        signals = [term or next(rest) for term in terms]
    return rows.replaced_by(signals, _precision(step))


def _obstacle(inputs: Traced, is_blocked: bool) -> str:
    """Say what keeps a step from being additive, if it `is_blocked` by an earlier one."""
    signals = (inputs.signals[position] for position in inputs.signals_used())
    if earlier := next((s.step.name for s in signals if isinstance(s, OpaqueOutput)), None):
        return f" after {earlier}"
    if not is_blocked:
        return ""
    is_mixed = not all(map(inputs.term_at, range(inputs.map.outputs)))
    return " after a step that mixes columns" if is_mixed else " after a curve that may turn"


def _precision(step: Any) -> Any:
    kind = np.dtype(getattr(step, "dtype", None))
    return kind if kind.kind == "f" else np.float64


def _opaque(rows: Traced, steps: Sequence[Any], calls: Calls, width: int | None) -> Traced:
    name = _name(steps[0]) + _obstacle(rows, False)
    width = width or _width(steps[-1], rows.map.outputs, len(steps) == 1)
    call = Call(name, (*calls, *(step.transform for step in steps)), width, np.arange(width))
    opaque = OpaqueStep(name, rows.columns(), width, call)
    return rows.replaced_by([OpaqueOutput(opaque, k) for k in range(width)], _precision(steps[-1]))


def _width(step: Any, inputs: int, can_call: bool) -> int:
    with suppress(AttributeError, *REFUSALS):
        return len(step.get_feature_names_out())
    if can_call:
        with suppress(AttributeError, *REFUSALS):
            return int(call_step(step, [np.ones(2)] * inputs).shape[1])
    raise UnknownWidth(
        f"The pipeline's step {_name(step)} does not say how many outputs it has. Give it a "
        "get_feature_names_out method, or put it in a ColumnTransformer."
    )


def _name(step: Any) -> str:
    name = type(step).__name__
    if (method := overridden_method(step)) is not None:
        return f"{name} (which replaces `{method}` with its own)"
    if isinstance(step, pre.FunctionTransformer):
        return f"{name}({getattr(step.func, '__name__', '...')})"
    if isinstance(step, pre.SplineTransformer) and step.extrapolation == "periodic":
        return f"{name}(extrapolation='periodic')"
    return f"{name}(norm={step.norm!r})" if isinstance(step, TfidfTransformer) else name


def _branches(rows: Traced, step: Any, calls: Calls) -> Traced:
    parts, weights = [], step.transformer_weights or {}
    is_union = isinstance(step, FeatureUnion)
    for name, inner, *key in step.transformer_list if is_union else step.transformers_:
        if isinstance(inner, str) and inner == "drop":
            continue
        own, before, outputs = rows, calls, None
        if not is_union:
            if not len(positions := positions_of(step, key[0])):
                continue
            outputs = len(range(2**62)[step.output_indices_[name]])
            own, before = rows.pick(positions), (*calls, partial(_columns, step, key[0]))
        part = trace(own, list(steps_of(inner)), before, outputs)
        if weights.get(name) is not None:
            # Integers stay integers only in a branch that does no arithmetic of its own.
            weight = weights[name] * 1.0 if part.map.depth else weights[name]
            part = part.then(scaling(np.full(part.map.outputs, weight)))
        parts += [part] if part.map.outputs else []
    return joined(parts)


def _columns(step: Any, key: Any, rows: Any) -> Any:
    """Return what a `ColumnTransformer` hands to the transformer of these columns."""
    if not hasattr(rows, "columns"):  # names can be resolved all the same
        positions = positions_of(step, key)
        key = int(positions[0]) if np.isscalar(key) else positions
    return _safe_indexing(rows, key, axis=1)
