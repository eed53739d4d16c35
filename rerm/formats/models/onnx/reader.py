"""Reading an ONNX graph, by following what each node makes of the input."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from rerm.errors import FormatError, InputError
from rerm.formats.models.onnx.cross_check import Inputs, Session, rows_taken
from rerm.formats.models.onnx.external_data import load_external_data
from rerm.formats.models.onnx.fusion import in_any_order
from rerm.formats.models.onnx.nodes import run_node
from rerm.formats.models.onnx.sizes import Sizes
from rerm.formats.models.onnx.tensors import (
    AffineTensor,
    LabelTensor,
    Unsupported,
    require_small,
)
from rerm.models.additive import AdditiveForm, Special
from rerm.models.affine import selection
from rerm.models.linear import LinearModel
from rerm.models.tracing.assembly import assemble
from rerm.models.tracing.terms import Term
from rerm.models.tracing.traced import Signals, Traced

MOST_NODES = 10_000

_INPUT_TYPES = (np.float16, np.float32, np.float64, np.int32, np.int64, object)
_REMEDY = (
    "Export a linear model whose label comes from its raw scores (in skl2onnx, with "
    "options={'raw_scores': True}), or save a scikit-learn pipeline with rerm.AdditiveModel."
)


def read_onnx(content: bytes, folder: Path) -> LinearModel | AdditiveForm:
    """Read a graph, whose file is in `folder`, as a classifier or a regressor."""
    with as_format_errors():
        return _read(onnx.load_model_from_string(content), folder)


@contextmanager
def as_format_errors() -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # protobuf, onnx's checker and ONNX Runtime each have their own
        raise FormatError(
            f"It is not a whole, valid ONNX graph: {' '.join(str(error).split()):.300}. "
            "Check that it was exported and copied in full."
        ) from error


def trace(file: Any, folder: Path) -> tuple[Inputs, dict[str, Any]]:
    """Return a graph's inputs, and each of its tensors as a function of them."""
    _require_readable(file, folder)
    graph = file.graph
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    entries = [entry for entry in graph.input if entry.name not in values]
    inputs, rows = dict(map(_input_type, entries)), rows_taken(graph)
    values |= _input_values(inputs)
    for entry in entries:
        if len(entry.type.tensor_type.shape.dim) == 1:
            values[entry.name] = replace(values[entry.name], has_rows=False)
    for node in graph.node:
        values.update(zip(node.output, run_node(node, values, rows), strict=False))
    return inputs, values


def _read(file: Any, folder: Path) -> LinearModel | AdditiveForm:
    inputs, values = trace(file, folder)
    name = _prediction_output(file.graph, values)
    output: AffineTensor | LabelTensor = values[name]
    scores = output.scores if isinstance(output, LabelTensor) else output
    classes = output.classes.tolist() if isinstance(output, LabelTensor) else None
    # Without labels or probabilities, two opposite columns may be two outputs of a regressor.
    folded = scores.map if classes is None and not scores.activation else scores.scores()
    require_small(folded.outputs, folded.outputs * folded.inputs)
    traced = replace(scores.traced, map=replace(in_any_order(folded), follows_input=False))
    width = traced.signals.width
    names = inputs if len(inputs) == width > 1 else None  # an input for each
    session = Session(file, inputs, scores.source, None if classes is None else name)
    if folded.inputs > width:
        form = _additive(traced, classes, names, session)
        vars(form.linear).update(_input_shape=_image_shape(inputs))
        return form
    model = traced.map.as_model(classes, names)
    session.require_same_on_trial_rows(model)
    has_last_step = classes is not None or scores.activation is not None
    vars(model).update(_input_shape=_image_shape(inputs), _has_other_scores=has_last_step)
    return model


def _image_shape(inputs: Inputs) -> tuple[int, ...] | None:
    (shape, _), *others = inputs.values()
    return shape if max(shape, default=1) < math.prod(shape) and not others else None


def _additive(scores: Traced, classes: Any, names: Any, session: Session) -> AdditiveForm:
    model, cells = assemble(scores, classes, names)
    # Only a float can be NaN. Text is missing only where the graph has a marker for that.
    impossible = frozenset(
        (column, state)
        for (column, state), cell in cells.items()
        if state is Special.MISSING and session.kinds[column].kind != "f" and cell != cell
    )
    model, cells = assemble(scores, classes, names, impossible)
    session.require_same_at_breaks(model, list(cells.values()))
    return model


def _require_readable(file: Any, folder: Path) -> None:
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
    load_external_data([*graph.initializer, *(attribute.t for attribute in attributes)], folder)
    onnx.checker.check_model(file)


def _input_type(entry: Any) -> tuple[str, tuple[tuple[int, ...], np.dtype[Any]]]:
    tensor = entry.type.tensor_type
    shape = tuple(axis.dim_value for axis in tensor.shape.dim)
    shape = shape[1:] or shape  # a lone axis is that of the features
    kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if kind not in _INPUT_TYPES or min(shape, default=0) < 1:
        raise FormatError(
            f"Its input {entry.name!r:.60} is not numbers or text of shape (rows, features) "
            "with a fixed number of features. Export it with such an input."
        )
    return entry.name, (shape, kind)


def _input_values(inputs: Inputs) -> dict[str, AffineTensor]:
    """Lay the graph's inputs side by side, as the features of one row."""
    total = sum(math.prod(shape) for shape, _ in inputs.values())
    require_small(total, total)
    values, start, signals = {}, 0, Signals(total)
    for name, (shape, kind) in inputs.items():
        positions = range(start, start := start + math.prod(shape))
        own = selection(np.arange(positions.start, positions.stop), total)
        own = replace(own, precision=kind) if kind.kind == "f" else own
        traced = Traced(signals, own, partial(_column, positions))
        tensor = AffineTensor(traced, shape, is_integer=kind.kind == "i", is_text=kind.kind == "O")
        values[name] = tensor.rounded_to(kind) if kind.kind == "f" else tensor
    return values


def _column(positions: range, entry: int) -> Term:
    return Term(positions[entry])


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
        if isinstance(outputs[name], Sizes):
            raise FormatError(f"Its output is a shape. {_REMEDY}")
        if isinstance(outputs[name], Unsupported):
            raise FormatError(f"{outputs[name]}, so it cannot be certified. {_REMEDY}")
    if len(names) != 1:
        raise FormatError(
            f"It has {len(names)} outputs that could be the model's answer. Export it with one "
            "output of labels, or only one of scores."
        )
    return names[0]
