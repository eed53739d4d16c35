"""`rerm train`: the three kinds of training, each followed by a certificate of its own rows."""

import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

import rerm
from rerm.cli.certify import describe_verdicts
from rerm.cli.commands import TrainFlags
from rerm.cli.files import classes_of, job_options, open_data, require_outputs, write_points
from rerm.cli.flags import Learner, given
from rerm.cli.report import Report
from rerm.cli.threats import open_threat, require_threat
from rerm.errors import InputError
from rerm.formats.data.cells import is_number, quote
from rerm.formats.data.dataset import Dataset
from rerm.models.additive_model import AdditiveModel
from rerm.models.linear import LinearModel
from rerm.models.table_encoder import table_encoder

Model = LinearModel | AdditiveModel

_FREE_FEATURES = 2**22  # that a model may have, however few values its rows hold
_FEATURES_PER_VALUE = 10_000  # beyond that, the features allowed for each value
_MOST_CLASSES = 500


def run(flags: TrainFlags, report: Report) -> None:
    require_threat(flags.radius, flags.sets)
    outputs = {"--output": flags.output, "--witness": flags.witness}
    require_outputs(outputs, [flags.data, flags.sets.threat])
    if flags.witness is not None and flags.learner is not Learner.SEPARATOR:
        raise InputError("--witness needs --learner separator. Add that, or leave it out.")
    with open_data(flags.data, flags.reading, report) as data:
        report.add("rows", len(data))
        report.add("features", data.features.count)
        _describe_classes(data, report)
        _require_used_features(data)
        with open_threat(flags.radius, flags, data.features, classes_of(None, data)) as threat:
            report.add("threat", repr(threat))
            report.add("learner", flags.learner.value)
            model = _LEARNERS[flags.learner](data, threat, flags, report)
    if model is not None:
        model.save(flags.output)
    report.passed = model is not None
    report.add("model_file", flags.output if report.passed else None)


def _describe_classes(data: Dataset, report: Report) -> None:
    labels = data.y.tolist()
    counts = sorted(Counter(labels).items())
    shown = [f"{quote(label)} ({count:,})" for label, count in counts[:10]]
    classes = [{"label": label, "rows": count} for label, count in counts]
    report.add("classes", classes, ", ".join(shown + ["..."] * (len(counts) > 10)))
    if len(counts) > max(len(data) / 2, 20):
        raise InputError(
            f"{data.origin.path} has {len(counts):,} different labels in {len(data):,} rows, "
            "which looks like an id or a measurement rather than classes. Check --label."
        )
    for label in [label for label, count in counts if count == 1][:3]:
        place = data.origin.describe(labels.index(label))
        report.notes.append(f"The class {quote(label)} has only one row: {place}.")


def _require_used_features(data: Dataset) -> None:
    """Refuse a LIBSVM file in which a few large indices call for a vast model of zeros."""
    rows: Any = data.values
    width = data.features.count
    if not sparse.issparse(rows) or width <= max(_FREE_FEATURES, _FEATURES_PER_VALUE * rows.nnz):
        return
    row = int(rows.indptr.searchsorted(rows.indices.argmax(), side="right")) - 1
    raise InputError(
        f"{data.origin.describe(row)}: its last index makes a model of {width:,} features, but "
        f"the whole file has only {rows.nnz:,} values. Training and the model's file would take "
        f"about {160 * width / 1e9:.1f} GB of memory, nearly all for weights that no row uses. "
        "Correct the index if it is a slip, or renumber the features that occur without gaps."
    )


def _options_for(learner: Callable[..., Any], flags: TrainFlags, **more: Any) -> dict[str, Any]:
    """Return the options that were given. One that would have no effect is refused."""
    options, known = {**given(flags.training), **more}, inspect.signature(learner).parameters
    for name in options:
        if name not in known:
            flag = "--seed" if name == "random_state" else "--" + name.replace("_", "-")
            raise InputError(
                f"{flag} does not apply to --learner {flags.learner}. "
                "Leave it out, or see `rerm train --help` for the learner that takes it."
            )
    return options


