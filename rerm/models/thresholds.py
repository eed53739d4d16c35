"""Thresholds and calibrations around a classifier of two classes, as a threshold on its score."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, final

import numpy as np
import sklearn
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, NuSVC

from rerm.errors import InputError
from rerm.models.affine import Affine, product
from rerm.models.predictors import all_steps, require_no_votes_in
from rerm.models.wrappers import require_fitted

_THRESHOLDS = (FixedThresholdClassifier, TunedThresholdClassifierCV)
_WRAPPERS = (*_THRESHOLDS, CalibratedClassifierCV)
# From 1.10, a calibration starts from the classifier's probability wherever it has one. The sigmoid
# and the temperature then take its logit. Before, it started from the score wherever there was one.
_CALIBRATES_LOGITS = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 10)


@final
class _Cut(NamedTuple):
    """The second class wins where sign (v − at) > 0, but for a few roundings of `size`."""

    at: float
    sign: float = 1.0
    size: float = 0.0

    def before_line(self, slope: float, offset: float) -> "_Cut":
        """Return the cut on u, if v = slope u + offset."""
        if not slope:
            raise _one_class()
        size = (self.size + abs(self.at) + 2 * abs(offset)) / abs(slope)
        return _Cut((self.at - offset) / slope, self.sign * math.copysign(1, slope), size)

    def before_sigmoid(self) -> "_Cut":
        p = self._as_probability()
        return _Cut(math.log(p) - math.log1p(-p), self.sign, (self.size + 1) / (p * (1 - p)))

    def before_logit(self) -> "_Cut":
        p = float(expit(self.at))
        return _Cut(p, self.sign, (self.size + abs(self.at) + 1) * p * (1 - p) + 1)

    def before_huber(self) -> "_Cut":
        return _Cut(self._as_probability(), self.sign, self.size + 1).before_line(0.5, 0.5)

    def _as_probability(self) -> float:
        if not 0 < self.at < 1:
            raise _one_class()
        return self.at


@final
class MovedThreshold:
    """A model with a threshold or calibration, whose scores are 0 where its prediction changes."""

    def __init__(self, original: Any) -> None:
        self.original = original
        self._steps, wrappers = opened(all_steps(original))
        self._cut, self._precision = _cut_of(wrappers, self._steps[-1])

    def stages(self, scores: int) -> list[Affine]:
        """Return the steps that make these scores of the classifier's own one or two."""
        at, sign, size = self._cut
        step = product(sign * np.array([[-1.0, 1.0] if scores == 2 else [1.0]]), -sign * at)
        return [replace(step, offset_size=step.offset_size + size, precision=self._precision)]

    def predict(self, X: Any) -> Any:
        return self.original.predict(X)

    def decision_function(self, X: Any) -> Any:
        *transformers, last = self._steps
        for step in transformers:
            X = step.transform(X)
        if hasattr(last, "decision_function"):
            scores = last.decision_function(X)
        else:
            scores = np.diff(last.predict_joint_log_proba(X), axis=1).ravel()
        return self._cut.sign * (np.asarray(scores, dtype=float) - self._cut.at)


def opened(steps: list[Any]) -> tuple[list[Any], list[Any]]:
    """Return the steps down to the classifier itself, and the wrappers around it."""
    wrappers = []
    while isinstance(steps[-1], _WRAPPERS):
        wrappers.append(steps[-1])
        steps = steps[:-1] + all_steps(_inner(steps[-1]))
    return steps, wrappers


def rebuilt(model: Any, change: Callable[[Any], list[Any]]) -> Any:
    """Return a copy in which `change` has replaced each transformer by some others, or by none."""
    *transformers, last = all_steps(model)
    steps = [new for step in transformers for new in change(step)]
    if isinstance(last, _WRAPPERS):
        inner, last = rebuilt(_inner(last), change), copy.copy(last)
        for name in ("n_features_in_", "feature_names_in_"):
            vars(last).pop(name, None)
        if isinstance(last, CalibratedClassifierCV):
            last.calibrated_classifiers_ = [copy.copy(last.calibrated_classifiers_[0])]
            last.calibrated_classifiers_[0].estimator = inner
        else:
            last.estimator_ = inner
    return make_pipeline(*steps, last) if steps else last


def _inner(wrapper: Any) -> Any:
    if isinstance(wrapper, FixedThresholdClassifier):  # it may be made around a fitted model
        return getattr(wrapper, "estimator_", wrapper.estimator)
    require_fitted(wrapper)
    if isinstance(wrapper, TunedThresholdClassifierCV):
        return wrapper.estimator_
    if (count := len(wrapper.calibrated_classifiers_)) > 1:
        raise InputError(
            f"This CalibratedClassifierCV averages {count} calibrated models, which is not a "
            "threshold on one score. Fit it with ensemble=False, or around a FrozenEstimator."
        )
    return wrapper.calibrated_classifiers_[0].estimator


