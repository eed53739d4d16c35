"""Reading scikit-learn's linear classifiers, bare or behind `StandardScaler`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, NuSVC
from sklearn.utils.validation import check_is_fitted

from rerm.certify.model import LinearModel
from rerm.certify.scores import Scores, coarsest
from rerm.errors import InputError
from rerm.numerics.rounding import SPARE
from rerm.oracles.features import Features

_LINEAR = ("sklearn.linear_model.", "sklearn.svm.", "sklearn.discriminant_analysis", "rerm.")
_BY_HAND = "If its scores are linear, pass LinearModel(coef, intercept, classes)."


def read_estimator(model: Any, input_precision: np.dtype[Any], *, regressor: bool) -> Scores:
    """Fold a fitted classifier and its scalers into scores of the X that goes in."""
    if not isinstance(model, BaseEstimator):
        raise InputError(
            "model must be a fitted scikit-learn linear classifier, a LinearModel or a tuple "
            f"(coef, intercept), not {type(model).__name__}."
        )
    steps = list(_steps(model))
    if not steps:
        raise InputError("The pipeline has no steps. It must end in a linear classifier.")
    for step in steps[:-1]:
        _require_scaler(step)
    scores = Scores.of((_read_regressor if regressor else _read_classifier)(steps[-1]))
    for scaler in reversed(steps[:-1]):
        # A scaler computes in the precision of the rows that it is given.
        scores = replace(
            _fold(scores, scaler), precision=coarsest(scores.precision, input_precision)
        )
    if not (np.isfinite(scores.coef).all() and np.isfinite(scores.intercept).all()):
        raise InputError("The scaler's mean_ or scale_ is NaN, or overflows the weights. Refit it.")
    names = getattr(steps[0], "feature_names_in_", None)
    features = Features(scores.features.count, None if names is None else tuple(names))
    return replace(scores, features=features)


def _steps(model: Any) -> Iterator[Any]:
    if isinstance(model, Pipeline) and _is_stock(model, "predict", ("sklearn.pipeline",)):
        for _, step in model.steps:
            yield from _steps(step)
    elif model is not None and not isinstance(model, str):  # "passthrough"
        yield model


def _is_stock(step: Any, method: str, modules: tuple[str, ...]) -> bool:
    """Say whether a method is the library's own. A subclass's could compute anything."""
    owner = next((kind for kind in type(step).__mro__ if method in vars(kind)), None)
    return owner is not None and owner.__module__.startswith(modules) and method not in vars(step)


def _require_fitted(step: Any) -> None:
    try:
        check_is_fitted(step)
    except (NotFittedError, TypeError):
        raise InputError(
            f"The model's {type(step).__name__} is not fitted. Call fit first."
        ) from None


def _require_scaler(step: Any) -> None:
    # scikit-learn wraps `transform` anew only in a subclass that overrides it.
    if not (isinstance(step, StandardScaler) and _is_stock(step, "transform", ("sklearn.",))):
        raise InputError(
            f"The pipeline's step {type(step).__name__} is not supported: only StandardScaler may "
            "come before the classifier."
        )
    _require_fitted(step)


def _read_classifier(step: Any) -> LinearModel:
    name = type(step).__name__
    if not isinstance(step, BaseEstimator) or not is_classifier(step):
        raise InputError(f"model is a {name}, which is not a classifier. Pass a linear classifier.")
    _require_fitted(step)
    stock = all(_is_stock(step, method, _LINEAR) for method in ("predict", "decision_function"))
    if not stock or not hasattr(step, "coef_"):
        raise InputError(f"model is a {name}, which is not known to be linear. {_BY_HAND}")
    if isinstance(step, SVC | NuSVC) and len(step.classes_) > 2:
        raise InputError(
            f"A {name} with several classes votes one against one, so the highest score need not "
            "win. Use LinearSVC, or certify each pair of classes."
        )
    # A ridge classifier fitted to a matrix of labels looks like one with several classes.
    if np.ndim(step.predict(_blank_row(step))) != 1:
        raise InputError(f"This {name} predicts several labels a row. Certify each by itself.")
    return LinearModel(step.coef_, step.intercept_, step.classes_)


def _read_regressor(step: Any) -> LinearModel:
    name = type(step).__name__
    if not isinstance(step, BaseEstimator) or not is_regressor(step):
        raise InputError(f"model is a {name}, which is not a regressor. Pass a linear regressor.")
    _require_fitted(step)
    if not _is_stock(step, "predict", _LINEAR) or not hasattr(step, "coef_"):
        raise InputError(f"model is a {name}, which is not known to be linear. {_BY_HAND}")
    if isinstance(step, GammaRegressor | PoissonRegressor) or (
        isinstance(step, TweedieRegressor)
        and (step.link == "log" or (step.link == "auto" and step.power > 0))
    ):
        raise InputError(
            f"This {name} has a log link, so its predictions are not linear. Pass "
            "(model.coef_, model.intercept_), and take the exponential of the bounds."
        )
    return LinearModel(step.coef_, step.intercept_)


def _blank_row(step: Any) -> Any:
    import pandas as pd

    names = getattr(step, "feature_names_in_", None)
    row = np.zeros((1, np.shape(step.coef_)[-1]))
    return row if names is None else pd.DataFrame(row, columns=names)


def _fold(scores: Scores, scaler: Any) -> Scores:
    """Return the scores of (z − mean) / scale as scores of z."""
    count = scores.features.count
    mean = np.asarray(scaler.mean_ if scaler.with_mean else np.zeros(count), dtype=float)
    scale = np.asarray(scaler.scale_ if scaler.with_std else np.ones(count), dtype=float)
    if mean.shape != (count,) or scale.shape != (count,):
        raise InputError(f"The scaler was not fitted to the classifier's {count} features.")
    with np.errstate(all="ignore"):
        coef, coef_size = scores.coef / scale, scores.coef_size / np.abs(scale)
        return replace(
            scores,
            coef=coef,
            coef_size=coef_size,
            intercept=scores.intercept - coef @ mean,
            intercept_size=scores.intercept_size + coef_size @ np.abs(mean),
            roundings=scores.roundings + count + SPARE,
        )
