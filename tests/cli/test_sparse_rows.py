"""Sparse rows on the command line: attacks as `index:value` pairs, and a certificate of them."""

import numpy as np
import pytest

from rerm import LinearModel

# Under the model z₀ − 4 z₂ + 1, an ℓ1 move of 1 raises z₂, or lowers it as far as 0.
ROWS = "1 {0}:9\n1 {0}:2 {1}:0.1\n0 {2}:1\n"
THREAT = "--radius 1 --p 1 --bounds 0 9"


@pytest.fixture
def words(shell):
    LinearModel([1, 0, -4], 1, [0, 1]).save("words.json")
    shell.write("words.svm", ROWS.format(1, 2, 3))
    return "words.json words.svm"


def pairs_in(cell):
    return {int(i): float(v) for i, v in (pair.split(":") for pair in cell.lstrip("'").split())}


@pytest.mark.parametrize("first", [0, 1])
def test_attacks_are_written_and_read_as_pairs(shell, words, first):
    shell.write("words.svm", ROWS.format(first, first + 1, first + 2))
    flags = f"--radius 1 --p inf --frozen 0,1 --bounds 0 9 {'--zero-based' * (not first)}"
    shell.run(f"certify {words} {flags} --rows out.csv --sparse-attacks")
    rows = shell.columns("out.csv")
    assert list(rows)[-2:] == ["reason", "sparse_z"]
    expected = [{}, {first: 2, first + 1: 0.1, first + 2: 1}, {first: 0}]
    assert list(map(pairs_in, rows["sparse_z"])) == expected
    assert shell.json(f"claims {words} out.csv {flags}")["confirmed"] == 3


@pytest.mark.parametrize("command", [f"certify {{}} {THREAT}", "radius {} --p 1"])
def test_pairs_hold_what_the_columns_do(shell, words, command, monkeypatch):
    monkeypatch.setattr("rerm.cli.files.SMALL_CELLS", 6)
    shell.run(f"{command.format(words)} --rows columns.csv")
    monkeypatch.setattr("rerm.cli.files.MOST_ATTACK_CELLS", 8)
    assert "--sparse-attacks" in shell.error(f"{command.format(words)} --rows columns.csv")
    shell.run(f"{command.format(words)} --rows pairs.csv --sparse-attacks")
    columns, cells = shell.columns("columns.csv"), shell.columns("pairs.csv")["sparse_z"]
    assert any(cells)
    for j in range(3):
        written = [str(pairs_in(cell).get(j + 1, 0.0)) if cell else "" for cell in cells]
        assert written == columns[f"z_{j}"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [("4:1", "features are 1 to 3"), ("0:1", "--zero-based"), ("1:1 1:2", "twice"), ("7", "3:0.5")],
)
def test_a_bad_pair_is_named_with_its_line(shell, words, cell, message):
    shell.write("claims.csv", f"row,sparse_z\n0,\n1,{cell}\n2,nan\n")
    error = shell.error(f"claims {words} claims.csv {THREAT}")
    assert "line 3" in error
    assert message in error


def test_attacks_cannot_be_given_in_both_forms(shell, words):
    shell.write("claims.csv", "sparse_z,z_0,z_1,z_2\n" + "1:1,1,0,0\n" * 3)
    assert "Keep one" in shell.error(f"claims {words} claims.csv {THREAT}")


@pytest.mark.parametrize("flags", ["", "--rows out.csv --no-attacks"])
def test_the_flag_needs_attacks_to_write(shell, words, flags):
    assert "with --rows" in shell.error(f"certify {words} {THREAT} --sparse-attacks {flags}")


def test_the_certificate_is_sparse_and_shows_its_progress(shell, words):
    assert "Saving" in shell.run(f"certify {words} {THREAT} -o proof.npz --progress").stderr
    with np.load("proof.npz") as file:
        assert file["X/data"].tolist() == [9, 2, 0.1, 1]
    shell.run(f"verify proof.npz --model words.json --data words.svm {THREAT} --exact")
