"""`NoiseTolerantClassifier`: mirror descent under label noise, as an estimator."""

import warnings
from collections.abc import Callable
from typing import Any, Self, final

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from rerm.compatibility import public
from rerm.errors import InputError
from rerm.estimators.base import LinearClassifier, encode_labels
from rerm.estimators.constant import ConstantModelWarning, constant_symptom
from rerm.numerics.arrays import Indices, Sparse
from rerm.numerics.options import require_count
from rerm.numerics.randomness import Seed, make_generator
from rerm.solvers.mirror_descent.diagnosis import MarginWarning
from rerm.solvers.mirror_descent.online import OnlineLearner
from rerm.solvers.mirror_descent.optimizer import MirrorDescent
from rerm.solvers.mirror_descent.problem import NoisyLabelProblem, require_noise_rate
from rerm.solvers.mirror_descent.training import train

_REMEDY = (
    "Training ends in one class if noise_rate is too high, or margin and radius are too large for "
    "the units of X: lower them, and check that the features tell the classes apart."
)
_UNIFORM_REMEDY = ' If one class is mislabelled more often than another, use noise="massart".'


class ConstantModelMarginWarning(ConstantModelWarning, MarginWarning):
    """A constant model contradicts the margin too, so a filter for either warning applies."""


class _RateNeededError(InputError, AttributeError):
    """An input error that also makes `hasattr(model, "partial_fit")` false."""


