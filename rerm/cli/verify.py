"""`rerm verify`: recheck a certificate, and that it is about what the user thinks it is."""

import rerm
from rerm.certify.verification import Verification
from rerm.cli.commands import VerifyFlags
from rerm.cli.flags import given
from rerm.cli.report import Report
from rerm.cli.threats import open_threat
from rerm.data.messages import percent
from rerm.errors import InputError


def run(flags: VerifyFlags, report: Report) -> None:
    if flags.data is None and given(flags.reading):
        raise InputError("Flags such as --label describe a data file. Name it with --data.")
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

        with open_data(flags.data, flags.reading, report, model, is_liblinear) as data:
            X, y, features, row_data = data.X, data.y, data.features, data.row_data or None
    classes = []
    if flags.sets.moving_classes:
        from rerm.cli.files import classes_of

        classes = classes_of(model, data)
    with open_threat(flags.radius, flags, features, classes) as threat:
        result = rerm.verify_certificate(
            flags.certificate,
            model=model,
            X=X,
            y=y,
            threat=threat,
            row_data=row_data,
            exact=flags.exact,
            allow_unchecked=flags.allow_unchecked,
        )
    subjects = {"model": model, "data": X, "threat": threat}
    compared = [name for name, subject in subjects.items() if subject is not None]
    _describe(result, compared, flags.exact, report)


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
    for key, rows in (("unchecked_rows", result.unchecked), ("not_exact_rows", result.not_exact)):
        listed = ", ".join([*map(str, rows[:10]), *["..."] * (len(rows) > 10)])
        report.add(key, rows.tolist(), listed and f"{len(rows):,}: {listed}")
    report.add_lines("failures", list(result.failures))
