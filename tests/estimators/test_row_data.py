"""Row data in training and in cross-validation, against folds that are cut by hand."""

import pickle

import cvxpy as cp
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import rerm
from rerm import RobustClassifier

RANDOM, ROWS = np.random.default_rng(0), 40
Y = np.arange(ROWS) % 2
X, SIGNS = RANDOM.normal(size=(ROWS, 2)) + Y[:, None] * 3, 2 * Y - 1
REACH = RANDOM.uniform(0, 1.5, ROWS)
INDEX = RANDOM.permutation(ROWS)  # so that a label is not a position
FRAME, LABELS = pd.DataFrame(X, INDEX, ["a", "b"]), pd.Series(Y, INDEX)
DATA = pd.DataFrame({"reach": REACH}, INDEX)
FOLDS = list(KFold(2).split(X))


def threat(z, x, reach):
    return [cp.abs(z - x) <= reach]


def least_hinge(rows, reach=REACH):
    w, b = cp.Variable(2), cp.Variable()
    moved = (reach if reach.ndim == 2 else np.outer(reach, [1, 1]))[rows] @ cp.abs(w)
    loss = cp.mean(cp.pos(1 - cp.multiply(SIGNS[rows], X[rows] @ w + b) + moved))
    return cp.Problem(cp.Minimize(loss + 0.005 * cp.sum_squares(w))).solve("CLARABEL")


def robust_share(model, rows):
    margins = SIGNS[rows] * (X[rows] @ model.coef_[0] + model.intercept_)
    return np.mean(margins > REACH[rows] * np.abs(model.coef_).sum())


@pytest.mark.parametrize("store", [np.array, sparse.csr_array, lambda X: da.from_array(X, (20, 2))])
def test_each_row_has_its_own_set(store):
    model = RobustClassifier(threat).fit(store(X), Y, row_data={"reach": REACH})
    assert model.coef_.shape == (1, 2)
    assert model.objective_ == pytest.approx(least_hinge(slice(None)), rel=1e-3)


def test_equal_rows_with_other_data_are_not_merged():
    rows, y, reach = [[-1.0], [-1], [1], [1]], [0, 0, 1, 1], [0, 0.5, 0, 0.5]
    model = RobustClassifier(threat).fit(rows, y, row_data={"reach": reach})
    assert model.objective_ == pytest.approx(0.005 * 2**2, rel=1e-3)  # no loss at w = 2


def test_vectors_come_in_a_frame_or_a_structured_array():
    reach = np.column_stack([REACH, REACH[::-1]])
    structured = np.zeros(ROWS, [("reach", float, 2)])
    structured["reach"] = reach
    for data in (pd.DataFrame(reach, columns=["reach", "reach"]), structured):
        found = cross_validate(
            RobustClassifier(threat),
            X,
            Y,
            cv=FOLDS[:1],
            params={"row_data": data},
            return_estimator=True,
        )
        least = least_hinge(FOLDS[0][0], reach)
        assert found["estimator"][0].objective_ == pytest.approx(least, rel=1e-3)


@pytest.mark.parametrize("data", [DATA, {"reach": DATA.reach}], ids=["frame", "dict"])
@pytest.mark.parametrize("routed", [False, True])
def test_cross_validation_splits_it_for_a_pipeline_and_its_scorer(routed, data):
    pipeline = make_pipeline(FunctionTransformer(), RobustClassifier(threat))
    scorer = rerm.robust_scorer(threat, row_data=None if routed else DATA)
    with sklearn.config_context(enable_metadata_routing=routed):
        found = cross_validate(
            pipeline,
            FRAME,
            LABELS,
            cv=FOLDS,
            scoring=pickle.loads(pickle.dumps(scorer)),
            params={"row_data" if routed else "robustclassifier__row_data": data},
            return_estimator=True,
        )
    for (train, test), fitted, score in zip(
        FOLDS, found["estimator"], found["test_score"], strict=True
    ):
        assert fitted[-1].objective_ == pytest.approx(least_hinge(train), rel=1e-3)
        assert score == robust_share(fitted[-1], test)


def test_a_grid_search_on_arrays_whose_scorer_needs_no_row_data():
    scorer = rerm.robust_scorer(rerm.Ball(0.1, 2))
    search = GridSearchCV(RobustClassifier(threat), {"alpha": [0.01]}, cv=FOLDS, scoring=scorer)
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(X, Y, row_data=DATA)
    assert search.best_estimator_.objective_ == pytest.approx(least_hinge(slice(None)), rel=1e-3)


