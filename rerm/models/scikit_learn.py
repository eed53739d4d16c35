"""Reading scikit-learn's linear models, bare or at the end of a pipeline of affine steps."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cross_decomposition import PLSRegression
from sklearn.feature_selection import RFE
from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier, OutputCodeClassifier
from sklearn.naive_bayes import ComplementNB, MultinomialNB
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

from rerm.errors import InputError
from rerm.models.affine import Affine, chain, product, shift, side_by_side
from rerm.models.agreement import require_same_on_trial_rows
from rerm.models.linear import LinearModel
from rerm.models.transformers import stages_of
from rerm.models.wrappers import PASS_WEIGHTS_ADVICE, is_defined_in, require_fitted, steps_of

_LINEAR_MODULES = (
    "sklearn.linear_model.",
    "sklearn.svm.",
    "sklearn.discriminant_analysis",
    "rerm.",
)
_ONE_VS_ONE = (
    "votes one against one, so the highest score need not win. Use LinearSVC or "
    "OneVsRestClassifier, or certify each pair of classes."
)
_NOT_THE_HIGHEST_SCORE = (
    (
        (TunedThresholdClassifierCV, FixedThresholdClassifier),
        "predicts by a threshold of its own. Move the threshold into the intercept of a "
        "LinearModel, and certify that.",
    ),
    (
        CalibratedClassifierCV,
        "predicts by calibrated probabilities, which need not agree with the linear scores. "
        "Certify a classifier that is not calibrated.",
    ),
    (OneVsOneClassifier, _ONE_VS_ONE),
    (OutputCodeClassifier, "predicts the nearest code word. Use OneVsRestClassifier."),
)


def read_estimator(model: Any, *, regressor: bool | None = False) -> LinearModel:
    """Fold a fitted model's steps into weights on its raw input, and check them against it.

    With `regressor=None` it may be a classifier or a regressor.
    """
    if not isinstance(model, BaseEstimator):
        raise InputError(
            "model must be a fitted scikit-learn linear model, a LinearModel or a tuple "
            f"(coef, intercept), not {type(model).__name__}. Read a file with load_model."
        )
    try:
        steps = _steps(model)
        if regressor is None:
            regressor = isinstance(steps[-1], BaseEstimator) and bool(is_regressor(steps[-1]))
        affine, classes = _fold(steps, regressor), None if regressor else steps[-1].classes_
        names = getattr(steps[0], "feature_names_in_", getattr(model, "feature_names_in_", None))
        folded = affine.as_model(classes, names)
        require_same_on_trial_rows(folded, model)
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"This {type(model).__name__} does not work as a fitted model should: {error!s:.300}. "
            "Fit it again, with this version of scikit-learn."
        ) from error
    vars(folded).update(_estimator=model)  # to be compared with it on the user's rows too
    return folded


def _steps(model: Any) -> list[Any]:
    steps = list(steps_of(model))
    if not steps:
        raise InputError("The pipeline has no steps. It must end in a linear model.")
    if isinstance(steps[-1], RFE):  # it selects, and then predicts with a model of its own
        require_fitted(steps[-1])
        steps += _steps(steps[-1].estimator_)
    return steps


def _fold(steps: list[Any], regressor: bool) -> Affine:
    last = steps[-1]
    kind, is_kind = ("regressor", is_regressor) if regressor else ("classifier", is_classifier)
    if not isinstance(last, BaseEstimator) or not is_kind(last):
        raise InputError(
            f"model is a {type(last).__name__}, which is not a {kind}. Pass a linear {kind}."
        )
    for kinds, cause in _NOT_THE_HIGHEST_SCORE:
        if isinstance(last, kinds):
            raise InputError(f"A {type(last).__name__} {cause}")
    stages = stages_of(steps[:-1])
    require_fitted(last)
    return chain(stages + _scoring_stages(last))


def _scoring_stages(step: Any) -> list[Affine]:
    name = type(step).__name__
    if isinstance(step, OneVsRestClassifier):
        return [_one_vs_rest(step)]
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
    if len(getattr(step, "classes_", ())) > 2:
        raise InputError(f"A {name} with several classes {_ONE_VS_ONE}")
    if not len(step.support_):
        return [product(np.zeros(step.n_features_in_), step.intercept_)]
    return [product(step.support_vectors_), product(step.dual_coef_, step.intercept_)]


def _one_vs_rest(step: Any) -> Affine:
    if step.multilabel_:
        raise InputError(
            "This OneVsRestClassifier predicts several labels a row. Certify each of its "
            "estimators_ by itself."
        )
    if not all(hasattr(inner, "decision_function") for inner in step.estimators_):
        raise InputError(
            f"This OneVsRestClassifier compares the outputs of {type(step.estimator).__name__}, "
            "which are not linear scores. Use a classifier that has a decision_function."
        )
    return side_by_side([_fold(_steps(inner), False) for inner in step.estimators_])
