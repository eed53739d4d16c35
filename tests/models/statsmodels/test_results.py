"""statsmodels' results that were fitted on arrays and frames."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import rerm

sm = pytest.importorskip("statsmodels.api")
links = sm.families.links
pytestmark = pytest.mark.filterwarnings("ignore:The .* link function does not respect")

random = np.random.default_rng(0)
X = random.uniform(-0.9, 0.9, size=(120, 3))
CHANCE = 0.5 + X @ [0.15, -0.1, 0.05]
Y = (random.uniform(size=120) < CHANCE).astype(int)
DESIGN, FRAME = sm.add_constant(X), pd.DataFrame(X, columns=["a", "b", "c"])
CORNERS = 0.2 * (2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1)
BOX, LOGIT = rerm.Ball(0.2, np.inf), sm.Logit(Y, DESIGN).fit(disp=0)


def at_corners(result):
    """Return the result's own predictions at each corner of `BOX`."""
    return np.array([result.predict(sm.add_constant(X + corner)) for corner in CORNERS])


def binomial(link):
    return sm.GLM(
        0.9 * CHANCE + 0.1 * Y, DESIGN, sm.families.Binomial(link(), check_link=False)
    ).fit()


CLASSIFIERS = {
    "Logit": lambda: LOGIT,
    "Probit": lambda: sm.Probit(Y, DESIGN).fit(disp=0),
    "l1": lambda: sm.Logit(Y, DESIGN).fit_regularized(alpha=0.5, disp=0),
    "ridge": lambda: sm.GLM(Y, DESIGN, sm.families.Binomial()).fit_regularized(alpha=0.01, L1_wt=0),
    "net": lambda: sm.GLM(Y, DESIGN, sm.families.Binomial()).fit_regularized(alpha=0.01),
    "counts": lambda: sm.GLM(np.c_[3 * Y, 1 - Y], DESIGN, sm.families.Binomial()).fit(),
} | {
    name: lambda name=name: binomial(getattr(links, name))
    for name in ("Cauchy", "CLogLog", "LogLog", "Log", "LogC", "Identity")
}


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("rows", [X, DESIGN], ids=["bare", "constant"])
def test_verdicts_are_those_of_the_results_own_probabilities(name, rows):
    result = CLASSIFIERS[name]()
    expected = ((at_corners(result) > 0.5) == Y).all(axis=0)
    found = rerm.certify_model(result, rows, Y, BOX)
    assert 0 < expected.sum() < 120
    assert_array_equal(found.robust, expected)
    assert_array_equal(found.attacked, ~expected)


REGRESSORS = {
    "OLS": lambda: sm.OLS(CHANCE + Y, DESIGN).fit(),
    "lasso": lambda: sm.OLS(CHANCE + Y, DESIGN).fit_regularized(alpha=0.01),
    "outputs": lambda: sm.OLS(np.c_[CHANCE, Y], DESIGN).fit(),
    "WLS": lambda: sm.WLS(Y, DESIGN, CHANCE).fit(),
    "GLS": lambda: sm.GLS(Y, DESIGN, CHANCE).fit(),
    "GLSAR": lambda: sm.GLSAR(Y, DESIGN).fit(),
    "RLM": lambda: sm.RLM(Y, DESIGN).fit(),
    "QuantReg": lambda: sm.QuantReg(CHANCE + Y, DESIGN).fit(),
    "Poisson": lambda: sm.Poisson(Y, DESIGN).fit(disp=0),
    "Gaussian": lambda: sm.GLM(Y, DESIGN).fit(),
    "Gamma": lambda: sm.GLM(CHANCE + Y, DESIGN, sm.families.Gamma()).fit(),
    "InverseGaussian": lambda: sm.GLM(2 + Y, DESIGN, sm.families.InverseGaussian()).fit(),
    "Sqrt": lambda: sm.GLM(Y, DESIGN, sm.families.Poisson(links.Sqrt())).fit(),
} | {name: CLASSIFIERS[name] for name in ("Logit", "Probit", "LogC", "CLogLog")}


