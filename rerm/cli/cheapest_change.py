"""`rerm cheapest-change`: what it costs each row to become a point that the model gets wrong."""

import numpy as np

import rerm
from rerm.certify.cheapest.results import CheapestChanges, Radii
from rerm.cli.commands import CheapestChangeFlags, RadiusFlags
from rerm.cli.files import (
    cells_of,
    classes_of,
    job_options,
    open_model_and_data,
    require_outputs,
    write_changes,
    write_rows,
)
from rerm.cli.report import Report
from rerm.cli.threats import open_cost, open_sets
from rerm.errors import InputError

_QUANTILES = {"min": 0, "lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75, "max": 1}


def run(flags: CheapestChangeFlags, report: Report) -> None:
    if flags.cost is None and flags.norm.p is None:
        raise InputError(
            "Say what a change costs, with --cost cost.py or with a norm, as in --p 1."
        )
    find_changes(flags, flags.cost, report, ("cost", flags.cost or f"ℓ{flags.norm.p:g}"), "cost")


def find_changes(
    flags: RadiusFlags,
    cost_file: str | None,
    report: Report,
    subject: tuple[str, object],
    noun: str,
) -> None:
    """`subject` is the report's entry for the cost, and `noun` is its word for a row's result."""
    outputs = {"--output": flags.output, "--rows": flags.rows, "--changes": flags.changes}
    require_outputs(outputs, [flags.model, flags.data, flags.sets.threat, cost_file])
    with (
        open_model_and_data(flags, report, flags.decisions) as (model, data),
        open_cost(cost_file, flags.norm, data.features) as cost,
        open_sets(flags.sets, data.features, classes_of(model, data)) as within,
    ):
        find = rerm.certified_radius if cost_file is None else rerm.cheapest_change
        found = find(model, data.X, data.y, **cost, within=within, **job_options(data, flags.job))
        if flags.output is not None:
            found.save(flags.output, progress=flags.job.progress)
    results = {"checked": found.checked, "lower": found.lower, "upper": found.upper}
    points = cells_of(found.points, data)
    write_rows(flags, data, results, points.__getitem__, np.isfinite(found.upper))
    if flags.changes is not None:
        write_changes(flags.changes, data, found.changes())
    report.add(*subject)
    report.add("within", None if within is None else repr(within))
    _describe(found, noun, report)
    report.add("certificate_file", flags.output)
    report.add("rows_file", flags.rows)
    report.add("changes_file", flags.changes)


def _describe(found: CheapestChanges | Radii, noun: str, report: Report) -> None:
    report.add_counts(misclassified=found.upper == 0, unattackable=np.isinf(found.lower))
    report.add_nonzero("unchecked", int((~found.checked).sum()))
    for name, share in _QUANTILES.items():
        # Each bound is some row's own, so none is made up between a finite cost and infinity.
        lower, upper = (
            float(np.quantile(side, share, method="lower")) for side in (found.lower, found.upper)
        )
        shown = " to ".join(dict.fromkeys(f"{bound:.6g}" for bound in (lower, upper)))
        report.add(f"{name}_{noun}", {"lower": lower, "upper": upper}, shown)
