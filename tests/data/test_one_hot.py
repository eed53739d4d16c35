"""Labels with a column for each class."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import rerm

X = 2 * np.eye(3)[[2, 0, 1, 0]]
WORDS = pd.Series(["c", "a", "b", "a"], name="y")
FLAGS = pd.get_dummies(WORDS)


def correct(y, classes, coef=None):
    model = rerm.LinearModel(np.eye(3) if coef is None else coef, 0, classes)
    return rerm.certify_model(model, X, y, rerm.Ball(0.1, 2)).robust.tolist()


@pytest.mark.parametrize(
    "y",
    [
        FLAGS,
        FLAGS[["b", "c", "a"]],
        pd.get_dummies(WORDS.to_frame()).iloc[:, ::-1],
        FLAGS.to_numpy(np.float32),
        FLAGS.to_numpy(int).tolist(),
        pd.DataFrame(FLAGS.to_numpy()),
        sparse.csr_array(FLAGS.to_numpy(int)),
    ],
)
def test_every_spelling_names_the_same_classes(y):
    assert correct(y, ["a", "b", "c"]) == [True] * 4


def test_unsorted_classes_need_named_columns():
    assert correct(FLAGS, ["b", "a", "c"]) == [True, False, False, False]
    with pytest.raises(rerm.InputError, match="not in sorted order"):
        correct(FLAGS.to_numpy(), ["b", "a", "c"])


def test_two_classes():
    coef, y = [1, -1, -1], np.array([0, 1, 0, 1])
    assert correct(y[:, None], None, coef) == [True] * 4
    assert correct(np.eye(2)[y], None, coef) == correct(np.eye(2)[y], [-1, 1], coef) == [True] * 4
    assert correct(np.eye(10)[3 + 5 * y], [3, 8], coef) == [True] * 4


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (FLAGS.to_numpy() * 0.7 + 0.1, "row 0 is .* not one 1 among zeros"),
        (np.eye(4, 3), "row 3 is"),
        (np.ones((4, 3)), "row 0 is"),
        (np.eye(4), "4 one-hot columns, but the model has 3 classes"),
        (FLAGS.set_axis(["a", "b", "d"], axis=1), "column 'd', which names none"),
        (FLAGS.set_axis(["a", "b", "y_b"], axis=1), "two columns for one class"),
        (FLAGS[:3], r"y must have shape \(4,\)"),
    ],
)
def test_anything_else_is_refused(y, message):
    with pytest.raises(rerm.InputError, match=message):
        correct(y, ["a", "b", "c"])


def test_estimators_take_their_classes_from_the_columns():
    model = rerm.RobustClassifier().fit(X, FLAGS)
    assert_array_equal(model.predict(X), WORDS)
    assert model.score(X, FLAGS.to_numpy()[::-1]) == 0
    learner = rerm.NoiseTolerantClassifier(0.1, 2, noise_rate=0.0, random_state=0)
    for _ in range(2):
        learner.partial_fit(X, np.eye(2)[[0, 1, 0, 1]], classes=["no", "yes"])
    assert learner.classes_.tolist() == ["no", "yes"]
