"""Stacks of images, wherever rows are taken."""

import json
import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV

import rerm
from rerm.data.tensors import transposition
from tests.images import (
    FIRST,
    FLAT,
    FLAT_MODEL,
    LABELS,
    LAST,
    ONE_HOT,
    WEIGHTS,
    channels_last,
    worst_margins,
    write_graph,
)

STEPS = np.random.default_rng(1).integers(1, 5, size=(3, 4, 5)) / 128
BALL = rerm.Ball(1, np.inf, scale=STEPS)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return rerm.load_model(write_graph(tmp_path_factory.mktemp("graph") / "first.onnx"))


@pytest.mark.parametrize("shape", [(3, 4, 5), (4, 5, 3), (6, 10)])
@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, np.ndarray.tolist])
def test_a_flat_model_takes_the_pixels_in_c_order(shape, container):
    X, threat = container(FLAT.reshape(12, *shape)), rerm.Ball(1, "inf", scale=STEPS.reshape(shape))
    found = rerm.certify_model(FLAT_MODEL, X, ONE_HOT, threat)
    assert_allclose(found.lower, worst_margins(STEPS), atol=1e-9)
    assert_allclose(abs(found.adversarial - X).max(axis=0), STEPS.reshape(shape))
    assert found.adversarial_at(3).shape == shape
    assert_array_equal(FLAT_MODEL.predict(X), LABELS)


@pytest.mark.parametrize("scale", [STEPS, channels_last(STEPS), STEPS[None], STEPS.ravel()])
def test_the_other_layout_is_transposed_and_comes_back_as_it_was(network, scale):
    found = rerm.certify_model(network, LAST, LABELS, rerm.Ball(1, np.inf, scale=scale))
    assert_allclose(found.upper, worst_margins(STEPS), atol=1e-4)
    assert 0 < found.attacked.sum() < 12
    assert (abs(found.adversarial - LAST) <= channels_last(STEPS)).all()
    assert_array_equal(network.predict(found.adversarial) != LABELS, found.attacked)
    copy = pickle.loads(pickle.dumps(found))
    assert_array_equal(copy.adversarial_at([5, 1]), found.adversarial[[5, 1]])
    changes = found.changes()
    assert copy.changes().equals(changes)
    assert_array_equal(FLAT[changes["row"], changes["feature"]], changes["before"])


def test_a_model_may_have_its_channels_last(tmp_path):
    model = rerm.load_model(write_graph(tmp_path / "last.onnx", (4, 5, 3)))
    assert_array_equal(model.predict(FLAT.reshape(12, 4, 5, 3).transpose(0, 3, 1, 2)), LABELS)


@pytest.mark.parametrize("clip", [False, True])
def test_the_shape_survives_a_pickle_and_a_file(tmp_path, clip):
    model = rerm.load_model(write_graph(tmp_path / "model.onnx", clip=clip))
    model.save(tmp_path / "model.json")
    expected = (FLAT.clip(0.25, 0.75) if clip else FLAT) @ WEIGHTS.T
    for copy in (pickle.loads(pickle.dumps(model)), rerm.load_model(tmp_path / "model.json")):
        assert_allclose(copy.decision_function(LAST), expected, atol=1e-5)
    fields = json.loads((tmp_path / "model.json").read_text())
    for shape in ([3, 4, 4], [60], [-3, -20], "345"):
        (tmp_path / "model.json").write_text(json.dumps(fields | {"input_shape": shape}))
        with pytest.raises(rerm.FormatError, match="input_shape"):
            rerm.load_model(tmp_path / "model.json")


@pytest.mark.parametrize("shape", [(3, 5, 4), (5, 4, 3), (6, 10), (12, 5)])
def test_any_other_shape_is_refused(network, shape):
    with pytest.raises(rerm.InputError, match=r"but the model takes \(3, 4, 5\)"):
        rerm.certify_model(network, FLAT.reshape(12, *shape), LABELS, rerm.Ball(0, 2))


def test_only_one_reading_of_a_shape_is_taken():
    assert transposition((28, 28), (1, 28, 28)) == (0, 1)
    assert transposition((28, 28, 1), (1, 28, 28)) == (0, 1, 2)
    assert transposition((3, 3, 3), (3, 3, 3)) == (0, 1, 2)
    assert transposition((32, 3, 32), (3, 32, 32)) is None
    assert transposition((1, 3, 3), (3, 1, 3)) is None


