"""Each way of writing a property must mean what SMT-LIB says, to the last digit."""

import gzip
import pickle
from fractions import Fraction

import numpy as np
import pytest
from onnx.helper import make_node as node
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler

from rerm import FormatError, InputError, LinearModel, load_model, verify_property
from tests.vnnlib import asserted, assignment, box, declared, save_graph, save_network

MODEL = LinearModel([[1, 2], [3, -1]], [0, 0.5])
CLEAN = declared(2, 2) + asserted(*box((0, 1), (-1, 1)), "(>= Y_0 2.5)")
SECOND = """(vnnlib-version <2.0>)
(declare-network f (declare-input X float32 [1, 2]) (declare-output Y real [2]))
(assert (and (>= X[0,0] 0.0) (<= X[0, 0] 1.0) (== X[0,1] -0.5)))
(assert (>= Y[1] 3.9))
"""


@pytest.fixture
def read(tmp_path):
    def read(content, model=MODEL):
        path = tmp_path / "p.vnnlib"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return verify_property(model, path)

    return read


@pytest.mark.parametrize(
    ("term", "value"),
    [
        ("-1.5", "-3/2"),
        ("(- 1.0)", "-1"),
        ("(- -2)", "2"),
        ("1e-3", "1/1000"),
        ("-2.5E+2", "-250"),
        ("+.5", "1/2"),
        ("5.", "5"),
        ("010", "10"),
        ("0.1000000000000000000000001", "0.1000000000000000000000001"),
        ("(- 10 1 2)", "7"),
        ("(/ 1 8 2)", "1/16"),
        ("(* 2 (- 3) (+ 1 0.5 0.25))", "-21/2"),
        ("(* X_1 -0.5)", "-2"),
        ("(- (* 3 X_1) (/ X_1 2) (* 0 X_0))", "10"),
    ],
)
def test_arithmetic(read, term, value):
    text = read(declared(2, 2) + asserted("(= X_1 4)", f"(= X_0 {term})")).text
    assert assignment(text)["X_0"] == Fraction(value)


@pytest.mark.parametrize(
    ("condition", "truth"),
    [
        ("(<= X_0 1)", lambda x: x <= 1),
        ("(< X_0 1)", lambda x: x < 1),
        ("(> 1 X_0)", lambda x: x < 1),
        ("(>= 1 X_0)", lambda x: x <= 1),
        ("(>= (* -2 X_0) -2)", lambda x: x <= 1),
        ("(not (<= X_0 1))", lambda x: x > 1),
        ("(not (> X_0 1))", lambda x: x <= 1),
        ("(< 0 X_0 2)", lambda x: x == 1),
        ("(not (< 0 X_0 2))", lambda x: x != 1),
        ("(distinct 0 2 X_0)", lambda x: x == 1),
        ("(not (!= 0 2 X_0))", lambda x: x != 1),
        ("(not (= X_0 1))", lambda x: x != 1),
        ("(=> (>= X_0 1) (>= X_0 2))", lambda x: x != 1),
        ("(not (=> (>= X_0 1) (<= X_0 1) false))", lambda x: x == 1),
        ("(not (or (< X_0 1) (and (> X_0 1) true)))", lambda x: x == 1),
        ("(or (< 1 1) (> X_0 1) (< X_0 X_0))", lambda x: x == 2),
    ],
)
def test_logic(read, condition, truth):
    for x in (0, 1, 2):
        status = read(declared(2, 2) + asserted(f"(= X_0 {x})", condition)).status
        assert status == ("sat" if truth(x) else "unsat")


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace("\n", " ; it's \"5 [ (\r").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        f"; propriété à vérifier\n{CLEAN}; end".encode("cp1252"),
        CLEAN.replace("\n", "").replace(" (", "(").replace(" ", "\n\t"),
        f'(set-logic QF_LRA)(set-info :source "a (b) c")\n{CLEAN}(check-sat)(exit)',
        CLEAN.replace("declare-const X_1", "declare-fun X_1 ()"),
    ],
    ids=range(7),
)
def test_files_as_people_save_them(read, content):
    assert read(content).text == "sat\n((X_0 1.0)\n (X_1 1.0)\n (Y_0 3.0)\n (Y_1 2.5))\n"


@pytest.mark.parametrize(
    "value", ['|a " b|', "|a; b|", "|a (\nb|", '"a | b"', '"a; b"', '"a\\"', '"a "" b"', "||", '""']
)
def test_what_is_quoted_hides_no_assertion(read, value):
    note = f"(set-info :source {value})"
    assert read(f"{CLEAN}{note}(assert (<= |Y_0| 2)){note}").status == "unsat"


def test_the_second_version_is_answered_in_its_own_format(read):
    assert read(SECOND).text == "sat\nX float32 [1,2]\n1.0\n-0.5\nY real [2]\n0.0\n4.0\n"
    assert read(SECOND.replace("3.9", "4.1")).text == "unsat\n"


