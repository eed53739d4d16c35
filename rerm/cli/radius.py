"""`rerm radius`: the cheapest change, with an ℓp distance as the cost."""

from rerm.cli.cheapest_change import find_changes
from rerm.cli.commands import RadiusFlags
from rerm.cli.report import Report
from rerm.cli.threats import require_p


def run(flags: RadiusFlags, report: Report) -> None:
    find_changes(flags, None, report, ("p", require_p(flags.norm, "A radius")), "radius")