@pytest.mark.parametrize("name", REGRESSORS)
def test_bounds_are_in_the_units_of_the_response(name):
    result = REGRESSORS[name]()
    found, reached = rerm.prediction_bounds(result, DESIGN, BOX), at_corners(result)
    assert (found.lower <= reached).all()
    assert (reached <= found.upper).all()
    assert_allclose([found.lower, found.upper], [reached.min(0), reached.max(0)], atol=1e-9)


def test_a_pole_of_the_link_leaves_no_bound_and_a_probability_stays_one():
    found = rerm.prediction_bounds(REGRESSORS["Gamma"](), X, rerm.Ball(100, np.inf))
    assert_array_equal([-found.lower, found.upper], np.inf)
    found = rerm.prediction_bounds(LOGIT, X, rerm.Bounds())
    assert_allclose([found.lower, 1 - found.upper], 0, atol=1e-9)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([7, 2, 5]),
        np.array(["z", "a", "m"], dtype=object),
        pd.Categorical(["z", "a", "m"], categories=["m", "z", "a"]),
    ],
)
def test_mnlogit_has_its_reference_class_and_its_labels(labels):
    codes = np.digitize(CHANCE + np.random.default_rng(1).normal(0, 0.05, 120), [0.45, 0.55])
    y = pd.Series(labels[codes])
    result = sm.MNLogit(y, DESIGN).fit(disp=0)
    own = pd.get_dummies(y).to_numpy().argmax(axis=1)
    expected = (at_corners(result).argmax(axis=2) == own).all(axis=0)
    assert expected.any()
    assert_array_equal(rerm.certify_model(result, DESIGN, y, BOX).robust, expected)
    assert_array_equal(rerm.certify_model(result, X, pd.get_dummies(y), BOX).robust, expected)
    result.remove_data()
    with pytest.raises(rerm.InputError, match="lost its labels"):
        rerm.certify_model(result, X, y, BOX)


THREATS = {
    "l1": rerm.Ball(0.3, 1),
    "count": rerm.Ball(1, 0) & rerm.Bounds(-0.9, 0.9),
    "sum": lambda z, x: [cp.norm(z - x) <= 0.3, cp.sum(z) == cp.sum(x)],
    "relative": rerm.Relative(0.5),
    "points": rerm.PointSet(lambda x: [x + 0.2, x - 0.2]).then(rerm.Ball(0.1, 2)),
    "black box": rerm.SupportSet(lambda c, x: x - 0.2 * np.where(c < 0, -1, 1)),
}


@pytest.mark.parametrize("name", THREATS)
def test_the_constant_never_moves(name):
    threat, y = THREATS[name], Y[:8]
    bare = rerm.certify_model((LOGIT.params[1:], LOGIT.params[0]), X[:8], y, threat)
    for at in (0, 2):
        found = rerm.certify_model(LOGIT, np.insert(X[:8], at, 1, axis=1), y, threat)
        assert_allclose([found.lower, found.upper], [bare.lower, bare.upper], atol=1e-6)
        assert_array_equal(found.adversarial[:, at], 1)
        assert_allclose(np.delete(found.adversarial, at, axis=1), bare.adversarial, atol=1e-3)
        assert at not in set(found.changes()["feature"])


def test_positions_and_values_are_in_the_columns_of_x():
    threat = BOX & rerm.Frozen([0, 1]) & rerm.Bounds(DESIGN.min(axis=0) - 1, [1, 9, 9, 9])
    found = rerm.certify_model(LOGIT, DESIGN, Y, threat & (lambda z, x: [z[2] == x[2]]))
    expected = (2 * Y - 1) * (DESIGN @ LOGIT.params) - 0.2 * abs(LOGIT.params[3])
    assert_allclose(found.lower, expected)


def test_values_by_name_need_none_for_the_constant():
    threat = rerm.Ball(0.2, np.inf, scale={"a": 1, "b": 2, "c": 0})
    found = rerm.certify_model(LOGIT, sm.add_constant(FRAME), Y, threat)
    expected = (2 * Y - 1) * (DESIGN @ LOGIT.params) - abs(LOGIT.params) @ [0, 0.2, 0.4, 0]
    assert_allclose(found.lower, expected)


