"""`rerm certify`, and through it what all the commands share."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rerm

CERTIFY = "certify model.json data.csv"
BALL = f"{CERTIFY} --radius 0.4 --p 2"  # takes 2 off each margin
MARGINS = np.array([7, 3.5, 1, -1.5])
BLACK_BOX = """\
import numpy as np
import rerm
threat = rerm.SupportSet(lambda c, x: x - 0.4 * c / np.linalg.norm(c))
"""


def test_the_table_and_the_json_give_the_verdicts(shell):
    result = shell.json(BALL)
    assert {key: result[key] for key in ("rows", "robust", "attacked", "unknown", "passed")} == {
        "rows": 4, "robust": 2, "attacked": 2, "unknown": 0, "passed": True,
    }  # fmt: skip
    assert (result["clean_accuracy"], result["checked_robust_accuracy"]) == (0.75, 0.5)
    printed = shell.run(BALL)
    assert ["robust", "2", "50.0%"] in [line.split() for line in printed.stdout.splitlines()]
    assert "['id']" in printed.stderr


def test_rows_hold_verdicts_bounds_and_attacks(shell):
    shell.run(f"{BALL} --rows out.csv")
    rows = shell.columns("out.csv")
    assert rows["verdict"] == ["robust", "robust", "attacked", "attacked"]
    assert (rows["line"], rows["label"]) == (["2", "3", "5", "6"], ["ok", "bad", "ok", "bad"])
    assert_allclose(np.array([rows["lower"], rows["upper"]], dtype=float), [MARGINS - 2] * 2)
    assert rows["z_a"][:2] == ["", ""]
    assert_allclose([float(rows["z_a"][2]), float(rows["z_b"][2])], [-0.24, -0.07])
    shell.run(f"{BALL} --rows out.csv --no-attacks")
    assert list(shell.columns("out.csv"))[-1] == "reason"


@pytest.mark.parametrize(
    ("flags", "losses"),
    [
        ("--radius 0", [0, 0, 0, 0]),
        ("--radius 0.1 --p inf", [0.7] * 4),
        ("--radius 0.1 --p 1", [0.4] * 4),
        ("--radius 0.1 --p inf --scale a=10,b=2", [3.8] * 4),
        ("--radius 0.1 --p inf --scale 1=0", [0.3] * 4),
        ("--radius 0.1 --p inf --frozen a", [0.4] * 4),
        ("--radius 0.1 --p inf --frozen 0,1", [0] * 4),
        ("--radius 0.1 --p inf --increase-only b", [0.3, 0.7, 0.3, 0.7]),
        ("--radius 0.1 --p inf --decrease-only a --decrease-only b", [0.7, 0, 0.7, 0]),
        ("--bounds -0.5 1", [10.5, 10.5, 4.5, 5.5]),
        ("--relative 0.1", [0.7, 0.35, 0.1, 0.15]),
        ("--threat box.py", [0.7] * 4),
        ("--threat box.py --frozen b", [0.3] * 4),
    ],
)
def test_each_flag_gives_its_set(flags, losses, shell):
    shell.write("box.py", "def threat(z, x):\n    return [z <= x + 0.1, z >= x - 0.1]\n")
    shell.run(f"{CERTIFY} {flags} --rows out.csv")
    assert_allclose(np.array(shell.columns("out.csv")["lower"], dtype=float), MARGINS - losses)


def test_p_of_zero_counts_the_features_that_change(shell):
    shell.run(f"{CERTIFY} --radius 1 --p 0 --bounds -0.5 1 --rows out.csv")
    lower = np.array(shell.columns("out.csv")["lower"], dtype=float)
    assert_allclose(lower, MARGINS - [6, 6, 3, 4], atol=1e-6)


@pytest.mark.parametrize(("flags", "margin"), [("--integer a --frozen b", 8), ("--one-hot a,b", 3)])
def test_discrete_flags(flags, margin, shell):
    shell.write("data.csv", f"a,b,status\n{'1,2' if 'integer' in flags else '0,1'},ok\n")
    shell.run(f"{CERTIFY} --radius 1.5 --p inf {flags} --rows out.csv")
    assert float(shell.columns("out.csv")["upper"][0]) == pytest.approx(margin)


@pytest.mark.parametrize(("least", "code"), [(0.5, 0), (0.5001, 1)])
def test_the_gate(least, code, shell):
    result = shell.json(f"{BALL} --min-robust-accuracy {least} --rows out.csv", code)
    assert (result["passed"], result["gate"]["reached"]) == (code == 0, 0.5)
    assert Path("out.csv").exists()


def test_the_gate_counts_unchecked_rows_only_if_allowed(shell):
    shell.write("oracle.py", BLACK_BOX)
    line = f"{CERTIFY} --threat oracle.py --min-robust-accuracy 0.5"
    result = shell.json(line, 1)
    assert (result["robust"], result["robust_unchecked"], result["gate"]["reached"]) == (2, 2, 0)
    assert shell.json(f"{line} --allow-unchecked")["gate"]["reached"] == 0.5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Say what the adversary may do"),
        ("--radius 0.1", "Add --p"),
        ("--p 2 --bounds -1 1", "Add --radius"),
        ("--radius nan --p 2", "radius must be a finite number"),
        ("--radius 1 --p 0.5", "p must be a number of at least 1"),
        ("--radius 1 --p 2 --scale a", "FEATURE=UNIT"),
        ("--radius 1 --p 2 --frozen c", "unknown feature, 'c'"),
        ("--radius 1 --p 2 --bounds 0 1", "is data.csv, line 3"),
        ("--radius 1 --p 2 --solver gurobi", "gurobi"),
        ("--radius 1 --p 2 --time-limit -1", "--time-limit must be"),
        ("--radius 0 --min-robust-accuracy 90", "pass 0.9"),
        ("--radius 0 --min-robust-accuracy nan", "from 0 to 1"),
        ("--radius 0 --label id", "line 2, column 'id'"),
        ("--radius 0 --encoding klingon", "--encoding klingon"),
        ("--threat absent.py", "Cannot read absent.py"),
    ],
)
def test_bad_input_is_explained(flags, message, shell):
    assert message in shell.error(f"{CERTIFY} {flags}")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef threat(z, x)\n", "threat.py, line 2: this is not valid Python"),
        ("\nimport no_such_module\n", "threat.py, line 2: ModuleNotFoundError"),
        ("def threat(z, x):\n\n    return [z <= y]\n", "threat.py, line 3: "),
        ("import rerm\nthreat = rerm.Ball(-1, 2)\n", "threat.py, line 2: radius must be"),
        ("import sys\nsys.exit(0)\n", "threat.py, line 2: SystemExit"),
        ("def threat(z, x):\n    raise SystemExit(0)\n", "threat.py, line 2: SystemExit"),
        ("import rerm\nthreat = rerm.SupportSet(\n lambda c, x: 1 / 0)\n", "threat.py, line 3: "),
        ("def threat(z, x):\n    return [z**2 >= 1]\n", "not convex"),
        ("threat = 0.1\n", "threat.py: A threat must be a set"),
        ("radius = 0.1\n", "does not define `threat`"),
    ],
)
def test_a_fault_in_a_threat_file_has_its_line(source, message, shell):
    shell.write("threat.py", source)
    assert message in shell.error(f"{CERTIFY} --threat threat.py")


def test_a_threat_file_may_print_and_import_its_neighbours(shell):
    shell.write("threat_settings.py", "RADIUS = 0.4\n")
    lines = ["import rerm", "from threat_settings import RADIUS", "print('hello')"]
    shell.write("threat.py", "\n".join([*lines, "threat = rerm.Ball(RADIUS, 2)"]))
    assert shell.json(f"{CERTIFY} --threat threat.py")["robust"] == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rows data.csv", "overwrite an input"),
        ("-o ./model.json", "overwrite an input"),
        ("-o threat.py", "overwrite an input"),
        ("--rows link.csv", "overwrite an input"),
        ("-o out --rows out", "the output of --output"),
        ("-o absent/proof.npz", "cannot be written"),
        ("--rows .", "not a regular file"),
    ],
)
def test_a_bad_output_fails_before_the_job(flags, message, shell):
    shell.write("threat.py", "open('started', 'w').close()")
    os.link("data.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in shell.error(f"{CERTIFY} --threat threat.py {flags}")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_pickle_loads_only_with_its_flag(shell):
    Path("model.pkl").write_bytes(pickle.dumps(rerm.load_model("model.json")))
    line = "certify model.pkl data.csv --radius 0.4 --p 2"
    assert "--allow-pickle" in shell.error(line)
    assert shell.json(f"{line} --allow-pickle")["robust"] == 2


def test_text_is_neither_markup_nor_an_escape_nor_a_formula(shell):
    shell.write("[bold]\x1b[2J.csv", "=a,y\n1.5,=cmd()\n-1.5,[/red]\x1b]0;t\x07\n")
    trained = shell.run("train '[bold]\x1b[2J.csv' --label y --radius 0 -o model.json")
    assert "[/red]\\x1b]0;t\\x07" in trained.stdout
    assert "[bold]\\x1b[2J.csv, line 2" in trained.stderr
    assert "\x1b" not in trained.output
    shell.run("certify model.json '[bold]\x1b[2J.csv' --radius 0 --rows out.csv")
    assert shell.columns("out.csv")["label"] == ["'=cmd()", "'[/red]\\x1b]0;t\\x07"]


def test_progress_stays_off_standard_output(shell):
    assert "Certifying" not in shell.run(BALL).output
    assert "Certifying" in shell.run(f"{BALL} --progress").stderr
    assert shell.json(f"{BALL} --progress")["robust"] == 2


@pytest.mark.parametrize("unit", [0.5, 2.75])
def test_a_unit_need_not_be_whole(unit, shell):
    shell.run(f"certify model.json data.csv --radius 0.1 --p inf --scale a={unit} --rows rows.csv")
    assert float(shell.columns("rows.csv")["lower"][0]) == pytest.approx(7 - 0.1 * (3 * unit + 4))
