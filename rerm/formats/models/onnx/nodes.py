"""Running one node of a graph on symbolic tensors."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from rerm.formats.models.onnx import (
    axes,
    column_operators,
    constants,
    encoders,
    ml_operators,
    operators,
    sizes,
)
from rerm.formats.models.onnx.operators import Attributes
from rerm.formats.models.onnx.tensors import AffineTensor, Unsupported, huber_step

# Those that only move entries about, and so may be given text.
_REARRANGEMENTS = (
    *("ArrayFeatureExtractor", "Concat", "Flatten", "Gather"),
    *("Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"),
)


def _argmax(attributes: Attributes, rows: Any) -> Any:
    numbers = column_operators.bin_numbers(attributes, rows)
    return numbers or operators.OPERATORS["ArgMax"](attributes, rows)


def _cast(attributes: Attributes, value: Any) -> Any:
    if isinstance(value, AffineTensor) and not value.activation:
        if attributes["to"] == onnx.TensorProto.BOOL:
            return column_operators.as_booleans(value)
        if attributes["to"] == onnx.TensorProto.INT64 and value.traced.term_at(0):
            return value if value.is_integer else encoders.Truncated(value)
    return operators.OPERATORS["Cast"](attributes, value)


def _along_last_axis(operator: Callable[..., Any]) -> Callable[..., Any]:
    """Let an operator on matrices take shape (rows, 1, columns) too, as one-hot vectors have."""

    def run(attributes: Attributes, *given: Any) -> Any:
        shapes = {value.shape[:-1] for value in given if isinstance(value, AffineTensor)}
        if shapes != {(1,)} or attributes.get("axis") not in (-1, 2):
            return operator(attributes, *given)
        flat = (replace(v, shape=v.shape[1:]) if isinstance(v, AffineTensor) else v for v in given)
        result = operator({"axis": 1}, *flat)
        return replace(result, shape=(1, *result.shape))

    return run


_OPERATORS: dict[str, dict[str, Callable[..., Any]]] = {
    "": {
        **operators.OPERATORS,
        **axes.OPERATORS,
        **column_operators.OPERATORS,
        **encoders.OPERATORS,
        **{name: _along_last_axis(operators.OPERATORS[name]) for name in ("Concat", "Gather")},
        **{"ArgMax": _argmax, "Cast": _cast, "Expand": sizes.expand, "Shape": sizes.shape_of},
    },
    "ai.onnx.ml": ml_operators.OPERATORS | column_operators.ML_OPERATORS | encoders.ML_OPERATORS,
}


def run_node(node: Any, values: dict[str, Any], rows: int | None) -> list[Any]:
    """Return a node's outputs. What is not understood matters only if the prediction uses it.

    `rows` is the number of rows that the graph takes, or None if it takes any number.
    """
    given = [values[name] if name else None for name in node.input]
    if (step := huber_step(node, given)) is not None:
        return [step]
    if obstacles := [value for value in given if isinstance(value, Unsupported)]:
        return obstacles[:1] * len(node.output)
    try:
        outputs = _outputs(node, given, rows)
    except Unsupported as cause:
        text = f"Its {node.op_type:.60} node {cause}"
        if (rows or 1) > 1 and " rows" in str(cause):
            text += f" (the input's first axis is read as {rows} rows; for one, add an axis of 1)"
        return [Unsupported(text)] * len(node.output)
    if node.op_type == "LinearClassifier" and outputs[0].scores.width > 1:
        outputs[0] = replace(outputs[0], scores=_named(outputs[0].scores, node.output[1]))
    return [_named(value, name) for value, name in zip(outputs, node.output, strict=False)]


def _outputs(node: Any, given: list[Any], rows: int | None) -> list[Any]:
    attributes = {attribute.name: _value_of(attribute) for attribute in node.attribute}
    name, operator = node.op_type, _OPERATORS.get(node.domain, {}).get(node.op_type)
    tensors = [value for value in given if isinstance(value, AffineTensor)]
    on_integers, on_text = any(t.is_integer for t in tensors), any(t.is_text for t in tensors)
    takes_levels = name in encoders.OPERATORS or name in encoders.ML_OPERATORS
    if on_integers and name in ("Add", "Sub", "Neg", "ReduceProd"):
        raise Unsupported("computes in integers, which may wrap around")
    if "broadcast" in attributes:
        raise Unsupported("broadcasts by the rule of opset 6 and earlier")
    if (node.domain, name) == ("", "Dropout"):
        return _dropout(*given)
    if not node.domain and _computes_a_constant(name, given):
        return [constants.folded(name, attributes, given)]
    if operator is None:
        raise Unsupported("is not known to be affine, or additive")
    if not takes_levels and any(isinstance(value, encoders.Truncated) for value in given):
        raise Unsupported("takes numbers that a Cast rounds to int64")
    if on_text and not takes_levels and name not in _REARRANGEMENTS:
        raise Unsupported("computes with text")
    if name in ("Add", "Sub", "Mul", "Div") and tensors:
        given = [_one_row(value, rows, len(tensors[0].shape) + 1) for value in given]
    if name in sizes.OPERATORS and sizes.are_sizes(given):
        result = sizes.OPERATORS[name](attributes, *given)
    elif name in axes.OPERATORS:
        result = operator({**attributes, "rows": rows}, *given)
    elif all(tensor.has_rows for tensor in tensors):
        result = operator(attributes, *given)
    else:
        result = axes.on_vectors(name, attributes, given)
    if isinstance(result, AffineTensor) and name in _REARRANGEMENTS:
        return [replace(result, is_integer=on_integers, is_text=on_text)]
    if isinstance(result, AffineTensor) and name == "Cast":
        return [replace(result, is_integer=attributes["to"] == onnx.TensorProto.INT64)]
    return list(result) if isinstance(result, tuple) else [result]


def _dropout(value: Any, _ratio: Any = None, is_training: Any = None) -> list[Any]:
    if is_training is not None and (not isinstance(is_training, np.ndarray) or is_training.any()):
        raise Unsupported("is in training mode, where it is random")
    return [value, Unsupported("Its Dropout node's mask is used")]


def _computes_a_constant(name: str, given: list[Any]) -> bool:
    if name in constants.ELSEWHERE or (name in sizes.OPERATORS and sizes.are_sizes(given)):
        return False
    return bool(given) and all(value is None or isinstance(value, np.ndarray) for value in given)


def _one_row(value: Any, rows: int | None, rank: int) -> Any:
    """Shorten a constant that an exporter has repeated for each of a fixed number of rows."""
    has_rows = isinstance(value, np.ndarray) and value.ndim == rank and len(value) == rows
    return value[:1] if has_rows and (value == value[0]).all() else value


def _named(value: Any, name: str) -> Any:
    """Record the name of a tensor of raw scores, by which the cross-check can ask for it."""
    is_raw = isinstance(value, AffineTensor) and not value.activation
    return replace(value, source=name) if is_raw else value


def _value_of(attribute: Any) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
