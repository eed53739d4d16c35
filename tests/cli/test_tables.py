"""The commands on a table with categories and gaps, against a list of every allowed point."""

import itertools
import pickle
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import rerm

PLANS = ["007", "=1+1", "NA"]  # a spreadsheet or pandas would take each for something else
COLUMNS = ["plan", "debt", "years"]
ONE_STEP = "--radius 1 --p 1 --integer debt,years"
CERTIFY = "pipeline.pkl loans.csv --allow-pickle"


def loans():
    generator = np.random.default_rng(1)
    plan, debt, years = (generator.integers(size, size=40) for size in (3, 9, 6))
    score = 2 * plan - debt + 0.5 * years + generator.normal(size=40)
    table = pd.DataFrame({"plan": np.array(PLANS, object)[plan], "debt": debt * 1.0})
    table = table.assign(years=years * 1.0, status=np.where(score > -1, "ok", "bad"))
    table.loc[[3, 11, 20], "debt"] = np.nan
    return table


LOANS = loans()
PIPELINE = make_pipeline(
    make_column_transformer((OneHotEncoder(), ["plan"]), (SimpleImputer(), ["debt", "years"])),
    LogisticRegression(),
).fit(LOANS[COLUMNS], LOANS.status)


def allowed(row, steps=1, only=COLUMNS):
    """List the points within so many steps. A switch of plan is one, and a gap stays a gap."""
    moves = range(-steps, steps + 1)
    points = []
    for plan, debt, years in itertools.product(PLANS, moves, moves):
        cost = {"plan": plan != row.plan, "debt": abs(debt), "years": abs(years)}
        if sum(cost.values()) == sum(cost[name] for name in only) <= steps:
            points.append((plan, row.debt + debt, row.years + years))
    return pd.DataFrame(points, columns=COLUMNS)


def verdicts(points_of):
    each = ((PIPELINE.predict(points_of(row)) == row.status).all() for row in LOANS.itertuples())
    return ["robust" if is_robust else "attacked" for is_robust in each]


def points_in(columns, rows):
    """Read the points of a file as a person would, who knows that an apostrophe marks text."""
    plan = [columns["z_plan"][row].removeprefix("'") for row in rows]
    numbers = {
        name: [float(columns[f"z_{name}"][row] or "nan") for row in rows] for name in COLUMNS[1:]
    }
    return pd.DataFrame({"plan": plan, **numbers})


def is_among(point, points):
    return len(points.merge(point)) > 0


@pytest.fixture(autouse=True)
def files(shell):
    LOANS.to_csv("loans.csv", index=False)
    Path("pipeline.pkl").write_bytes(pickle.dumps(PIPELINE))


@pytest.mark.parametrize(
    ("flags", "points_of"),
    [
        ("", allowed),
        ("--only plan", lambda row: allowed(row, only=["plan"])),
        ("--frozen plan", lambda row: allowed(row, only=["debt", "years"])),
        ("--moving-classes BAD", lambda row: allowed(row, int(row.status == "bad"))),
    ],
)
def test_verdicts_and_attacks_are_those_of_the_pipeline(flags, points_of, shell):
    shell.run(f"certify {CERTIFY} {ONE_STEP} {flags} --rows rows.csv -o proof.npz")
    columns, expected = shell.columns("rows.csv"), verdicts(points_of)
    assert columns["verdict"] == expected
    rows = [row for row, verdict in enumerate(expected) if verdict == "attacked"]
    attacks = points_in(columns, rows)
    assert (PIPELINE.predict(attacks) != LOANS.status[rows]).all()
    assert all(
        is_among(attacks[at : at + 1], points_of(LOANS.loc[row])) for at, row in enumerate(rows)
    )
    assert set(columns["z_plan"]) <= {"", "'007", "'=1+1", "NA"}
    subjects = f"--model pipeline.pkl --allow-pickle --data loans.csv {ONE_STEP} {flags}"
    assert shell.json(f"verify proof.npz {subjects}")["valid"]


def test_a_certificate_is_not_about_rows_with_another_level(shell):
    shell.run(f"certify {CERTIFY} {ONE_STEP} -o proof.npz")
    LOANS.assign(plan=LOANS.plan.replace("007", "NA")).to_csv("other.csv", index=False)
    shell.run("verify proof.npz --model pipeline.pkl --allow-pickle --data other.csv", 1)
    assert "pass --data" in shell.error("verify proof.npz --model pipeline.pkl --allow-pickle")
    data_alone = "verify proof.npz --data loans.csv --label status --categorical plan"
    assert "pass --model" in shell.error(data_alone)


