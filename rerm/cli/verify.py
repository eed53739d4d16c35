"""`rerm verify`: recheck a certificate, and that it is about what the user thinks it is."""

import rerm
from rerm.certify.verification import Verification
from rerm.cli.commands import VerifyFlags
from rerm.cli.groups import given
from rerm.cli.report import Report
from rerm.cli.threats import ball_of, open_threat
from rerm.data.messages import percent
from rerm.errors import InputError


def run(flags: VerifyFlags) -> Report:
    if flags.data is None and given(flags.reading):
        raise InputError("Flags such as --label describe a data file. Name it with --data.")
    report = Report()
    model = X = y = features = None
    reading = flags.reading
    # The readers import pandas, which a bare check does without.
    if flags.model is not None:
        from rerm.cli.inputs import open_model
        from rerm.models.linear import features_of

        model, reading = open_model(flags.model, flags.allow_pickle, reading)
        features = features_of(model)
    if flags.data is not None:
        from rerm.cli.inputs import open_data

        with open_data(flags.data, reading, model, report) as data:
            X, y, features = data.X, data.y, data.features
    with open_threat(ball_of(flags.radius, flags.norm, features), flags.sets, features) as threat:
        options = {"exact": flags.exact, "allow_unchecked": flags.allow_unchecked}
        result = rerm.verify_certificate(
            flags.certificate, model=model, X=X, y=y, threat=threat, **options
        )
    subjects = {"model": model, "data": X, "threat": threat}
    _describe(
        result,
        [name for name, subject in subjects.items() if subject is not None],
        flags.exact,
        report,
    )
    return report


def _describe(result: Verification, compared: list[str], exact: bool, report: Report) -> None:
    report.passed = result.valid
    report.add("valid", result.valid)
    report.add("rows", result.rows)
    # An invalid file's own figure is withheld, so that no script takes it for a proven one.
    share = result.robust_accuracy if result.valid else None
    report.add("robust_accuracy", share, "" if share is None else percent(share))
    caveat = "" if "threat" in compared else " (the file's own word; pass a threat to check it)"
    report.add("stated_threat", result.threat, result.threat + caveat)
    report.add("compared", compared, ", ".join(compared) or "nothing but the file itself")
    report.add("exact", exact)
    for key, rows in {
        "unchecked_rows": result.unchecked,
        "not_exact_rows": result.not_exact,
    }.items():
        listed = ", ".join([*map(str, rows[:10]), *["..."] * (len(rows) > 10)])
        report.add(key, rows.tolist(), listed and f"{len(rows):,}: {listed}")
    report.add_lines("failures", list(result.failures))
