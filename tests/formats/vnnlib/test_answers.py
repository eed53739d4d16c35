"""Answers against a linear programme for each case, and against ONNX Runtime."""

import itertools
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node as node
from scipy.optimize import linprog

import rerm
from rerm import load_model, verify_property
from rerm.certify.properties import search
from rerm.certify.properties.programme import Programme, Suggestion
from rerm.oracles.backends.contract import ConicSolution
from rerm.oracles.backends.highs import Highs
from tests import voters
from tests.vnnlib import asserted, assignment, box, declared, run, save_graph

NAMES = ["X_0", "X_1", "X_2", "X_3", "Y_0", "Y_1", "Y_2"]
SUM, SAME, UNIT = [[1, 1]], [[1]], box((0, 1), (0, 1))
DIAMOND = [f"(<= (+ (* {a} X_0) (* {b} X_1)) 1)" for a in (0.3, -0.7) for b in (1.1, -0.9)]


class RandomProperty:
    """A box and two rows, and two disjunctions of pairs of rows: a (x, y) <= limit + shift."""

    def __init__(self, seed):
        random = np.random.default_rng(seed)
        self.W, self.b = np.float32(random.normal(size=(3, 4))), np.float32(random.normal(size=3))
        self.ranges = np.sort(random.normal(size=(4, 2))).round(3) + np.array([0, 0.01])
        kinds = np.array([[1] * 4 + [0] * 3, [0] * 4 + [1] * 3, [1] * 7])
        self.A = random.normal(size=(12, 7)).round(2) * kinds[random.integers(3, size=12)]
        self.limits = random.normal(size=12).round(2)
        self.choices = [[(2, 3), (4, 5), (6, 7)], [(8, 9), (10, 11)]]
        self.cases = [[0, 1, *one, *other] for one, other in itertools.product(*self.choices)]

    def least_shift(self):
        """Return the shift at which the property becomes satisfiable."""
        C, b = self.A[:, :4] + self.A[:, 4:] @ self.W, self.limits - self.A[:, 4:] @ self.b
        C, bounds = np.column_stack([C, -np.ones(12)]), [*self.ranges, (None, None)]
        return min(linprog(np.eye(5)[4], C[c], b[c], bounds=bounds).fun for c in self.cases)

    def conditions(self, shift):
        rows = [
            f"(<= (+ {' '.join(map('(* {} {})'.format, a, NAMES))}) {limit + shift})"
            for a, limit in zip(self.A, self.limits, strict=True)
        ]
        pairs = [[f"(and {rows[i]} {rows[k]})" for i, k in choice] for choice in self.choices]
        return [*box(*self.ranges), *rows[:2], *(f"(or {' '.join(p)})" for p in pairs)]

    def holds(self, shift, values):
        exact = np.vectorize(lambda value: Fraction(str(value)), otypes=[object])
        v, (low, high) = np.array([values[name] for name in NAMES]), exact(self.ranges.T)
        met = exact(self.A) @ v <= exact(self.limits + shift)
        return all(low <= v[:4]) and all(v[:4] <= high) and any(met[c].all() for c in self.cases)


@pytest.mark.parametrize("seed", range(20))
def test_random_properties_on_both_sides_of_a_tie(verify, tmp_path, seed):
    case = RandomProperty(seed)
    tie = case.least_shift()
    for gap in (-0.5, -1e-3, -1e-8, 1e-8, 1e-6, 1e-3, 0.5):
        result = verify(case.W, *case.conditions(tie + gap), b=case.b)
        if abs(gap) >= 1e-3:
            assert result.status == ("sat" if gap > 0 else "unsat")
        assert result.status != "unsat" or gap < 0
        if result.status == "sat":
            values, x = assignment(result.text), result.counterexample
            assert case.holds(tie + gap, values)
            assert list(values.values()) == [*np.float32(x).tolist(), *result.outputs]
            assert result.outputs.tolist() == run(tmp_path / "network.onnx", x).tolist()


