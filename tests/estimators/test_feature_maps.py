"""Training through a feature map, against plain CVXPY on a list of every allowed point."""

import itertools
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import RBFSampler
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline

import rerm
from rerm import Ball, RobustClassifier, RobustRegressor

PLANS = ["basic", "gold", "plus"]
RANDOM, ROWS = np.random.default_rng(0), 30
X = pd.DataFrame(
    {
        "plan": RANDOM.choice(PLANS, ROWS),
        "debt": np.where(np.arange(ROWS) % 7, RANDOM.integers(2, 12, ROWS), np.nan),
        "years": RANDOM.integers(0, 12, ROWS) * 1.0,
        "size": RANDOM.normal(size=ROWS),
    }
)
SCORE = (X.years - 6).abs() - X.debt.fillna(9) / 2 + (X.plan == "gold") + 2 * X["size"]
Y = np.where(SCORE.median() < SCORE, "ok", "bad")
EFFORT = np.arange(ROWS) % 3


def gaming(z, x, effort):
    numbers = ["debt", "years"]
    return [cp.norm1(z[numbers] - x[numbers]) + cp.norm1(z["plan"] - x["plan"]) / 2 <= effort]


THREAT = rerm.Only(["plan", "debt", "years"]) & rerm.Integer(["debt", "years"]) & gaming
THREAT &= rerm.Bounds({"debt": 1})


def allowed(row, effort):
    moves = itertools.product(PLANS, range(-effort, effort + 1), range(-effort, effort + 1))
    points = [
        (plan, row.debt + debt, row.years + years, row.size)
        for plan, debt, years in moves
        if (plan != row.plan) + abs(debt) + abs(years) <= effort and not row.debt + debt < 1
    ]
    return pd.DataFrame(points, columns=X.columns)


SETS = [allowed(row, effort) for row, effort in zip(X.itertuples(), EFFORT, strict=True)]
BINS = pre.KBinsDiscretizer(4, strategy="uniform")
LOGS = make_pipeline(SimpleImputer(add_indicator=True), pre.FunctionTransformer(np.log1p))
MAPS = {
    "scorecard": make_column_transformer(
        (pre.OneHotEncoder(), ["plan"]),
        (BINS, ["years"]),
        (LOGS, ["debt"]),
        remainder="passthrough",
    ),
    "splines beside a frozen step that is not additive": make_column_transformer(
        (pre.OneHotEncoder(drop="first"), ["plan"]),
        (pre.SplineTransformer(3, 2), ["years"]),
        (RBFSampler(n_components=3, random_state=0), ["size"]),
    ),
    "none": None,
}


def images(fitted, sets):
    """Return the images of all the points, and the row of each."""
    join = pd.concat if isinstance(sets[0], pd.DataFrame) else np.vstack
    found = fitted.transform(join(sets))
    owners = np.repeat(np.arange(len(sets)), list(map(len, sets)))
    return found.toarray() if sparse.issparse(found) else np.asarray(found), owners


def least_hinge(fitted, sets, y, units=1.0):
    (Z, owners), (classes, own) = images(fitted, sets), np.unique(y, return_inverse=True)
    count, losses = len(classes), cp.Variable(len(y), nonneg=True)
    W, b = cp.Variable((1 if count == 2 else count, Z.shape[1])), cp.Variable((1, count))
    scores = Z @ cp.vstack([0 * W, W] if count == 2 else [W]).T + np.ones((len(Z), 1)) @ b
    is_own = np.eye(count)[own[owners]]
    mine = cp.sum(cp.multiply(scores, is_own), axis=1)
    bounds = [losses[owners] >= cp.max(scores + 1 - is_own, axis=1) - mine]
    penalty = 0.005 * cp.sum_squares(W @ np.diag(units * np.ones(Z.shape[1])))
    return cp.Problem(cp.Minimize(cp.mean(losses) + penalty), bounds).solve("CLARABEL")