class _NeedsGivenRate:
    """Hides a method while the rate is "auto", as `available_if` would, but says why."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is not None and _is_auto(model.noise_rate):
            raise _RateNeededError(
                'partial_fit needs a given noise_rate, since "auto" compares many fits on the same '
                "rows. Call fit on a sample, and pass its noise_rate_ as noise_rate."
            )
        return self._method.__get__(model, owner)


@public
@final
class NoiseTolerantClassifier(LinearClassifier):
    """A linear classifier that is robust in an ℓp ball, learnt from labels of which some flipped.

    It assumes that the clean classes are linearly separable at `margin`. The aim is a robust error
    on noisy labels of at most the noise rate plus `epsilon`. For two classes, theorems promise that
    of one pass over enough fresh rows. The faster schedule used here, and the extension to more
    classes, are only measured: `certify_model` proves what a fitted model withstands. A fit that
    contradicts the assumptions, or is unstable, gives a `MarginWarning`, and one that predicts a
    single class gives a `ConstantModelWarning`.

    Parameters
    ----------
    radius : float
        The ℓp distance to defend, in the units of X.
    p : float in [1, inf]
        The norm.
    margin : float or None
        The ℓp distance that the clean classes are assumed to keep from some boundary, in the
        units of X. It must exceed `radius`; None means `2 * radius`.
    noise : {"uniform", "massart"}
        "uniform": every label flips with the chance `noise_rate`, to each other class alike.
        "massart": each row's label flips with its own unknown chance, at most `noise_rate`. `fit`
        then chooses, by cross-validation on the noisy labels, between the Perspectron and a
        smoothed error that is corrected for each class's flips.
    noise_rate : float in [0, 0.5) or "auto"
        The chance that a label is flipped, or the bound on it. "auto" tries several rates against
        held-out rows, and then fits all rows with the best. `partial_fit` needs a number.
    surrogate : {"leaky", "glm"}
        The convex loss for uniform noise. "glm" needs the noise rate to be more exact.
        Massart noise has no use for it.
    epsilon : float in (0, 1)
        The robust error that is tolerated beyond the noise rate.
    fit_intercept : bool
        Whether the boundary may miss the origin.
    max_iter : int or None
        The most passes in any one descent of `fit`, which stops once the loss settles. None allows
        as many as visit 8 million rows, but at least 32 and at most 10,000. The Perspectron then
        gets from 8 to 512.
    random_state : int, Generator, RandomState or None
        Orders the rows, and chooses those to hold out.

    Attributes
    ----------
    coef_ : ndarray of shape (1, d) for two classes, and (K, d) for K
        For two, it has dual norm 1, so that `decision_function` is the signed ℓp distance to the
        boundary. For K, no two rows differ by more than 1 in that norm, so that a row is at least
        as far from the boundary as its highest score is from its second.
    intercept_ : ndarray of shape (1,) or (K,)
    classes_ : ndarray of shape (K,)
    noise_rate_ : float
        The given rate. For "auto" it is the error on the held-out labels or, under Massart noise,
        the flip rate of the noisiest class. Both are at most 0.49.
    data_norm_ : float
        The size of the rows, by which the leaky loss and the intercept's range are scaled: the ℓp
        distance to the farthest row from their mean, or from the origin if there is no intercept.
    data_norm_source_ : {"rows", "box"}
        "rows" if `data_norm_` was measured on the rows, as `fit` always does. A stream adds how far
        the mean has moved since it saw them. If the farthest corner of the rows' bounding box is
        nearer than that, or a stored model kept only the box, it is that corner's distance: "box".
    n_iter_ : int
        The passes that the last call made, not counting its trials on parts of the rows.
    """

    noise = "uniform"  # of a model that was stored before it could be anything else

    def __init__(
        self,
        radius: float = 0.05,
        p: float | str = 2,
        *,
        margin: float | None = None,
        noise: str = "uniform",
        noise_rate: float | str = "auto",
        surrogate: str = "leaky",
        epsilon: float = 0.05,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.radius, self.p, self.margin, self.noise = radius, p, margin, noise
        self.noise_rate, self.surrogate, self.epsilon = noise_rate, surrogate, epsilon
        self.fit_intercept, self.max_iter, self.random_state = fit_intercept, max_iter, random_state

    def fit(self, X: ArrayLike | Sparse, y: ArrayLike) -> Self:
        """Learn from all the rows, forgetting any earlier fit.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n, d)
        y : array of shape (n,)
            The noisy labels.
        """
        problem, generator = self._problem(), make_generator(self.random_state)
        rate = None if _is_auto(self.noise_rate) else require_noise_rate(self.noise_rate)
        limit = None if self.max_iter is None else require_count("max_iter", self.max_iter)
        X, y = self._validate_training_data(X, y)
        classes, labels = encode_labels(y)
        fit = train(problem, X, labels, rate, limit, generator)
        self._set_fitted(OnlineLearner(fit.descent), classes, fit.noise_rate, fit.passes)
        self._warn(fit.warning, fit.predicted)
        return self

    @_NeedsGivenRate
    def partial_fit(
        self, X: ArrayLike | Sparse, y: ArrayLike, classes: ArrayLike | None = None
    ) -> Self:
        """Make one shuffled pass over a batch, continuing from any earlier call or `fit`.

        Under Massart noise a new stream runs the Perspectron, and one that follows `fit` goes on
        with the loss that `fit` chose, which is usually the more accurate.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n, d)
        y : array of shape (n,)
            The noisy labels.
        classes : array of shape (K,) or None
            All the classes. It is needed if the first batch may lack one.
        """
        problem, rate = self._problem(), require_noise_rate(self.noise_rate)
        is_first = not self.__sklearn_is_fitted__()
        named = classes if is_first else self.classes_
        rows, y = self._validate_training_data(X, y, reset=is_first, classes=named)
        known = _first_classes(y, classes) if is_first else self._require_same_classes(classes)
        labels = _positions(y, known)
        if is_first:
            generator = make_generator(self.random_state)
            learner = OnlineLearner(MirrorDescent.start(problem, rate, rows, len(known), generator))
        else:
            learner = self._learner
            learner.resume(problem, rate, rows)
        warning, predicted = learner.learn(rows, labels)
        self._set_fitted(learner, known, rate, 1)
        self._warn(warning, predicted)
        return self

    @property
    def data_norm_(self) -> float:
        """The size of the rows, in the ℓp norm."""
        check_is_fitted(self)
        return self._learner.descent.data_norm[0]

    @property
    def data_norm_source_(self) -> str:
        """Whether the "rows" or their bounding "box" gave `data_norm_`."""
        check_is_fitted(self)
        return self._learner.descent.data_norm[1]

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_learner" in state:
            state["_stream"] = state.pop("_learner").to_plain_data()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_stream" in state:
            self._learner = OnlineLearner.from_plain_data(self.__dict__.pop("_stream"))

    def _problem(self) -> NoisyLabelProblem:
        options = self.radius, self.p, self.margin, self.surrogate, self.epsilon
        return NoisyLabelProblem.from_options(*options, self.fit_intercept, self.noise)

    def _require_same_classes(self, classes: ArrayLike | None) -> NDArray[Any]:
        if classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise InputError(
                f"classes={np.unique(classes).tolist()} differs from {self.classes_.tolist()}, "
                "which the model has learnt so far. Pass the same classes, or start from a clone."
            )
        return self.classes_

    def _set_fitted(
        self, learner: OnlineLearner, classes: NDArray[Any], noise_rate: float, passes: int
    ) -> None:
        self.coef_, self.intercept_, _ = learner.descent.model
        self.classes_, self.noise_rate_, self.n_iter_ = classes, noise_rate, passes
        self._learner = learner

    def _warn(self, warning: Warning | None, predicted: Indices) -> None:
        """Give the solver's warning. If the `predicted` classes are all alike, lead with that."""
        if symptom := constant_symptom(predicted, self.classes_):
            message = f"{symptom} {_REMEDY}{_UNIFORM_REMEDY if self.noise == 'uniform' else ''}"
            if isinstance(warning, MarginWarning):
                message, warning = f"{message} {warning}", None
            warnings.warn(message, ConstantModelMarginWarning, stacklevel=3)
        if warning is not None:
            warnings.warn(warning, stacklevel=3)


def _is_auto(noise_rate: object) -> bool:
    return isinstance(noise_rate, str) and noise_rate == "auto"


def _first_classes(y: NDArray[Any], classes: ArrayLike | None) -> NDArray[Any]:
    if classes is not None:
        return encode_labels(classes, name="classes")[0]
    if (y == y[0]).all():
        raise InputError("The first batch holds only one class. Name them all with classes=[...].")
    return encode_labels(y)[0]


def _positions(y: NDArray[Any], classes: NDArray[Any]) -> Indices:
    positions = np.full(len(y), -1)
    for position, label in enumerate(classes):
        positions[y == label] = position
    if (positions < 0).any():
        raise InputError(
            f"y holds the label {y[positions < 0].tolist()[0]!r}, but the classes are "
            f"{classes.tolist()}. Name every class in the first call, with classes=[...], and "
            "spell the labels the same way in every batch."
        )
    return positions
