"""`rerm verify`, and what the command line imports."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rerm

THREAT = "--radius 0.4 --p 2 --bounds -1 1"
SOLVERS = {"cvxpy", "clarabel", "ecos", "highspy", "scs"}


@pytest.fixture
def proof(shell):
    shell.run(f"certify model.json data.csv {THREAT} -o proof.npz")


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "rerm", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}


def test_a_certificate_is_valid_alone_and_beside_its_subjects(proof, shell):
    result = shell.json("verify proof.npz --exact")
    assert (result["valid"], result["rows"], result["robust_accuracy"]) == (True, 4, 0.5)
    assert result["compared"] == result["failures"] == result["not_exact_rows"] == []
    result = shell.json(f"verify proof.npz --model model.json --data data.csv {THREAT}")
    assert result["compared"] == ["model", "data", "threat"]


@pytest.mark.parametrize(
    "flags",
    [
        "--model other.json",
        "--model model.json --data other.csv",
        "--radius 0.5 --p 2 --bounds -1 1",
    ],
)
def test_a_certificate_about_something_else_is_invalid(flags, proof, shell):
    rerm.LinearModel([3, 5], 0, ["bad", "ok"], feature_names=["a", "b"]).save("other.json")
    shell.write("other.csv", Path("data.csv").read_text().replace("0.25", "0.26"))
    result = shell.json(f"verify proof.npz {flags}", 1)
    assert (result["valid"], result["robust_accuracy"]) == (False, None)
    assert result["failures"]


def test_a_forged_verdict_is_invalid(proof, shell):
    with np.load("proof.npz") as archive:
        arrays = dict(archive)
    arrays["robust"][2], arrays["attacked"][2] = True, False
    np.savez("proof.npz", **arrays)
    assert "Row 2 is called robust" in shell.run("verify proof.npz", 1).stdout


def test_unchecked_rows_are_invalid_unless_allowed(shell):
    shell.write("oracle.py", "import rerm\nthreat = rerm.SupportSet(lambda c, x: x)\n")
    shell.run("certify model.json data.csv --threat oracle.py -o proof.npz")
    assert {0, 1, 2} <= set(shell.json("verify proof.npz", 1)["unchecked_rows"])
    assert shell.json("verify proof.npz --allow-unchecked")["robust_accuracy"] == 0.75


def test_a_file_that_is_no_certificate_is_bad_input(proof, shell):
    Path("cut.npz").write_bytes(Path("proof.npz").read_bytes()[:-40])
    for name in ("cut.npz", "data.csv", "absent.npz"):
        assert name in shell.error(f"verify {name}")
    assert "--data" in shell.error("verify proof.npz --label status")


def test_help_imports_no_numerical_library():
    imported = imported_by("certify", "--help")
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "scipy", "sklearn", *SOLVERS}


def test_verifying_imports_no_solver(proof):
    imported = imported_by(
        "verify", "proof.npz", "--exact", "--model", "model.json", "--data", "data.csv"
    )
    assert "numpy" in imported
    assert not imported & SOLVERS
