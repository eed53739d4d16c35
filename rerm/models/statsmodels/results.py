"""A fitted result as a model of the user's columns, with its constant as the intercept."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from rerm.errors import InputError
from rerm.models.additive import AdditiveForm
from rerm.models.affine import Affine, product, selection
from rerm.models.agreement import require_same_on_trial_rows
from rerm.models.columns import Constant
from rerm.models.linear import LinearModel
from rerm.models.statsmodels.classes import binary_classes, multinomial_classes
from rerm.models.statsmodels.links import IDENTITY, Link, link_of
from rerm.models.statsmodels.original import REGRESSIONS, Original, called
from rerm.numerics.arrays import Floats

_MODELS = ("Logit", "Probit", "GLM", "MNLogit", "Poisson", *REGRESSIONS)
# Probabilities round too, so that they tie where the scores differ by a few roundings of this.
_PROBABILITY_SIZE = 16.0
_LARGEST_EXPONENT = 709.0  # past it, an MNLogit's probabilities are NaN
_TRIAL_PREDICTORS = np.array([-5.0, -1.0, -0.25, 0.125, 0.5, 2.0, 5.0])


def is_statsmodels(model: Any) -> bool:
    return any(kind.__module__.startswith("statsmodels.") for kind in type(model).__mro__)


def predicts_numbers(result: Any) -> bool:
    """Say whether something is a statsmodels result that has no classes."""
    if not is_statsmodels(result) or not hasattr(result, "model"):
        return False
    return not _is_binary(result.model) and type(result.model).__name__ != "MNLogit"


def _is_binary(model: Any) -> bool:
    family = type(getattr(model, "family", None)).__name__
    return type(model).__name__ in ("Logit", "Probit") or family == "Binomial"


def response_link(model: Any) -> Link:
    """Return what turns the scores of any regressor that has been read into its predictions."""
    return link_of(model.model) if is_statsmodels(model) else IDENTITY


def read_result(result: Any, *, regressor: bool | None) -> LinearModel | AdditiveForm:
    """Read a result, and check the reading against the result's own predictions.

    As a regressor, the model gives the linear predictor, to which its caller must apply the link.
    With `regressor=None` there is no such caller, so a regressor's link must be the identity.
    """
    try:
        original = _original(result, regressor)
        read = _from_formula if hasattr(result.model, "formula") else _from_arrays
        weights = np.atleast_2d(np.asarray(result.params).T)
        reference = original.head.inputs - len(weights)  # an MNLogit's first class scores 0
        return read(
            original, product(np.pad(weights, ((reference, 0), (0, 0)))).then(original.head)
        )
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"This {type(result).__name__} does not work as a fitted result should: "
            f"{error!s:.300}. Fit it again, with this version of statsmodels."
        ) from error


def _original(result: Any, regressor: bool | None) -> Original:
    _require_readable(result)
    model, params = result.model, np.asarray(result.params)
    kind, link = type(model).__name__, link_of(model)
    _require_same_link(model, params.reshape(len(params), -1), link)
    if kind == "MNLogit":
        if regressor:
            raise InputError("An MNLogit predicts classes, and no number. Use certify_model.")
        classes = multinomial_classes(model)
        head = _deciding(np.eye(len(classes)), 0.0)
        largest = _LARGEST_EXPONENT - np.log(len(classes))
        head = replace(head, earlier=replace(head.intermediate, largest_score=largest))
        return Original(result, head, classes)
    is_binary = _is_binary(model)
    if regressor or (regressor is None and not is_binary and link is IDENTITY):
        outputs = params[0].size
        return Original(result, selection(np.arange(outputs), outputs), None)
    if not is_binary:
        cause = "and no class" if regressor is False else "through a link that no file holds"
        raise InputError(
            f"This {kind} predicts a number, {cause}. Pass the result itself to prediction_bounds."
        )
    if link.start > -np.inf:
        raise InputError(
            "This GLM has a power link, whose probability is not monotone in the linear predictor "
            "everywhere. Use prediction_bounds, or fit it with another link."
        )
    classes, success = binary_classes(model)
    sign = link.sign if success else -link.sign
    return Original(result, _deciding([[float(sign)]], -sign * link.half), classes, success)


def _require_readable(result: Any) -> None:
    if not hasattr(result, "params") or not hasattr(result, "model"):
        raise InputError(f"model is a {type(result).__name__}. Pass the result of its fit().")
    kind = type(model := result.model)
    if kind.__name__ not in _MODELS or not kind.__module__.startswith("statsmodels."):
        raise InputError(
            f"model is the result of a {kind.__name__}, which is not read. Of statsmodels' models, "
            f"these are, without their subclasses: {', '.join(_MODELS)}."
        )
    for name in ("offset", "exposure"):
        if getattr(model, name, None) is not None:
            raise InputError(
                f"This {kind.__name__} was fitted with an {name}, which shifts each row's "
                f"prediction and is not in X. Fit it with the {name} as a column instead"
                + " (its logarithm)" * (name == "exposure")
                + ", and let the threat freeze that column."
            )


def _require_same_link(model: Any, params: Floats, link: Link) -> None:
    """Refuse a model that turns a linear predictor into another mean than its link's name says."""
    first = np.eye(len(params), 1)
    ones, rows = first @ np.ones((1, params.shape[1])), _TRIAL_PREDICTORS[:, None] @ first.T
    with np.errstate(all="ignore"):
        theirs = called(model.predict, ones if ones.shape[1] > 1 else ones[:, 0], rows)
        eta = rows @ ones
        is_softmax = type(model).__name__ == "MNLogit"
        ours = special.softmax(np.insert(eta, 0, 0, axis=1), 1) if is_softmax else link.mean(eta)
    if not np.allclose(np.reshape(theirs, ours.shape), ours, 1e-12, 1e-15, equal_nan=True):
        raise InputError(
            f"This {type(model).__name__} does not predict what its link should give, so it "
            "cannot be certified. Fit it with one of statsmodels' own links, unchanged."
        )


