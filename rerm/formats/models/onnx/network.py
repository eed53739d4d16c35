"""Reading an ONNX graph as an affine network, whose output is taken just as it is."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from rerm.certify.properties.network import Network, TensorType
from rerm.errors import FormatError
from rerm.formats.models.onnx.cross_check import Session
from rerm.formats.models.onnx.fusion import in_any_order
from rerm.formats.models.onnx.layers import layer_by_layer
from rerm.formats.models.onnx.reader import as_format_errors, trace
from rerm.formats.models.onnx.tensors import AffineTensor, LabelTensor, Unsupported, require_small
from rerm.models.scores import Scores
from rerm.proofs.properties.outputs import Outputs


def read_network(content: bytes, folder: Path) -> Network:
    """Return bounds on the graph's output, and the graph in ONNX Runtime."""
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
        model = in_any_order(layer_by_layer(output, values[name].stages)).as_model(None, None)
        session = Session(file, inputs, name, None)
        is_unchanged = session.use_file_as_it_is()
        session.require_same_on_trial_rows(model)
        shape = next(iter(inputs.values()))[0] if len(inputs) == 1 else None
        tensors = TensorType(shape, kind.name), _output_type(file.graph, name, values[name])
        outputs = Outputs(Scores.of(model).outputs(), kind)
        return Network(outputs, session.scores_at, not is_unchanged, tensors)


def _output_type(graph: Any, name: str, value: AffineTensor) -> TensorType:
    code = next(entry for entry in graph.output if entry.name == name).type.tensor_type.elem_type
    return TensorType(value.shape, onnx.helper.tensor_dtype_to_np_dtype(code).name)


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
    if cause is not None and "affine" not in cause:
        raise FormatError(f"{cause}, so the network is not read.")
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
