"""`NoiseTolerantClassifier`: mirror descent under random label noise, as an estimator."""

import warnings
from collections.abc import Callable
from typing import Any, Self, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rerm.compatibility import public
from rerm.errors import InputError
from rerm.estimators.base import LinearClassifier, encode_labels
from rerm.numerics.arrays import Floats, Sparse
from rerm.numerics.options import require_count
from rerm.numerics.randomness import Seed, make_generator
from rerm.solvers.mirror_descent.online import OnlineLearner
from rerm.solvers.mirror_descent.optimizer import ColumnSummary, MirrorDescent
from rerm.solvers.mirror_descent.problem import NoisyLabelProblem, require_noise_rate
from rerm.solvers.mirror_descent.training import train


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
    """A halfspace that is robust in an ℓp ball, learnt from randomly flipped labels.

    It assumes two classes whose clean labels a halfspace separates at `margin`, each label being
    flipped with one probability. Given enough rows, the robust error on noisy labels is then at
    most the noise rate plus `epsilon`. A fit that contradicts this gives a `MarginWarning`.

    Parameters
    ----------
    radius : float
        The ℓp distance to defend, in the units of X.
    p : float in [1, inf]
        The norm.
    margin : float or None
        The ℓp distance that the clean classes are assumed to keep from some boundary, in the
        units of X. It must exceed `radius`; None means `2 * radius`.
    noise_rate : float in [0, 0.5) or "auto"
        The chance that a label is flipped. "auto" tries up to 13 rates against a held-out fifth
        of the rows, and then fits all rows with the best. `partial_fit` needs a number.
    surrogate : {"leaky", "glm"}
        The convex loss. "glm" needs the noise rate to be more exact.
    epsilon : float in (0, 1)
        The robust error that is tolerated beyond the noise rate.
    fit_intercept : bool
        Whether the boundary may miss the origin.
    max_iter : int or None
        The most passes that `fit` may make; it stops sooner once the loss settles. None allows
        as many as visit 8 million rows, but at least 32 and at most 10,000.
    random_state : int, Generator, RandomState or None
        Orders the rows, and chooses those to hold out.

    Attributes
    ----------
    coef_ : ndarray of shape (1, d)
        Of dual norm 1, so that `decision_function` is the signed ℓp distance to the boundary.
    intercept_ : ndarray of shape (1,)
    classes_ : ndarray of shape (2,)
    noise_rate_ : float
        The given rate or, for "auto", the error on the held-out labels, at most 0.49.
    n_iter_ : int
        The passes that the last call made, not counting the trials of "auto".
    """

    def __init__(
        self,
        radius: float = 0.05,
        p: float | str = 2,
        *,
        margin: float | None = None,
        noise_rate: float | str = "auto",
        surrogate: str = "leaky",
        epsilon: float = 0.05,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.radius, self.p, self.margin = radius, p, margin
        self.noise_rate, self.surrogate, self.epsilon = noise_rate, surrogate, epsilon
        self.fit_intercept, self.max_iter, self.random_state = fit_intercept, max_iter, random_state

    def fit(self, X: ArrayLike | Sparse, y: ArrayLike) -> Self:
        """Learn from all the rows, forgetting any earlier fit.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n, d)
        y : array of shape (n,)
            The noisy labels, of two classes.
        """
        problem, generator = self._problem(), make_generator(self.random_state)
        rate = None if _is_auto(self.noise_rate) else require_noise_rate(self.noise_rate)
        limit = None if self.max_iter is None else require_count("max_iter", self.max_iter)
        X, y = self._validate_training_data(X, y)
        classes = _two_classes(y, "y")
        fit = train(problem, X, _signs(y, classes), rate, limit, generator)
        learner = OnlineLearner(fit.descent)
        self._set_fitted(learner, classes, fit.noise_rate, fit.passes, fit.warning)
        return self

    @_NeedsGivenRate
    def partial_fit(
        self, X: ArrayLike | Sparse, y: ArrayLike, classes: ArrayLike | None = None
    ) -> Self:
        """Make one shuffled pass over a batch, continuing from any earlier call or `fit`.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n, d)
        y : array of shape (n,)
            The noisy labels.
        classes : array of shape (2,) or None
            Both classes. It is needed if the first batch may lack one.
        """
        problem, rate = self._problem(), require_noise_rate(self.noise_rate)
        is_first = not self.__sklearn_is_fitted__()
        named = classes if is_first else self.classes_
        rows, y = self._validate_training_data(X, y, reset=is_first, classes=named)
        if is_first:
            known = _first_classes(y, classes)
            columns = ColumnSummary.empty(rows.features.count)
            generator = make_generator(self.random_state)
            learner = OnlineLearner(MirrorDescent(problem, rate, columns, generator))
        else:
            known, learner = self._require_same_classes(classes), self._learner
            learner.resume(problem, rate)
        self._set_fitted(learner, known, rate, 1, learner.learn(rows, _signs(y, known)))
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_learner" in state:
            state["_stream"] = state.pop("_learner").to_plain_data()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_stream" in state:
            self._learner = OnlineLearner.from_plain_data(self.__dict__.pop("_stream"))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _problem(self) -> NoisyLabelProblem:
        return NoisyLabelProblem.from_options(
            self.radius, self.p, self.margin, self.surrogate, self.epsilon, self.fit_intercept
        )

    def _require_same_classes(self, classes: ArrayLike | None) -> NDArray[Any]:
        if classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise InputError(
                f"classes={np.unique(classes).tolist()} differs from {self.classes_.tolist()}, "
                "which the model has learnt so far. Pass the same classes, or start from a clone."
            )
        return self.classes_

    def _set_fitted(
        self,
        learner: OnlineLearner,
        classes: NDArray[Any],
        noise_rate: float,
        passes: int,
        warning: Warning | None,
    ) -> None:
        w, intercept = learner.descent.halfspace
        self.coef_, self.intercept_ = w[None, :], np.array([intercept])
        self.classes_, self.noise_rate_, self.n_iter_ = classes, noise_rate, passes
        self._learner = learner
        if warning is not None:
            warnings.warn(warning, stacklevel=3)


def _is_auto(noise_rate: object) -> bool:
    return isinstance(noise_rate, str) and noise_rate == "auto"


def _two_classes(labels: ArrayLike, name: str) -> NDArray[Any]:
    classes, _ = encode_labels(labels, name=name)
    if len(classes) > 2:
        raise InputError(
            f"Only binary classification is supported, but {name} holds {len(classes)} classes. "
            "The guarantee is for labels flipped between two classes: fit one pair at a time, or "
            "use RobustClassifier."
        )
    return classes


def _first_classes(y: NDArray[Any], classes: ArrayLike | None) -> NDArray[Any]:
    if classes is not None:
        return _two_classes(classes, "classes")
    if (y == y[0]).all():
        raise InputError("The first batch holds only one class. Name both with classes=[...].")
    return _two_classes(y, "y")


def _signs(y: NDArray[Any], classes: NDArray[Any]) -> Floats:
    is_positive = y == classes[1]
    is_known = is_positive | (y == classes[0])
    if not is_known.all():
        raise InputError(
            f"y holds the label {y[~is_known].tolist()[0]!r}, but the classes are "
            f"{classes.tolist()}. Spell the labels the same way in every batch."
        )
    return np.where(is_positive, 1.0, -1.0)
