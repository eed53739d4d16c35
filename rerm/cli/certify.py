"""`rerm certify`: a proof or an attack for each row, and a gate on how many have a proof."""

from collections import Counter

import rerm
from rerm.certify.certificate import Certificate
from rerm.cli.commands import CertifyFlags
from rerm.cli.groups import given
from rerm.cli.inputs import describe_data, open_data, open_model
from rerm.cli.paths import require_outputs
from rerm.cli.report import Report
from rerm.cli.rows import require_room, write_rows
from rerm.cli.threats import ball_of, open_threat, require_threat
from rerm.errors import InputError
from rerm.formats.data.dataset import Dataset


def run(flags: CertifyFlags) -> Report:
    _require_share(flags.min_robust_accuracy)
    require_threat(flags.radius, flags.sets)
    outputs = {"--output": flags.output, "--rows": flags.table.rows}
    require_outputs(outputs, [flags.model, flags.data, flags.sets.threat])
    model, reading = open_model(flags.model, flags.allow_pickle, flags.reading)
    report = Report()
    with open_data(flags.data, reading, model, report) as data:
        require_room(flags.table, data)
        ball = ball_of(flags.radius, flags.norm, data.features)
        with open_threat(ball, flags.sets, data.features) as threat:
            certificate = rerm.certify_model(
                model, data.X, data.y, threat, tight=flags.tight, **given(flags.job)
            )
            _save(certificate, data, flags)
    describe_data(data, report)
    report.add("threat", repr(threat))
    describe_verdicts(certificate, report)
    _apply_gate(certificate, flags, report)
    report.add("certificate_file", flags.output)
    report.add("rows_file", flags.table.rows)
    return report


def _require_share(share: float | None) -> None:
    if share is not None and not 0 <= share <= 1:
        raise InputError(
            f"--min-robust-accuracy must be from 0 to 1, not {share:g}. For 90%, pass 0.9."
        )


def _save(certificate: Certificate, data: Dataset, flags: CertifyFlags) -> None:
    if flags.output is not None:
        certificate.save(flags.output)
    frame = certificate.to_frame()
    results = {name: frame[name] for name in ("verdict", "checked", "lower", "upper", "reason")}
    write_rows(flags.table, data, results, lambda: certificate.adversarial, certificate.attacked)


def _apply_gate(certificate: Certificate, flags: CertifyFlags, report: Report) -> None:
    if (least := flags.min_robust_accuracy) is None:
        report.add("gate", None)
        return
    counted = certificate.robust & (certificate.checked | flags.allow_unchecked)
    count, rows = int(counted.sum()), len(counted)
    report.passed = count / rows >= least
    kind = "robust" if flags.allow_unchecked else "robust and checked"
    report.add(
        "gate",
        {"minimum": least, "reached": count / rows, "allow_unchecked": flags.allow_unchecked},
        f"{'passed' if report.passed else 'FAILED'}: {count:,} of {rows:,} rows are {kind}, "
        f"and the minimum is {100 * least:.10g}%",
    )


def describe_verdicts(certificate: Certificate, report: Report) -> None:
    unchecked = int((certificate.robust & ~certificate.checked).sum())
    counts = {
        name: int(getattr(certificate, name).sum()) for name in ("robust", "attacked", "unknown")
    }
    reasons = Counter(certificate.reason[certificate.unknown]).most_common()
    report.add("route", certificate.route)
    report.add_share("clean_accuracy", certificate.clean_accuracy)
    report.add_counts(counts, len(certificate.robust))
    report.add_lines("unknown_reasons", [f"{count:,}: {reason}" for reason, count in reasons], 3)
    report.add("robust_unchecked", unchecked, None if unchecked else "")
    report.add("robust_accuracy", certificate.robust_accuracy, "")
    report.add("checked_robust_accuracy", certificate.checked_robust_accuracy, "")