@pytest.mark.parametrize("seed", range(6))
def test_float64_decides_much_nearer_ties(verify, seed):
    case = RandomProperty(seed)
    for gap, status in ((-1e-8, "unsat"), (1e-8, "sat")):
        conditions = case.conditions(case.least_shift() + gap)
        assert verify(case.W, *conditions, b=case.b, kind="float64").status == status


@pytest.mark.parametrize("seed", range(12))
def test_corrupt_multipliers_and_points_never_give_a_false_answer(verify, monkeypatch, seed):
    case, random, solve = RandomProperty(seed), np.random.default_rng(seed), Highs.solve

    def corrupt(solver, b, bounds):
        y = solve(solver, b, bounds).y
        y = [-y, y * 1e300, y + random.normal(size=len(y)), y[::-1], y * np.nan, y * 0][seed % 6]
        v = np.append(random.normal(size=len(bounds.lower) - 1), -1)
        return ConicSolution(v, y, "Optimal", infeasible=True)

    monkeypatch.setattr(Highs, "solve", corrupt)
    monkeypatch.setattr(Programme, "corner", lambda _: None)
    tie = case.least_shift()
    assert verify(case.W, *case.conditions(tie + 1e-6), b=case.b).status != "unsat"
    assert verify(case.W, *case.conditions(tie - 1e-3), b=case.b).status != "sat"


@pytest.mark.parametrize("seed", range(5))
def test_corrupt_multipliers_never_bound_an_input(verify, monkeypatch, seed):
    """In real arithmetic this is unsat, but at X_0 = 1e8 float32 loses the 1."""
    random = np.random.default_rng(seed)
    ends = [((side, 0), random.normal(size=2) ** (seed + 1)) for side in (0, 1)]
    monkeypatch.setattr(Programme, "bounding_multipliers", lambda *_: ends)
    monkeypatch.setattr(Programme, "corner", lambda _: Suggestion(np.zeros(1), np.eye(2)[0], True))
    assert verify([[1], [1]], "(>= Y_0 Y_1)", "(>= Y_0 5)", b=[0, 1]).status != "unsat"


@pytest.mark.parametrize(
    ("W", "conditions", "status"),
    [
        (SUM, [*UNIT, "(>= Y_0 2)"], "sat"),
        (SUM, [*UNIT, "(> Y_0 2)"], "unknown"),
        (SUM, [*UNIT, "(> Y_0 2.001)"], "unsat"),
        (SUM, [*UNIT, "(>= (+ X_0 X_1) 2)"], "sat"),
        (SUM, [*UNIT, "(> (+ X_0 X_1) 2)"], "unsat"),
        (SUM, [*UNIT, "(< X_0 1)", "(>= (+ X_0 X_1) 2)"], "unsat"),
        (SUM, [*UNIT, "(< X_0 1)", "(>= Y_0 1.9)"], "sat"),
        (SUM, [*UNIT, "(< (* 3 Y_0) 1)", "(>= (* 6 Y_0) 2)"], "unsat"),
        (SUM, [*UNIT, "(<= (+ X_0 X_1) 0)", "(<= Y_0 0.5)"], "sat"),
        (SUM, [*UNIT, "(= Y_0 0.5)"], "sat"),
        (np.eye(3), ["(> Y_0 Y_1)", "(>= Y_1 Y_2)", "(>= Y_2 Y_0)"], "unsat"),
        (SUM, ["(>= Y_0 1e20)"], "sat"),
        (SUM, ["(>= Y_0 1e20)", "(<= Y_0 1.001e20)"], "sat"),
        (SUM, ["(>= X_0 0)", "(>= X_1 1)", "(<= Y_0 0.9)"], "unsat"),
        ([[-1e-9, 1]], ["(>= X_0 1)", "(= X_1 3)", "(<= Y_0 0)"], "sat"),
        ([[0, 1]], ["(<= 0 X_1 1)", "(>= Y_0 2)"], "unsat"),
        ([[1], [2]], ["(>= Y_0 2)", "(<= Y_1 3)"], "unsat"),
        (SUM, ["(>= X_0 0)", "(>= X_1 0)", "(<= (+ X_0 X_1) 1)", "(>= Y_0 1.01)"], "unsat"),
        (SUM, [*DIAMOND, "(>= Y_0 3.34)"], "unsat"),
        (SUM, [*DIAMOND, "(>= Y_0 3.33)"], "sat"),
        (SUM, [*box((-1e30, 1e30), (0, 1)), "(< 0.25 Y_0 0.5)"], "sat"),
        (SUM, [*box((0, 1e-30), (0, 1e-30)), "(< 1e-30 Y_0 1.5e-30)"], "sat"),
        (SAME, ["(<= -1e999 X_0 1e999)", "(= Y_0 1)"], "sat"),
        (SAME, ["(>= X_0 1e39)"], "unknown"),
    ],
)
def test_ties_strictness_and_unbounded_inputs(verify, W, conditions, status):
    assert verify(W, *conditions).status == status


