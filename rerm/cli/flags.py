"""The groups of flags that commands share, and those for training."""

from dataclasses import dataclass, fields
from enum import StrEnum
from functools import partial
from typing import Annotated, Any, final

import typer

_data = partial(typer.Option, rich_help_panel="Reading the data", show_default=False)
_threat = partial(typer.Option, rich_help_panel="The threat", show_default=False)
_job = partial(typer.Option, rich_help_panel="Running", show_default=False)
_training = partial(typer.Option, rich_help_panel="Training", show_default=False)
_columns = partial(_data, metavar="COLUMNS")
_features = partial(_threat, metavar="FEATURES")


@final
@dataclass(frozen=True, kw_only=True)
class DataFlags:
    label: Annotated[
        str | None,
        _data(metavar="COLUMN", help="The label's name, its position from 0, first or last."),
    ] = None
    ignore: Annotated[list[str] | None, _columns(help="Leave these out, as in id,notes.")] = None
    keep: Annotated[list[str] | None, _columns(help="Features that look like an id.")] = None
    categorical: Annotated[
        list[str] | None, _columns(help="Categories, even where their levels look like numbers.")
    ] = None
    row_data: Annotated[
        list[str] | None,
        _threat(metavar="NAME=COLUMNS", help="Columns for the threat function's parameter NAME."),
    ] = None
    sheet: Annotated[str | None, _data(metavar="NAME", help="The workbook's sheet.")] = None
    header: Annotated[
        bool | None, _data("--header/--no-header", help="Whether the first line holds names.")
    ] = None
    skip_lines: Annotated[int, _data(min=0, metavar="N", help="Pass over the first lines.")] = 0
    delimiter: Annotated[str | None, _data(metavar="CHARACTER", help="Or tab, or space.")] = None
    decimal: Annotated[str | None, _data(metavar="MARK", help="A point or a comma.")] = None
    encoding: Annotated[str | None, _data(metavar="NAME", help="Such as cp1252.")] = None
    match_case: Annotated[bool, _data("--match-case", help="Take a and A as different.")] = False
    zero_based: Annotated[bool, _data("--zero-based", help="LIBSVM indices start at 0.")] = False
    drop_extra_features: Annotated[
        bool, _data("--drop-extra-features", help="Leave out LIBSVM indices past the model's.")
    ] = False


@final
@dataclass(frozen=True, kw_only=True)
class NormFlags:
    p: Annotated[
        float | None,
        _threat(
            "--p", metavar="P", help="The norm: 1, 2, inf, any p above 1, or 0 to count changes."
        ),
    ] = None
    scale: Annotated[
        list[str] | None,
        _threat(metavar="FEATURE=UNIT", help="The norm's unit for a feature; the rest have 1."),
    ] = None


@final
@dataclass(frozen=True, kw_only=True)
class SetFlags:
    threat: Annotated[
        str | None, _threat(metavar="FILE", help="A Python file that defines `threat`. It is run.")
    ] = None
    bounds: Annotated[
        tuple[float, float] | None,
        _threat(metavar="LOWER UPPER", help="Every feature's valid range."),
    ] = None
    relative: Annotated[
        float | None,
        _threat(metavar="SHARE", help="Each feature moves by at most this share of itself."),
    ] = None
    frozen: Annotated[
        list[str] | None,
        _features(help="These cannot change: names, or positions among the features from 0."),
    ] = None
    only: Annotated[list[str] | None, _features(help="No others can change.")] = None
    increase_only: Annotated[list[str] | None, _features(help="These cannot fall.")] = None
    decrease_only: Annotated[list[str] | None, _features(help="These cannot rise.")] = None
    integer: Annotated[list[str] | None, _features(help="These stay whole.")] = None
    one_hot: Annotated[
        list[str] | None, _features(help="These keep exactly one 1. Repeat it for each group.")
    ] = None
    moving_classes: Annotated[
        list[str] | None, _threat(metavar="LABELS", help="Rows of other classes do not move.")
    ] = None


Radius = Annotated[
    float | None, _threat(metavar="R", help="A row may move this far in the norm --p.")
]


@final
@dataclass(frozen=True, kw_only=True)
class JobFlags:
    solver: Annotated[
        str | None, _job(metavar="NAME", help="Force clarabel, ecos, scs or highs.")
    ] = None
    n_jobs: Annotated[int | None, _job(metavar="N", help="Cores to use, or -1 for all.")] = None
    time_limit: Annotated[
        float | None, _job(metavar="SECONDS", help="Stop then, with what is known.")
    ] = None
    progress: Annotated[
        bool | None,
        _job("--progress/--no-progress", help="By default, long jobs show it on a terminal."),
    ] = None


class Learner(StrEnum):
    ERM = "erm"
    SEPARATOR = "separator"
    NOISE_TOLERANT = "noise-tolerant"


LearnerFlag = Annotated[
    Learner,
    _training(
        metavar="NAME",
        help="erm (the default) for classes that overlap; separator for a model that is robust "
        "on every row; noise-tolerant for labels flipped at random.",
    ),
]


@final
@dataclass(frozen=True, kw_only=True)
class TrainingFlags:
    """Each is the keyword of the same name, for the learners that have it."""

    fit_intercept: Annotated[
        bool | None, _training("--intercept/--no-intercept", help="Fitted by default.")
    ] = None
    max_iter: Annotated[int | None, _training(metavar="N", help="The most rounds.")] = None
    method: Annotated[
        str | None,
        _training(
            metavar="NAME",
            help="erm: auto, cutting_plane or projected_gradient. "
            "separator: cutting_plane or ellipsoid.",
        ),
    ] = None
    tol: Annotated[
        float | None, _training(help="erm: the relative gap. separator: the least margin.")
    ] = None
    loss: Annotated[
        str | None, _training(metavar="NAME", help="erm: hinge, squared_hinge or logistic.")
    ] = None
    alpha: Annotated[float | None, _training(help="erm: the penalty's strength.")] = None
    l1_ratio: Annotated[
        float | None, _training(help="erm: the l1 norm's share of the penalty, from 0 to 1.")
    ] = None
    standardize: Annotated[
        bool, _training("--standardize", help="erm: penalise standardised weights.")
    ] = False
    max_norm: Annotated[float | None, _training(help="erm: the weights' largest norm.")] = None
    class_weight: Annotated[
        str | None, _training(metavar="balanced", help="erm: weigh the classes equally.")
    ] = None
    max_margin: Annotated[bool, _training("--max-margin", help="separator: find the widest.")] = (
        False
    )
    margin: Annotated[
        float | None, _training(help="noise-tolerant: the clean classes' margin.")
    ] = None
    noise: Annotated[
        str | None,
        _training(
            metavar="NAME",
            help="noise-tolerant: uniform, if each label flips with the chance --noise-rate; or "
            "massart, if each flips with a chance of its own, which is at most that.",
        ),
    ] = None
    noise_rate: Annotated[float | None, _training(help="noise-tolerant: estimated by default.")] = (
        None
    )
    surrogate: Annotated[
        str | None, _training(metavar="NAME", help="noise-tolerant: leaky or glm.")
    ] = None
    epsilon: Annotated[
        float | None, _training(help="noise-tolerant: the error beyond the noise.")
    ] = None
    random_state: Annotated[
        int | None,
        _training("--seed", min=0, metavar="N", help="erm, noise-tolerant: 0 by default."),
    ] = None


def given(group: Any) -> dict[str, Any]:
    """Return the fields that the user set, so that the library's defaults stay the only ones."""
    values = ((field, getattr(group, field.name)) for field in fields(group))
    return {field.name: value for field, value in values if value is not field.default}