def _deciding(matrix: Any, offset: float) -> Affine:
    step = product(matrix, offset)
    return replace(step, offset_size=step.offset_size + _PROBABILITY_SIZE)


def _from_arrays(original: Original, scores: Affine) -> LinearModel:
    result, width = original.original, scores.inputs
    names = _column_names(result)
    if (constant := _constant(result.model, names)) is not None:
        _require_features(width - 1)
        at, every = constant.position, np.arange(width)
        spread = selection(np.delete(every, at), width).matrix.T
        scores = product(spread, constant.value * (every == at)).then(scores)
        names = names and names[:at] + names[at + 1 :]
        original = replace(original, constant=(at, constant.value))
    model = scores.as_model(original.classes, names)
    require_same_on_trial_rows(model, original)
    vars(model).update(_constant=constant and tuple(constant))
    return model


def _column_names(result: Any) -> list[Any] | None:
    """Return the labels of the frame that it was fitted on. It makes up names for an array."""
    if (given := result.model.data.orig_exog) is not None:
        labels = list(getattr(given, "columns", ()))
    else:
        labels = list(getattr(result.params, "index", ()))
    count = len(labels)
    made_up = {"const", *(f"x{j}" for j in range(1, count + 1))} if given is None else set()
    return None if labels == list(range(count)) or set(labels) <= made_up else labels


def _constant(model: Any, names: list[Any] | None) -> Constant | None:
    if (position := model.data.const_idx) is None:
        return None
    name = None if names is None else names[position]
    if model.exog is not None:
        return Constant(int(position), name, float(model.exog[0, position]))
    # remove_data() has taken its value, which only the name that add_constant gives still tells.
    return Constant(int(position), name, 1.0, is_required=name not in ("const", "Intercept"))


def _from_formula(original: Original, scores: Affine) -> AdditiveForm:
    from rerm.models.statsmodels.formulas import Formula  # these import scikit-learn
    from rerm.models.tracing.trials import checked_model

    formula = Formula(original.original.model)
    _require_features(len(formula.names))
    design = formula.traced()
    design.mark_as_read()
    on_trials = replace(original, columns=replace(formula.columns, for_trials=True))
    model = checked_model(design.then(scores), original.classes, formula.names, on_trials)
    own = replace(original, columns=formula.columns, integer_steps=formula.integer_steps())
    model = replace(model, estimator=own)
    if formula.intercept is not None:
        vars(model.linear).update(_constant=tuple(Constant(formula.intercept, "Intercept", 1.0)))
    needs_names = not formula.is_plain
    return replace(model, original=original.original, by_name=True, needs_names=needs_names)


def _require_features(count: int) -> None:
    if not count:
        raise InputError("The model has only an intercept, so there is nothing to attack.")