def test_values_for_each_channel_are_broadcast(network):
    steps = np.array([0.01, 0.02, 0.04])
    expected = worst_margins(np.repeat(steps, 20))
    for X, shape in ((FIRST, (3, 1, 1)), (LAST, (1, 1, 3)), (FLAT, (3, 1, 1))):
        found = rerm.certify_model(
            network, X, LABELS, rerm.Ball(1, "inf", scale=steps.reshape(shape))
        )
        assert_allclose(found.upper, expected, atol=1e-4)
    with pytest.raises(
        rerm.InputError, match=r"shape \(3, 1, 1\), but the images have \(4, 5, 3\)"
    ):
        rerm.certify_model(network, LAST, LABELS, rerm.Bounds(np.zeros((3, 1, 1))))


@pytest.mark.parametrize("total", [False, True])
def test_radii_come_back_in_the_layout_of_x(network, total):
    def radii(X, low):
        within = rerm.Bounds(low, 1) & (lambda z, x: [cp.sum(z) == cp.sum(x) if total else z <= 1])
        return rerm.certified_radius(network, X[:2], ONE_HOT[:2], 2, within=within)

    low = FIRST[:2].min(axis=0)
    flat, last = radii(FLAT, low.ravel()), radii(LAST, channels_last(low))
    assert_allclose(last.upper, flat.upper)
    assert_allclose(last.points, channels_last(flat.points.reshape(2, 3, 4, 5)), atol=1e-9)


@pytest.mark.parametrize("row_data", [None, {"top": np.full(12, 2)}])
def test_claimed_attacks_may_be_in_either_layout(network, row_data):
    threat = BALL if row_data is None else BALL & (lambda z, x, top: [z <= top])
    ours = rerm.certify_model(network, FIRST, LABELS, BALL)
    for claimed in (ours.adversarial, channels_last(ours.adversarial)):
        found = rerm.verify_claims(
            network, LAST, ONE_HOT, threat, adversarial=claimed, row_data=row_data
        )
        assert_array_equal(found.confirmed, worst_margins(STEPS) <= 0)
        assert_allclose(
            found.counterexamples[found.confirmed], channels_last(ours.adversarial)[ours.attacked]
        )
    with pytest.raises(rerm.InputError, match="adversarial is flat"):
        rerm.verify_claims(network, LAST, LABELS, BALL, adversarial=FLAT)


def test_claimed_radii(network):
    found = rerm.verify_radii(network, LAST, ONE_HOT, 1.0, np.inf, scale=channels_last(STEPS))
    assert_array_equal(found.confirmed, worst_margins(STEPS) > 0)
    assert found.counterexamples.shape == LAST.shape


def test_a_saved_proof_is_compared_with_images(network, tmp_path):
    threat, path = rerm.Ball(1, np.inf, scale=channels_last(STEPS)), tmp_path / "proof.npz"
    rerm.certify_model(network, LAST, LABELS, threat).save(path)
    for X in (LAST, FIRST, FLAT, None):
        assert rerm.verify_certificate(path, model=network, X=X, y=ONE_HOT, threat=threat)
    assert not rerm.verify_certificate(path, model=network, X=LAST[::-1])


def test_shifts_follow_the_channels_wherever_they_are(network):
    padded = np.pad(FIRST, [(0, 0), (0, 0), (1, 1), (1, 1)])
    moved = [padded[..., i : i + 4, j : j + 5].reshape(12, -1) for i in range(3) for j in range(3)]
    scores = np.array(moved) @ WEIGHTS.T
    gaps = np.where(ONE_HOT == 1, np.inf, scores[:, range(12), LABELS, None] - scores)
    threat = rerm.ImageTransforms((4, 5, 3), max_shift=1)
    for model, X in ((FLAT_MODEL, FIRST), (network, LAST), (network, FLAT)):
        found = rerm.certify_model(model, X, LABELS, threat)
        assert_allclose(found.upper, gaps.min(axis=(0, 2)), atol=1e-4)
    for shape in ((3, 4, 5), (5, 4, 3)):
        with pytest.raises(rerm.DeclarationError, match="does not fit images"):
            rerm.certify_model(FLAT_MODEL, FIRST, LABELS, rerm.ImageTransforms(shape, max_shift=1))


def test_a_regressor_is_bounded_and_scored():
    targets = np.column_stack([LABELS == 0, LABELS != 0]).astype(float)  # outputs, and no labels
    model = Ridge().fit(FLAT, targets)
    reach = abs(model.coef_) @ STEPS.ravel()
    assert_allclose(rerm.prediction_bounds(model, FIRST, BALL).upper, model.predict(FLAT) + reach)
    error = np.mean((abs(model.predict(FLAT) - targets) + reach) ** 2)
    assert rerm.robust_scorer(BALL)(model, FIRST, targets) == pytest.approx(-error)
    with pytest.raises(rerm.InputError, match="1d array"):
        rerm.RobustRegressor().fit(FIRST, targets)


