"""`rerm radius`: how far each row is from a point that the model gets wrong."""

import numpy as np

import rerm
from rerm.certify.radii import Radii
from rerm.cli.commands import RadiusFlags
from rerm.cli.files import (
    cells_of,
    classes_of,
    job_options,
    open_model_and_data,
    require_outputs,
    write_rows,
)
from rerm.cli.report import Report
from rerm.cli.threats import open_sets, require_p, scale_of

_QUANTILES = {"min": 0, "lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75, "max": 1}


def run(flags: RadiusFlags, report: Report) -> None:
    p = require_p(flags.norm, "A radius")
    require_outputs({"--rows": flags.rows}, [flags.model, flags.data, flags.sets.threat])
    with open_model_and_data(flags, report) as (model, data):
        scale = scale_of(flags.norm, data.features)
        with open_sets(flags.sets, data.features, classes_of(model, data)) as within:
            radii = rerm.certified_radius(
                model, data.X, data.y, p, scale=scale, within=within, **job_options(data, flags.job)
            )
    results = {"checked": radii.checked, "lower": radii.lower, "upper": radii.upper}
    write_rows(flags, data, results, cells_of(radii.points).__getitem__, np.isfinite(radii.upper))
    report.add("p", p)
    report.add("within", None if within is None else repr(within))
    _describe_radii(radii, report)
    report.add("rows_file", flags.rows)


def _describe_radii(radii: Radii, report: Report) -> None:
    report.add_counts(misclassified=radii.upper == 0, unattackable=np.isinf(radii.lower))
    report.add_nonzero("unchecked", int((~radii.checked).sum()))
    for name, share in _QUANTILES.items():
        # Each bound is some row's own, so none is made up between a finite radius and infinity.
        lower, upper = (
            float(np.quantile(side, share, method="lower")) for side in (radii.lower, radii.upper)
        )
        shown = " to ".join(dict.fromkeys(f"{bound:.6g}" for bound in (lower, upper)))
        report.add(f"{name}_radius", {"lower": lower, "upper": upper}, shown)