def assert_optimal(model, least):
    assert model.objective_ - model.gap_ - 1e-7 <= least <= model.objective_ + 1e-7
    assert model.gap_ <= model.tol * model.objective_


def least_margins(model, sets, signs):
    points, owners = pd.concat(sets), np.repeat(np.arange(len(sets)), list(map(len, sets)))
    return pd.Series(model.decision_function(points) * signs[owners]).groupby(owners).min()


@pytest.fixture(scope="module")
def scorecard():
    model = RobustClassifier(THREAT, feature_map=MAPS["scorecard"])
    return model.fit(X, Y, row_data={"effort": EFFORT})


@pytest.mark.parametrize("name", MAPS)
def test_a_table_is_trained_to_the_least_loss_over_every_allowed_point(name):
    model = RobustClassifier(THREAT, feature_map=MAPS[name]).fit(X, Y, row_data={"effort": EFFORT})
    assert_optimal(model, least_hinge(model.feature_map_, SETS, Y))
    assert not hasattr(MAPS[name], "transformers_")


@pytest.mark.parametrize(
    "store", [pd.DataFrame.convert_dtypes, pd.DataFrame.to_numpy, pl.from_pandas]
)
def test_text_and_missing_cells_need_no_feature_map_in_any_container(store):
    rows = X.assign(plan=X.plan.mask(X.years < 2))
    numbers = [X.debt.fillna(X.debt.median()), X.debt.isna(), X.years, X["size"]]
    encoded = np.column_stack([pd.get_dummies(rows.plan, dummy_na=True), *numbers]).astype(float)
    sets = [x + np.outer([-0.1, 0.1], np.eye(8)[-1]) for x in encoded]
    model = RobustClassifier(Ball(0.1, 2) & rerm.Only(3)).fit(store(rows), Y)
    assert_optimal(model, least_hinge(pre.FunctionTransformer(), sets, Y))


def test_three_classes_of_which_one_moves_under_standardised_outputs():
    y = np.digitize(SCORE, SCORE.quantile([1 / 3, 2 / 3]))
    model = RobustClassifier(
        rerm.ByClass({0: THREAT}), feature_map=MAPS["scorecard"], standardize=True
    ).fit(X, y, row_data={"effort": EFFORT})
    sets = [own if y[row] == 0 else X.iloc[[row]] for row, own in enumerate(SETS)]
    deviations = images(model.feature_map_, [X])[0].std(axis=0)
    assert_optimal(model, least_hinge(model.feature_map_, sets, y, deviations))


def test_a_regressor_and_its_bounds():
    model = RobustRegressor(THREAT, feature_map=MAPS["scorecard"])
    model.fit(X, SCORE + 100, row_data={"effort": EFFORT})
    (Z, owners), errors = images(model.feature_map_, SETS), cp.Variable(ROWS)
    w, b = cp.Variable(Z.shape[1]), cp.Variable()
    objective = cp.Minimize(cp.sum_squares(errors) / ROWS + 0.005 * cp.sum_squares(w))
    worst = [errors[owners] >= cp.abs(Z @ w + b - SCORE.to_numpy()[owners])]
    assert_optimal(model, cp.Problem(objective, worst).solve("CLARABEL"))
    bounds = rerm.prediction_bounds(model, X, THREAT, row_data={"effort": EFFORT})
    predictions = pd.Series(model.predict(pd.concat(SETS))).groupby(owners)
    assert_allclose([bounds.lower, bounds.upper], [predictions.min(), predictions.max()])


def test_rows_in_one_bin_keep_their_own_sets():
    """At 0 and 3 a row is safe, and at 4 it can leave its bin, which ends at 4.5."""
    rows, y = np.array([[0.0], [0], [3], [4], [7], [9], [9]]), [0, 0, 0, 0, 1, 1, 1]
    bins = pre.KBinsDiscretizer(2, strategy="uniform")
    model = RobustClassifier(Ball(1, 2), feature_map=bins).fit(rows, y)
    assert_optimal(model, least_hinge(model.feature_map_, [[x - 1, x + 1] for x in rows], y))


