"""`rerm verify`: recheck a certificate, and that it is about what the user thinks it is."""

from contextlib import ExitStack

import rerm
from rerm.certify.model import features_of
from rerm.cli.commands import VerifyFlags
from rerm.cli.groups import given
from rerm.cli.inputs import open_data
from rerm.cli.report import Report
from rerm.cli.threats import ball_of, open_threat
from rerm.errors import InputError


def run(flags: VerifyFlags) -> Report:
    if flags.data is None and given(flags.reading):
        raise InputError("Flags such as --label describe a data file. Name it with --data.")
    report, features = Report(), None
    subjects: dict[str, object] = {}
    model = None
    if flags.model is not None:
        model = rerm.load_model(flags.model, allow_pickle=flags.allow_pickle)
        subjects["model"], features = model, features_of(model)
    with ExitStack() as stack:
        X = y = None
        if flags.data is not None:
            data = stack.enter_context(open_data(flags.data, flags.reading, model, report))
            X, y, features = data.X, data.y, data.features
        ball = ball_of(flags.radius, flags.norm, features)
        threat = stack.enter_context(open_threat(ball, flags.sets, features))
        result = rerm.verify_certificate(
            flags.certificate,
            model=model,
            X=X,
            y=y,
            threat=threat,
            exact=flags.exact,
            allow_unchecked=flags.allow_unchecked,
        )
    report.passed = bool(result.valid)
    report.add("valid", report.passed)
    return report
