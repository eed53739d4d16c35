"""Running an ONNX graph in ONNX Runtime on a few rows, to check what was read from it."""

import math
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnxruntime

from rerm.models.agreement import require_same_labels, require_same_scores, trial_rows
from rerm.models.linear import LinearModel
from rerm.numerics.arrays import Floats

Inputs: TypeAlias = dict[str, tuple[tuple[int, ...], np.dtype[Any]]]  # the shape of a row, and type

# The oldest and newest versions that ONNX Runtime 1.19 runs. It lags behind the onnx package, and
# the operators that are read here mean the same in the versions beyond these.
_OPSETS = {"": (7, 21), "ai.onnx.ml": (1, 4)}
_IR_VERSION = 9
_IN_FLOAT32 = ("LinearClassifier", "LinearRegressor", "SVMClassifier", "SVMRegressor", "Scaler")


def require_agreement(
    model: LinearModel, file: Any, inputs: Inputs, scores: str | None, labels: str | None
) -> None:
    """Compare the model with the tensors named `scores` and `labels`, where the graph has them."""
    wanted = [name for name in (scores, labels) if name is not None]
    if not wanted:
        return
    feeds = [_split(row, inputs) for row in trial_rows(model)]
    rows = np.array([np.hstack([part.ravel() for part in feed.values()]) for feed in feeds], float)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4  # no threads, and no printing
    graph = _runnable(_subgraph_for(file, wanted), wanted).SerializeToString()
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    # One row at a time, since a graph may have its number of rows fixed.
    results = [session.run(wanted, feed) for feed in feeds]
    if scores is not None:
        theirs = np.array([np.ravel(result[0]) for result in results], dtype=float)
        require_same_scores(model, rows, theirs[:, -len(model.coef) :], "The graph")
    if labels is not None:
        predicted = np.concatenate([np.ravel(result[-1]) for result in results])
        require_same_labels(model, rows, predicted, "The graph")


def _split(row: Floats, inputs: Inputs) -> dict[str, Any]:
    feed, start = {}, 0
    for name, (shape, kind) in inputs.items():
        part = row[start : (start := start + math.prod(shape))]
        most = 100 if kind.itemsize < 4 else 2**30 if kind.kind == "i" else np.inf
        feed[name] = np.clip(part, -most, most).astype(kind).reshape(1, *shape)
    return feed


def _subgraph_for(file: Any, wanted: list[str]) -> Any:
    """Return a copy with only the nodes that these tensors depend on, which were all understood."""
    part = onnx.ModelProto()
    part.CopyFrom(file)
    needed, consumed = set(wanted), set[str]()
    for position in reversed(range(len(part.graph.node))):
        node = part.graph.node[position]
        if needed.isdisjoint(node.output):
            del part.graph.node[position]
            continue
        if node.op_type.endswith("Classifier") and node.output[1] not in consumed:
            # Nothing uses its probabilities, so it may show its raw scores in their place.
            for attribute in node.attribute:
                if attribute.name == "post_transform":
                    attribute.s = b"NONE"
        needed.update(node.input)
        consumed.update(node.input)
    return part


def _runnable(part: Any, wanted: list[str]) -> Any:
    """Make these tensors the outputs, and restate in ONNX Runtime's terms what it would refuse."""
    graph, nodes = part.graph, []
    for node in graph.node:
        if node.op_type in _IN_FLOAT32:  # each gives float32, but not all of them take float64
            narrow = f"{node.output[0]} (its input as float32)"
            nodes.append(
                onnx.helper.make_node("Cast", node.input, [narrow], to=onnx.TensorProto.FLOAT)
            )
            node.input[0] = narrow
        nodes.append(node)
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [entry for entry in graph.input if entry.name not in constants]
    for entry in inputs:
        entry.type.tensor_type.shape.dim[0].dim_value = 1
    outputs = [onnx.ValueInfoProto(name=name) for name in wanted]
    versions = {used.domain: used.version for used in part.opset_import}
    opsets = [
        onnx.helper.make_opsetid(domain, min(max(versions.get(domain, newest), oldest), newest))
        for domain, (oldest, newest) in _OPSETS.items()
    ]
    whole = onnx.helper.make_graph(nodes, "trial", inputs, outputs, graph.initializer)
    return onnx.helper.make_model(whole, opset_imports=opsets, ir_version=_IR_VERSION)
