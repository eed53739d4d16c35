"""Pictures of a model that votes show its own predictions, or are refused."""

import pytest
from sklearn.svm import SVC

import rerm
from rerm.plots import plot_attack, plot_verdicts
from tests.voters import BOX, X, Y, svc


def test_an_attack_is_titled_with_the_class_that_is_elected():
    model, threat = svc(decision_function_shape="ovo"), rerm.Ball(5, 2)
    attack = rerm.certify_model(model, X[[3]], Y[[3]], threat).adversarial
    axes = plot_attack(model, X, Y, threat, row=3, shape=(2, 2))
    assert axes[1].get_title() == f"Attack\npredicted {model.predict(attack)[0]}"


def test_duels_are_not_drawn_as_the_borders_of_scores():
    with pytest.raises(rerm.InputError, match="votes one against one"):
        plot_verdicts(SVC(kernel="linear").fit(X[:, :2], Y), X[:, :2], Y, BOX)