@pytest.mark.parametrize("store", [np.array, np.float32, sparse.csr_array])
@pytest.mark.parametrize(
    "feature_map",
    [
        pre.MaxAbsScaler(),
        pre.StandardScaler(with_mean=False, copy=False),
        PCA(2, svd_solver="arpack"),
    ],
    ids=lambda step: type(step).__name__,
)
def test_an_affine_map_of_a_box(feature_map, store):
    rows = X.drop(columns="plan").fillna(9).round().to_numpy()
    given = store(rows)
    model = RobustClassifier(Ball(0.25, np.inf), feature_map=feature_map).fit(given, Y)
    assert abs(given - rows).max() == 0
    corners = np.array(list(itertools.product([-0.25, 0.25], repeat=3)))
    least = least_hinge(model.feature_map_, [x + corners for x in rows], Y)
    assert model.objective_ - model.gap_ - 1e-6 <= least <= model.objective_ + 1e-6


@pytest.mark.parametrize("feature_map", [pre.StandardScaler(), PCA(whiten=True)], ids=repr)
def test_an_affine_map_of_a_ball_under_a_smooth_loss(feature_map):
    rows, signs = X[["years", "size"]].to_numpy(), np.where(Y == "ok", 1, -1)
    model = RobustClassifier(Ball(0.25, 2), feature_map=feature_map, loss="logistic").fit(rows, Y)
    transform, w, b = model.feature_map_.transform, cp.Variable(2), cp.Variable()
    slopes = transform(np.eye(2)) - transform(np.zeros((1, 2)))
    margins = cp.multiply(signs, transform(rows) @ w + b) - 0.25 * cp.norm(slopes @ w)
    objective = cp.mean(cp.logistic(-margins)) + 0.005 * cp.sum_squares(w)
    assert_optimal(model, cp.Problem(cp.Minimize(objective)).solve("CLARABEL"))


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_constraints_name_the_outputs_and_curves_are_no_shift(loss):
    rows, signs = X[["years", "size"]], np.where(Y == "ok", 1, -1)
    options = {"loss": loss, "constraints": lambda w, b: [w["years_0.0"] <= -0.5, w["size"] <= 1]}
    bins = make_column_transformer(
        (BINS, ["years"]), remainder="passthrough", verbose_feature_names_out=False
    )
    threat = rerm.Only("years") & Ball(1, 2)
    model = RobustClassifier(threat, feature_map=bins, **options).fit(rows, Y)
    w, b = cp.Variable(5), cp.Variable()
    ends = (model.feature_map_.transform(rows.assign(years=rows.years + k)) for k in (-1, 1))
    margins = cp.minimum(*(cp.multiply(signs, Z @ w + b) for Z in ends))
    losses = cp.pos(1 - margins) if loss == "hinge" else cp.logistic(-margins)
    objective = cp.Minimize(cp.mean(losses) + 0.005 * cp.sum_squares(w))
    assert_optimal(model, cp.Problem(objective, [w[0] <= -0.5, w[4] <= 1]).solve("CLARABEL"))


def test_documents_under_an_added_word():
    words, random = (
        np.array(["cash", "free", "hello", "lunch", "now", "team", "win"]),
        np.random.default_rng(1),
    )
    y = np.arange(24) % 2
    chances = np.array([[1, 1, 4, 4, 2, 4, 0], [4, 4, 1, 0, 2, 1, 4]]) / 16
    documents = [" ".join(random.choice(words, 6, p=chances[label])) for label in y]
    threat = rerm.ByClass(
        {1: Ball(1, 1) & rerm.IncreaseOnly(list(words)) & rerm.Integer(list(words))}
    )
    model = RobustClassifier(threat, feature_map=CountVectorizer(binary=True)).fit(documents, y)
    added = (
        [f"{text} {word}" for word in ["", *words[: 7 * y[i]]]] for i, text in enumerate(documents)
    )
    sets = [pd.DataFrame({"text": texts}) for texts in added]
    counter = pre.FunctionTransformer(lambda frame: model.feature_map_.transform(frame.text))
    assert_optimal(model, least_hinge(counter, sets, y))
    certificate = rerm.certify_model(model, documents, y, threat)
    least = [
        (model.decision_function(own.text) * (2 * k - 1)).min()
        for own, k in zip(sets, y, strict=True)
    ]
    assert_allclose(certificate.lower, least, atol=1e-7)


