"""`LinearModel`: weights as plain numbers, with a record of how the original rounded."""

import copy
import json
import math
import os
from collections.abc import Hashable, Iterable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, final

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from rerm.compatibility import public
from rerm.data.features import Features
from rerm.data.messages import abbreviate
from rerm.data.reading import coarsest, read_numbers, read_table
from rerm.errors import InputError
from rerm.models.mistakes import (
    TRAINING_ADVICE,
    is_weights_and_intercept,
    require_no_cvxpy,
    require_no_model,
)
from rerm.numerics.arrays import Floats
from rerm.proofs.pairwise_margin import classes_with
from rerm.proofs.voting import elected
from rerm.runtime.files import atomic_write

FORMAT, VERSION = "rerm-model", 1  # of the JSON file
EXTENDED_VERSION = 2  # of the file of a model that votes, takes images or is not affine
MOST_BYTES = 2**29  # of a model file in any format
_AS_IT_IS = (
    "Pass a fitted model as it is to rerm.certify_model, or wherever else a model is taken. To "
    "save a scikit-learn model or pipeline as JSON, use rerm.AdditiveModel(model).save(path)."
)


@final
@dataclass(frozen=True, eq=False)
class IntermediateBound:
    """No value that a model's steps compute from z exceeds ⟨weights, |z|⟩ + offset in size.

    Attributes
    ----------
    multiplies_integers
        Whether a step multiplies integer rows by integers, so that the product may wrap around.
    largest_score
        The score past which a last step overflows, as the exponential of a softmax does.
    """

    weights: Floats
    offset: float
    multiplies_integers: bool = False
    largest_score: float = np.inf


@final
@dataclass(frozen=True, eq=False)
class Rounding:
    """The arithmetic of the steps, such as a pipeline's, that were folded into one model.

    Attributes
    ----------
    coef_size, intercept_size : of shapes (rows, n_features) and (rows,)
        The sums of the absolute values of the terms that the steps really add up.
    roundings
        How many more there are than in one inner product, in the steps or in folding them.
    precision
        The coarsest arithmetic of any step.
    follows_input
        Whether a step computes in the precision of the rows that it is given.
    intermediate
        A bound on the values between the steps. A JSON file does not hold it.
    """

    coef_size: Floats
    intercept_size: Floats
    roundings: int
    precision: np.dtype[Any]
    follows_input: bool
    intermediate: IntermediateBound | None = None


@final
class OneVsOne(NamedTuple):
    """Given as a `LinearModel`'s classes, it makes the rows of weights the duels between them."""

    classes: Any
    tie_rule: str


