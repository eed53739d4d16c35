"""`rerm verify`: recheck a certificate, and that it is about what the user thinks it is."""

from contextlib import ExitStack

import numpy as np

import rerm
from rerm.certify.verification import Verification
from rerm.cli.commands import VerifyFlags
from rerm.cli.flags import given
from rerm.cli.report import Report
from rerm.cli.threats import open_cost, open_sets, open_threat
from rerm.data.messages import percent
from rerm.errors import InputError


def run(flags: VerifyFlags, report: Report) -> None:
    if flags.data is None and given(flags.reading):
        raise InputError("Flags such as --label describe a data file. Name it with --data.")
    if flags.decisions and None in (flags.model, flags.data):
        raise InputError("--decisions needs the model and its rows. Add --model and --data.")
    model = data = X = y = features = row_data = None
    is_liblinear = False
    # The readers are imported late, since a bare check does without them and pandas.
    if flags.model is not None:
        from rerm.formats.data.categories import columns_of
        from rerm.formats.models.loading import read_model_file

        model, is_liblinear = read_model_file(flags.model, flags.allow_pickle)
        features = columns_of(model)
    if flags.data is not None:
        from rerm.cli.files import open_data

        with open_data(
            flags.data, flags.reading, report, model, is_liblinear, flags.decisions
        ) as data:
            X, y, features, row_data = data.X, data.y, data.features, data.row_data or None
    classes = []
    if flags.sets.moving_classes:
        from rerm.cli.files import classes_of

        classes = classes_of(model, data)
    if flags.radius is not None and flags.cost is not None:
        raise InputError("--radius is for verdicts, and --cost for cheapest changes. Pass one.")
    with ExitStack() as files:
        if flags.radius is None:  # a norm is then that of the file's radii
            cost = files.enter_context(open_cost(flags.cost, flags.norm, features))
            threat = files.enter_context(open_sets(flags.sets, features, classes))
        else:
            cost = {}
            threat = files.enter_context(open_threat(flags.radius, flags, features, classes))
        result = rerm.verify_certificate(
            flags.certificate,
            model=model,
            X=X,
            y=y,
            threat=threat,
            row_data=row_data,
            **cost,
            exact=flags.exact,
            allow_unchecked=flags.allow_unchecked,
        )
    subjects = {"model": model, "data": X, "threat": threat, "cost": cost or None}
    compared = [name for name, subject in subjects.items() if subject is not None]
    _describe(result, compared, flags.exact, report)


def _describe(result: Verification, compared: list[str], exact: bool, report: Report) -> None:
    report.passed = result.valid
    report.add("valid", result.valid)
    report.add("rows", result.rows)
    # An invalid file's own figure is withheld, so that no script takes it for a proven one.
    share = result.robust_accuracy if result.valid and result.lower is None else None
    report.add("robust_accuracy", share, "" if share is None else percent(share))
    if result.valid and result.lower is not None:
        report.add("median_lower_bound", float(np.quantile(result.lower, 0.5, method="lower")))
    remedy = "a threat" if result.lower is None else "--cost or --p, and any set,"
    is_compared = "threat" in compared or "cost" in compared
    caveat = "" if is_compared else f" (the file's own word; pass {remedy} to check it)"
    report.add("stated_threat", result.threat, result.threat + caveat)
    report.add("compared", compared, ", ".join(compared) or "nothing but the file itself")
    report.add("exact", exact)
    for key, rows in (("unchecked_rows", result.unchecked), ("not_exact_rows", result.not_exact)):
        listed = ", ".join([*map(str, rows[:10]), *["..."] * (len(rows) > 10)])
        report.add(key, rows.tolist(), listed and f"{len(rows):,}: {listed}")
    report.add_lines("failures", list(result.failures))