def test_every_way_to_hold_the_model_certifies_it_alike(scorecard, tmp_path):
    rerm.AdditiveModel(scorecard).save(tmp_path / "model.json")
    expected = least_margins(scorecard, SETS, np.where(Y == "ok", 1, -1))
    for model in (
        scorecard,
        pickle.loads(pickle.dumps(scorecard)),
        make_pipeline("passthrough", scorecard),
        FixedThresholdClassifier(scorecard, response_method="decision_function"),
        rerm.load_model(tmp_path / "model.json"),
    ):
        certificate = rerm.certify_model(model, X, Y, THREAT, row_data={"effort": EFFORT})
        assert_allclose(certificate.lower, expected, atol=1e-7)
        assert_array_equal(model.predict(X), scorecard.predict(X))


def test_the_cheapest_change_is_one_of_the_raw_columns(scorecard):
    y, within = scorecard.predict(X), rerm.Only("years") & rerm.Integer("years") & Ball(12, 1)
    found = rerm.cheapest_change(scorecard, X, y, lambda z, x: cp.norm1(z - x), within=within)
    steps = np.arange(-12, 13)
    flips = np.array([scorecard.predict(X.assign(years=X.years + step)) != y for step in steps])
    assert_allclose(found.upper, np.where(flips, abs(steps)[:, None], np.inf).min(axis=0))


def test_as_many_outputs_as_columns_are_not_taken_for_the_columns():
    rows = X[["years", "size"]].to_numpy() / 100
    y = rows[:, 0] > 0.055
    model = RobustClassifier(feature_map=pre.StandardScaler()).fit(rows, y)
    margins = model.decision_function(rows) * np.where(y, 1, -1)
    expected = margins - 0.01 * np.abs(model.coef_ / rows.std(axis=0)).sum()
    assert_allclose(rerm.certify_model(model, rows, y, Ball(0.01, np.inf)).lower, expected)


def test_images_keep_their_shape():
    rows = np.random.default_rng(0).random((20, 2, 3, 1))
    y = rows[:, 0, 0, 0] > 0.5
    model = RobustClassifier(Ball(0.01, 2), feature_map=pre.StandardScaler()).fit(rows, y)
    certificate = rerm.certify_model(model, rows.transpose(0, 3, 1, 2), y, Ball(0.01, 2))
    assert certificate.adversarial.shape == (20, 1, 2, 3)
    with pytest.raises(rerm.InputError, match="images of shape"):
        rerm.certify_model(model, rows.reshape(20, 6, 1, 1), y, Ball(0.01, 2))


def test_a_feature_with_no_limit_gets_no_weight():
    rows = X[["years", "size"]]
    model = RobustClassifier(rerm.Frozen("size"), feature_map=pre.StandardScaler()).fit(rows, Y)
    alone = RobustClassifier(standardize=True).fit(rows[["size"]], Y)
    assert model.coef_[0, 0] == 0
    assert model.objective_ == pytest.approx(alone.objective_, rel=2e-3)


def test_a_refit_forgets_the_feature_map(scorecard):
    rows = X[["years", "size"]].to_numpy()
    model = pickle.loads(pickle.dumps(scorecard)).set_params(threat=None, feature_map=None)
    assert_array_equal(model.predict(X), scorecard.predict(X))
    assert model.fit(rows, Y).feature_map_ is None
    assert_array_equal(model.coef_, clone(model).fit(rows, Y).coef_)


NUMBERS = X[["years", "size"]]