def test_what_only_rounding_reaches_is_not_unsat(verify):
    # float32(0.1) is 0.10000000149, and 1e8 + 1 is 1e8.
    assert verify(SAME, *box((0, 0.1)), "(>= Y_0 0.100000001)").status == "unknown"
    assert verify(SUM, *box((1e8, 1e8), (1, 2)), "(<= Y_0 1e8)").status == "sat"
    free = verify(SUM, "(>= (+ X_0 X_1) 1)", "(<= Y_0 0)")
    assert free.status == "unknown"
    assert "unbounded" in free.reason


def test_cancellation_and_overflow_between_layers(tmp_path):
    def status(nodes, constants, *conditions):
        network = save_graph(tmp_path / "m.onnx", nodes, constants, [1, 1])
        (tmp_path / "p").write_text(declared(1, 1) + asserted(*conditions))
        return [verify_property(m, tmp_path / "p").status for m in (network, load_model(network))]

    there_and_back = [node("Add", ["X", "C"], ["H"]), node("Sub", ["H", "C"], ["Y"])]
    assert status(there_and_back, {"C": 1e8}, *box((1, 2)), "(<= Y_0 0)") == ["sat", "unknown"]
    assert status(there_and_back, {"C": 1e8}, *box((1, 2)), "(>= Y_0 1)") == ["unknown"] * 2
    layers = [node("MatMul", ["X", "U"], ["H"]), node("MatMul", ["H", "V"], ["Y"])]
    scales = {"U": [[1e20]], "V": [[1e-20]]}
    assert status(layers, scales, *box((0, 1e20)), "(>= Y_0 1e25)") == ["unknown"] * 2
    assert status(layers, scales, *box((0, 1e10)), "(>= Y_0 1e25)") == ["unsat"] * 2


def test_bounds_are_never_rounded_inwards(verify):
    narrow = "(< 0.1 X_0 0.10000000000000000000001)"
    assert verify(SAME, narrow, "(>= Y_0 0)", kind="float64").status == "sat"
    empty = verify(SAME, "(<= 0.10000000000000000000001 X_0 0.1)")
    assert empty.status == "unsat"
    assert "contradict" in empty.reason


def test_a_point_box_keeps_its_decimal_and_the_network_rounds_it(verify):
    result = verify(SUM, *box((0.1, 0.1), (0, 0.3)), "(>= Y_0 0.3)")
    values, x = assignment(result.text), np.float32(result.counterexample)
    assert values["X_0"] == Fraction("0.1")
    assert values["X_1"] == float(x[1]) <= Fraction("0.3")
    assert values["Y_0"] == float(x.sum())
    assert "pin 1 input" in result.reason


@pytest.mark.parametrize(("total", "is_rounded"), [("1", False), ("0.9", True)])
def test_equalities_among_inputs_hold_exactly(verify, total, is_rounded):
    simplex = [*box(*[(0, 0.7)] * 3), f"(= (+ X_0 X_1 X_2) {total})", "(= X_0 (* 2 X_1))"]
    result = verify([[1, 0.3, -1]], *simplex, "(< 0.1 Y_0 0.2)")
    a, b, c, y = assignment(result.text).values()
    assert (a + b + c, a) == (Fraction(total), 2 * b)
    assert 0.1 < y < 0.2
    assert bool(result.reason) == is_rounded