def test_row_data_comes_from_a_column_that_is_no_feature(shell):
    LOANS.assign(Effort=np.arange(40) % 3).to_csv("loans.csv", index=False)
    shell.write(
        "threat.py",
        "import cvxpy\ndef threat(z, x, e):\n    return [cvxpy.abs((z - x)[-1]) <= e]\n",
    )
    flags = "--threat threat.py --only years --row-data e=Effort"
    shell.run(f"certify {CERTIFY} {flags} --rows rows.csv -o proof.npz")
    expected = verdicts(lambda row: allowed(row, row.Index % 3, ["years"]))
    assert shell.columns("rows.csv")["verdict"] == expected
    shell.run(f"verify proof.npz --model pipeline.pkl --allow-pickle --data loans.csv {flags}")


def test_changes_turn_each_attacked_row_into_an_attack(shell):
    shell.run(f"certify {CERTIFY} {ONE_STEP} --changes changes.csv")
    changes, edited = pd.DataFrame(shell.columns("changes.csv")), LOANS[COLUMNS].copy()
    assert list(changes) == ["row", "line", "label", "feature", "before", "after"]
    assert "plan" in set(changes.feature)
    for row, line, _, feature, before, after in changes.to_numpy():
        read = (lambda cell: cell.removeprefix("'")) if feature == "plan" else float
        assert (int(line), read(before)) == (int(row) + 2, LOANS.loc[int(row), feature])
        edited.loc[int(row), feature] = read(after)
    is_wrong = PIPELINE.predict(edited) != LOANS.status
    assert np.where(is_wrong, "attacked", "robust").tolist() == verdicts(allowed)


def test_radii_count_a_switch_of_level_as_one(shell):
    shell.run(f"radius {CERTIFY} --p 1 --integer debt,years --rows rows.csv")
    columns = shell.columns("rows.csv")
    for steps in (0, 1, 2):
        is_near = np.array(columns["upper"], float) < steps + 0.5
        expected = verdicts(lambda row, steps=steps: allowed(row, steps))
        assert np.where(is_near, "attacked", "robust").tolist() == expected
    assert (PIPELINE.predict(points_in(columns, range(40))) != LOANS.status).all()


def test_a_rows_file_is_a_claims_file_whose_levels_are_checked(shell):
    shell.run(f"certify {CERTIFY} {ONE_STEP} --rows rows.csv")
    assert shell.json(f"claims {CERTIFY} rows.csv {ONE_STEP} --rows out.csv")["confirmed"] == 40
    columns = shell.columns("rows.csv")
    rows = [row for row in range(40) if columns["verdict"][row] == "attacked"]
    attacks = points_in(columns, rows)
    pd.testing.assert_frame_equal(points_in(shell.columns("out.csv"), rows), attacks)
    switched = np.array(rows)[attacks.plan.to_numpy() != LOANS.plan[rows].to_numpy()].tolist()
    found = shell.json(f"claims {CERTIFY} rows.csv {ONE_STEP} --frozen plan", 1)
    assert found["refuted_rows"] == switched


def encoded(points):
    median = LOANS.debt.median()
    levels = [points.plan == plan for plan in PLANS]
    return np.column_stack([*levels, points.debt.fillna(median), points.years, points.debt.isna()])


@pytest.mark.parametrize(
    ("flags", "points_of"),
    [
        (ONE_STEP, allowed),
        ("--radius 1 --p 1 --frozen plan", lambda row: allowed(row, only=["debt", "years"])),
        ("--radius 1 --p 0 --only plan", lambda row: allowed(row, only=["plan"])),
        (f"{ONE_STEP} --moving-classes bad", lambda row: allowed(row, int(row.status == "bad"))),
    ],
)
def test_training_reaches_the_least_loss_over_every_allowed_point(flags, points_of, shell):
    report = shell.json(
        f"train loans.csv --label status --categorical plan {flags} --tol 1e-5 -o m.json"
    )
    w, b, signs = cp.Variable(6), cp.Variable(), np.where(LOANS.status == "ok", 1, -1)
    sets = [points_of(row) for row in LOANS.itertuples()]
    losses = [
        cp.max(cp.pos(1 - s * (encoded(Z) @ w + b))) for s, Z in zip(signs, sets, strict=True)
    ]
    least = cp.Problem(cp.Minimize(cp.mean(cp.hstack(losses)) + 0.005 * cp.sum_squares(w))).solve(
        "CLARABEL"
    )
    assert report["objective"] == pytest.approx(least, rel=1e-4)
    saved = rerm.load_model("m.json")
    margins = [(s * saved.decision_function(Z)).min() for s, Z in zip(signs, sets, strict=True)]
    risk = np.maximum(1 - np.array(margins), 0).mean()
    assert risk + 0.005 * w.value @ w.value == pytest.approx(least, rel=1e-2)
    shell.run(f"certify m.json loans.csv {flags} --rows rows.csv")
    found = np.array(shell.columns("rows.csv")["verdict"])
    is_clear = np.abs(margins) > 1e-9  # the hinge leaves some rows right on the boundary
    assert (found == np.where(np.array(margins) > 0, "robust", "attacked"))[is_clear].all()


