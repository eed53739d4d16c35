"""`rerm vnnlib`: answer a VNN-LIB property, in VNN-COMP's format."""

from rerm.cli.commands import VnnlibFlags
from rerm.cli.files import require_outputs
from rerm.cli.report import Report
from rerm.formats.vnnlib import read_network, verify_property


def run(flags: VnnlibFlags, report: Report) -> None:
    require_outputs({"--output": flags.output}, [flags.model, flags.property])
    network = read_network(flags.model, flags.allow_pickle)
    result = verify_property(network, flags.property, time_limit=flags.time_limit)
    if flags.output is not None:
        result.save(flags.output)
    report.passed = result.status == "unsat" or not flags.require_unsat
    report.lines = result.text.splitlines()
    report.add("status", result.status)
    for key, values in (("counterexample", result.counterexample), ("outputs", result.outputs)):
        report.add(key, None if values is None else values.tolist(), "")
    if result.reason:
        report.notes.append(result.reason.replace("a time_limit", "--time-limit"))
