"""`rerm radius` and `rerm claims`. The rows' true ℓ2 radii are 1.4, 0.7, 0.2 and 0."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

RADIUS = "radius model.json data.csv"
CLAIMS = "claims model.json data.csv claims.csv"
BALL = f"{CLAIMS} --radius 0.4 --p 2"


def outcomes(shell, line, code):
    shell.run(f"{line} --rows out.csv", code)
    return shell.columns("out.csv")["outcome"]


def test_radii_and_their_points(shell):
    result = shell.json(f"{RADIUS} --p 2 --rows out.csv")
    assert result["misclassified"] == 1
    assert result["median_radius"] == pytest.approx({"lower": 0.2, "upper": 0.2})
    rows = shell.columns("out.csv")
    assert_allclose(np.array([rows["lower"], rows["upper"]], float), [[1.4, 0.7, 0.2, 0]] * 2)
    assert_allclose([float(rows["z_a"][2]), float(rows["z_b"][2])], [-0.12, 0.09])


def test_radii_count_changes_when_p_is_zero(shell):
    # The first row's margin of 7 falls by at most 4.5 through a, and 6 through b.
    shell.run(f"{RADIUS} --p 0 --bounds -0.5 1 --rows out.csv")
    rows = shell.columns("out.csv")
    assert np.array([rows["lower"], rows["upper"]], float).tolist() == [[2, 1, 1, 0]] * 2
    shell.write("claims.csv", "radius\n2\n2\n1\n0\n")
    found = outcomes(shell, f"{CLAIMS} --p 0 --bounds -0.5 1 --allow-unchecked", 1)
    assert found == ["confirmed", "refuted", "confirmed", "confirmed"]


def test_an_infinite_radius_is_strict_json(shell):
    result = shell.json(f"{RADIUS} --p inf --increase-only a,b --scale b=0 --rows out.csv")
    assert (result["p"], result["unattackable"]) == ("inf", 2)
    assert result["max_radius"] == {"lower": "inf", "upper": "inf"}
    rows = shell.columns("out.csv")
    assert_allclose(np.array(rows["lower"], float), [np.inf, 3.5 / 3, np.inf, 0])
    assert rows["z_a"][0] == ""


def test_our_own_rows_are_claims_that_hold(shell):
    shell.run("certify model.json data.csv --radius 0.4 --p 2 --rows claims.csv")
    assert shell.json(BALL)["confirmed"] == 4


@pytest.mark.parametrize(
    "content",
    ["robust\nTrue\nfalse\nTRUE\n0\n", "n;Verdict\n1;robust\n2;unknown\n3;Robust\n4;\n"],
)
def test_a_false_robust_is_refuted_with_a_counterexample(content, shell):
    shell.write("claims.csv", content)
    assert outcomes(shell, BALL, 1) == ["confirmed", "", "refuted", ""]
    rows = shell.columns("out.csv")
    point = np.array([rows["z_a"][2], rows["z_b"][2]], float)
    assert point @ [3, 4] <= 0
    assert np.linalg.norm(point - [0, 0.25]) <= 0.4
    assert shell.json(BALL, 1)["refuted_rows"] == [2]


@pytest.mark.parametrize(
    "content",
    [
        "b,a\n-9,0\n-0.5,-0.4\n-0.1,0\nnan,nan\n",
        "row,z_a,z_b\n0,0,-9\n1,-0.4,-0.5\n2,0,-0.1\n3,,\n",
        "Z A,Z B\n0,-9\n-0.4,-0.5\n0,-0.1\nnan,nan\n",
        "0 -9\n-0.4 -0.5\n0 -0.1\nnan nan\n",
    ],
)
def test_an_attack_must_be_inside_and_must_attack(content, shell):
    shell.write("claims.csv", content)
    assert outcomes(shell, BALL, 1) == ["refuted", "refuted", "confirmed", ""]


def test_an_attack_is_allowed_the_rounding_of_its_own_precision(shell):
    points = np.full((4, 2), np.nan, np.float32)
    points[2] = np.float32([0, 0.25]) - np.float32(0.3)
    np.savez("claims.npz", adversarial=points, robust=[True, True, False, False])
    np.savetxt("claims.csv", points, delimiter=",")
    flags = "--radius 0.3 --p inf"
    assert shell.json(f"claims model.json data.csv claims.npz {flags}")["confirmed"] == 3
    assert shell.json(f"{CLAIMS} {flags} --float32")["confirmed"] == 1
    assert shell.json(f"{CLAIMS} {flags}")["confirmed"] == 1
    np.savez("wide.npz", adversarial=points.astype(float))
    assert shell.json(f"claims model.json data.csv wide.npz {flags}")["confirmed"] == 1
    assert shell.json(f"{CLAIMS} {flags} --tol 0", 1)["refuted"] == 1
    shell.write("claims.csv", "a,b\nnan,nan\nnan,nan\n-0.3000002,-0.05\nnan,nan\n")
    assert shell.json(f"{CLAIMS} {flags}", 1)["refuted"] == 1
    assert shell.json(f"{CLAIMS} {flags} --float32")["confirmed"] == 1


def test_misses_are_reported_and_tol_forgives_the_small_ones(shell):
    shell.write("claims.csv", "a,b\nnan,nan\n9,9\n-0.30002,0\nnan,nan\n")
    line = f"{CLAIMS} --radius 0.3 --p inf"
    assert outcomes(shell, line, 1) == ["", "refuted", "refuted", ""]
    assert "1: the point is outside the set by 2e-05" in shell.run(line, 1).stdout
    assert outcomes(shell, f"{line} --tol 1e-4", 1) == ["", "refuted", "confirmed", ""]
    rows, result = shell.columns("out.csv"), shell.json(f"{line} --tol 1e-4", 1)
    far = 9 + 0.5 - 0.3
    assert rows["miss"][::3] == ["", ""]
    assert_allclose(np.array(rows["miss"][1:3], float), [far, 2e-5])
    assert (rows["z_a"][2], rows["z_b"][2]) == ("-0.3", "0.0")
    assert (result["attacks_outside"], result["confirmed_once_moved"]) == (2, 1)
    assert (result["tol"], result["largest_miss"]) == (1e-4, pytest.approx(far))


def test_what_was_not_checked_is_noted(shell):
    shell.write("claims.csv", "verdict,adv0\nrobust,1\nrobust,1\nattacked,1\nunknown,1\n")
    unread, bare = shell.json(BALL)["notes"][-2:]
    assert "['adv0']" in unread
    assert "no point" in bare


def test_too_large_a_radius_is_refuted(shell):
    shell.write("claims.csv", "radius\n1.39\n0.71\ninf\nnan\n")
    assert outcomes(shell, f"{CLAIMS} --p 2", 1) == ["confirmed", "refuted", "refuted", ""]


def test_an_open_claim_fails_unless_allowed(shell):
    shell.write("claims.csv", "radius\n1.4\n0\n0\n0\n")
    assert shell.json(f"{CLAIMS} --p 2", 1)["unknown"] == 1
    shell.run(f"{CLAIMS} --p 2 --allow-unknown")


def test_an_unchecked_confirmation_fails_unless_allowed(shell):
    shell.write("claims.csv", "robust\n1\n1\n0\n0\n")
    shell.write("oracle.py", "import rerm\nthreat = rerm.SupportSet(lambda c, x: x)\n")
    assert shell.json(f"{CLAIMS} --threat oracle.py", 1)["confirmed_unchecked"] == 2
    shell.run(f"{CLAIMS} --threat oracle.py --allow-unchecked")


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("robust\n1\n1\n0\n", "", "has 3 rows, but data.csv has 4"),
        ("robust\n1\nmaybe\n0\n0\n", "", "claims.csv, line 3: 'maybe' is not a verdict"),
        ("row,robust\n0,1\n2,0\n1,1\n3,0\n", "", "line 3, column 'row'"),
        ("score\n1\n1\n0\n0\n", "", "holds no claims"),
        ("robust,a\n1,0\n1,0\n0,0\n0,0\n", "", "no column 'b'"),
        ("a,b\n1,1\n1,\n1,1\n1,1\n", "", "line 3: the attack has no finite value"),
        ("radius\n1\n1\n0\n0\n", "", "Leave out --radius"),
        ("radius\n1\n-1\n0\n0\n", "", "line 3: the radius is negative"),
        ("radius,robust\n1,1\n1,1\n0,0\n0,0\n", "", "separate files"),
        ("robust\n1\n1\n0\n0\n", "--tol 0.1", "no attacks to move"),
        ("a,b\n1,1\n1,1\n1,1\n1,1\n", "--tol -1", "--tol must be a finite number of at least 0"),
        ("robust\n1\n1\n0\n0\n", "--rows claims.csv", "overwrite an input"),
    ],
)
def test_bad_claims_are_explained(content, flags, message, shell):
    shell.write("claims.csv", content)
    assert message in shell.error(f"{BALL} {flags}")
