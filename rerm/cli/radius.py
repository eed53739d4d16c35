"""`rerm radius`: how far each row is from a point that the model gets wrong."""

import numpy as np

import rerm
from rerm.certify.radii import Radii
from rerm.cli.commands import RadiusFlags
from rerm.cli.groups import given
from rerm.cli.inputs import describe_data, open_data, open_model
from rerm.cli.paths import require_outputs
from rerm.cli.report import Report
from rerm.cli.rows import require_room, write_rows
from rerm.cli.threats import open_threat, require_p, scale_of

_QUANTILES = {"min": 0, "lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75, "max": 1}


def run(flags: RadiusFlags) -> Report:
    p = require_p(flags.norm, "A radius")
    require_outputs({"--rows": flags.table.rows}, [flags.model, flags.data, flags.sets.threat])
    model, reading = open_model(flags.model, flags.allow_pickle, flags.reading)
    report = Report()
    with open_data(flags.data, reading, model, report) as data:
        require_room(flags.table, data)
        scale = scale_of(flags.norm, data.features)
        with open_threat(None, flags.sets, data.features) as within:
            radii = rerm.certified_radius(
                model, data.X, data.y, p, scale=scale, within=within, **given(flags.job)
            )
    results = {"checked": radii.checked, "lower": radii.lower, "upper": radii.upper}
    write_rows(flags.table, data, results, lambda: radii.points, np.isfinite(radii.upper))
    describe_data(data, report)
    report.add("p", p)
    report.add("within", None if within is None else repr(within))
    _describe_radii(radii, report)
    report.add("rows_file", flags.table.rows)
    return report


def _describe_radii(radii: Radii, report: Report) -> None:
    counts = {"misclassified": radii.upper == 0, "unattackable": np.isinf(radii.lower)}
    report.add_counts({key: int(rows.sum()) for key, rows in counts.items()}, len(radii.lower))
    unchecked = int((~radii.checked).sum())
    report.add("unchecked", unchecked, None if unchecked else "")
    for name, share in _QUANTILES.items():
        # Each bound is some row's own, so none is made up between a finite radius and infinity.
        lower, upper = (
            float(np.quantile(side, share, method="lower")) for side in (radii.lower, radii.upper)
        )
        shown = " to ".join(dict.fromkeys(f"{bound:.6g}" for bound in (lower, upper)))
        report.add(f"{name}_radius", {"lower": lower, "upper": upper}, shown)