def test_training_takes_row_data_and_an_l1_penalty(shell):
    shell.write("few.csv", "n,idle,reach,y\n-1,1,0.5,a\n-1,2,0,a\n1,2,0.5,b\n1,1,0,b\n")
    shell.write(
        "threat.py", "def threat(z, x, reach):\n    return [z <= x + reach, z >= x - reach]\n"
    )
    line = "train few.csv --label y --threat threat.py --row-data reach -o m.json"
    # The rows that can come within 0.5 of the boundary have no loss at w = (2, 0).
    assert shell.json(f"{line} --l1-ratio 1 --alpha 0.02")["objective"] == pytest.approx(
        0.04, rel=1e-3
    )
    assert rerm.load_model("m.json").coef.tolist() == [[pytest.approx(2, rel=1e-2), 0]]
    found = shell.json(f"{line} --learner separator --max-margin")
    assert found["margin"] == pytest.approx(0.5, rel=1e-5)
    assert "plain ball" in shell.error(f"{line} --learner noise-tolerant")


def test_a_trained_model_takes_new_words_and_gaps_but_no_new_codes(shell):
    shell.write("old.csv", "a,zip,n,y\nu,01,1,0\nv,02,2,0\nu,01,8,1\nv,02,9,1\nv,02,9,1\n")
    shell.run("train old.csv --label y --categorical zip --radius 0 -o m.json")
    shell.write("new.csv", "a,zip,n,y\nw,01,1,0\n,,9,1\nu,01,,1\nu,01,8,1\n")
    assert shell.json("certify m.json new.csv --radius 0 --rows rows.csv")["robust"] == 4
    margins = np.array(shell.columns("rows.csv")["lower"], float)
    assert margins[2] == pytest.approx(margins[3])  # the median is 8
    shell.write("new.csv", "a,zip,n,y\nu,03,1,0\n")
    assert "line 2, column 'zip': '03'" in shell.error("certify m.json new.csv --radius 0")


def test_a_file_without_a_header_is_trained_certified_and_verified(shell):
    LOANS.replace({"007": "A11"}).to_csv("bare.csv", index=False, header=False)
    flags = "--label last --radius 1 --p 1 --only 0,2"
    trained = shell.json(f"train bare.csv {flags} -o m.json")
    found = shell.json(f"certify m.json bare.csv {flags} -o proof.npz --changes changes.csv")
    assert (found["rows"], found["unknown"], found["robust"]) == (40, 0, trained["robust"])
    assert set(shell.columns("changes.csv")["feature"]) <= {"0", "2"}
    assert shell.json(f"verify proof.npz --model m.json --data bare.csv {flags}")["valid"]
    assert shell.json("verify proof.npz")["robust_accuracy"] == found["robust"] / 40


def test_a_separator_or_its_witness_is_in_the_tables_own_terms(shell):
    shell.write("few.csv", "a,n,y\nu,1,0\nu,,0\nv,2,1\nv,1,1\n")
    line = "train few.csv --label y --learner separator --radius 1 --p inf -o m.json"
    assert shell.json(f"{line} --frozen a")["robust"] == 4
    assert shell.json("certify m.json few.csv --radius 1 --p inf --frozen a")["robust"] == 4
    assert shell.json(f"{line} --witness witness.csv", 1)["status"] == "inseparable"
    witness = pd.DataFrame(shell.columns("witness.csv")).astype({"weight": float})
    signed = witness.weight * np.where(witness.label == "1", 1, -1)
    assert set(witness.z_a) <= {"u", "v"}
    assert signed.groupby(witness.z_a).sum().abs().max() < 1e-5


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "train loans.csv --label status --categorical plan -o m.json --radius 1 --p 2 "
            "--learner noise-tolerant",
            "needs a number in every cell",
        ),
        (
            "train loans.csv --label status --categorical plan -o m.json --radius 0 "
            "--row-data years",
            "no function in the threat has a parameter of that name",
        ),
        (f"certify {CERTIFY} {ONE_STEP} --rows rows.csv --sparse-attacks", "has categories"),
        (f"certify {CERTIFY} {ONE_STEP} --moving-classes good", "the classes are ['bad', 'ok']"),
        (f"certify {CERTIFY} {ONE_STEP} --row-data 1x=years", "a parameter's name"),
        (f"certify {CERTIFY} --moving-classes bad", "Say what the adversary may do"),
        (f"certify {CERTIFY} {ONE_STEP} --only plna", "Did you mean 'plan'"),
        (f"certify {CERTIFY} {ONE_STEP} --changes loans.csv", "would overwrite an input"),
    ],
)
def test_what_cannot_be_done_is_refused(line, message, shell):
    assert message in shell.error(line)