def test_tensors_are_flattened_row_by_row(read):
    text = SECOND.replace("[1, 2]", "[2, 3]").replace("[2]", "[1]").replace("Y[1] 3.9", "X[1,0] 7")
    assert read(text, LinearModel(np.ones(6))).counterexample[[1, 3]].tolist() == [-0.5, 7]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("; nothing", "It is empty"),
        (declared(2, 2), "asserts nothing"),
        (CLEAN[:-3], "do not match"),
        (CLEAN + ")", "do not match"),
        ("# title\n" + CLEAN, "At #: .* starts with a semicolon"),
        (CLEAN + "(check-sat)(assert false)", "one question"),
        (CLEAN + "(assert (<= X_0 1) false)", "one condition"),
        (CLEAN + "(push 1)", r"At \(push 1\)"),
        (CLEAN + asserted("(<= (* X_0 Y_0) 1)"), "multiplies two variables"),
        (CLEAN + asserted("(<= (/ 1 X_0) 1)"), "divides by 0 or by a variable"),
        (CLEAN + asserted("(<= (abs X_0) 1)"), "'abs' with 1 operand"),
        (CLEAN + asserted("(xor true false)"), "'xor' with 2 operand"),
        (CLEAN + asserted("(<= X_0)"), "'<=' with 1 operand"),
        (CLEAN + asserted("(<= X_2 1)"), "'X_2' is neither"),
        (CLEAN + asserted("(<= X_0 0,5)"), "'0,5' is neither"),
        (CLEAN + asserted("(<= X_0 1_0)"), "'1_0' is neither"),
        (CLEAN + asserted("(<= X_0 nan)"), "'nan' is neither"),
        (CLEAN + asserted("(<= X_0 1e999999999)"), "is neither"),
        (CLEAN + asserted('(<= X_0 "1")'), "is neither"),
        (CLEAN + asserted("(not " * 5000 + "true" + ")" * 5000), "nested too deeply"),
        (CLEAN.replace("X_1 Real", "X_1 Int"), "must be Real"),
        (CLEAN.replace("X_1", "X_2"), "does not declare X_1"),
        (declared(3, 2) + asserted("true"), "3 input.* network has 2 and 2"),
        (declared(2, 1) + asserted("true"), "1 output.* network has 2 and 2"),
        (SECOND.replace("Y[1]", "Y[2]"), "not an entry"),
        (SECOND.replace("Y[1]", "Y[0,1]"), "not an entry"),
        (SECOND.replace("float32", "int32"), "Declare each tensor"),
        (SECOND.replace("2.0", "3.0"), "Only versions"),
        (SECOND + SECOND, "Only one network"),
        (CLEAN + "(set-info :a |b) (assert false)", "do not match"),
        (CLEAN + "(set-info :a \\) (assert false))", "do not match"),
        (CLEAN + "(set-info :a b (assert false))", "an assertion inside"),
        (CLEAN + asserted("(<= X_0 |1|)"), "is neither"),
    ],
    ids=range(33),
)
def test_what_is_not_read_is_named(read, content, message):
    with pytest.raises(FormatError, match=message):
        read(content)


def test_every_kind_of_model_has_the_same_outputs(read, tmp_path):
    graph, packed = save_network(tmp_path / "m.onnx", MODEL.coef, MODEL.intercept), tmp_path / "gz"
    packed.write_bytes(gzip.compress(graph.read_bytes()))
    MODEL.save(tmp_path / "m.json")
    X = np.random.default_rng(0).normal(size=(20, 2))
    fitted = make_pipeline(StandardScaler(), LinearRegression()).fit(X, MODEL.decision_function(X))
    pair = MODEL.coef, MODEL.intercept
    for model in (str(graph), packed, load_model(graph), tmp_path / "m.json", fitted, pair):
        assert read(CLEAN, model).outputs == pytest.approx([3, 2.5])
        assert read(CLEAN.replace("2.5", "3.01"), model).status == "unsat"
    curved = make_pipeline(SplineTransformer(), LinearRegression()).fit(X, X[:, 0])
    with pytest.raises(InputError, match="only for affine models"):
        read(CLEAN, curved)


def test_two_opposite_outputs_stay_two(verify):
    assert verify([[1], [-1]], *box((1, 2)), "(<= Y_0 1)").outputs.tolist() == [1, -1]


def test_a_clip_that_load_model_reads_is_still_not_affine(read, tmp_path):
    nodes = [node("Clip", ["X", "low", "high"], ["C"]), node("MatMul", ["C", "W"], ["Y"])]
    path = save_graph(tmp_path / "m.onnx", nodes, {"low": 0, "high": 1, "W": np.eye(2)}, [1, 2])
    with pytest.raises(FormatError, match="Its Clip node is not affine"):
        read(CLEAN, path)


def test_a_result_pickles_as_plain_data(read):
    stored = pickle.dumps(result := read(CLEAN))
    assert b"rerm." not in stored
    assert pickle.loads(stored).text == result.text
