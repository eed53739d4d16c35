"""Our JSON, LIBLINEAR's files and pickles; and what every reader does with a damaged file."""

import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rerm import Ball, FormatError, InputError, LinearModel, certify_model, load_model
from rerm.models.linear import MOST_BYTES
from tests.models.data import X, labels
from tests.other_tools import liblinear_models, skl2onnx_graphs

SAMPLE = Path(__file__).parent / "samples" / "version-1.json"
PIPELINE = make_pipeline(StandardScaler(), PCA(3), RidgeClassifier()).fit(X, labels(3))

liblinear = liblinear_models.SAMPLES.fixture()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def test_version_1_opens_in_every_release():
    model = load_model(SAMPLE)
    assert model.feature_names == ("length", "größe")
    assert model.predict([[1, 1], [3, 2]]).tolist() == ["benign", "phishing"]
    assert model.decision_function([[1, 1], [3, 2]]).tolist() == [-4, 4]
    rows = np.array([[1, 2 + 2**-20]])
    assert certify_model(model, rows, ["phishing"], Ball(0, 2)).robust[0]
    assert certify_model(model, np.float32(rows), ["phishing"], Ball(0, 2)).unknown[0]


@pytest.mark.parametrize(
    "model",
    [
        LinearModel([0.1, -1e-310, 1e308], 1 / 3),
        LinearModel(np.float32([[0.1, 0.2]]), np.float32(0.3), [False, True]),
        LinearModel(np.float32([[0.1, 0.2]]), 0.3, [2**62, 1], feature_names=np.arange(2)),
        LinearModel(np.eye(3), [1, 2, 3], ["=1", 1, 2.5], feature_names=["é", "\n", '"']),
    ],
    ids=repr,
)
def test_saving_changes_nothing(model, path):
    model.save(path)
    again = load_model(path)
    assert_array_equal(again.coef, model.coef, strict=True)
    assert_array_equal(again.intercept, model.intercept, strict=True)
    assert_array_equal(again.classes, model.classes, strict=True)
    assert again.feature_names == model.feature_names


def test_labels_that_json_lacks_leave_the_old_file(path):
    path.write_text("old")
    with pytest.raises(InputError, match="cannot be saved"):
        LinearModel([1], 0, np.array(["2020", "2021"], dtype="datetime64[ns]")).save(path)
    assert path.read_text() == "old"


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_pipeline_keeps_its_rounding_through_pickle_and_json(path, kind):
    path.write_bytes(pickle.dumps(PIPELINE))
    load_model(path, allow_pickle=True).save(path)
    ours, theirs = (
        certify_model(model, X.astype(kind), labels(3), Ball(0.1, 2))
        for model in (load_model(path), PIPELINE)
    )
    assert_array_equal(ours.lower, theirs.lower)
    assert_array_equal(ours.upper, theirs.upper)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3, "layers": []}, "version 3.*Upgrade"),
        ({"version": True}, "version"),
        ({"format": "other"}, "rerm-model"),
        ({"clases": [0, 1]}, "unknown fields.*clases"),
        ({"coef": [[2, "4"]]}, "coef.*numbers"),
        ({"coef": [[2, True]]}, "coef.*numbers"),
        ({"coef": [[2, 4], [1]]}, "unequal"),
        ({"coef": [[2, float("nan")]]}, "NaN"),
        ({"coef": [[2, 5]]}, "coef_size"),
        ({"classes": ["a", "a"]}, "different labels"),
        ({"feature_names": "ab"}, "feature_names"),
        ({"precision": "int8"}, "precision"),
        ({"rounding": {"roundings": 1}}, "lacks"),
    ],
    ids=str,
)
def test_json_that_is_wrong(path, change, message):
    path.write_text(json.dumps(json.loads(SAMPLE.read_bytes()) | change))
    with pytest.raises(FormatError, match=message):
        load_model(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_as_windows_saves_it(liblinear, path, encoding):
    path.write_bytes(liblinear("-s 0 -B 1").file)
    for source in (path, SAMPLE):
        expected = load_model(source).coef
        path.write_text(source.read_text("utf-8"), encoding, newline="\r\n")
        assert_array_equal(load_model(path).coef, expected)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", liblinear_models.CLASSIFIERS)
def test_liblinear_classifiers(liblinear, path, options, classes):
    theirs = liblinear(f"{options}, {classes} classes")
    path.write_bytes(theirs.file)
    model, scores = load_model(path), theirs.scores[:, 0] if classes == 2 else theirs.scores
    assert_array_equal(model.predict(X), theirs.predicted)
    assert_allclose(model.decision_function(X), scores, atol=1e-12)


@pytest.mark.parametrize("options", liblinear_models.OTHERS)
def test_liblinear_regressors_and_one_class(liblinear, path, options):
    theirs = liblinear(options)
    path.write_bytes(theirs.file)
    assert_allclose(load_model(path).decision_function(X), theirs.scores[:, 0], atol=1e-10)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["model.json", "model.onnx", "model.pkl"])
