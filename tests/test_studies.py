"""Every case study runs and draws, its figures are right, and they support its decision."""

import math
import runpy
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.figures import without_windows

STUDIES = sorted((Path(__file__).parents[1] / "examples" / "studies").glob("*.py"))


def forms(row, applicants, unverified):
    """List every form that the credit study's applicant may hand in."""
    answers = [{field: level} for field in unverified for level in applicants[field].unique()]
    trims = [range(math.ceil(0.9 * row[name]), row[name] + 1) for name in ("months", "amount")]
    return [row | a | {"months": m, "amount": k} for a, m, k in product(answers, *trims)]


def credit_scorecard(s):
    listed = [forms(row, s.X, s.UNVERIFIED) for row in s.refused.to_dict("records")]
    approved = s.scorecard.predict(pd.DataFrame([z for own in listed for z in own])) == "good"
    gets_through = np.logical_or.reduceat(approved, np.cumsum([0, *map(len, listed[:-1])]))
    assert_array_equal(s.certificate.attacked, gets_through)
    assert_array_equal(s.certificate.robust, ~gets_through)
    assert gets_through.mean() > 0.5
    assert s.approved.all()
    assert s.before["account"].idxmax() == "no checking account"
    assert s.after[["savings", "purpose"]].max() < 0.1 < 1 < s.after["account"].max()

    truthful, gamed, approvals = (s.table[column] for column in s.table)
    both, nothing = "check the account and retrain", "change nothing"
    assert min(gamed[nothing], gamed["check the account"]) > s.refuse_everyone + 0.2
    assert gamed["drop the unverified fields"] > truthful["drop the unverified fields"] + 0.05
    assert gamed["retrain"] < truthful["retrain"] + 0.05
    assert approvals["retrain"] < approvals[both] < approvals[nothing]
    assert approvals["retrain"] < 0.5
    assert gamed.idxmin() == both
    assert gamed[both] == pytest.approx(truthful[nothing], abs=0.04)
    assert s.saving.mean() > 3 * s.saving.sem()


def survives_one_edit(s, model):
    """Each score is monotone in each feature, so the worst edit is a whole one, up or down."""
    most = np.where(s.X.columns.isin(s.FLAGS.values()), 1, np.inf)
    steps = np.diag(s.unit)[s.X.columns != "known sender"]
    edited = [(s.spam + step).clip(0, most) for step in (*steps, *-steps)]
    return np.all([model.predict(rows) == "spam" for rows in edited], axis=0)


def spam_filter(s):
    for (use, name), share in s.table[1].items():
        assert share == survives_one_edit(s, s.flagging(s.USES[use], s.models[name])).mean()
    assert_array_equal(s.cheapest.lower > 1, survives_one_edit(s, s.sorter)[s.is_caught])
    assert (s.sorter.predict(s.attacks) == "ham").all()
    assert np.median(s.cheapest.upper) == pytest.approx(1)
    assert s.changes["feature"].mode()[0] == "several recipients"
    old, new = s.weights.abs().to_numpy().T
    assert s.X.columns[new.argmax()] == "known sender"
    assert (new < old).mean() > 0.7

    (_, plain), (_, retrained) = s.table.loc["read later"].iterrows()
    assert plain["ham flagged"] == pytest.approx(retrained["ham flagged"], abs=0.03)
    assert plain[0] > retrained[0]
    assert plain[2] < 0.05 < 0.5 < retrained[2]
    assert retrained[4] > 0.1
    assert s.table.loc["reject", 0].max() < 0.5
    assert s.table.loc["reject", 2].max() < 0.05


def auditing_claims(s):
    w, b = s.theirs.coef_, s.theirs.intercept_
    leads = w[s.y, None] - w
    worst = np.clip(s.X[:, None] - s.EPSILON * np.sign(leads), 0, 1)
    margins = (leads * worst).sum(axis=2) + b[s.y, None] - b
    is_robust = ((margins > 0) | np.eye(10, dtype=bool)[s.y]).all(axis=1)
    assert_array_equal(s.certificate.robust, is_robust)
    for name, survived in s.survives.items():
        assert_array_equal(s.on_survivors[name].confirmed, survived & is_robust)
        assert_array_equal(s.on_survivors[name].refuted, survived & ~is_robust)
        attacks = s.on_attacks[name]
        assert_array_equal(attacks.refuted if "not" in name else attacks.confirmed, ~survived)
    assert len(s.missed) >= 5
    assert s.is_fooled.all()
    assert s.forgiven.refuted.sum() > 50
    assert not (s.forgiven.confirmed & is_robust).any()
    assert s.recheck.valid
    assert f"Row {s.missed[0]} is called robust" in s.forgery.failures[0]

    one_step, pgd, unclipped, proven, moved, both = s.shares.values()
    assert unclipped + 0.1 < proven < pgd < min(proven + 0.02, one_step)
    assert both < moved < min(proven, 0.5)
    assert s.retrained.robust_accuracy > moved + 0.15
    assert s.ours.score(s.X, s.y) < s.theirs.score(s.X, s.y)
    assert (s.theirs.predict(s.moved.adversarial[s.fragile]) != s.y[s.fragile]).all()


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.stem)
def test_the_study_runs_and_its_conclusions_hold(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with without_windows():
        study = SimpleNamespace(**runpy.run_path(str(path), run_name="__main__"))
        assert plt.get_fignums()
    assert not list(tmp_path.iterdir())
    globals()[path.stem](study)
