"""`rerm certify`: a proof or an attack for each row, and a gate on how many have a proof."""

import rerm
from rerm.certify.certificate import Certificate
from rerm.certify.report import write_report
from rerm.cli.commands import CertifyFlags
from rerm.cli.files import (
    classes_of,
    job_options,
    open_model_and_data,
    require_outputs,
    write_changes,
    write_rows,
)
from rerm.cli.provenance import provenance_of
from rerm.cli.report import Report
from rerm.cli.threats import open_threat, require_threat
from rerm.data.messages import percent
from rerm.errors import InputError


def run(flags: CertifyFlags, report: Report) -> None:
    if (share := flags.min_robust_accuracy) is not None and not 0 <= share <= 1:
        raise InputError(
            f"--min-robust-accuracy must be from 0 to 1, not {share:g}. For 90%, pass 0.9."
        )
    require_threat(flags.radius, flags.sets)
    outputs = {"--output": flags.output, "--rows": flags.rows, "--changes": flags.changes}
    outputs["--report"] = flags.report
    require_outputs(outputs, [flags.model, flags.data, flags.sets.threat])
    with (
        open_model_and_data(flags, report) as (model, data),
        open_threat(flags.radius, flags, data.features, classes_of(model, data)) as threat,
    ):
        found = rerm.certify_model(
            model, data.X, data.y, threat, tight=flags.tight, **job_options(data, flags.job)
        )
        if flags.output is not None:
            found.save(flags.output, progress=flags.job.progress)
        frame = found.to_frame()
        results = {name: frame[name] for name in ("verdict", "checked", "lower", "upper", "reason")}
        write_rows(flags, data, results, found.adversarial_at, found.attacked)
        if flags.changes is not None:
            write_changes(flags.changes, data, found.changes())
        if flags.report is not None:
            write_report(found, flags.report, provenance_of(found, flags, data))
    report.add("threat", repr(threat))
    describe_verdicts(found, report)
    _apply_gate(found, flags, report)
    report.add("certificate_file", flags.output)
    report.add("rows_file", flags.rows)
    report.add("changes_file", flags.changes)
    report.add("report_file", flags.report)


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


def describe_verdicts(found: Certificate, report: Report) -> None:
    report.add("route", found.route)
    report.add("clean_accuracy", found.clean_accuracy, percent(found.clean_accuracy))
    report.add_counts(robust=found.robust, attacked=found.attacked, unknown=found.unknown)
    report.add_reasons("unknown_reasons", found.reason[found.unknown], 3)
    report.add_nonzero("robust_unchecked", int((found.robust & ~found.checked).sum()))
    report.add("robust_accuracy", found.robust_accuracy, "")
    report.add("checked_robust_accuracy", found.checked_robust_accuracy, "")
