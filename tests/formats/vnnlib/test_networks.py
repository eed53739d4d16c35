"""Y must be what the model itself gives, and a graph's bounds must hold in ONNX Runtime."""

from itertools import pairwise

import joblib
import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rerm import Ball, FormatError, InputError, certify_model, load_model, verify_property
from rerm.formats.vnnlib import read_network
from tests.vnnlib import asserted, box, declared, run, save_graph

X = np.random.default_rng(0).random((60, 2)) * 3
LABELS = 1 * (X @ [1, -1] + np.random.default_rng(1).normal(size=60) > 0)
SCALED = [node("Mul", ["X", "a"], ["H"]), node("MatMul", ["H", "W"], ["Y"])]
NORMALISED = [node("BatchNormalization", ["X", *"sbmv"], ["H"]), node("Mul", ["H", "a"], ["Y"])]
TO_SCORES = [node("Flatten", ["H"], ["F"]), node("MatMul", ["F", "W"], ["Y"])]


@pytest.fixture
def ask(tmp_path):
    def ask(model, sizes, *conditions):
        (tmp_path / "p").write_text(declared(*sizes) + asserted(*conditions))
        return verify_property(model, tmp_path / "p")

    return ask


@pytest.fixture
def graph(tmp_path):
    return lambda *given: save_graph(tmp_path / "m.onnx", *given)


def integers(name, *values):
    return node("Constant", [], [name], value_ints=values)


@pytest.mark.parametrize(
    ("nodes", "constants", "x", "exact"),
    [
        (SCALED, {"a": 1e30, "W": [[1e-30]]}, 1e-17, 1e-17),
        (NORMALISED, {"s": [1e-30], "b": [0], "m": [0], "v": [1e32], "a": [1e8]}, 1e38, 1),
    ],
)
def test_reordered_scales_may_underflow(ask, graph, nodes, constants, x, exact):
    path = graph(nodes, constants, [1, 1])
    for model in (path, load_model(path)):
        assert ask(model, (1, 1), *box((x, 1.1 * x)), f"(<= Y_0 {exact / 2})").status != "unsat"


def test_reordered_scales_may_overflow(ask, graph):
    path = graph(SCALED, {"a": 1e-21, "W": [[1e21]]}, [1, 1])
    assert ask(path, (1, 1), *box((0, 1e18)), "(>= Y_0 1e30)").status == "unknown"
    assert run(path, [1e18])[0] == np.inf
    assert ask(path, (1, 1), *box((0, 1e5)), "(>= Y_0 1e30)").status == "unsat"


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_score_that_underflows_is_not_robust(graph, tmp_path, is_saved):
    nodes = [node("BatchNormalization", ["X", *"sbmv"], ["H"]), node("Gemm", [*"HWc"], ["Y"])]
    constants = {"s": [1e-30], "b": [0], "m": [0], "v": [1e32], "W": [[1e23]], "c": [-1e14]}
    model = load_model(path := graph(nodes, constants, [1, 1]))
    if is_saved:
        model.save(tmp_path / "m.json")
        model = load_model(tmp_path / "m.json")
    assert run(path, [1e38])[0] < 0 < model.decision_function([[1e38]])[0]
    assert not certify_model(model, [[1e38]], [1], Ball(1.0, p=2)).robust.any()


def test_denormal_weights_cost_nothing(ask, graph):
    path = graph(SCALED, {"a": [4, 0.01], "W": [[1, 1e-42], [1e-40, 100]]}, [1, 2])
    for model in (path, load_model(path)):
        assert ask(model, (2, 2), *box((0, 1), (0, 1)), "(>= Y_0 4.0001)").status == "unsat"


