"""A few small colour images, and linear models that know their layout."""

import numpy as np
import pytest

import rerm

_random = np.random.default_rng(0)
FIRST = _random.integers(0, 65, size=(12, 3, 4, 5)) / 64  # channels first
LAST = np.ascontiguousarray(FIRST.transpose(0, 2, 3, 1))
FLAT = FIRST.reshape(12, -1)
WEIGHTS = _random.integers(-64, 65, size=(3, 60)) / 64
WEIGHTS[:, 30:] = -WEIGHTS[:, :30]  # so that no class wins on mid-grey
LABELS = (FLAT @ WEIGHTS.T).argmax(axis=1)
ONE_HOT = np.eye(3)[LABELS]
FLAT_MODEL = rerm.LinearModel(WEIGHTS)


def channels_last(images):
    return np.moveaxis(images, -3, -1)


def write_graph(path, shape=(3, 4, 5), *, clip=False):
    """Write an ONNX graph that flattens its input and applies `WEIGHTS`."""
    onnx = pytest.importorskip("onnx")
    make, kind = onnx.helper, onnx.TensorProto.FLOAT
    constants = {"w": WEIGHTS.T, "low": 0.25, "high": 0.75}
    nodes = [
        make.make_node("Flatten", ["x"], ["flat"]),
        make.make_node("Clip", ["flat", "low", "high"], ["clipped"]),
        make.make_node("MatMul", ["clipped" if clip else "flat", "w"], ["scores"]),
    ]
    graph = make.make_graph(
        nodes if clip else nodes[::2],
        "linear",
        [make.make_tensor_value_info("x", kind, [None, *shape])],
        [make.make_tensor_value_info("scores", kind, [None, 3])],
        [onnx.numpy_helper.from_array(np.asarray(v, np.float32), k) for k, v in constants.items()],
    )
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=8), path)
    return path


def worst_margins(steps):
    """Return the margins of `FIRST` when each pixel may move by its own step."""
    gaps = WEIGHTS[LABELS][:, None] - WEIGHTS
    margins = np.einsum("nkd,nd->nk", gaps, FLAT) - np.abs(gaps) @ np.ravel(steps)
    return np.where(ONE_HOT == 1, np.inf, margins).min(axis=1)