def test_an_oracle_answers_in_images():
    oracle = rerm.compile_oracle(rerm.Ball(1, np.inf, scale=STEPS), 60)
    c = WEIGHTS[0].reshape(3, 4, 5) + 1 / 128
    found = oracle.minimize(channels_last(c), LAST)
    assert_allclose(found.points, channels_last(FIRST - STEPS * np.sign(c)))
    assert_allclose(found.weighted_sum(np.ones(12)), found.points.sum(axis=0))
    assert oracle.contains(LAST[0], found.points[0])
    assert_allclose(oracle.project(LAST[0], LAST[0] + 1), channels_last(FIRST[0] + STEPS))


def test_a_separator_and_a_witness_keep_the_shape():
    y = ONE_HOT[:, 0] == 1
    found = rerm.find_separator(LAST, np.column_stack([~y, y]), rerm.Ball(0.01, np.inf))
    assert found.certificate.adversarial.shape == LAST.shape
    assert_array_equal(found.model.predict(FIRST), y)
    witness = rerm.find_separator(LAST, y, rerm.Ball(1, np.inf)).witness
    assert abs(witness.points - LAST[witness.rows]).max() <= 1 + 1e-9


def test_an_estimator_remembers_the_layout_that_it_was_fitted_on():
    flat = rerm.RobustClassifier(rerm.Ball(1, np.inf, scale=STEPS.ravel())).fit(FLAT, LABELS)
    model = rerm.RobustClassifier(BALL).fit(FIRST, ONE_HOT)
    assert_allclose(model.coef_, flat.coef_)
    assert_allclose(model.decision_function(LAST), flat.decision_function(FLAT))
    assert model.score(LAST, ONE_HOT) == flat.score(FLAT, LABELS)
    scorer = rerm.robust_scorer(BALL)
    assert scorer(model, LAST, ONE_HOT) == scorer(flat, FLAT, LABELS)
    search = GridSearchCV(model, {"alpha": [0.01]}, cv=[(range(12), range(12))]).fit(FIRST, ONE_HOT)
    assert scorer(search, LAST, ONE_HOT) == scorer(flat, FLAT, LABELS)
    assert_allclose(
        model.fit(FLAT, LABELS).decision_function(FLAT.reshape(12, 6, 10)),
        flat.decision_function(FLAT),
    )


def test_dask_images_in_any_blocks(network):
    da = pytest.importorskip("dask.array")
    X, y = da.from_array(LAST, chunks=(5, 2, 5, 2)), da.from_array(ONE_HOT, chunks=(5, 2))
    kept = da.from_array(np.ones(12, bool), chunks=5)
    for rows in (X, X[kept]):  # the second has blocks of unknown lengths
        found = rerm.certify_model(network, rows, y, BALL)
        assert_allclose(found.upper, worst_margins(STEPS), atol=1e-4)
        assert_array_equal(network.predict(found.adversarial) != LABELS, found.attacked)
    model = rerm.RobustClassifier(BALL, tol=0.1).fit(X, y)
    expected = LAST.reshape(12, -1) @ model.coef_.T + model.intercept_
    assert_allclose(model.decision_function(da.from_array(FIRST, chunks=7)), expected)


def test_a_moved_threshold_keeps_the_layout_of_the_model_inside():
    y, ball = LABELS == 0, rerm.Ball(1e-6, 2)
    inner = rerm.RobustClassifier(ball)
    model = FixedThresholdClassifier(inner, threshold=0.1, response_method="decision_function")
    found = rerm.certify_model(model.fit(FIRST, y), LAST, y, ball)
    assert_allclose(found.lower, (2 * y - 1) * (model.decision_function(FIRST) - 0.1), atol=1e-4)


def test_a_value_for_each_last_channel_broadcasts(network):
    by_channel = np.array([1, 2, 4]) / 128
    found = rerm.certify_model(network, LAST, LABELS, rerm.Ball(1, np.inf, scale=by_channel))
    assert_allclose(found.lower, worst_margins(by_channel.repeat(20)), atol=1e-4)


def test_shifts_of_a_cube_are_refused():
    shifts = rerm.ImageTransforms((3, 3, 3), max_shift=1)
    with pytest.raises(rerm.DeclarationError, match="which axis holds the channels"):
        rerm.certify_model((np.ones(27), 0), np.ones((1, 3, 3, 3)), [1], shifts)
