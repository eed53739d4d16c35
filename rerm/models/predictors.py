"""The last step of a scikit-learn model, as the arithmetic that gives its scores."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cross_decomposition import PLSRegression
from sklearn.feature_selection import RFE
from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier, OutputCodeClassifier
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

from rerm.errors import InputError
from rerm.models.affine import Affine, product, selection, shift
from rerm.models.duels import duel_coefficients, tie_rule_of
from rerm.models.wrappers import (
    PASS_WEIGHTS_ADVICE,
    is_defined_in,
    require_fitted,
    require_no_overrides,
    steps_of,
)

_LINEAR_MODULES = (
    "sklearn.linear_model.",
    "sklearn.svm.",
    "sklearn.discriminant_analysis",
    "rerm.",
)
_NOT_THE_HIGHEST_SCORE = (
    (
        (TunedThresholdClassifierCV, FixedThresholdClassifier, CalibratedClassifierCV),
        "inside a OneVsRestClassifier or a OneVsOneClassifier does not give linear scores. Use a "
        "plain classifier there.",
    ),
    (OutputCodeClassifier, "predicts the nearest code word. Use OneVsRestClassifier."),
)


def all_steps(model: Any) -> list[Any]:
    """Return a model's transformers, and then the step that predicts."""
    steps = list(steps_of(model))
    if not steps:
        raise InputError("The pipeline has no steps. It must end in a linear model.")
    require_no_overrides(steps[-1])
    if isinstance(steps[-1], RFE):  # it selects, and then predicts with a model of its own
        require_fitted(steps[-1])
        steps += all_steps(steps[-1].estimator_)
    return steps


def require_predictor(last: Any, regressor: bool) -> None:
    kind, is_kind = ("regressor", is_regressor) if regressor else ("classifier", is_classifier)
    if not isinstance(last, BaseEstimator) or not is_kind(last):
        raise InputError(
            f"model is a {type(last).__name__}, which is not a {kind}. Pass a linear {kind}."
        )
    for kinds, cause in _NOT_THE_HIGHEST_SCORE:
        if isinstance(last, kinds):
            raise InputError(f"A {type(last).__name__} {cause}")
    require_fitted(last)


def scoring_stages(step: Any) -> list[Affine]:
    """Return the step's arithmetic. That of `BernoulliNB` comes after it has binarised the rows."""
    name = type(step).__name__
    if isinstance(step, BernoulliNB):
        return [_bernoulli(step)]
    if isinstance(step, SVC | NuSVC | SVR | NuSVR):
        return _support_vectors(step)
    if isinstance(step, MultinomialNB | ComplementNB):
        priors = step.class_log_prior_ if isinstance(step, MultinomialNB) else 0.0
        return [product(step.feature_log_prob_, priors)]
    if isinstance(step, PLSRegression):
        return [shift(-step._x_mean), product(step.coef_, step.intercept_)]
    if _has_log_link(step):
        raise InputError(
            f"This {name} has a log link, so its predictions are not linear. Pass "
            "(model.coef_, model.intercept_), and take the exponential of the bounds."
        )
    if not is_defined_in(step, "predict", _LINEAR_MODULES) or not hasattr(step, "coef_"):
        raise InputError(
            f"model is a {name}, which is not known to be linear. {PASS_WEIGHTS_ADVICE}"
        )
    return [product(step.coef_, step.intercept_)]


def _has_log_link(step: Any) -> bool:
    if isinstance(step, TweedieRegressor):
        return bool(step.link == "log" or (step.link == "auto" and step.power > 0))
    return isinstance(step, GammaRegressor | PoissonRegressor)


def _support_vectors(step: Any) -> list[Affine]:
    """Return an SVM's sum over its support vectors, whose terms can dwarf those of `coef_`."""
    name = type(step).__name__
    if step.kernel != "linear":
        raise InputError(f"{name}(kernel={step.kernel!r:.40}) is not linear. Use kernel='linear'.")
    if not len(step.support_):
        return [product(np.zeros((len(step.intercept_), step.n_features_in_)), step.intercept_)]
    weights = step.dual_coef_ if tie_rule_of(step) is None else duel_coefficients(step)
    return [product(step.support_vectors_), product(weights, step.intercept_)]


def _bernoulli(step: Any) -> Affine:
    absent = np.log(1 - np.exp(step.feature_log_prob_))
    offsets = step.class_log_prior_ + absent.sum(axis=1)
    return product(step.feature_log_prob_ - absent, offsets)


def inner_steps(step: Any) -> list[list[Any]]:
    """Return the steps that give each class's score, or in a `OneVsOneClassifier` each duel's."""
    if getattr(step, "multilabel_", False):
        raise InputError(
            "This OneVsRestClassifier predicts several labels a row. Certify each of its "
            "estimators_ by itself."
        )
    if not all(hasattr(inner, "decision_function") for inner in step.estimators_):
        raise InputError(
            f"This {type(step).__name__} compares the outputs of {type(step.estimator).__name__}, "
            "which are not linear scores. Use a classifier that has a decision_function."
        )
    each = [all_steps(inner) for inner in step.estimators_]
    require_no_votes_in(step, each[0][-1])
    return each


def require_no_votes_in(wrapper: Any, inner: Any) -> None:
    if isinstance(inner, OneVsOneClassifier):
        raise InputError(
            f"A OneVsOneClassifier inside a {type(wrapper).__name__} gives it votes, which are "
            "not linear scores. Use a plain classifier there."
        )


def duel_signs(step: Any) -> list[Affine]:
    """Return the stage, if any, that makes inner classifiers positive for their first classes."""
    if tie_rule_of(step) is None:
        return []
    same = selection(np.arange(len(step.estimators_)), len(step.estimators_))
    return [replace(same, matrix=-same.matrix, picked=None)]