@pytest.mark.parametrize("kind", [np.float16, np.float32])
@pytest.mark.parametrize("seed", range(5))
def test_the_bound_on_a_deep_network_holds(graph, kind, seed):
    random, nodes, constants = np.random.default_rng(seed), [], {}
    exact = x = random.normal(size=(20, 4)).astype(kind).astype(float)
    for k, (given, made) in enumerate(zip("XABC", "ABCY", strict=True)):
        W, b = kind(random.normal(size=(4, 4))), kind(random.normal(size=4) * 10.0 ** (k - seed))
        nodes.append(node("Gemm", [given, f"W{k}", f"b{k}"], [made]))
        constants, exact = constants | {f"W{k}": W, f"b{k}": b}, exact @ W + b
    network = read_network(graph(nodes, constants, [1, 4], kind))
    allowed = np.abs(x) @ network.outputs.D.T + network.outputs.e
    assert (np.abs([network.run(row) for row in x] - exact) <= allowed).all()


def test_what_cancels_between_layers_is_still_paid_for(ask, graph):
    nodes = [node("Gemm", ["X", "U", "c"], ["H"]), node("MatMul", ["H", "V"], ["Y"])]
    path = graph(nodes, {"U": [[1, 0]], "c": [1e8, 1e8], "V": [[1], [-1]]}, [1, 1])
    assert ask(path, (1, 1), *box((1, 2)), "(<= Y_0 0)").status == "sat"


def test_a_deep_network_is_decided_near_its_maximum(ask, graph):
    weights = np.float32(np.random.default_rng(0).normal(size=(8, 30, 30)) / 30**0.5)
    nodes = [node("MatMul", [a, f"W{a}"], [b]) for a, b in pairwise("XABCDEFGY")]
    path = graph(nodes, {f"W{a}": W for a, W in zip("XABCDEFG", weights, strict=True)}, [1, 30])
    top = np.abs(np.linalg.multi_dot(weights.astype(float))[:, 0]).sum()
    for gap, status in ((0.02, "unsat"), (-0.02, "sat")):
        assert ask(path, (30, 30), *box(*[(-1, 1)] * 30), f"(>= Y_0 {top + gap})").status == status


@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.9),
        make_pipeline(StandardScaler(), FixedThresholdClassifier(LogisticRegression())),
        CalibratedClassifierCV(LogisticRegression(), ensemble=False),
        MultinomialNB(),
    ],
)
def test_scores_that_are_not_the_models_own_are_refused(ask, tmp_path, model):
    joblib.dump(model.fit(X, LABELS), path := tmp_path / "m.joblib")
    for given in (model, load_model(path, allow_pickle=True)):
        with pytest.raises(InputError, match="the property's Y"):
            ask(given, (2, 1), "true")


def test_of_statsmodels_only_regressors_are_taken(ask):
    sm, at = pytest.importorskip("statsmodels.api"), box((1, 1), (2, 2))
    with pytest.raises(InputError, match="the property's Y"):
        ask(sm.Logit(LABELS, sm.add_constant(X)).fit(disp=0), (2, 1), *at)
    fitted = sm.OLS(LABELS, sm.add_constant(X)).fit()
    assert ask(fitted, (2, 1), *at).outputs == pytest.approx(fitted.predict([[1, 1, 2]]))


@pytest.mark.parametrize(
    ("last", "method"), [(LogisticRegression(), "decision_function"), (Ridge(), "predict")]
)
def test_y_is_the_models_own_score(ask, last, method):
    model = make_pipeline(StandardScaler(), last).fit(X, LABELS)
    found = ask(model, (2, 1), *box((1, 1), (2, 2))).outputs
    assert found == pytest.approx(getattr(model, method)([[1, 2]]))


def test_a_json_files_y_is_its_own_decision_function(ask, graph, tmp_path):
    nodes = [node("MatMul", ["X", "W"], ["S"]), node("Softmax", ["S"], ["Y"])]
    load_model(graph(nodes, {"W": [[5, 1, 0], [2, 3, 1]]}, [1, 2])).save(tmp_path / "m.json")
    assert ask(tmp_path / "m.json", (2, 3), *box((1, 1), (2, 2))).outputs.tolist() == [9, 7, 2]


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ("float32 [1,3,2,2]", "float32 [1,4]", None),
        ("real [3,2,2]", "Real [4]", None),
        ("float32 [1,12]", "float32 [4,1]", None),
        ("float32 [1,2,2,3]", "float32 [1,4]", "X with the shape"),
        ("float32 [1,3,2,2]", "float32 [2,2]", "Y with the shape"),
        ("float16 [1,3,2,2]", "float32 [1,4]", "X as float16"),
        ("float32 [1,3,2,2]", "float64 [1,4]", "Y as float64"),
    ],
)
def test_declared_tensors_must_be_the_graphs(graph, tmp_path, x, y, message):
    nodes = [node("Identity", ["X"], ["H"]), *TO_SCORES]
    path = graph(nodes, {"W": np.ones((12, 4))}, [1, 3, 2, 2])
    text = f"(declare-network f (declare-input X {x}) (declare-output Y {y})) (assert true)"
    (tmp_path / "p").write_text(text)
    if message is None:
        assert verify_property(path, tmp_path / "p").status == "sat"
    else:
        with pytest.raises(FormatError, match=message):
            verify_property(path, tmp_path / "p")