@pytest.mark.parametrize(
    ("feature_map", "rows", "message"),
    [
        (RBFSampler(), NUMBERS, "because of RBFSampler"),
        (pre.PolynomialFeatures(), NUMBERS, "because of PolynomialFeatures"),
        (np.log, NUMBERS, "FunctionTransformer"),
        (pre.StandardScaler, NUMBERS, "must be a scikit-learn transformer"),
        (pre.StandardScaler(), X, "cannot be fitted on X"),
        (pre.StandardScaler(), X[["debt"]], "must give finite numbers"),
        (pre.FunctionTransformer(lambda rows: rows[:5]), NUMBERS, "5 rows for X's 30"),
        (None, X[["debt"]], "feature_map=sklearn.impute.SimpleImputer"),
        (None, X.assign(years=["n/a", *map(str, range(29))]), "'n/a' in feature 'years'"),
    ],
)
def test_what_cannot_be_trained_is_refused(feature_map, rows, message):
    with pytest.raises(rerm.InputError, match=message):
        RobustClassifier(Ball(0.1, 2), feature_map=feature_map).fit(rows, Y)
    with pytest.raises(rerm.InputError, match=message):
        rerm.find_separator(rows, Y, Ball(0.1, 2), feature_map=feature_map)


def test_a_set_that_leaves_the_domain_of_the_feature_map_is_refused():
    model = RobustClassifier(Ball(0.5, 2), feature_map=pre.FunctionTransformer(np.log))
    with pytest.raises(rerm.DeclarationError, match=r"Row 1 .*not defined.*Bounds"):
        model.fit([[1.0], [0.25], [8.0], [9.0]], [0, 0, 1, 1])


@pytest.mark.parametrize("method", ["cutting_plane", "ellipsoid"])
def test_a_separator_over_a_parabola(method):
    rows, y = np.array([[-3.0], [0.0], [3.0]]), ["out", "in", "out"]
    square = pre.PolynomialFeatures(include_bias=False)
    options = {"feature_map": square, "method": method, "max_margin": True, "tol": 1e-4}
    solution = rerm.find_separator(rows, y, Ball(1, 2), **options)
    assert solution.status == "separated"
    assert solution.margin == pytest.approx(1.5, rel=1e-3)  # z² is at most 1, or at least 4
    assert_allclose(solution.halfspace.coef, [0, 1], atol=0.02)
    assert solution.model.predict([[-1.7], [1.4]]).tolist() == ["out", "in"]
    assert rerm.certify_model(solution.model, rows, y, Ball(1, 2)).robust.all()
    assert "x0^2" in solution._repr_html_()


def assert_vanishes(solution, signs):
    witness = solution.witness
    outputs = images(solution.feature_map, [witness.points])[0]
    assert_allclose(witness.images, outputs, atol=1e-12)
    signed = witness.weights * signs[witness.rows]
    assert_allclose([signed.sum(), *signed @ outputs], 0, atol=1e-5)


def test_a_witness_is_allowed_rows_whose_images_cancel():
    solution = rerm.find_separator(
        X, Y, THREAT, feature_map=MAPS["scorecard"], row_data={"effort": EFFORT}
    )
    assert_vanishes(solution, np.where(Y == "ok", 1, -1))
    for at, row in enumerate(solution.witness.rows):
        assert len(solution.witness.points.iloc[[at]].merge(SETS[row]))
    assert "image" in solution._repr_html_()


def test_a_witness_moves_an_unlimited_feature_in_its_own_units():
    rows, y = np.array([[0.0, 0], [0, 1], [50, 0], [50, 1]]), np.array([0, 0, 1, 1])
    threat = rerm.Frozen(1) & rerm.IncreaseOnly(0)
    solution = rerm.find_separator(rows, y, threat, feature_map=pre.StandardScaler())
    assert_vanishes(solution, 2 * y - 1)
    moves = solution.witness.points - rows[solution.witness.rows]
    assert (moves[:, 0] >= 0).all()
    assert not moves[:, 1].any()
