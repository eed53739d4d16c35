"""Graphs that skl2onnx wrote, and plain ones, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.helper import make_node as node
from skl2onnx import to_onnx
from sklearn import linear_model as lm
from sklearn import preprocessing as pp
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR, LinearSVC

from rerm import Ball, FormatError, certify_model, load_model, prediction_bounds
from tests.models.data import NAMES, X, labels, short

# skl2onnx reads attributes of SVC that scikit-learn has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:Attribute `prob[AB]_`:FutureWarning")

LOGISTIC = lm.LogisticRegression(max_iter=1000)
SCALERS = [pp.StandardScaler(), pp.MinMaxScaler(), pp.RobustScaler(), pp.MaxAbsScaler()]
COLUMNS = make_column_transformer((pp.StandardScaler(), [3, 0]), remainder="passthrough")
CLASSIFIERS = [
    LOGISTIC,
    lm.RidgeClassifier(),
    lm.SGDClassifier(random_state=0),
    LinearSVC(),
    LinearDiscriminantAnalysis(),
    make_pipeline(*SCALERS, LOGISTIC),
    make_pipeline(PCA(4, whiten=True), TruncatedSVD(3), SelectKBest(k=2), LOGISTIC),
    make_pipeline(COLUMNS, LOGISTIC),
]
W = np.random.default_rng(1).normal(size=(5, 3)).astype(np.float32)
B = np.float32([0.5, -1, 2])


@pytest.fixture
def load(tmp_path):
    def load(graph):
        onnx.save(graph, tmp_path / "model.onnx")
        return load_model(tmp_path / "model.onnx")

    return load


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


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", CLASSIFIERS, ids=short)
def test_classifiers_score_as_the_original_and_predict_as_the_runtime(load, model, classes):
    model, rows = clone(model).fit(X, labels(classes)), X.astype(np.float32)
    ours = load(graph := to_onnx(model, rows[:1]))
    assert_allclose(ours.decision_function(X), model.decision_function(X), rtol=1e-4, atol=1e-4)
    assert_array_equal(ours.predict(rows), run(graph, rows))


@pytest.mark.parametrize(
    ("model", "classes", "options"),
    [
        (SVC(kernel="linear"), 2, None),
        (lm.SGDClassifier("log_loss", random_state=0), 3, {"raw_scores": True}),
        (OneVsRestClassifier(LOGISTIC), 2, None),
        (OneVsRestClassifier(LinearSVC()), 3, None),
        (OneVsRestClassifier(LOGISTIC), 3, {"raw_scores": True, "zipmap": False}),
        (LOGISTIC, 3, {"zipmap": False, "output_class_labels": True}),
    ],
    ids=short,
)
def test_other_layouts(load, model, classes, options):
    y, rows = np.unique(labels(classes), return_inverse=True)[1] * 3 + 1, X.astype(np.float32)
    model = clone(model).fit(X, y)
    ours = load(graph := to_onnx(model, rows[:1], options=options))
    assert_allclose(ours.decision_function(X), model.decision_function(X), atol=1e-4)
    assert_array_equal(ours.predict(rows), run(graph, rows))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", CLASSIFIERS[-3:], ids=short)
def test_graphs_in_double_precision(load, model, classes):
    model = clone(model).fit(X, labels(classes))
    ours = load(graph := to_onnx(model, X[:1], options={"zipmap": False}))
    assert_allclose(ours.decision_function(X), model.decision_function(X), atol=1e-10)
    assert_array_equal(ours.predict(X), run(graph, X))


def test_an_input_for_each_column_gives_feature_names(load):
    frame = pd.DataFrame(X.astype(np.float32), columns=NAMES)
    model = clone(make_pipeline(COLUMNS, LOGISTIC)).fit(frame, labels(2))
    ours = load(to_onnx(model, frame[:1]))
    assert ours.feature_names == tuple(NAMES)
    assert_allclose(ours.decision_function(frame), model.decision_function(frame), atol=1e-4)


@pytest.mark.parametrize("last", [lm.Ridge(), SVR(kernel="linear")], ids=short)
def test_bounds_hold_the_runtimes_float32_output_behind_a_scaler_even_after_saving(
    load, last, tmp_path
):
    rows = (X + 1e4).astype(np.float32)
    model = make_pipeline(pp.MinMaxScaler(), clone(last)).fit(X + 1e4, X @ W[:, 0])
    load(graph := to_onnx(model, rows[:1])).save(tmp_path / "model.json")
    ours, seen = load_model(tmp_path / "model.json"), run(graph, rows).ravel()
    bounds = prediction_bounds(ours, rows.astype(float), Ball(0, 2))
    assert 1e-5 < abs(seen - ours.decision_function(rows)).max() < 1e-2
    assert np.all((bounds.lower <= seen) & (seen <= bounds.upper))


def test_no_row_is_robust_that_the_runtime_gets_wrong(load):
    model = clone(make_pipeline(pp.MinMaxScaler(), LOGISTIC)).fit(X + 1e3, labels(2))
    ours = load(graph := to_onnx(model, X[:1].astype(np.float32)))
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
    ("model", "classes", "message"),
    [
        (make_pipeline(pp.Normalizer(), LOGISTIC), 2, "Normalizer"),
        (make_pipeline(PCA(), pp.MinMaxScaler(clip=True), LOGISTIC), 2, "Clip"),
        (SVC(), 2, "kernel RBF"),
        (SVC(kernel="linear"), 3, "one against one"),
        (OneVsRestClassifier(LOGISTIC), 3, "raw_scores"),
    ],
    ids=short,
)
def test_exported_models_that_are_not_linear(load, model, classes, message):
    graph = to_onnx(clone(model).fit(X, labels(classes)), X[:1].astype(np.float32))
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


@pytest.mark.parametrize("kind", ["float32", "float64", "int64"])
@pytest.mark.parametrize(
    "model",
    [
        SVC(kernel="linear"),
        OneVsRestClassifier(LOGISTIC),
        OneVsRestClassifier(SVC(kernel="linear")),
        lm.SGDClassifier("modified_huber", random_state=0),
        make_pipeline(pp.StandardScaler(), LOGISTIC),
        make_pipeline(pp.RobustScaler(), pp.MaxAbsScaler(), LOGISTIC),
    ],
    ids=short,
)
def test_text_labels_on_each_type_of_input(load, model, kind):
    rows, model = X.astype(kind), clone(model).fit(X, labels(2))
    options = {"zipmap": False}
    graph = to_onnx(model, rows[:1], options=options)
    assert_array_equal(load(graph).predict(rows), run(graph, rows))


def test_graphs_that_the_runtime_does_not_take_as_they_are(load):
    model = SVR(kernel="linear").fit(X, X @ W[:, 0])
    assert_allclose(load(to_onnx(model, X[:1])).decision_function(X), model.predict(X), atol=1e-4)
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
