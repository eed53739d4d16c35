"""Reading scikit-learn's linear models, bare or at the end of a pipeline."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.naive_bayes import BernoulliNB
from sklearn.preprocessing import Binarizer

from rerm.errors import InputError
from rerm.models.additive import AdditiveForm
from rerm.models.additive_model import AdditiveModel
from rerm.models.affine import Affine, chain, side_by_side
from rerm.models.agreement import require_same_labels, require_same_on_trial_rows
from rerm.models.duels import Duels, tie_rule_of
from rerm.models.linear import LinearModel, OneVsOne
from rerm.models.predictors import (
    all_steps,
    duel_signs,
    inner_steps,
    require_predictor,
    scoring_stages,
)
from rerm.models.thresholds import MovedThreshold, opened, rebuilt
from rerm.models.tracing.calls import quietly
from rerm.models.tracing.steps import Calls, trace
from rerm.models.tracing.text import after_counting, word_counter
from rerm.models.tracing.traced import Traced, joined
from rerm.models.tracing.trials import checked_model
from rerm.models.transformers import NotAffine, stages_of


def read_estimator(model: Any, *, regressor: bool | None = False) -> LinearModel | AdditiveForm:
    """Fold a fitted model's steps into one function of its raw input, and check that against it.

    The result is a `LinearModel` if all the steps are affine. With `regressor=None` the model may
    be a classifier or a regressor.
    """
    if isinstance(model, LinearModel | AdditiveModel | tuple):
        raise InputError(
            f"This {type(model).__name__} needs no reading. Pass it as it is to "
            "rerm.certify_model, or wherever else a model is taken."
        )
    if not isinstance(model, BaseEstimator):
        raise InputError(
            "model must be a fitted scikit-learn linear model, a LinearModel or a tuple "
            f"(coef, intercept), not {type(model).__name__}. Read a file with load_model."
        )
    try:
        found = _read(model, regressor)
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"This {type(model).__name__} does not work as a fitted model should: {error!s:.300}. "
            "Fit it again, with this version of scikit-learn."
        ) from error
    return replace(found, original=model) if isinstance(found, AdditiveForm) else found


def _read(model: Any, regressor: bool | None) -> LinearModel | AdditiveForm:
    steps, wrappers = opened(all_steps(model))
    if regressor is None:
        regressor = isinstance(steps[-1], BaseEstimator) and bool(is_regressor(steps[-1]))
    require_predictor(steps[-1], regressor)
    if wrappers:
        _require_same_near_threshold(model)
    if isinstance(first := steps[0], CountVectorizer):
        counter = word_counter(first)
        rest = rebuilt(model, lambda step: after_counting(step) if step is first else [step])
        of_counts, words = (
            _additive(rest, len(counter.vocabulary), None, regressor),
            counter.vocabulary,
        )
        return replace(of_counts, feature_names=tuple(words), vectorizer=counter.transform)
    names = getattr(first, "feature_names_in_", getattr(model, "feature_names_in_", None))
    with suppress(NotAffine):
        return _linear(model, names, regressor)
    return _additive(model, _width(first), names, regressor)


def scorer_of(model: Any) -> Any:
    """Return what gives the scores that a model's predictions go by."""
    steps, wrappers = opened(all_steps(model))
    if wrappers:
        return MovedThreshold(model)
    has_duels = isinstance(steps[-1], OneVsOneClassifier) or tie_rule_of(steps[-1])
    return Duels(model, steps) if has_duels else model


def _parts(model: Any) -> tuple[list[Any], Any]:
    return opened(all_steps(model))[0], scorer_of(model)


def _classes(model: Any, regressor: bool) -> Any:
    """Return the labels that it predicts. A calibration may have numbered those inside it."""
    if regressor:
        return None
    tie_rule = tie_rule_of(last := all_steps(model)[-1])
    return last.classes_ if tie_rule is None else OneVsOne(last.classes_, tie_rule)


def _moving(scorer: Any, scores: int) -> list[Affine]:
    return scorer.stages(scores) if isinstance(scorer, MovedThreshold) else []


def _linear(model: Any, names: Any, regressor: bool) -> LinearModel:
    steps, scorer = _parts(model)
    scores = _fold(steps, regressor)
    scores = chain([scores, *_moving(scorer, scores.outputs)])
    folded = scores.as_model(_classes(model, regressor), names)
    require_same_on_trial_rows(folded, scorer)
    vars(folded).update(_estimator=scorer)  # to be compared with it on the user's rows too
    return folded


def _additive(model: Any, width: int, names: Any, regressor: bool) -> AdditiveForm:
    steps, scorer = _parts(model)
    scores = _trace(Traced.of_columns(width), steps, (), regressor)
    scores = scores.then(*_moving(scorer, scores.map.outputs))
    return checked_model(scores, _classes(model, regressor), names, scorer)


def _require_same_near_threshold(model: Any) -> None:
    """Compare labels close to the threshold, on rows that go straight to the classifier."""
    bare = rebuilt(model, lambda _: [])
    with suppress(NotAffine):
        folded = _linear(bare, None, False)
        (w,), scores = folded.coef, np.outer([-1, 1], 10.0 ** np.arange(-12, 1)).ravel()
        rows = np.outer(scores - folded.intercept, w / ((w @ w) or 1.0))
        labels = quietly(bare.predict, rows.copy())
        require_same_labels(folded, rows, labels, f"This {type(bare).__name__}")


def _fold(steps: list[Any], regressor: bool) -> Affine:
    require_predictor(last := steps[-1], regressor)
    stages = stages_of(_transformers(steps))
    if isinstance(last, OneVsRestClassifier | OneVsOneClassifier):
        scores = side_by_side([_fold(inner, False) for inner in inner_steps(last)])
        return chain([*stages, scores, *duel_signs(last)])
    return chain(stages + scoring_stages(last))


def _trace(rows: Traced, steps: list[Any], calls: Calls, regressor: bool) -> Traced:
    require_predictor(last := steps[-1], regressor)
    transformers = _transformers(steps)
    if isinstance(last, OneVsRestClassifier | OneVsOneClassifier):
        rows = trace(rows, transformers, calls, getattr(last, "n_features_in_", None))
        calls = (*calls, *(step.transform for step in transformers))
        scores = joined([_trace(rows, inner, calls, False) for inner in inner_steps(last)])
        return scores.then(*duel_signs(last))
    stages = scoring_stages(last)
    rows = trace(rows, transformers, calls, stages[0].inputs)
    rows.mark_as_read()
    return rows.then(*stages)


def _transformers(steps: list[Any]) -> list[Any]:
    if isinstance(last := steps[-1], BernoulliNB) and last.binarize is not None:
        binarizer = Binarizer(threshold=last.binarize)
        binarizer.n_features_in_ = last.n_features_in_
        return [*steps[:-1], binarizer]
    return steps[:-1]


def _width(first: Any) -> int:
    if not hasattr(first, "n_features_in_"):
        raise InputError(
            f"The pipeline's first step, {type(first).__name__}, is not known to be additive, and "
            "it may read every column. Put it in a ColumnTransformer, on just the columns that it "
            "needs, and let the threat freeze those."
        )
    return int(first.n_features_in_)