def test_outputs_are_those_of_the_file_as_it_is(ask, graph):
    random = np.random.default_rng(0)
    nodes = [node("MatMul", ["X", "W"], ["H"]), node("Add", ["H", "b"], ["Y"])]
    constants = {"W": random.normal(size=(784, 10)), "b": random.normal(size=10)}
    path = graph(nodes, constants, ["rows", 1, 784])
    result = ask(path, (784, 10), *box(*[(0, 1)] * 784), "(>= Y_0 1)")
    assert result.outputs.tolist() == run(path, result.counterexample).tolist()


def test_a_file_that_cannot_be_run_as_it_is_needs_room(ask, graph):
    file = onnx.load(path := graph([node("Mul", ["X", "a"], ["Y"])], {"a": 2}, [1, 1]))
    file.opset_import[0].version = 6
    onnx.save(file, path)
    assert ask(path, (1, 1), *box((0, 1)), "(>= Y_0 1.9)").status == "sat"
    assert ask(path, (1, 1), *box((0, 1)), "(>= Y_0 2)").status == "unknown"


@pytest.mark.parametrize(
    "nodes",
    [
        [integers("s", -1, 1, 1), node("Reshape", ["m", "s"], ["k"]), node("Sub", [*"Xk"], ["H"])],
        [integers("s", 1, 2), node("Unsqueeze", ["m", "s"], ["k"]), node("Sub", [*"Xk"], ["H"])],
        [node("Add", [*"AA"], ["u"]), node("Sqrt", ["u"], ["k"]), node("Div", [*"Xk"], ["H"])],
        [node("Reciprocal", ["A"], ["u"]), node("Neg", ["u"], ["k"]), node("Mul", [*"Xk"], ["H"])],
        [node("MatMul", ["X", "A"], ["k"]), node("Add", ["X", "k"], ["H"])],
        [node("Dropout", ["X"], ["H"])],
    ],
)
def test_affine_graphs_are_read(graph, nodes):
    random = np.random.default_rng(0)
    constants = {"W": random.normal(size=(12, 3)), "m": [1, 2, 3], "A": [[1, 2], [3, 5]]}
    path, x = graph(nodes + TO_SCORES, constants, [1, 3, 2, 2]), random.normal(size=12)
    outputs = read_network(path).outputs
    assert outputs.W @ x + outputs.c == pytest.approx(run(path, x), abs=1e-4)


TRUE = node("Constant", [], ["t"], value=onnx.numpy_helper.from_array(np.array(True)))


@pytest.mark.parametrize(
    ("nodes", "shape", "message"),
    [
        ([TRUE, node("Dropout", ["X", "", "t"], ["Y"])], [1, 2], "training mode"),
        ([node("Exp", ["A"], ["k"]), node("MatMul", [*"Xk"], ["Y"])], [1, 2], "must be folded"),
        ([node("MatMul", ["A", "X"], ["Y"])], [2, 1], "weights on the left"),
        ([integers("s", 1, 12), node("Reshape", [*"Xs"], ["Y"])], [3, 2, 2], "read as 3 rows"),
    ],
)
def test_a_refusal_gives_the_true_cause(graph, nodes, shape, message):
    with pytest.raises(FormatError, match=message) as refusal:
        read_network(graph(nodes, {"A": np.eye(2)}, shape))
    assert "affine networks" not in str(refusal.value)