def test_disjunctions_are_not_multiplied_out(verify):
    corners = [f"(or (<= 0 X_{j} 0.1) (<= 0.9 X_{j} 1))" for j in range(40)]
    conditions = [*box(*[(0, 1)] * 40), *corners]
    assert verify(np.ones((1, 40)), *conditions, "(>= Y_0 41)").status == "unsat"
    x = verify(np.ones((1, 40)), *conditions, "(<= 17 Y_0 17.5)").counterexample
    assert 17 <= x.sum() <= 17.5
    assert (np.abs(x - 0.5) >= 0.4).all()


def test_a_search_that_blows_up_says_so(verify, monkeypatch):
    bits = [f"(or (= X_{j} 0) (= X_{j} 1))" for j in range(30)]
    odd = [np.ones((1, 30)), *box(*[(0, 1)] * 30), *bits, "(< 15.2 Y_0 15.8)"]
    late = verify(*odd, time_limit=0)
    assert (late.status, late.text) == ("unknown", "timeout\n")
    monkeypatch.setattr(search, "MOST_EXTRA_CASES", 10)
    assert "stopped after 70 cases" in verify(*odd).reason


@pytest.mark.parametrize("name", ["softmax-dynamo", "sigmoid-torchscript", "votes"])
def test_scores_are_not_taken_for_other_outputs(name, tmp_path):
    samples = Path(__file__).parents[1] / "models" / "samples" / "pytorch"
    model = voters.svc() if name == "votes" else rerm.load_model(samples / f"{name}.onnx")
    with pytest.raises(rerm.InputError, match="the property's Y"):
        rerm.verify_property(model, tmp_path / "p.vnnlib")


@pytest.mark.parametrize("far", [1e6, 1e9, 1e15])
def test_far_bounds_do_not_hide_an_easy_answer(verify, far):
    bands, ranges = ["(<= 1 Y_0 1.02)", "(<= 1 Y_1 1.02)"], [(-far, far)] * 3
    assert verify([[1, 2], [1, -1]], *box(*ranges[:2]), *bands, "(>= X_0 10)").status == "unsat"
    found = verify([[0.3, 0.7, -1.3], [1.1, -0.9, 0.2]], *box(*ranges), *bands)
    assert found.status == "sat"
    assert np.abs(found.counterexample).max() < 10


def test_far_bounds_still_count_for_overflow(verify):
    bands = ["(<= 1 Y_0 1.02)", "(<= 1 Y_1 1.02)", "(>= X_0 10)"]
    assert "overflow" in verify([[1, 2], [1, -1]], *box(*[(-3e38, 3e38)] * 2), *bands).reason


def test_a_counterexample_with_room_is_preferred(verify):
    assert verify(SUM, *UNIT, "(or (>= Y_0 1) (<= Y_0 0))").outputs.tolist() == [2]


def test_unknown_gives_its_true_cause(verify):
    # γ(26) in float32, times the terms' sizes of 2
    assert "up to 3.1e-06" in verify(SUM, *UNIT, "(> Y_0 2)").reason
    long = verify(np.ones((1, 1100)), *box(*[(0, 0.001)] * 1100), "(>= Y_0 9)", kind="float16")
    assert "too long" in long.reason


def test_a_decimal_is_written_in_full_or_else_admitted_to_be_rounded(verify):
    assert "not exact" in verify(SUM, *UNIT, "(= (* 3 X_0) 1)").reason
    found = verify(SUM, *UNIT, f"(= (* 8 X_0) 0.{'7' * 900})")
    assert 8 * assignment(found.text)["X_0"] == Fraction(f"0.{'7' * 900}")
    assert "not exact" not in found.reason


def test_binary_inputs_need_no_box(verify, monkeypatch):
    monkeypatch.setattr(search, "MOST_EXTRA_CASES", 10)
    bits = [f"(or (= X_{j} 0) (= X_{j} 1))" for j in range(30)]
    assert verify(np.ones((1, 30)), *bits, "(>= Y_0 30.5)").status == "unsat"
    assert verify(np.ones((1, 30)), *bits, "(>= Y_0 29.5)").counterexample.tolist() == [1] * 30
