"""Reading, saving and loading the models that vote one against one."""

import json
import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import preprocessing as pp
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import RFE
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, NuSVC

import rerm
from rerm import FormatError, InputError, certify_model
from tests.voters import BOX, POSITIONS, X, Y, by_hand, svc

FAR = np.random.default_rng(1).normal(scale=5, size=(2000, 4))
MODELS = {
    "SVC": SVC(kernel="linear"),
    "ovo scores": SVC(kernel="linear", decision_function_shape="ovo"),
    "NuSVC": NuSVC(kernel="linear", break_ties=True),
    "scaled": make_pipeline(pp.StandardScaler(), SVC(kernel="linear")),
    "RFE": RFE(SVC(kernel="linear"), n_features_to_select=3),
    "OneVsOne": OneVsOneClassifier(make_pipeline(pp.StandardScaler(), RidgeClassifier())),
    "binned": make_pipeline(pp.Binarizer(threshold=0.5), OneVsOneClassifier(RidgeClassifier())),
}


def assert_sound(model, rows, y, threat):
    found = certify_model(model, rows, y, threat)
    assert found.robust.any()
    assert found.attacked.any()
    assert_array_equal(model.predict(found.adversarial) != y, found.attacked)
    assert found.clean_accuracy == model.score(rows, y)
    return found


@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_elects_as_its_original_does_however_it_is_kept(name, classes, tmp_path):
    rows, y = X[classes > POSITIONS], Y[classes > POSITIONS]
    original = MODELS[name].fit(rows, y)
    found = assert_sound(original, rows, y, rerm.Ball(1.7, np.inf))
    rerm.AdditiveModel(original).save(tmp_path / "model.json")
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(original))
    for file in ("model.json", "model.pkl"):
        model = pickle.loads(pickle.dumps(rerm.load_model(tmp_path / file, allow_pickle=True)))
        assert_array_equal(model.predict(FAR), original.predict(FAR))
        again = certify_model(model, rows, y, rerm.Ball(1.7, np.inf))
        assert_array_equal(again.robust, found.robust)
        assert_array_equal(again.attacked, found.attacked)


def test_the_rules_for_equal_votes_differ_on_those_rows():
    assert (svc().predict(FAR) != svc(break_ties=True).predict(FAR)).any()


def test_a_sparse_fit_gives_libsvms_duels():
    model = SVC(kernel="linear").fit(rows := sparse.csr_matrix(X), Y)
    assert_sound(model, rows, Y, BOX)
    scores = rerm.AdditiveModel(model).decision_function(X)
    assert model.decision_function_shape == "ovr"
    expected = model.set_params(decision_function_shape="ovo").decision_function(rows)
    assert_allclose(scores, expected, atol=1e-10)
    bounds = rerm.prediction_bounds(rerm.AdditiveModel(model), X, BOX)
    assert_allclose(bounds.upper, expected + abs(model.coef_.toarray()).sum(axis=1), atol=1e-9)


def test_a_table_with_levels_curves_and_an_opaque_step(tmp_path):
    table = pd.DataFrame(X, columns=list("abcd")).assign(e=np.where(X[:, 0] > 0, "up", "down"))
    steps = (pp.OneHotEncoder(), ["e"]), (pp.SplineTransformer(n_knots=3), ["a"])
    columns = make_column_transformer(*steps, (pp.Normalizer(), ["b", "c"]), ("passthrough", ["d"]))
    model = make_pipeline(columns, SVC(kernel="linear")).fit(table, Y)
    threat = BOX & rerm.Frozen(["b", "c"])
    assert_sound(model, table, Y, threat).save(tmp_path / "proof.npz")
    assert rerm.verify_certificate(tmp_path / "proof.npz", model=model, X=table, y=Y).valid


def test_documents():
    words = np.random.default_rng(0).choice(["ab", "cd", "ef", "gh", "ij"], (40, 5))
    documents, y = [" ".join(row) for row in words], np.arange(40) % 4
    model = make_pipeline(CountVectorizer(), SVC(kernel="linear")).fit(documents, y)
    found = certify_model(model, documents, y, rerm.Ball(0.1, 1))
    assert_array_equal(model[-1].predict(found.adversarial) != y, found.attacked)
    assert found.attacked.any()


def test_the_sum_over_support_vectors_is_allowed_for():
    # Moved far from 0, the model is the same. But libsvm's terms are about 1e10, and cancel.
    rows, model = X + 1e5, SVC(kernel="linear").fit(X, Y)
    model.intercept_ = model._intercept_ = model.intercept_ - 1e5 * model.coef_.sum(axis=1)
    model.support_vectors_ += 1e5
    margins = certify_model(model, rows, Y, rerm.Ball(0, 2)).lower
    best, w = int(margins.argmax()), model.coef_
    duels = [k for k, pair in enumerate(combinations(range(5), 2)) if POSITIONS[best] in pair]
    scores = np.abs(w @ rows[best] + model.intercept_)[duels]
    edge = (scores / np.abs(w).sum(axis=1)[duels]).min()
    near, clear = (rerm.Ball(edge - gap, np.inf) for gap in (1e-6, 0.5))
    assert certify_model(model, rows[[best]], Y[[best]], near).unknown[0]
    assert certify_model(model, rows[[best]], Y[[best]], clear).robust[0]


@pytest.mark.parametrize(
    ("model", "classes", "message"),
    [
        (SVC(kernel="linear", break_ties=True, decision_function_shape="ovo"), 3, "cannot predict"),
        (CalibratedClassifierCV(SVC(kernel="linear"), ensemble=False), 3, "several classes"),
        (OneVsOneClassifier(GaussianNB()), 3, "not linear scores"),
        (OneVsOneClassifier(SVC()), 3, "kernel='rbf'"),
        (OneVsOneClassifier(FixedThresholdClassifier(RidgeClassifier())), 3, "linear scores"),
        (OneVsRestClassifier(OneVsOneClassifier(RidgeClassifier())), 3, "gives it votes"),
        (FixedThresholdClassifier(OneVsOneClassifier(RidgeClassifier())), 2, "gives it votes"),
    ],
    ids=range(7),
)
def test_other_votes_are_refused(model, classes, message):
    with pytest.raises(InputError, match=message):
        certify_model(model.fit(X, POSITIONS % classes), X, POSITIONS % classes, BOX)


@pytest.mark.filterwarnings("ignore")
def test_an_svc_that_dropped_a_class_or_was_edited_is_refused():
    model = SVC(kernel="linear").fit(X, Y, sample_weight=POSITIONS != 1)
    with pytest.raises(InputError, match="no duels for some of its classes"):
        certify_model(model, X, Y, BOX)
    model = SVC(kernel="linear").fit(X, Y)
    model.intercept_ = model.intercept_ + 1e-3  # which its predict does not read
    with pytest.raises(InputError, match="something other than its parameters"):
        certify_model(model, X, Y, BOX)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"voting": "last"}, '"voting" must be one of first, confidence'),
        ({"voting": None}, '"voting" must be'),
        ({"voting": ["first"]}, '"voting" must be'),
        ({"version": 1}, "unknown fields"),
        ({"classes": None}, '"classes" must be a list'),
        ({"classes": ["a", "b"]}, "3 different labels"),
        ({"coef": [[1], [2]], "intercept": 0}, "one for each pair"),
    ],
)
def test_a_damaged_file_of_duels_is_refused(tmp_path, change, message):
    by_hand(tmp_path, [[1], [2], [3]], [0, 0, 0])
    path = tmp_path / "duels.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(FormatError, match=message):
        rerm.load_model(path)
