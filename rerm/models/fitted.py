"""Handing another library's fitted model to its reader."""

from typing import Any

from rerm.models.additive import AdditiveForm
from rerm.models.linear import LinearModel


def read_fitted(model: Any, *, regressor: bool | None) -> LinearModel | AdditiveForm:
    """Read a statsmodels result or a scikit-learn estimator. See `read_result` for `regressor`."""
    from rerm.models.statsmodels.results import is_statsmodels, read_result

    if is_statsmodels(model):
        return read_result(model, regressor=regressor)
    from rerm.models.predictors import all_steps  # scikit-learn takes a second to import
    from rerm.models.scikit_learn import read_estimator
    from rerm.models.thresholds import opened

    found = read_estimator(model, regressor=regressor)
    # Our own estimators remember the shape of the images that they were fitted on.
    steps = opened(all_steps(model))[0]
    if (shape := getattr(steps[0], "_input_shape", None) or _mapped_shape(steps)) is not None:
        vars(linear_part(found)).update(_input_shape=shape)
    return found


def _mapped_shape(steps: list[Any]) -> Any:
    """Return the shape that our estimator's own feature map takes, if no other step comes first."""
    shape, count = getattr(steps[-1], "_mapped_input", (None, 0))
    return shape if count == len(steps) - 1 else None


def linear_part(model: LinearModel | AdditiveForm) -> LinearModel:
    return model if isinstance(model, LinearModel) else model.linear