@pytest.mark.parametrize("p", [0, 1, 2, np.inf])
def test_radii_leave_the_constant_alone(p):
    y = (LOGIT.predict() > 0.5).astype(int)[:5]
    found = rerm.certified_radius(LOGIT, DESIGN[:5], y, p)
    dual = np.linalg.norm(LOGIT.params[1:], {1: np.inf, 2: 2}.get(p, 1))
    assert_allclose(found.upper, abs(DESIGN[:5] @ LOGIT.params) / dual if p else 1)
    assert_array_equal(found.points[:, 0], 1)


def test_an_attack_that_moves_the_constant_is_refuted():
    ours = rerm.certify_model(LOGIT, DESIGN, Y, BOX)
    claim = ours.adversarial.copy()
    found = rerm.verify_claims(LOGIT, DESIGN, Y, BOX, adversarial=claim)
    assert_array_equal(found.confirmed, ours.attacked)
    assert np.isnan(found.counterexamples[~found.confirmed]).all()
    claim[:, 0] += 0.1
    assert rerm.verify_claims(LOGIT, DESIGN, Y, BOX, adversarial=claim).refuted.all()


def test_a_proof_is_saved_pickled_and_verified(tmp_path):
    result, rows = sm.Logit(Y, sm.add_constant(FRAME)).fit(disp=0), FRAME.assign(const=1)
    found = rerm.certify_model(result, rows, Y, BOX)
    found.save(path := tmp_path / "proof.npz")
    assert_array_equal(pickle.loads(pickle.dumps(found)).adversarial, found.adversarial)
    assert set(found.changes()["feature"]) == {"a", "b", "c"}
    assert rerm.verify_certificate(path, model=result, X=rows, y=Y, threat=BOX, exact=True)
    assert rerm.verify_certificate(path, model=result, threat=BOX)
    assert not rerm.verify_certificate(path, model=CLASSIFIERS["Probit"](), X=rows)


def test_other_containers():
    da = pytest.importorskip("dask.array")
    expected = rerm.certify_model(LOGIT, DESIGN, Y, BOX)
    for rows in (sparse.csr_array(DESIGN), da.from_array(DESIGN, (70, 2)), DESIGN.tolist()):
        assert_allclose(rerm.certify_model(LOGIT, rows, Y, BOX).adversarial, expected.adversarial)


def test_a_constant_that_is_not_one():
    result = sm.Logit(Y, design := np.insert(X, 3, 2.5, axis=1)).fit(disp=0)
    expected = rerm.certify_model(LOGIT, X, Y, BOX).lower
    for rows in (X, design):
        assert_allclose(rerm.certify_model(result, rows, Y, BOX).lower, expected, atol=1e-8)
    with pytest.raises(rerm.InputError, match=r"constant, which is 2\.5 in every row"):
        rerm.certify_model(result, DESIGN, Y, BOX)
    result.remove_data()
    with pytest.raises(rerm.InputError, match="its intercept is not known"):
        rerm.certify_model(result, X, Y, BOX)
    with pytest.raises(rerm.InputError, match="none of its columns"):
        rerm.certify_model(result, design, Y, BOX)


def test_an_implicit_constant_is_no_column():
    rows = np.c_[X, X[:, 0] > 0, X[:, 0] <= 0]
    result = sm.Logit(Y, rows).fit(disp=0)
    expected = (2 * Y - 1) * (rows @ result.params) - 0.2 * abs(result.params).sum()
    assert_allclose(rerm.certify_model(result, rows, Y, BOX).lower, expected)


def test_a_result_without_its_data_and_its_files(tmp_path):
    expected = rerm.certify_model(LOGIT, X, Y, BOX).lower
    result = sm.Logit(Y, sm.add_constant(FRAME)).fit(disp=0)
    assert result.params.index[0] == "const"  # it keeps its names only once they are asked for
    result.save(tmp_path / "m.pkl", remove_data=True)
    model = rerm.load_model(tmp_path / "m.pkl", allow_pickle=True)
    for rows in (FRAME, sm.add_constant(FRAME), DESIGN):
        found = rerm.certify_model(pickle.loads(pickle.dumps(model)), rows, Y, BOX)
        assert_allclose(found.lower, expected, atol=1e-8)
    rerm.AdditiveModel(LOGIT).save(tmp_path / "m.json")
    assert_allclose(
        rerm.certify_model(rerm.load_model(tmp_path / "m.json"), X, Y, BOX).lower, expected
    )
    with pytest.raises(rerm.InputError, match="another order"):
        rerm.certify_model(model, sm.add_constant(FRAME[["b", "a", "c"]]), Y, BOX)


