"""Reading an ONNX graph, by following what each node makes of the input."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from rerm.errors import FormatError, InputError
from rerm.formats.models.onnx import ml_operators, operators
from rerm.formats.models.onnx.cross_check import Inputs, require_agreement
from rerm.formats.models.onnx.tensors import (
    AffineTensor,
    LabelTensor,
    Unsupported,
    huber_step,
    require_small,
)
from rerm.models.affine import selection
from rerm.models.linear import LinearModel

MOST_NODES = 10_000

_OPERATORS = {"": operators.OPERATORS, "ai.onnx.ml": ml_operators.OPERATORS}
_INPUT_TYPES = (np.float16, np.float32, np.float64, np.int32, np.int64)
_REMEDY = (
    "Export a linear model with only affine steps before it, whose label comes from its raw "
    "scores (in skl2onnx, options={'raw_scores': True})."
)


def read_onnx(content: bytes) -> LinearModel:
    try:
        with np.errstate(all="ignore"):
            return _read(onnx.load_model_from_string(content))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # protobuf, onnx's checker and ONNX Runtime each have their own
        raise FormatError(
            f"It is not a whole, valid ONNX graph: {' '.join(str(error).split()):.300}. "
            "Check that it was exported and copied in full."
        ) from error


def _read(file: Any) -> LinearModel:
    _require_readable(file)
    graph = file.graph
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    inputs = dict(_input_type(entry) for entry in graph.input if entry.name not in values)
    values |= _input_values(inputs)
    for node in graph.node:
        values.update(zip(node.output, _run(node, values), strict=False))
    name = _prediction_output(graph, values)
    output: AffineTensor | LabelTensor = values[name]
    scores = output.scores if isinstance(output, LabelTensor) else output
    classes = output.classes.tolist() if isinstance(output, LabelTensor) else None
    # Without labels or probabilities, two opposite columns may be two outputs of a regressor.
    folded = scores.map if classes is None and not scores.activation else scores.scores()
    require_small(folded.outputs, folded.outputs * folded.inputs)
    feature_names = inputs if len(inputs) == folded.inputs > 1 else None  # an input for each
    model = replace(folded, follows_input=False).as_model(classes, feature_names)
    require_agreement(model, file, inputs, scores.source, None if classes is None else name)
    return model


def _require_readable(file: Any) -> None:
    newest = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
    if file.ir_version > onnx.IR_VERSION or any(
        used.version > newest.get(used.domain, used.version) for used in file.opset_import
    ):
        raise FormatError(
            f"It is of a newer ONNX version than onnx {onnx.__version__} knows. Upgrade onnx."
        )
    graph = file.graph
    if len(graph.node) > MOST_NODES:
        raise FormatError(f"It has over {MOST_NODES:,} nodes, which is the limit. {_REMEDY}")
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    if file.functions or graph.sparse_initializer or any(a.HasField("g") for a in attributes):
        raise FormatError(f"It holds functions, subgraphs or sparse tensors. {_REMEDY}")
    tensors = [*graph.initializer, *(attribute.t for attribute in attributes)]
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in tensors):
        raise FormatError(
            "It keeps its weights in other files, which are not read. Make one file of it with "
            "onnx.save(onnx.load(path), new_path)."
        )
    onnx.checker.check_model(file)


def _input_type(entry: Any) -> tuple[str, tuple[tuple[int, ...], np.dtype[Any]]]:
    tensor = entry.type.tensor_type
    shape = tuple(axis.dim_value for axis in tensor.shape.dim)[1:]
    kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if kind not in _INPUT_TYPES or min(shape, default=0) < 1:
        raise FormatError(
            f"Its input {entry.name!r:.60} is not numbers of shape (rows, features) with a fixed "
            "number of features. Export it with such an input."
        )
    return entry.name, (shape, kind)


def _input_values(inputs: Inputs) -> dict[str, AffineTensor]:
    """Lay the graph's inputs side by side, as the features of one row."""
    total = sum(math.prod(shape) for shape, _ in inputs.values())
    require_small(total, total)
    values, start = {}, 0
    for name, (shape, kind) in inputs.items():
        own = selection(np.arange(start, start := start + math.prod(shape)), total)
        own = replace(own, precision=kind) if kind.kind == "f" else own
        values[name] = AffineTensor(own, shape, is_integer=kind.kind == "i")
    return values


def _run(node: Any, values: dict[str, Any]) -> list[Any]:
    """Return a node's outputs. What is not understood matters only if the prediction uses it."""
    given = [values[name] if name else None for name in node.input]
    if (step := huber_step(node, given)) is not None:
        return [step]
    if obstacles := [value for value in given if isinstance(value, Unsupported)]:
        return obstacles[:1] * len(node.output)
    attributes = {attribute.name: _value_of(attribute) for attribute in node.attribute}
    operator = _OPERATORS.get(node.domain, {}).get(node.op_type)
    on_integers = any(isinstance(value, AffineTensor) and value.is_integer for value in given)
    try:
        if on_integers and node.op_type in ("Add", "Sub", "Neg"):
            raise Unsupported("computes in integers, which may wrap around")
        if operator is None or "broadcast" in attributes:  # an early rule, which aligns other axes
            raise Unsupported("is not known to be affine")
        result = operator(attributes, *given)
    except Unsupported as cause:
        return [Unsupported(f"Its {node.op_type:.60} node {cause}")] * len(node.output)
    outputs = list(result) if isinstance(result, tuple) else [result]
    if on_integers and isinstance(result, AffineTensor):
        outputs = [replace(result, is_integer=node.op_type != "Cast" and not result.map.depth)]
    if node.op_type == "LinearClassifier" and outputs[0].scores.width > 1:
        outputs[0] = replace(outputs[0], scores=_named(outputs[0].scores, node.output[1]))
    return [_named(value, name) for value, name in zip(outputs, node.output, strict=False)]


def _named(value: Any, name: str) -> Any:
    """Record the name of a tensor of raw scores, by which the cross-check can ask for it."""
    return (
        replace(value, source=name)
        if isinstance(value, AffineTensor) and not value.activation
        else value
    )


def _value_of(attribute: Any) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _prediction_output(graph: Any, outputs: dict[str, Any]) -> str:
    """Name the output that is the model's prediction: its label if it has one, else its scores."""
    kinds = onnx.TensorProto
    varying = [entry for entry in graph.output if not isinstance(outputs[entry.name], np.ndarray)]
    labels = [
        entry
        for entry in varying
        if isinstance(outputs[entry.name], LabelTensor)
        or entry.type.tensor_type.elem_type in (kinds.INT32, kinds.INT64, kinds.STRING, kinds.BOOL)
    ]
    names: list[str] = [entry.name for entry in labels or varying]
    for name in names:
        if isinstance(outputs[name], Unsupported):
            raise FormatError(f"{outputs[name]}, so it cannot be certified. {_REMEDY}")
    if len(names) != 1:
        raise FormatError(
            f"It has {len(names)} outputs that could be the model's answer. Export it with one "
            "output of labels, or only one of scores."
        )
    return names[0]
