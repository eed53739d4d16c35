"""Small networks and properties, and an evaluation of properties that shares no code with rerm."""

import re
from fractions import Fraction

import numpy as np
import onnx
import onnxruntime
from onnx.helper import make_node as node


def save_graph(path, nodes, constants, shape, kind=np.float32):
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind))
    graph = onnx.helper.make_graph(
        nodes,
        "network",
        [onnx.helper.make_tensor_value_info("X", element, shape)],
        [onnx.helper.make_tensor_value_info("Y", element, [None] * min(len(shape), 2))],
        [onnx.numpy_helper.from_array(np.asarray(v, kind), name) for name, v in constants.items()],
    )
    opsets = [onnx.helper.make_opsetid("", 17)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return path


def save_network(path, W, b=None, kind=np.float32):
    constants = {"W": W, "b": np.zeros(len(W)) if b is None else b}
    nodes = [node("Gemm", ["X", "W", "b"], ["Y"], transB=1)]
    return save_graph(path, nodes, constants, [1, len(W[0])], kind)


def declared(inputs, outputs):
    names = [f"X_{j}" for j in range(inputs)] + [f"Y_{k}" for k in range(outputs)]
    return "".join(f"(declare-const {name} Real)\n" for name in names)


def asserted(*conditions):
    return "".join(f"(assert {condition})\n" for condition in conditions)


def box(*ranges):
    sides = ((f"(>= X_{j} {low})", f"(<= X_{j} {high})") for j, (low, high) in enumerate(ranges))
    return [side for pair in sides for side in pair]


def assignment(text):
    """Read the counterexample in a result file, exactly."""
    return {name: Fraction(value) for name, value in re.findall(r"\(([XY]_\d+) (\S+?)\)", text)}


def run(path, x, kind=np.float32):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options)
    (entry,) = session.get_inputs()
    rows = entry.shape[0] if isinstance(entry.shape[0], int) else 1
    given = np.tile(np.asarray(x, kind), rows).reshape(rows, *entry.shape[1:])
    return session.run(None, {entry.name: given})[0].reshape(rows, -1)[0]