def _encoder(data: Dataset) -> Any:
    """Return the feature map for a table's categories and missing cells, if it has any."""
    if data.is_numeric:
        return None
    # In Python, a column of codes may well arrive as numbers, which must not pass for new levels.
    codes = {
        j: [*own, np.nan] for j, own in data.levels.items() if all(is_number(str(v)) for v in own)
    }
    return table_encoder(data.features.count, data.levels, codes)


def _model_of(fitted: Any, data: Dataset) -> Model:
    if not data.is_numeric:
        return AdditiveModel(fitted)
    model = LinearModel(fitted.coef_, fitted.intercept_, fitted.classes_, feature_names=data.names)
    vars(model).update(_input_shape=fitted._input_shape)
    return model


def _minimise_risk(data: Dataset, threat: Any, flags: TrainFlags, report: Report) -> Model:
    options = _options_for(rerm.RobustClassifier, flags, **given(flags.job))
    if (count := len(set(data.y.tolist()))) > _MOST_CLASSES:
        raise InputError(
            f"{data.origin.path} has {count:,} different labels, and the limit is {_MOST_CLASSES}: "
            "a round of training attacks each class on behalf of every other, which makes "
            f"{count * (count - 1):,} pairs. Check that --label names the classes, or merge some."
        )
    learner = rerm.RobustClassifier(threat, feature_map=_encoder(data), **options)
    fitted = learner.fit(data.X, data.y, row_data=data.row_data)
    report.add("iterations", int(fitted.n_iter_))
    report.add("objective", float(fitted.objective_))
    report.add("gap", float(fitted.gap_))
    report.add("converged", bool(fitted.gap_ <= fitted.tol * fitted.objective_))
    return _certified(_model_of(fitted, data), data, threat, flags, report)


def _tolerate_noise(data: Dataset, ball: Any, flags: TrainFlags, report: Report) -> Model:
    if not data.is_numeric:
        raise InputError(
            f"--learner noise-tolerant needs a number in every cell, and {data.origin.path} has "
            "categories or missing cells. Use --learner erm, or --ignore those columns."
        )
    if given(flags.sets) or flags.norm.scale or data.row_data:
        raise InputError(
            "--learner noise-tolerant defends a plain ball. Give only --radius and --p, "
            "or use --learner erm for other threats."
        )
    # Mirror descent has no use for these two, but the certificate has.
    limits = given(replace(flags.job, n_jobs=None, progress=None))
    options = {"random_state": 0, **_options_for(rerm.NoiseTolerantClassifier, flags, **limits)}
    fitted = rerm.NoiseTolerantClassifier(ball.radius, ball.p, **options).fit(data.X, data.y)
    report.add("iterations", int(fitted.n_iter_))
    report.add("noise_rate", float(fitted.noise_rate_))
    return _certified(_model_of(fitted, data), data, ball, flags, report)


def _certified(
    model: Model, data: Dataset, threat: Any, flags: TrainFlags, report: Report
) -> Model:
    """Return the fitted model, after reporting its verdicts on the training rows."""
    job = job_options(data, flags.job)
    certificate = rerm.certify_model(model, data.X, data.y, threat, tight=False, **job)
    describe_verdicts(certificate, report)
    return model


def _separate(data: Dataset, threat: Any, flags: TrainFlags, report: Report) -> Model | None:
    options = _options_for(rerm.find_separator, flags, **given(flags.job))
    table = {"feature_map": _encoder(data), "row_data": data.row_data}
    solution = rerm.find_separator(data.X, data.y, threat, **table, **options)
    witness = solution.witness
    report.add("status", solution.status)
    report.add("iterations", len(solution.history))
    report.add("margin", solution.margin)
    report.add("margin_bound", None if witness is None else witness.margin_bound)
    report.add("witness_points", None if witness is None else len(witness.rows))
    report.add("witness_file", None if witness is None else flags.witness)
    if witness is not None and flags.witness is not None:
        write_points(flags.witness, data, witness.rows, {"weight": witness.weights}, witness.points)
    if solution.certificate is not None:
        describe_verdicts(solution.certificate, report)
    if solution.status == "separated":
        return solution.model
    report.notes.append(
        f"{flags.output} was not written. For classes that overlap, use --learner erm."
    )
    return None


_LEARNERS = {
    Learner.ERM: _minimise_risk,
    Learner.SEPARATOR: _separate,
    Learner.NOISE_TOLERANT: _tolerate_noise,
}
