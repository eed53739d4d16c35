"""`RobustClassifier` and `RobustRegressor`: robust empirical risk minimisation."""

import warnings
from collections.abc import Mapping
from typing import Any, Self, final

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special
from sklearn.base import RegressorMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if

from rerm.compatibility import public
from rerm.data.reading import read_numbers
from rerm.errors import InputError
from rerm.estimators.base import LinearClassifier, as_input_errors, encode_labels
from rerm.estimators.constant import ConstantModelWarning, constant_symptom, least_constant_risk
from rerm.estimators.risk_base import Constraints, RiskMinimiser
from rerm.estimators.tables import TrainingData
from rerm.numerics.arrays import Floats, Indices, Sparse
from rerm.numerics.options import require_choice
from rerm.numerics.randomness import Seed
from rerm.sets.base import Threat
from rerm.sets.by_class import Labels
from rerm.solvers.risk.losses import LOSSES
from rerm.solvers.risk.tasks import Classification, Regression, mean_target


@public
@final
class RobustClassifier(LinearClassifier, RiskMinimiser):
    """Minimises the mean loss of the worst-case margin + alpha/2 ‖w‖².

    Parameters
    ----------
    threat : set, function (z, x) -> CVXPY constraints, or None
        It acts on X as passed to `fit`. None is ordinary empirical risk minimisation.
    loss : {"hinge", "squared_hinge", "logistic"}
        With several classes the hinges act on the least margin against a rival, and the logistic
        loss is log(1 + Σ exp(−margin)), an upper bound on the worst-case softmax loss.
    alpha : float
        The strength of the penalty. The intercept is not penalised.
    l1_ratio : float in [0, 1]
        The penalty is alpha · (l1_ratio ‖w‖₁ + (1 − l1_ratio)/2 ‖w‖²), as in an elastic net.
    constraints : function (w, b) -> CVXPY constraints, optional
        Convex limits on the model, in the units of `coef_`. For two classes w has shape (d,) and
        b is a scalar; for K they have shapes (K, d) and (K,). A column's name picks its weight,
        as in `lambda w, b: [w["income"] >= 0]`.
    feature_map : scikit-learn transformer, optional
        A clone of it is fitted first, and the model is linear in its outputs. The threat acts
        before it, on X; the penalty, `standardize` and `constraints` act after it. It must
        transform by itself each column that the threat may move. By default, a DataFrame with text
        in it gets an indicator for each level, and medians with indicators for missing numbers.
    standardize : bool
        Penalise the weights of standardised features. The threat, `coef_` and `intercept_` stay
        in the units of X.
    fit_intercept : bool
    max_norm : float, optional
        Keep the penalised weights within this ℓ2 norm. It or a positive `alpha` is required.
    class_weight : dict or "balanced", optional
    method : {"auto", "cutting_plane", "projected_gradient"}
    tol : float
        Stop at `gap_ <= tol * objective_`, or at 1e-12 of the objective at w = 0.
    max_iter : int
        The most rounds; each evaluates the objective once.
    random_state : int, Generator, RandomState or None
        Orders the rows for coordinate ascent.
    solver, n_jobs, time_limit, progress
        As in `certify_model`.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features), or (n_classes, n_features) for more than two classes
        With a `feature_map_`, the features are its outputs.
    feature_map_ : fitted transformer, or None
    intercept_ : ndarray of shape (1,) or (n_classes,)
    classes_ : ndarray of shape (n_classes,)
    objective_ : float
        The objective of this model, from the oracle's lower bounds on the margins.
    gap_ : float
        A proven bound on how far `objective_` is above the minimum. With a MILP or your own oracle,
        it is as good as that oracle's word. Where a set ends within rounding of a bin's edge, the
        objective and its minimum both count the bin beyond, as `certify_model` must.
    gap_curve_ : ndarray of shape (n_iter_,)
        The gap after each round. The last is `gap_`.
    n_iter_ : int

    Warns
    -----
    ConstantModelWarning
        If the best model gives every training row one class, or does no better than one that does.
    """

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        loss: str = "hinge",
        alpha: float = 0.01,
        l1_ratio: float = 0,
        constraints: Constraints | None = None,
        feature_map: Any = None,
        standardize: bool = False,
        fit_intercept: bool = True,
        max_norm: float | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        method: str = "auto",
        tol: float = 1e-3,
        max_iter: int = 10_000,
        random_state: Seed = 0,
        solver: str | None = None,
        n_jobs: int | None = None,
        time_limit: float | None = None,
        progress: bool | None = None,
    ) -> None:
        self.threat, self.loss, self.class_weight = threat, loss, class_weight
        self.alpha, self.max_norm = alpha, max_norm
        self.l1_ratio, self.constraints, self.feature_map = l1_ratio, constraints, feature_map
        self.standardize, self.fit_intercept = standardize, fit_intercept
        self.method, self.tol, self.max_iter = method, tol, max_iter
        self.random_state, self.solver, self.n_jobs = random_state, solver, n_jobs
        self.time_limit, self.progress = time_limit, progress

    def fit(
        self,
        X: ArrayLike | Sparse,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        row_data: Any = None,
    ) -> Self:
        """Train on X, forgetting any earlier fit.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_rows, n_features)
            With a `feature_map`, it may hold whatever that takes, or be documents.
        y : array of shape (n_rows,)
        sample_weight : array of shape (n_rows,), optional
            A row with weight 0 is left out of the objective. A `feature_map` is fitted on all rows.
        row_data : dict or DataFrame, optional
            A value or a vector for each row, for the threat functions with a parameter of that
            name. Cross-validation splits a DataFrame like `sample_weight`. It does not split a
            dict, whose entries must then be Series that share a pandas index with X or y. Rows pair
            up by position, so a frame should have X's index, in X's order.
        """
        loss = LOSSES[require_choice("loss", self.loss, LOSSES)]
        penalty, stopping = self._penalty(), self._stopping_criteria()
        data = self._read(X, y, sample_weight, row_data)
        labels, weights = data.targets, data.weights
        classes, _ = encode_labels(labels[weights > 0])
        class_weights = self._class_weights(classes, labels[weights > 0], weights[weights > 0])
        positions, task = np.searchsorted(classes, labels), Classification(loss, class_weights)
        trained = Labels(np.where(weights > 0, positions, -1), classes)
        fit = self._solve(data, positions, task, penalty, stopping, trained)
        self.classes_, self.coef_, self.intercept_ = classes, fit.coef, fit.intercept
        symptom = self._constant_symptom(data, positions, task)
        if fit.shortfall:
            self._warn_if_short(fit._replace(shortfall=f"{fit.shortfall} {symptom}".strip()))
        elif symptom:
            remedy = self._remedy_for_constant()
            warnings.warn(f"{symptom} {remedy}", ConstantModelWarning, stacklevel=2)
        return self

    @available_if(lambda self: self.loss == "logistic")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: ArrayLike | Sparse) -> Floats:
        """Return the softmax of the scores at X, of shape (n_rows, n_classes)."""
        scores = self._scores(X)
        if scores.shape[1] == 1:
            scores = np.column_stack([np.zeros(len(scores)), scores])
        return np.asarray(special.softmax(scores, axis=1))

    def _constant_symptom(
        self, data: TrainingData, positions: Indices, task: Classification
    ) -> str:
        """Say if the model is constant, or would be but for weights that are the solver's noise."""
        counted = data.weights > 0
        scores = self._training_scores(data.rows)[counted]
        predicted = scores.argmax(axis=1) if scores.shape[1] > 1 else 1 * (scores[:, 0] > 0)
        if symptom := constant_symptom(predicted, self.classes_):
            return symptom
        shares: Any = np.bincount(positions[counted], task.shares(positions, data.weights)[counted])
        least = least_constant_risk(self.loss, shares, bool(self.fit_intercept))
        if self.objective_ < least * (1 - 1e-9):
            return ""
        return (
            f"The fitted model is no better than a constant one: its objective is "
            f"{self.objective_:.6g}, and a constant reaches {least:.6g}."
        )

    def _remedy_for_constant(self) -> str:
        changes = {
            "use loss='logistic', which keeps learning when many labels are wrong": (
                self.loss != "logistic"
            ),
            "shrink the threat, which is in the units of X": self.threat is not None,
            "lower alpha": self.alpha > 0,
            "set standardize=True if the features are small": not self.standardize,
            "raise max_norm": self.max_norm is not None,
            "loosen the constraints": self.constraints is not None,
            "set class_weight='balanced' if one class is rare": self.class_weight is None,
        }
        apt = [change for change, applies in changes.items() if applies]
        return f"To change that, {'; or '.join(apt) or 'add features that tell the classes apart'}."

    def _class_weights(
        self, classes: NDArray[Any], labels: NDArray[Any], weights: Floats
    ) -> Floats:
        given = self.class_weight
        if isinstance(given, str):
            require_choice("class_weight", given, ["balanced"])
        with as_input_errors():
            found = compute_class_weight(given, classes=classes, y=labels, sample_weight=weights)
        if not (np.isfinite(found) & (found > 0)).all():
            raise InputError(
                f"class_weight must be positive and finite for every class, not {given!r}. "
                "To leave a class out, drop its rows."
            )
        return np.asarray(found)


@public
@final
class RobustRegressor(RegressorMixin, RiskMinimiser):  # type: ignore[misc]
    """Minimises the mean squared error at the worse end of the prediction's range + alpha/2 ‖w‖².

    The parameters, `objective_`, `gap_`, `gap_curve_` and `n_iter_` are as in `RobustClassifier`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_ : float
    feature_map_ : fitted transformer, or None
    """

    def fit(
        self,
        X: ArrayLike | Sparse,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        row_data: Any = None,
    ) -> Self:
        """Train on X. The arguments are as in `RobustClassifier.fit`."""
        penalty, stopping = self._penalty(), self._stopping_criteria()
        data = self._read(X, y, sample_weight, row_data, y_numeric=True)
        targets, weights = read_numbers("y", data.targets)[0], data.weights
        task = Regression(mean_target(targets, weights) if penalty.fit_intercept else 0.0)
        fit = self._solve(data, targets, task, penalty, stopping)
        self.coef_, self.intercept_ = fit.coef[0], float(fit.intercept[0] + task.level)
        self._warn_if_short(fit)
        return self

    def predict(self, X: ArrayLike | Sparse) -> Floats:
        """Return the predictions at X, of shape (n_rows,)."""
        return self._scores(X)
