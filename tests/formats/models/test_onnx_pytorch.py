"""Graphs that PyTorch wrote, against what PyTorch computed. See `samples/pytorch/export.py`."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx.helper import make_node as node
from scipy.special import expit, softmax

from rerm import FormatError, load_model, verify_property
from tests.vnnlib import asserted, box, declared, run, save_graph

SAMPLES = Path(__file__).parent / "samples" / "pytorch"
with np.load(SAMPLES / "expected.npz") as file:
    EXPECTED = dict(file)
X = EXPECTED.pop("x").reshape(4, 12)
ENDINGS = {"sigmoid": expit, "softmax": lambda scores: softmax(scores, axis=1)}
exporters = pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])


@exporters
@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - {"relu"}))
def test_scores_are_pytorchs(name, exporter):
    scores = load_model(SAMPLES / f"{name}-{exporter}.onnx").decision_function(X)
    found = ENDINGS.get(name, np.asarray)(scores)
    assert_allclose(found[0] if name == "vector" else found, EXPECTED[name], atol=1e-5)


@exporters
def test_a_hidden_relu_is_refused_by_name(exporter):
    with pytest.raises(FormatError, match="Relu node"):
        load_model(SAMPLES / f"relu-{exporter}.onnx")


@exporters
@pytest.mark.parametrize("name", ["flatten", "permute", "vector"])
def test_a_property_is_about_the_graphs_own_output(name, exporter, tmp_path):
    network, path = SAMPLES / f"{name}-{exporter}.onnx", tmp_path / "p.vnnlib"
    near, y = box(*((x - 1e-4, x + 1e-4) for x in X[0].tolist())), EXPECTED[name].ravel()[1]
    path.write_text(declared(12, 3) + asserted(*near, f"(>= Y_1 {y + 0.01})"))
    assert verify_property(network, path).status == "unsat"
    path.write_text(declared(12, 3) + asserted(*near, f"(>= Y_1 {y})"))
    result = verify_property(network, path)
    assert result.outputs.tolist() == run(network, result.counterexample).tolist()


@exporters
@pytest.mark.parametrize("name", ["relu", "sigmoid", "softmax"])
def test_a_property_never_drops_an_activation(name, exporter, tmp_path):
    with pytest.raises(FormatError, match=f"Its {name.title()} node is not"):
        verify_property(SAMPLES / f"{name}-{exporter}.onnx", tmp_path / "p.vnnlib")


def test_external_weights_must_be_whole_and_in_the_graphs_folder(tmp_path):
    (folder := tmp_path / "inner").mkdir()
    path = shutil.copy(SAMPLES / "flatten-dynamo.onnx", folder)
    with pytest.raises(FormatError, match=r"flatten-dynamo\.onnx\.data.*Copy that file"):
        load_model(path)
    weights = (SAMPLES / "flatten-dynamo.onnx.data").read_bytes()
    (folder / "flatten-dynamo.onnx.data").write_bytes(weights[:-8])
    with pytest.raises(FormatError, match="copied in full"):
        load_model(path)
    (tmp_path / "outside").write_bytes(weights)
    file = onnx.load(path, load_external_data=False)
    for entry in (entry for tensor in file.graph.initializer for entry in tensor.external_data):
        entry.value = "../outside" if entry.key == "location" else entry.value
    Path(path).write_bytes(file.SerializeToString())
    with pytest.raises(FormatError, match="not a file in its own folder"):
        load_model(path)


@pytest.mark.parametrize("is_weight_first", [False, True])
def test_an_input_without_an_axis_for_rows(is_weight_first, tmp_path):
    W = np.array([[1.0, 2], [3, -4]])
    product = node("MatMul", ["W", "X"] if is_weight_first else ["X", "W"], ["S"])
    nodes = [product, node("Add", ["S", "b"], ["Y"])]
    model = load_model(save_graph(tmp_path / "m.onnx", nodes, {"W": W, "b": [5, 6]}, [2]))
    assert_allclose(model.coef, W if is_weight_first else W.T)
    assert_allclose(model.intercept, [5, 6])


def integers(name, values):
    return node("Constant", [], [name], value_ints=values)


@pytest.mark.parametrize(
    "nodes",
    [
        [integers("to", [2, -1]), node("Reshape", ["X", "to"], ["Y"])],
        [integers("to", [-1, 2]), node("Reshape", ["X", "to"], ["Y"])],
        [integers("to", [1, -1]), node("Reshape", ["X", "to"], ["Y"])],
        [integers("to", [-1]), node("Reshape", ["X", "to"], ["Y"])],
        [integers("at", [0]), node("Unsqueeze", ["X", "at"], ["Y"])],
        [node("Flatten", ["X"], ["Y"], axis=0)],
        [node("Transpose", ["X"], ["Y"], perm=[1, 0])],
        [node("Add", ["X", "C"], ["Y"])],
    ],
    ids=lambda nodes: nodes[-1].op_type,
)
def test_nodes_that_mix_a_fixed_number_of_rows_are_refused(nodes, tmp_path):
    path = save_graph(tmp_path / "m.onnx", nodes, {"C": np.eye(4)}, [4, 4])
    with pytest.raises(FormatError, match=f"Its {nodes[-1].op_type} node.* rows"):
        load_model(path)