@public
@final
@dataclass(frozen=True, init=False, eq=False, repr=False)
class LinearModel:
    """An immutable classifier with scores `X @ coef.T + intercept`.

    Parameters
    ----------
    coef : array of shape (n_features,), (1, n_features) or (n_classes, n_features)
        One row separates two classes, and is positive for the second. Otherwise the highest score
        wins. Weights in float32 stay so, and "robust" then allows for float32's rounding.
    intercept : float, or array with one value for each row of weights
    classes : sequence, optional
        The labels. Without it, one row takes ±1, 0/1 or booleans, and K rows take 0..K−1.
    feature_names : sequence of length n_features, optional
        By default, the labels of `coef` if it is a Series or DataFrame.
    """

    coef: Floats
    intercept: Floats | float
    classes: NDArray[Any] | None
    feature_names: tuple[Hashable, ...] | None
    _rounding: Rounding | None = None
    _estimator: Any = None  # the scikit-learn model that this one was folded from
    _voting: str | None = None  # the rule for equal votes, if the rows are duels
    _input_shape: tuple[int, ...] | None = None  # of one row, if the model takes images
    _constant: tuple[Any, ...] | None = None  # a `Constant` column that X may hold as well
    _has_other_scores: bool = False  # whether its original gives other numbers than these scores

    def __init__(
        self,
        coef: ArrayLike,
        intercept: ArrayLike = 0,
        classes: ArrayLike | None = None,
        *,
        feature_names: Iterable[Hashable] | None = None,
    ) -> None:
        require_no_model("coef", coef, _AS_IT_IS)
        if is_weights_and_intercept(coef):
            raise InputError("coef is a pair (coef, intercept). Use rerm.LinearModel(*pair).")
        weights = _finite("coef", coef)
        if weights.ndim not in (1, 2) or not weights.size:
            raise InputError(
                f"coef must have shape (features,) or (classes, features), not {weights.shape}."
            )
        rows = len(np.atleast_2d(weights))
        offsets = _finite("intercept", intercept)
        if offsets.shape not in ((), (1,), (rows,)):
            raise InputError(
                f"intercept must be a number or have shape ({rows},), one value for each row of "
                f"coef, not {offsets.shape}."
            )
        names = _labels_of(coef) if feature_names is None else tuple(feature_names)
        wanted = max(rows, 2)
        if isinstance(classes, OneVsOne):
            vars(self).update(_voting=classes.tie_rule)
            classes, wanted = classes.classes, _classes_in_duels(rows)
        vars(self).update(
            coef=weights,
            intercept=offsets.ravel()[0] if weights.ndim == 1 else np.broadcast_to(offsets, rows),
            classes=None if classes is None else _read_classes(classes, wanted, rows),
            feature_names=Features(weights.shape[-1], names).names,
        )

    def __repr__(self) -> str:
        parts = {"coef": self.coef, "intercept": self.intercept, "classes": self.classes}
        shown = [
            f"{name}={np.array2string(np.asarray(value), precision=4, threshold=8, separator=', ')}"
            for name, value in parts.items()
            if value is not None
        ]
        if self._voting is not None:
            return f"<LinearModel that votes one against one: {', '.join(shown)}>"
        return f"LinearModel({', '.join(shown)})"

    def __getstate__(self) -> dict[str, Any]:
        rounding = None if self._rounding is None else asdict(self._rounding)
        if (original := getattr(self._estimator, "original", None)) is not None:
            return {**vars(self), "_rounding": rounding, "_estimator": None, "_wrapper": original}
        return {**vars(self), "_rounding": rounding}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if (wrapper := vars(self).pop("_wrapper", None)) is not None:
            from rerm.models.scikit_learn import scorer_of  # it imports scikit-learn

            vars(self).update(_estimator=scorer_of(wrapper))
        if (fields := state.get("_rounding")) is not None:
            bound = fields.get("intermediate") and IntermediateBound(**fields["intermediate"])
            vars(self).update(_rounding=Rounding(**{**fields, "intermediate": bound}))

    def decision_function(self, X: object) -> Floats:
        """Return scores of shape (n_rows,) for one row of weights, else (n_rows, n_classes).

        A model that was read from one that votes has a score for each pair of classes instead.
        """
        table = read_table(X, shape=self._input_shape)
        features_of(self).require_same(table.features, "the model")
        scores = table.times(np.atleast_2d(self.coef).T) + self.intercept
        return np.asarray(scores[:, 0] if scores.shape[1] == 1 else scores)

    def predict(self, X: object) -> NDArray[Any]:
        """Return the labels. Without `classes`, they are ±1 or 0..K−1."""
        return labels_for(self.decision_function(X), classes_of(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, whole or not at all. `load_model` reads it back exactly."""
        write_fields(path, file_fields(self))


def file_fields(model: LinearModel) -> dict[str, Any]:
    fields = {
        "format": FORMAT,
        "version": VERSION,
        "classes": plain_labels("class", model.classes),
        "feature_names": plain_labels("feature name", model.feature_names),
        "precision": rounding_of(model).precision.name,
        "intercept": np.asarray(model.intercept).tolist(),
        "coef": model.coef.tolist(),
    }
    if model._voting is not None:
        fields |= {"version": EXTENDED_VERSION, "voting": model._voting}
    if (rounding := model._rounding) is not None:
        fields["rounding"] = {
            "roundings": rounding.roundings,
            "follows_input": rounding.follows_input,
            "intercept_size": rounding.intercept_size.tolist(),
            "coef_size": rounding.coef_size.tolist(),
        }
    if model._input_shape is not None:
        fields |= {"version": EXTENDED_VERSION, "input_shape": list(model._input_shape)}
    return fields


def write_fields(path: str | os.PathLike[str], fields: dict[str, Any]) -> None:
    # Python writes the shortest digits that read back as the same float.
    lines = ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in fields.items())
    if len(content := f"{{\n{lines}\n}}\n".encode()) > MOST_BYTES:
        raise InputError(
            f"The model would take {len(content) >> 20} MiB, and files over "
            f"{MOST_BYTES >> 20} MiB cannot be loaded. Save its arrays with NumPy instead."
        )
    with atomic_write(path) as file:
        file.write(content)


def classes_of(model: LinearModel) -> Any:
    """Return the `classes` with which other weights would be read as this model's are."""
    return model.classes if model._voting is None else OneVsOne(model.classes, model._voting)


def labels_for(scores: Floats, classes: NDArray[Any] | OneVsOne | None) -> NDArray[Any]:
    """Return the class with the highest score or vote; for one score, the second if positive."""
    if isinstance(classes, OneVsOne):
        labels, tie_rule = classes
        return np.asarray(labels[elected(scores, len(labels), tie_rule)])
    if scores.ndim == 1:
        classes = np.array([-1, 1]) if classes is None else classes
        return np.asarray(classes[(scores > 0).astype(np.intp)])
    winners = scores.argmax(axis=1)
    return np.asarray(winners if classes is None else classes[winners])


def with_rounding(model: LinearModel, rounding: Rounding) -> LinearModel:
    """Return the same model, to be certified with this allowance for rounding."""
    marked = copy.copy(model)
    vars(marked).update(_rounding=rounding)
    return marked


def rounding_of(model: LinearModel) -> Rounding:
    """Return the arithmetic of a model's steps, or else that of one inner product."""
    if model._rounding is not None:
        return model._rounding
    coef, intercept = np.atleast_2d(model.coef), np.atleast_1d(model.intercept)
    sizes = np.abs(coef, dtype=float), np.abs(intercept, dtype=float)
    return Rounding(*sizes, 0, coarsest(coef.dtype, intercept.dtype), False)


def features_of(model: LinearModel) -> Features:
    return Features(model.coef.shape[-1], model.feature_names)


def _finite(name: str, given: Any) -> Floats:
    require_no_cvxpy(name, given, TRAINING_ADVICE)
    values, precision = read_numbers(name, given.toarray() if sparse.issparse(given) else given)
    if not np.isfinite(values).all():
        where = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0].tolist()
        raise InputError(
            f"{name} holds NaN or inf at {where}. Check that the model's fit converged."
        )
    values = values.astype(precision)
    values.flags.writeable = False
    return values


def _labels_of(coef: Any) -> tuple[Hashable, ...] | None:
    labels = tuple(coef.keys()) if hasattr(coef, "iloc") else ()
    # The default labels 0, 1, 2, ... say no more than the positions do.
    return None if labels == tuple(range(len(labels))) else labels


def _classes_in_duels(rows: int) -> int:
    if (count := classes_with(rows)) < 3 or math.comb(count, 2) != rows:
        raise InputError(
            f"coef has {rows} row(s), but a vote needs one for each pair of at least 3 classes."
        )
    return count


def _read_classes(given: Any, wanted: int, rows: int) -> NDArray[Any]:
    classes = np.array(given)
    if classes.dtype.kind == "U" and not all(isinstance(label, str) for label in given):
        classes = np.array(given, dtype=object)  # NumPy would turn the numbers among them into text
    if classes.shape != (wanted,) or len(set(classes.tolist())) != wanted:
        raise InputError(
            f"classes must be {wanted} different labels, since coef has {rows} row(s), "
            f"not {abbreviate(classes.ravel().tolist())}."
        )
    classes.flags.writeable = False
    return classes


def is_label(value: object) -> bool:
    """Say whether JSON holds this class or feature name as it is."""
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def plain_labels(kind: str, labels: Iterable[Any] | None) -> list[Any] | None:
    """Return classes or feature names as values for JSON. `kind` names them in an error."""
    if labels is None:
        return None
    plain = [
        v.item() if isinstance(v, np.generic) and v.dtype.kind in "biufU" else v for v in labels
    ]
    for label in plain:
        if not is_label(label):
            raise InputError(
                f"The {kind} {label!r:.60} cannot be saved. Use text, numbers or booleans."
            )
    return plain