@pytest.mark.parametrize("protocol", [0, 5])
def test_a_pickle_is_not_run_without_the_flag(tmp_path, name, protocol):
    (tmp_path / name).write_bytes(pickle.dumps(Touch(tmp_path / "ran"), protocol))
    with pytest.raises(FormatError):
        load_model(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("compress", [0, 3, "gzip", "bz2", "xz"])
def test_joblib_files(path, compress):
    joblib.dump(model := Ridge().fit(X, X[:, 0]), path, compress=compress)
    with pytest.raises(FormatError, match="allow_pickle=True"):
        load_model(path)
    assert_allclose(load_model(path, allow_pickle=True).decision_function(X), model.predict(X))


def test_missing_huge_and_foreign_files(path):
    with pytest.raises(InputError, match="Cannot read"):
        load_model(path)
    with path.open("wb") as file:
        file.truncate(MOST_BYTES + 1)
    with pytest.raises(FormatError, match="limit of 512 MiB"):
        load_model(path)
    for content, message in [
        (b"", "empty"),
        (b"a,b\n1,2\n", "starts with 'a,b"),
        (b"svm_type c_svc\n", "LIBSVM"),
        (b'{"a":' * 100_000, "nested too deeply"),
        (b'{"coef": 1, "coef": 2}', "twice"),
        (pickle.dumps({"coef": 1}), "not dict"),
        (pickle.dumps(PIPELINE)[:-20], "Unpickling"),
    ]:
        path.write_bytes(content)
        with pytest.raises(FormatError, match=message):
            load_model(path, allow_pickle=True)


@pytest.fixture(params=["json", "liblinear", "onnx"])
def content(request):
    if request.param == "json":
        return SAMPLE.read_bytes().rstrip()
    if request.param == "onnx":
        return skl2onnx_graphs.SAMPLES.stored("scaler, PCA, ridge").file
    return liblinear_models.SAMPLES.stored("-s 0 -B 1").file.rstrip() + b"\n"


def test_a_file_cut_anywhere_is_refused(content, path):
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(FormatError):
            load_model(path)


def test_fuzzing_raises_only_our_own_errors(content, path):
    random, outcomes = np.random.default_rng(0), set()
    pieces = [b"-", b"e999", b"[", b"]", b"null", b"\n", b" ", b"0", b"9" * 30, b"\xff", b""]
    for _ in range(300):
        damaged, at = bytearray(content), random.integers(len(content))
        if random.random() < 0.6:
            damaged[at] ^= 1 << random.integers(8)
        else:
            damaged[at : at + random.integers(4)] = pieces[random.integers(len(pieces))]
        path.write_bytes(damaged)
        try:
            outcomes.add(type(load_model(path)))
        except FormatError:
            outcomes.add(FormatError)
    assert outcomes == {LinearModel, FormatError}
