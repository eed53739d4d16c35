"""A program written against a release keeps working, and what it pickled keeps opening."""

import io
import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler

import rerm
from tests.release import objects

RELEASE = Path(__file__).parent / "samples" / "0.1.0"
INTERFACE = json.loads((RELEASE / "interface.json").read_text())
RECORD = joblib.load(RELEASE / "pickles.joblib")
PICKLES = {"usual": RECORD["pickles"], "oldest": joblib.load(RELEASE / "protocol-0.joblib")}


def assert_same(found, expected):
    if isinstance(expected, dict):
        for name in expected:
            assert_same(found[name], expected[name])
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-7)
    else:
        np.testing.assert_array_equal(found, expected)


def test_every_signature_takes_what_it_did():
    now = objects.signatures()
    for name, released in INTERFACE["signatures"].items():
        positional = [p for p in released if p.startswith("positional")]
        assert now[name][: len(positional)] == positional, name
        assert set(released) <= set(now[name]), name
        assert all("=" in p for p in set(now[name]) - set(released)), name


def test_every_command_takes_what_it_did():
    now = objects.flags()
    for name, released in INTERFACE["flags"].items():
        assert set(released) <= set(now[name]), name
        assert not any("required" in flag for flag in set(now[name]) - set(released)), name
        arguments = [[f for f in side if not f.startswith("-")] for side in (released, now[name])]
        assert arguments[0] == arguments[1], name


@pytest.mark.parametrize("protocol", PICKLES)
@pytest.mark.parametrize("name", RECORD["pickles"])
def test_a_released_pickle_does_what_it_did(name, protocol, tmp_path):
    value = pickle.loads(PICKLES[protocol][name])
    assert_same(objects.observe(name, value, tmp_path), RECORD["seen"][name])


def test_a_released_joblib_file_does_what_it_did(tmp_path):
    for name, value in joblib.load(RELEASE / "objects.joblib").items():
        assert_same(objects.observe(name, value, tmp_path), RECORD["seen"][name])


class _Recorder(pickle.Unpickler):
    """Notes the names of this package that a pickle asks for."""

    def __init__(self, data):
        super().__init__(io.BytesIO(data))
        self.names = set()

    def find_class(self, module, name):
        if module.partition(".")[0] == "rerm":
            self.names.add(f"{module}.{name}")
        return super().find_class(module, name)


@pytest.fixture(scope="module")
def todays(tmp_path_factory):
    return objects.build(tmp_path_factory.mktemp("objects"))


@pytest.mark.parametrize("name", RECORD["pickles"])
def test_a_new_pickle_names_only_what_is_public_and_loses_nothing(name, todays, tmp_path):
    for value in (todays[name], pickle.loads(RECORD["pickles"][name])):
        recorder = _Recorder(pickle.dumps(value))
        copy = recorder.load()
        assert recorder.names <= {f"rerm.{public}" for public in rerm.__all__}
        assert_same(objects.observe(name, copy, tmp_path), objects.observe(name, value, tmp_path))


@pytest.mark.parametrize("name", ["estimator: classifier", "estimator: regressor"])
def test_a_released_estimator_clones_and_refits_with_the_later_options(name):
    old = pickle.loads(RECORD["pickles"][name])
    new = type(old)(old.threat)
    assert old.get_params() == clone(old).get_params() == new.get_params()
    for each in (old, new):
        each.set_params(feature_map=StandardScaler()).fit(objects.FRAME, objects.Y)
    assert_same(old.coef_, new.coef_)


def test_what_holds_a_feature_map_or_row_data_names_only_what_is_public():
    X, y, ball, scaler = objects.FRAME, objects.Y, rerm.Ball(0.01, 2), StandardScaler()
    values = [
        rerm.RobustClassifier(ball, feature_map=scaler).fit(X, y),
        rerm.find_separator(X, y, ball, feature_map=scaler),
        rerm.robust_scorer(ball, row_data=X),
    ]
    recorder = _Recorder(pickle.dumps(values))
    model, solution, _ = recorder.load()
    assert recorder.names <= {f"rerm.{public}" for public in rerm.__all__}
    assert_same(model.decision_function(X), values[0].decision_function(X))
    assert_same(solution.model.predict(X), y)