class Shifted(links.Logit):
    def inverse(self, z):
        return super().inverse(z + 1)


def with_changed_link():
    result = sm.GLM(Y, DESIGN, sm.families.Binomial(links.Logit())).fit()
    result.model.family.link.inverse = np.tanh
    return result


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda: sm.Logit(Y, DESIGN), "result of its fit"),
        (lambda: sm.Logit(Y, DESIGN, offset=CHANCE).fit(disp=0), "with an offset"),
        (lambda: sm.GLM(Y, DESIGN, sm.families.Poisson(), exposure=CHANCE).fit(), "an exposure"),
        (lambda: sm.GEE(Y, DESIGN, np.arange(120) // 4).fit(), "GEE, which is not read"),
        (lambda: sm.Logit(Y, np.ones(120)).fit(disp=0), "only an intercept"),
        (lambda: binomial(Shifted), "link Shifted"),
        (lambda: binomial(links.Sqrt), "power link"),
        (with_changed_link, "does not predict what its link should give"),
        (REGRESSORS["OLS"], "predicts a number, and no class"),
    ],
)
def test_what_cannot_be_read_exactly_is_refused(result, message):
    with pytest.raises(rerm.InputError, match=message):
        rerm.certify_model(result(), X, Y, BOX)


def test_no_file_drops_a_link():
    with pytest.raises(rerm.InputError, match="through a link that no file holds"):
        rerm.AdditiveModel(REGRESSORS["Poisson"]())


def test_a_row_whose_probability_rounds_to_a_half_is_not_robust():
    result = sm.Logit(Y, X).fit(disp=0)
    row = 1e-17 * np.sign(result.params)[None]
    assert result.predict(row) == 0.5
    assert not rerm.certify_model(result, row, [1], rerm.Ball(0, 2)).robust[0]


@pytest.mark.parametrize("at", [0, 3])
def test_a_constant_in_place_of_a_feature_is_warned_of(at):
    result = sm.Logit(Y, design := np.insert(X, at, 1, axis=1)).fit(disp=0)
    with pytest.warns(UserWarning, match="If it is the constant, a feature is missing"):
        rerm.certify_model(result, np.delete(design, 1, axis=1), Y, BOX)


@pytest.mark.parametrize("name", ["OLS", "Poisson", "Gamma", "Logit"])
def test_the_scorer_tells_a_regressor_from_a_classifier(name):
    result = REGRESSORS[name]()
    reached = at_corners(result)
    expected = -((reached - Y) ** 2).max(axis=0).mean()
    expected = ((reached > 0.5) == Y).all(axis=0).mean() if name == "Logit" else expected
    assert_allclose(rerm.robust_scorer(BOX)(result, DESIGN, Y), expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_binary_probability_keeps_its_side_where_exp_overflows(name):
    result, far = CLASSIFIERS[name](), np.array([[1, -1e6, 0, 0], [1, 1e6, 0, 0]])
    chances = result.predict(far)
    assert not np.isnan(chances).any()
    assert rerm.certify_model(result, far, 1 * (chances > 0.5), BOX).robust.all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("first", [0, 1], ids=["constant", "bare"])
def test_mnlogit_is_unknown_where_its_probabilities_are_nan(first):
    y = np.repeat([0, 1, 2], 50)
    design = sm.add_constant(2 * y + np.random.default_rng(0).normal(size=150))
    result = sm.MNLogit(y, design).fit(disp=0)
    for step in (50, 500):
        threat = rerm.IncreaseOnly([1 - first]) & rerm.Ball(step, np.inf)
        found = rerm.certify_model(result, design[-1:, first:], y[-1:], threat)
        is_nan = np.isnan(result.predict(design[-1] + [0, step])).any()
        assert is_nan == (step == 500) == found.unknown[0] != found.robust[0]
