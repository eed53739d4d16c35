"""Reading an ONNX graph as an affine network, whose output is taken just as it is."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from rerm.errors import FormatError
from rerm.formats.models.onnx.cross_check import Session
from rerm.formats.models.onnx.reader import as_format_errors, trace
from rerm.formats.models.onnx.tensors import AffineTensor, LabelTensor, Unsupported, require_small
from rerm.models.linear import LinearModel
from rerm.numerics.arrays import Floats


def read_network(
    content: bytes, folder: Path
) -> tuple[LinearModel, np.dtype[Any], Callable[[Floats], Floats]]:
    """Return the map from input to output, the input's type, and the graph in ONNX Runtime."""
    with as_format_errors():
        file = onnx.load_model_from_string(content)
        inputs, values = trace(file, folder)
        kinds = {kind for _, kind in inputs.values()}
        if len(kinds) != 1 or (kind := kinds.pop()).kind != "f":
            raise FormatError("Its inputs are not all floats of one type. Export it with such.")
        name = _output(file.graph, values)
        _require_affine(file.graph, values, name)
        output = replace(values[name].map, follows_input=False)
        require_small(output.outputs, output.outputs * output.inputs)
        model, session = output.as_model(None, None), Session(file, inputs, name, None)
        session.require_same_on_trial_rows(model)
        return model, kind, session.scores_at


def _output(graph: Any, values: dict[str, Any]) -> str:
    """Name the output of numbers. A label beside it is passed over."""
    varying = [e.name for e in graph.output if not isinstance(values[e.name], np.ndarray)]
    names: list[str] = [n for n in varying if not isinstance(values[n], LabelTensor)] or varying
    if len(names) != 1:
        raise FormatError(f"It has {len(names)} outputs that could be Y. Export it with one.")
    return names[0]


def _require_affine(graph: Any, values: dict[str, Any], output: str) -> None:
    """Refuse the first node that the output depends on, and that is not affine."""
    needed, cause = {output}, None
    for node in reversed(graph.node):
        for value in [values[name] for name in node.output if name in needed]:
            needed.update(filter(None, node.input))
            if isinstance(value, Unsupported):
                cause = str(value)
            elif isinstance(value, LabelTensor) or _is_curved(value):
                cause = f"Its {node.op_type:.60} node is not affine"
    if cause is not None or not isinstance(values[output], AffineTensor):
        raise FormatError(
            f"{cause or 'Its output is not an affine function'}, and properties are verified only "
            "for affine networks. If that is its last step, such as a softmax, export it without "
            "that step (in skl2onnx, with options={'raw_scores': True, 'zipmap': False}), and "
            "state the property on the scores."
        )


def _is_curved(value: Any) -> bool:
    if not isinstance(value, AffineTensor):
        return False
    return value.activation is not None or value.map.inputs > value.traced.signals.width
