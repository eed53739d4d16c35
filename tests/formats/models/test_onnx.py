"""Graphs that skl2onnx wrote, and plain ones, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.helper import make_node as node

from rerm import Ball, FormatError, certify_model, load_model, prediction_bounds
from tests.models.data import NAMES, X, short
from tests.other_tools import skl2onnx_graphs as graphs

W = np.random.default_rng(1).normal(size=(5, 3)).astype(np.float32)
B = np.float32([0.5, -1, 2])

skl2onnx = graphs.SAMPLES.fixture()


@pytest.fixture
def load(tmp_path):
    def load(graph):
        onnx.save(graph, tmp_path / "model.onnx")
        return load_model(tmp_path / "model.onnx")

    return load


@pytest.fixture
def exported(skl2onnx):
    """Return a function from a job's name to its graph, and its estimator's own scores."""

    def exported(name):
        result = skl2onnx(name)
        return onnx.load_from_string(result.file), result.scores

    return exported


def run(graph, rows):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(
        graph.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return session.run(None, {"X": rows})[0]


def plain(nodes, constants, shape=(None, 5), output=onnx.TensorProto.FLOAT):
    graph = onnx.helper.make_graph(
        nodes,
        "plain",
        [onnx.helper.make_tensor_value_info("X", onnx.TensorProto.FLOAT, shape)],
        [onnx.helper.make_tensor_value_info("Y", output, [None, None])],
        [onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()],
    )
    opsets = [onnx.helper.make_opsetid("", 17)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9)


@pytest.mark.parametrize("name", graphs.SINGLE)
def test_classifiers_score_as_the_original_and_predict_as_the_runtime(load, exported, name):
    graph, scores = exported(name)
    ours, rows = load(graph), X.astype(np.float32)
    assert_allclose(ours.decision_function(X), scores, rtol=1e-4, atol=1e-4)
    assert_array_equal(ours.predict(rows), run(graph, rows))


@pytest.mark.parametrize("name", graphs.LAYOUTS)
def test_other_layouts(load, exported, name):
    graph, scores = exported(name)
    ours, rows = load(graph), X.astype(np.float32)
    assert_allclose(ours.decision_function(X), scores, atol=1e-4)
    assert_array_equal(ours.predict(rows), run(graph, rows))


@pytest.mark.parametrize("name", graphs.DOUBLE)
def test_graphs_in_double_precision(load, exported, name):
    graph, scores = exported(name)
    ours = load(graph)
    assert_allclose(ours.decision_function(X), scores, atol=1e-10)
    assert_array_equal(ours.predict(X), run(graph, X))


def test_an_input_for_each_column_gives_feature_names(load, exported):
    graph, scores = exported("named columns")
    ours = load(graph)
    assert ours.feature_names == tuple(NAMES)
    assert_allclose(ours.decision_function(graphs.FRAME), scores, atol=1e-4)


@pytest.mark.parametrize("name", graphs.FAR_REGRESSORS)
def test_bounds_hold_the_runtimes_float32_output_behind_a_scaler_even_after_saving(
    load, exported, name, tmp_path
):
    rows, (graph, _) = (X + 1e4).astype(np.float32), exported(name)
    load(graph).save(tmp_path / "model.json")
    ours, seen = load_model(tmp_path / "model.json"), run(graph, rows).ravel()
    bounds = prediction_bounds(ours, rows.astype(float), Ball(0, 2))
    assert 1e-5 < abs(seen - ours.decision_function(rows)).max() < 1e-2
    assert np.all((bounds.lower <= seen) & (seen <= bounds.upper))


def test_no_row_is_robust_that_the_runtime_gets_wrong(load, exported):
    graph, _ = exported("logistic, far from 0")
    ours = load(graph)
    w, start = ours.coef[0], np.tile(X + 1e3, (20, 1))
    gaps = ours.decision_function(start) - np.geomspace(1e-7, 1, len(start))
    rows = (start - np.outer(gaps, w / (w @ w))).astype(np.float32)
    found = certify_model(ours, rows, ours.predict(rows), Ball(0, 2))
    wrong = run(graph, rows) != ours.predict(rows)
    assert wrong.any()
    assert found.robust.any()
    assert not (found.robust & wrong).any()


@pytest.mark.parametrize(
    ("nodes", "constants"),
    [
        ([node("Gemm", ["X", "W", "B"], ["Y"])], {"W": W, "B": B}),
        ([node("Gemm", ["X", "W"], ["Y"], transB=1)], {"W": W.T}),
        ([node("Gemm", ["X", "W", "B"], ["Y"], alpha=0.3, beta=-2.0)], {"W": W, "B": B[None]}),
        ([node("MatMul", ["X", "W"], ["S"]), node("Sub", ["B", "S"], ["Y"])], {"W": W, "B": B}),
        ([node("Transpose", ["T"], ["W"]), node("MatMul", ["X", "W"], ["Y"])], {"T": W.T}),
        ([node("MatMul", ["X", "W"], ["Y"])], {"W": W[:, 0]}),
        (
            [
                node("Constant", [], ["C"], value_float=4.0),
                node("Div", ["X", "C"], ["D"]),
                node("Sub", ["D", "X"], ["S"]),
                node("Slice", ["S", "from", "to", "axes"], ["Y"]),
            ],
            {"from": [1], "to": [-1], "axes": [1]},
        ),
    ],
)
def test_plain_graphs(load, nodes, constants):
    graph = plain(nodes, constants)
    assert_allclose(load(graph).decision_function(X), run(graph, np.float32(X)), atol=1e-5)


def test_an_image_flattened_into_a_softmax(load):
    nodes = [
        node("Flatten", ["X"], ["F"]),
        node("Gemm", ["F", "W", "B"], ["S"]),
        node("Softmax", ["S"], ["Y"]),
    ]
    graph = plain(nodes, {"W": W, "B": B}, (None, 1, 5, 1))
    expected = run(graph, np.float32(X).reshape(-1, 1, 5, 1)).argmax(axis=1)
    assert_array_equal(load(graph).predict(X), expected)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (node("Relu", ["S"], ["Y"]), "Relu node is not known to be affine"),
        (node("Mul", ["S", "S"], ["Y"]), "Mul node"),
        (node("Div", ["B", "S"], ["Y"]), "Div node"),
        (node("Sigmoid", ["S"], ["Y"]), "several sigmoids"),
        (node("Softmax", ["S"], ["Y"], axis=0), "across rows"),
        (node("ArgMax", ["S"], ["Y"]), "across rows"),
        (node("Add", ["S", "W"], ["Y"]), "across rows"),
        (node("Cast", ["S"], ["Y"], to=onnx.TensorProto.INT64), "rounds to int64"),
    ],
    ids=short,
)
def test_plain_graphs_that_are_not_linear(load, last, message):
    with pytest.raises(FormatError, match=message):
        load(plain([node("MatMul", ["X", "W"], ["S"]), last], {"W": W, "B": B}))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("normalizer", "Normalizer"),
        ("PCA, clip", "Clip"),
        ("RBF kernel", "kernel RBF"),
        ("one against one", "one against one"),
        ("one against the rest, normalised", "raw_scores"),
    ],
)
def test_exported_models_that_are_not_linear(load, exported, name, message):
    graph, _ = exported(name)
    with pytest.raises(FormatError, match=message):
        load(graph)


def learning(operator, kind=onnx.TensorProto.FLOAT, **attributes):
    graph = plain([node(operator, ["X"], ["Y"], domain="ai.onnx.ml", **attributes)], {})
    graph.graph.input[0].type.tensor_type.elem_type = kind
    graph.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    return graph


@pytest.mark.parametrize("intercepts", [{}, {"intercepts": [5.0]}, {"intercepts": [5.0, 6.0]}])
@pytest.mark.parametrize("targets", [1, 2])
def test_a_regressor_has_the_intercepts_that_the_runtime_adds(load, targets, intercepts):
    weights = W.T[:targets].ravel().tolist()
    graph = learning("LinearRegressor", coefficients=weights, targets=targets, **intercepts)
    expected = run(graph, np.float32(X)).squeeze()
    assert_allclose(load(graph).decision_function(X), expected, atol=1e-5)


def test_weights_that_do_not_fit_the_number_of_targets(load):
    with pytest.raises(FormatError, match="15 weights for 1 score"):
        load(learning("LinearRegressor", coefficients=W.ravel().tolist()))


@pytest.mark.parametrize("kind", ["int32", "int64", "float64"])
def test_a_scaler_on_other_types(load, kind):
    rows = (X * 10).astype(kind)
    element = onnx.helper.np_dtype_to_tensor_dtype(rows.dtype)
    graph = learning("Scaler", element, offset=W[:, 0].tolist(), scale=W[:, 1].tolist())
    assert_allclose(load(graph).decision_function(rows), run(graph, rows), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kind", graphs.INPUT_TYPES)
@pytest.mark.parametrize("name", graphs.TEXT_LABELS)
def test_text_labels_on_each_type_of_input(load, exported, name, kind):
    rows, (graph, _) = X.astype(kind), exported(f"{name}, on {kind}")
    assert_array_equal(load(graph).predict(rows), run(graph, rows))


def test_graphs_that_the_runtime_does_not_take_as_they_are(load, exported):
    graph, predicted = exported("SVR, float64")
    assert_allclose(load(graph).decision_function(X), predicted, atol=1e-4)
    for version in (6, onnx.defs.onnx_opset_version()):
        graph = plain([node("MatMul", ["X", "W"], ["Y"])], {"W": W}, (8, 5))
        graph.ir_version, graph.opset_import[0].version = onnx.IR_VERSION, version
        assert_allclose(load(graph).decision_function(X), X @ W, atol=1e-5)


@pytest.mark.parametrize(("low", "last"), [(-1, "C"), (-1, "A"), (-2, "D"), (0, "D")])
def test_a_clip_is_refused_unless_it_is_all_of_a_huber_probability(load, low, last):
    nodes = [
        node("MatMul", ["X", "W"], ["S"]),
        node("Clip", ["S", "low", "one"], ["C"]),
        node("Add", ["C", "one"], ["A"]),
        node("Div", ["A", "two"], ["D"]),
        node("Identity", [last], ["Y"]),
    ]
    constants = {"low": np.float32(low), "one": np.float32(1), "two": np.float32(2)}
    with pytest.raises(FormatError, match="Clip node"):
        load(plain(nodes, {"W": W[:, :1], **constants}))


def test_limits_versions_and_outside_files(load, tmp_path):
    def gemm(shape=(None, 5)):
        return plain([node("Gemm", ["X", "W"], ["Y"])], {"W": W}, shape)

    with pytest.raises(FormatError, match="over the limits"):
        load(gemm((None, 10**12)))
    with pytest.raises(FormatError, match="fixed number of features"):
        load(gemm((None, None)))
    newer = gemm()
    newer.opset_import[0].version = 1000
    with pytest.raises(FormatError, match="newer ONNX version"):
        load(newer)
    onnx.save(gemm(), tmp_path / "split.onnx", save_as_external_data=True, size_threshold=0)
    assert_array_equal(load_model(tmp_path / "split.onnx").coef, W.T)


@pytest.mark.parametrize("casts_first", [False, True])
def test_integers_are_added_only_after_a_cast(load, casts_first):
    steps = [("Add", {}), ("Cast", {"to": onnx.TensorProto.FLOAT})][:: -1 if casts_first else 1]
    nodes = [node("Identity", ["X"], ["a"])]
    for (kind, options), given, made in zip(steps, "ab", "bY", strict=True):
        nodes.append(node(kind, [given] * (2 if kind == "Add" else 1), [made], **options))
    graph = plain(nodes, {}, (None, 1))
    graph.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.INT32
    assert (run(graph, np.int32([[1_700_000_000]])) > 0) == casts_first
    if casts_first:
        assert_allclose(load(graph).coef, 2)
    else:
        with pytest.raises(FormatError, match="may wrap around"):
            load(graph)
