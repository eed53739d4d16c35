"""Telling scikit-learn's own behaviour from a subclass's, and seeing through its wrappers."""

from collections.abc import Iterator
from typing import Any

from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RANSACRegressor
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.utils.validation import check_is_fitted

from rerm.errors import InputError

PASS_WEIGHTS_ADVICE = "If its scores are linear, pass LinearModel(coef, intercept, classes)."

_LIBRARIES = ("sklearn.", "rerm.")
# What a subclass may replace without changing what a fitted model computes.
_OVERRIDABLE = (
    *("__init", "__repr__", "__sklearn_", "__getstate__", "__setstate__", "_more_tags"),
    *("fit", "_fit", "partial_fit", "score", "set_", "get_params", "get_feature_names_out"),
)


def steps_of(model: Any) -> Iterator[Any]:
    """Yield the fitted steps that rows go through, with pipelines and wrappers opened."""
    if model is None or isinstance(model, str):  # "passthrough"
        return
    # The halving searches can be imported only after opting in, so they are known by a method.
    has_search_method = is_defined_in(model, "_run_search", ("sklearn.model_selection.",))
    if overridden_method(model) is not None:
        yield model
    elif isinstance(model, Pipeline):
        for _, step in model.steps:
            yield from steps_of(step)
    elif isinstance(model, FrozenEstimator):
        yield from steps_of(model.estimator)
    elif isinstance(model, GridSearchCV | RandomizedSearchCV) or has_search_method:
        require_fitted(model)
        if not hasattr(model, "best_estimator_"):
            raise InputError(f"This {type(model).__name__} kept no model. Fit it with refit=True.")
        yield from steps_of(model.best_estimator_)
    elif isinstance(model, RANSACRegressor | SelfTrainingClassifier):
        require_fitted(model)
        yield from steps_of(model.estimator_)
    elif has_feature_map(model):
        yield from steps_of(model.feature_map_)
        yield model._after_feature_map()
    else:
        yield model


def has_feature_map(model: Any) -> bool:
    """Say whether it is one of our estimators, with a `coef_` that does not weigh X's columns."""
    is_ours = is_defined_in(model, "_after_feature_map", ("rerm.",))
    return is_ours and model.feature_map_ is not None


def is_defined_in(step: Any, method: str, modules: tuple[str, ...]) -> bool:
    """Say whether a method is defined in one of these modules."""
    owner = next((kind for kind in type(step).__mro__ if method in vars(kind)), None)
    return owner is not None and f"{owner.__module__}.".startswith(modules)


def require_fitted(step: Any) -> None:
    try:
        check_is_fitted(step)
    except (NotFittedError, TypeError):
        raise InputError(
            f"The model's {type(step).__name__} is not fitted. Call fit first."
        ) from None


def require_no_overrides(step: Any) -> None:
    if (name := overridden_method(step)) is not None:
        raise InputError(
            f"This {type(step).__name__} replaces `{name}` with its own, so it is not known to be "
            f"linear. {PASS_WEIGHTS_ADVICE}"
        )


def overridden_method(step: Any) -> str | None:
    """Name a method that a subclass or an instance replaces, so that it could compute anything."""
    kinds = type(step).__mro__[:-1]
    library_classes = [kind for kind in kinds if f"{kind.__module__}.".startswith(_LIBRARIES)]

    def is_method(name: str) -> bool:
        return not name.startswith(_OVERRIDABLE) and any(
            name in vars(kind) and callable(getattr(kind, name, None)) for kind in library_classes
        )

    for owner in (step, *(kind for kind in kinds if kind not in library_classes)):
        for name, member in getattr(owner, "__dict__", {}).items():
            if is_method(name) and _is_in_effect(step, name, member):
                return str(name)
    return None


def _is_in_effect(step: Any, name: str, member: Any) -> bool:
    # A mixin that comes after the library's classes is itself overridden.
    owners = (getattr(owner, "__dict__", {}) for owner in (step, *type(step).__mro__))
    return next(members[name] for members in owners if name in members) is member