def _cut_of(wrappers: list[Any], last: Any) -> tuple[_Cut, np.dtype[Any]]:
    """Carry the cut from the outermost wrapper to the classifier's score.

    A threshold further in plays no part, since it hands on the scores and probabilities unchanged.
    """
    outermost, precision = wrappers[0], np.dtype(float)
    calibrations = [each for each in wrappers if isinstance(each, CalibratedClassifierCV)]
    if len(last.classes_) != 2 or len(calibrations) > 1:
        raise InputError(
            f"This {type(outermost).__name__} is calibrated twice or has several classes, so its "
            "predictions are no threshold on one score. Certify a model that is not calibrated."
        )
    require_no_votes_in(outermost, last)
    is_probability, threshold, first_is_positive = _rule(outermost)
    cut = _Cut(threshold)
    if first_is_positive:
        cut = _Cut(1 - threshold, size=1.0) if is_probability else _Cut(-threshold)
    if calibrations:
        (calibrated,) = calibrations[0].calibrated_classifiers_
        calibrator = calibrated.calibrators[0]
        is_logit = _CALIBRATES_LOGITS and hasattr(last, "predict_proba")
        is_probability = is_logit or not hasattr(last, "decision_function")
        if calibrated.method == "isotonic":
            decide = _decision(outermost, threshold, first_is_positive)
            cut, precision = (
                _before_isotonic(calibrator, cut, decide),
                calibrator.X_thresholds_.dtype,
            )
        elif calibrated.method == "sigmoid":
            cut = cut.before_sigmoid().before_line(-float(calibrator.a_), -float(calibrator.b_))
            cut = cut.before_logit() if is_logit else cut
        elif calibrated.method == "temperature" and is_logit:
            cut = cut.before_sigmoid().before_line(float(calibrator.beta_), 0.0).before_logit()
        elif calibrated.method == "temperature" and not is_probability:
            cut = cut.before_sigmoid().before_line(2 * float(calibrator.beta_), 0.0)
        else:
            raise InputError(
                f"A {type(last).__name__} calibrated with method={calibrated.method!r} is not "
                "read. Use method='sigmoid' or 'isotonic'."
            )
    return _before_probability(cut, last) if is_probability else cut, precision


def _rule(wrapper: Any) -> tuple[bool, float, bool]:
    """Say whether it compares a probability, with what, and whether that is the first class's."""
    if isinstance(wrapper, CalibratedClassifierCV):
        return True, 0.5, True  # a tie goes to the first class
    method = wrapper.response_method
    is_probability = hasattr(_inner(wrapper), "predict_proba") and method != "decision_function"
    if isinstance(wrapper, TunedThresholdClassifierCV):
        threshold, positive = wrapper.best_threshold_, wrapper._curve_scorer._get_pos_label()
    else:
        threshold, positive = wrapper.threshold, wrapper.pos_label
    threshold = 0.5 * is_probability if threshold == "auto" else float(threshold)
    if not math.isfinite(threshold):
        raise _one_class()
    return is_probability, threshold, positive is not None and bool(positive == wrapper.classes_[0])


def _decision(wrapper: Any, threshold: float, first_is_positive: bool) -> Callable[[Any], Any]:
    """Return the very test by which a probability of the second class elects it."""
    if isinstance(wrapper, CalibratedClassifierCV):
        return lambda p: p > 1 - p
    return lambda p: 1 - p < threshold if first_is_positive else p >= threshold


def _before_isotonic(calibrator: Any, cut: _Cut, decide: Callable[[Any], Any]) -> _Cut:
    """Find the segment on which the decision changes. A flat one may lie on the threshold.

    Rounded or not, the calibration is monotone from each knot to the float before the next.
    """
    knots = calibrator.X_thresholds_
    ends = np.column_stack([np.nextafter(knots, knots.dtype.type(-np.inf)), knots]).ravel()
    heights = calibrator.predict(ends).astype(float)
    if not len(switches := np.flatnonzero(np.diff(is_second := decide(heights)))):
        raise _one_class()
    near = np.abs(heights - cut.at) < 16 * np.finfo(knots.dtype).eps
    if len(switches) > 1 or (knots.dtype != float and near.any()):
        raise InputError(
            "The isotonic calibration is flat at the threshold, where rounding decides what it "
            "predicts. Move the threshold a little, or use method='sigmoid'."
        )
    segment = slice((switches[0] - 1) // 2, (switches[0] + 3) // 2)
    (left, right), (low, high) = knots[segment].tolist(), heights[1::2][segment].tolist()
    run = (right - left) / (high - low)
    size = (cut.size + 1) * abs(run) + abs(left) + abs(right)
    return _Cut(left + (cut.at - low) * run, 1.0 if is_second[-1] else -1.0, size)


def _before_probability(cut: _Cut, last: Any) -> _Cut:
    if isinstance(last, OneVsRestClassifier):
        last = all_steps(last.estimators_[0])[-1]
    if isinstance(last, SVC | NuSVC):
        raise InputError(
            f"The probabilities of a {type(last).__name__} come from an iteration, and are not "
            "read. Set response_method='decision_function', or use CalibratedClassifierCV."
        )
    is_huber = getattr(last, "loss", None) == "modified_huber"
    return cut.before_huber() if is_huber else cut.before_sigmoid()


def _one_class() -> InputError:
    return InputError(
        "The model's threshold is at or beyond the end of its probabilities, so it predicts one "
        "class for every row, but for rounding. Choose a threshold inside their range."
    )
