"""Pickled statsmodels results."""

import numpy as np
import pandas as pd
import pytest

sm = pytest.importorskip("statsmodels.api")
smf = pytest.importorskip("statsmodels.formula.api")


@pytest.mark.parametrize("fitted_on", ["array", "frame", "formula"])
def test_a_file_may_hold_the_constant_or_not(shell, fitted_on):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(40, 2)), columns=["a", "b"])
    y, design = 1 * (frame["a"] + random.normal(size=40) > 0.5), sm.add_constant(frame)
    model = sm.Logit(y, design.to_numpy() if fitted_on == "array" else design)
    model = smf.logit("y ~ a + b", frame.assign(y=y)) if fitted_on == "formula" else model
    (result := model.fit(disp=0)).save("model.pkl")
    w = np.asarray(result.params)
    robust = ((2 * y - 1) * (design @ w) > 0.3 * abs(w[1:]).sum()).sum()
    frame.assign(y=y).to_csv("bare.csv", index=False)
    design.assign(y=y).to_csv("design.csv", index=False)
    np.savez("design.npz", X=design, y=y)
    for data in ("bare.csv", "design.csv", "design.npz"):
        line = f"certify model.pkl {data} --label y --radius 0.3 --p inf --allow-pickle"
        assert shell.json(line)["robust"] == robust


@pytest.mark.parametrize("fitted_on", ["frame", "formula"])
@pytest.mark.parametrize(("order", "moved"), [("const a b", "b"), ("a const b", "ab")])
def test_positions_count_a_named_constant(shell, tmp_path, fitted_on, order, moved):
    random = np.random.default_rng(0)
    design = sm.add_constant(pd.DataFrame(random.normal(size=(40, 2)), columns=["a", "b"]))
    y = 1 * (design["a"] + 2 * design["b"] + random.normal(size=40) > 0.5)
    model = sm.Logit(y, design)
    model = smf.logit("y ~ a + b", design.assign(y=y)) if fitted_on == "formula" else model
    (result := model.fit(disp=0)).save("model.pkl")
    design[order.split()].assign(y=y).to_csv("design.csv", index=False)
    threat = tmp_path / "threat.py"
    threat.write_text("import rerm\nthreat = rerm.Ball(0.5, 'inf') & rerm.Frozen([1])")
    robust = (2 * y - 1) * result.fittedvalues > 0.5 * abs(result.params[[*moved]]).sum()
    line = f"certify model.pkl design.csv --label y --threat {threat} --allow-pickle"
    assert shell.json(line)["robust"] == robust.sum()
