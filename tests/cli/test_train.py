"""`rerm train` gives the library's own models, from every kind of file."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file

import rerm

LINE = "x,y\n-2,a\n-1,a\n1,b\n2,b\n"
SEPARATE = "train line.csv --label y --learner separator --p inf -o out.json"


@pytest.fixture
def blobs(shell):
    generator = np.random.default_rng(0)
    y = np.arange(90) % 3
    X = (generator.normal(size=(90, 2)) + 2 * np.eye(3)[y, :2]).round(3)
    np.savetxt("blobs.csv", np.column_stack([X, y]), delimiter=",")
    np.savez("blobs.npz", X=X, y=y)
    dump_svmlight_file(X, y, "blobs.svm", zero_based=False)
    return X, y


@pytest.mark.parametrize("data", ["blobs.csv --label last", "blobs.npz", "blobs.svm"])
def test_erm_is_the_robust_classifier(data, blobs, shell):
    flags = "--radius 0.1 --p 2 --loss logistic --alpha 0.1 --standardize --no-intercept --tol 1e-6"
    result = shell.json(f"train {data} {flags} -o out.json")
    threat, options = rerm.Ball(0.1, 2), {"standardize": True, "fit_intercept": False, "tol": 1e-6}
    expected = rerm.RobustClassifier(threat, loss="logistic", alpha=0.1, **options).fit(*blobs)
    saved = rerm.load_model("out.json")
    assert_allclose(saved.coef, expected.coef_, atol=1e-2)
    assert (saved.classes.tolist(), saved.intercept.tolist()) == ([0, 1, 2], [0, 0, 0])
    assert result["objective"] == pytest.approx(expected.objective_, rel=1e-5)
    assert result["robust"] == rerm.certify_model(saved, *blobs, threat).robust.sum()
    assert result["converged"]


def test_a_spent_limit_is_reported(blobs, shell):
    result = shell.json("train blobs.npz --radius 0.1 --p 2 --max-iter 1 -o out.json")
    assert not result["converged"]
    assert "--max-iter" in result["notes"][-1]


def test_a_separator_is_saved_with_its_names(shell):
    shell.write("line.csv", LINE)
    result = shell.json(f"{SEPARATE} --radius 0.5 --max-margin")
    assert (result["status"], result["robust"]) == ("separated", 4)
    assert result["margin"] == pytest.approx(0.5)
    saved = rerm.load_model("out.json")
    assert (saved.feature_names, saved.predict([[-0.1], [0.1]]).tolist()) == (("x",), ["a", "b"])


def test_no_separator_fails_with_a_witness_and_no_model(shell):
    shell.write("line.csv", LINE)
    result = shell.json(f"{SEPARATE} --radius 1.5 --witness witness.csv", 1)
    assert (result["status"], result["model_file"]) == ("inseparable", None)
    assert not Path("out.json").exists()
    witness = shell.columns("witness.csv")
    signed = np.array(witness["weight"], float) * np.where(np.array(witness["label"]) == "b", 1, -1)
    points = np.array(witness["z_x"], float)
    assert_allclose([signed.sum(), signed @ points], 0, atol=1e-5)
    assert (abs(points - np.array([-2, -1, 1, 2])[np.array(witness["row"], int)]) <= 1.5).all()


@pytest.mark.parametrize("noise", [None, "massart"])
def test_the_noise_tolerant_learner(noise, shell):
    generator = np.random.default_rng(0)
    X = generator.uniform(0.3, 1, (600, 2)) * generator.choice([-1, 1], (600, 2))
    y = np.sign(X[:, 0]) * np.where(generator.random(600) < 0.1, -1, 1)
    np.savez("noisy.npz", X=X, y=y)
    flags = "--learner noise-tolerant --radius 0.1 --p 2 --noise-rate 0.1 --seed 3"
    flags, kind = flags + f" --noise {noise}" * bool(noise), {"noise": noise} if noise else {}
    assert shell.json(f"train noisy.npz {flags} -o out.json")["noise_rate"] == 0.1
    expected = rerm.NoiseTolerantClassifier(0.1, 2, noise_rate=0.1, random_state=3, **kind).fit(
        X, y
    )
    saved = rerm.load_model("out.json")
    assert_array_equal(saved.coef, expected.coef_)
    assert_array_equal(saved.predict(X), np.sign(X[:, 0]))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-margin", "--max-margin does not apply to --learner erm"),
        ("--learner separator --alpha 0", "--alpha does not apply"),
        ("--learner separator --seed 0", "--seed does not apply"),
        ("--learner noise-tolerant --bounds -9 9", "plain ball"),
        ("--learner noise-tolerant --time-limit 9", "--time-limit does not apply"),
        ("--witness witness.csv", "needs --learner separator"),
        ("--loss cubic", "loss must be one of"),
        ("--label a --ignore status", "line 3, column 'a': the label '-0.5' is a measurement"),
        ("-o data.csv", "overwrite an input"),
    ],
)
def test_bad_input_is_explained(flags, message, shell):
    line = "train data.csv --label status --radius 0.1 --p 2 -o out.json"
    assert message in shell.error(f"{line} {flags}")
    assert not Path("out.json").exists()
