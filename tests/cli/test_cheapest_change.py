"""`rerm cheapest-change`. Under the model 3a + 4b, the rows' margins are 7, 3.5, 1 and -1.5."""

import pytest

COMMAND = "cheapest-change model.json data.csv"
# A unit of margin costs 1/3 by a, and 1/2 by b.
COST = "import cvxpy as cp\ndef cost(z, x):\n    return cp.abs(z - x) @ [1, 2]\n"


def test_costs_changes_and_a_proof_that_verifies(shell):
    shell.write("cost.py", COST)
    result = shell.json(f"{COMMAND} --cost cost.py --rows rows.csv --changes changes.csv -o p.npz")
    assert (result["misclassified"], result["cost"]) == (1, "cost.py")
    assert result["max_cost"] == pytest.approx({"lower": 7 / 3, "upper": 7 / 3})
    lower = [*map(float, shell.columns("rows.csv")["lower"])]
    assert lower == pytest.approx([7 / 3, 3.5 / 3, 1 / 3, 0])
    assert shell.columns("changes.csv")["feature"] == ["a"] * 3
    verified = shell.json("verify p.npz --model model.json --data data.csv --cost cost.py")
    assert verified["median_lower_bound"] == pytest.approx(1 / 3)
    assert verified["compared"] == ["model", "data", "cost"]
    assert verified["robust_accuracy"] is None
    assert not shell.json("verify p.npz --p 1", code=1)["valid"]
    assert "--cost, or --p" in shell.error("verify p.npz --bounds 0 1")


def test_decisions_give_every_row_a_change(shell):
    shell.write("cost.py", COST)
    shell.run(f"{COMMAND} --cost cost.py --frozen a --decisions --rows rows.csv -o p.npz")
    shell.run("verify p.npz --model model.json --data data.csv --decisions")
    shell.run("verify p.npz --model model.json --data data.csv", code=1)
    rows = shell.columns("rows.csv")
    assert rows["label"] == ["ok", "bad", "ok", "ok"]
    assert [*map(float, rows["upper"])] == pytest.approx([3.5, 1.75, 0.5, 0.75])


def test_radii_are_saved_too(shell):
    shell.run("radius model.json data.csv --p 2 --bounds -1 1 -o p.npz")
    assert shell.json("verify p.npz --p 2 --bounds -1 1 --exact")["valid"]
    assert "the file's own word" in shell.run("verify p.npz").stdout


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (COST, "", "Say what a change costs"),
        (COST, "--cost cost.py --p 1", "only one of them"),
        (COST, "--cost cost.py -o cost.py", "would overwrite an input"),
        ("price = 1\n", "--cost cost.py", "does not define `cost`"),
        (
            "def cost(z, x):\n    return 1 / 0\n",
            "--cost cost.py --threat threat.py",
            "Error: cost.py, line 2",
        ),
        (
            "def cost(z, x):\n    return z - x\n",
            "--cost cost.py --threat threat.py",
            "Error: cost.py: ",
        ),
        (
            "import cvxpy as cp\ndef cost(z, x):\n    return cp.norm1(z - x - cp.Variable(2))\n",
            "--cost cost.py --threat threat.py",
            "Error: cost.py: ",
        ),
    ],
)
def test_bad_costs_are_refused(shell, text, flags, message):
    shell.write("cost.py", text)
    shell.write("threat.py", "def threat(z, x):\n    return [z <= 9]\n")
    assert message in shell.error(f"{COMMAND} {flags}")


def test_decisions_need_no_labels(shell):
    shell.write("new.csv", "b,a\n1,1\n-0.5,-0.5\n")
    shell.run("cheapest-change model.json new.csv --p 1 --decisions --rows rows.csv")
    rows = shell.columns("rows.csv")
    assert rows["label"] == ["ok", "bad"]
    assert [*map(float, rows["lower"])] == pytest.approx([7 / 4, 3.5 / 4])