@pytest.mark.parametrize(
    ("rows", "y", "values"),
    [
        (X[20:], Y[20:], REACH),
        (FRAME[20:], LABELS[20:], REACH),
        (X[20:], Y[20:], DATA.reach),
        (FRAME[20:].reset_index(drop=True), Y[20:], DATA.reach),
        (FRAME[20:].reset_index(drop=True), LABELS[20:], DATA.reach),
        (FRAME.iloc[np.arange(ROWS) // 2], LABELS.iloc[np.arange(ROWS) // 2], DATA.reach),
    ],
)
def test_a_dict_that_cannot_be_matched_to_a_fold_is_refused(rows, y, values):
    with pytest.raises(rerm.InputError, match=r"pass row_data=pandas\.DataFrame"):
        RobustClassifier(threat).fit(rows, y, row_data={"reach": values})


@pytest.mark.parametrize("step", [StandardScaler(), FunctionTransformer(pd.DataFrame.reset_index)])
def test_a_frame_in_another_order_is_refused_after_a_step_that_loses_the_index(step):
    pipeline = make_pipeline(step, RobustClassifier(threat))
    with pytest.raises(rerm.InputError, match="another order"):
        pipeline.fit(FRAME, LABELS, robustclassifier__row_data=DATA.sort_index())


@pytest.mark.parametrize("labels", [INDEX, INDEX + 100, INDEX.astype(str)])
def test_a_frame_in_another_order_is_refused_in_a_fold_and_by_its_scorer(labels):
    rows, y, data = (part.set_axis(labels) for part in (FRAME, LABELS, DATA))
    job = {"cv": FOLDS[:1], "params": {"row_data": data.sort_index()}, "error_score": "raise"}
    with pytest.raises(rerm.InputError, match="other index labels"):
        cross_validate(RobustClassifier(threat), rows, y, **job)
    with pytest.raises(rerm.InputError, match="other index labels"):
        rerm.robust_scorer(threat)(([1, 1], -3), rows[20:], y[20:], row_data=data.sort_index()[20:])


@pytest.mark.parametrize("labels", [INDEX + 100, INDEX.astype(str)])
def test_a_frame_that_only_counts_its_rows_pairs_by_position(labels):
    rows, y, data = FRAME.set_axis(labels), LABELS.set_axis(labels), DATA.reset_index(drop=True)
    job = {"cv": FOLDS, "params": {"row_data": data}, "return_estimator": True}
    found = cross_validate(RobustClassifier(threat), rows, y, **job)
    for (train, _), fitted in zip(FOLDS, found["estimator"], strict=True):
        assert fitted.objective_ == pytest.approx(least_hinge(train), rel=1e-3)


def test_a_scorer_that_lacks_its_row_data_says_how_to_get_it():
    model = ([1, 1], -3)
    with pytest.raises(rerm.InputError, match="enable_metadata_routing"):
        rerm.robust_scorer(threat)(model, X, Y)
    with pytest.raises(rerm.InputError, match="no pandas index"):
        rerm.robust_scorer(threat, row_data={"reach": REACH})
    with pytest.raises(rerm.InputError, match="by the rows' pandas index"):
        rerm.robust_scorer(threat, row_data=DATA)(model, X, Y)


def test_a_feature_map_on_dask_is_refused_but_predicts():
    model, blocks = RobustClassifier(feature_map=StandardScaler()), da.from_array(X, (20, 2))
    with pytest.raises(rerm.InputError, match=r"X\.compute\(\)"):
        model.fit(blocks, Y)
    assert_allclose(model.fit(X, Y).decision_function(blocks), model.decision_function(X))


def test_a_separator_keeps_clear_of_each_rows_own_set():
    rows, y = [[0.0], [10.0]], [0, 1]
    solution = rerm.find_separator(rows, y, threat, row_data={"reach": [1, 7]}, max_margin=True)
    assert_allclose([*solution.model.coef, solution.model.intercept], [1, -2], rtol=1e-5)
    witness = rerm.find_separator(rows, y, threat, row_data={"reach": [4, 7]}).witness
    assert (4 + 3 * witness.rows >= np.abs(witness.points - np.take(rows, witness.rows, 0)).T).all()
    assert witness.weights * (2 * witness.rows - 1) @ witness.points == pytest.approx(0, abs=1e-5)
