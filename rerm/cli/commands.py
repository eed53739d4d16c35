"""What each command takes: its files, its own flags, and the groups that it shares."""

from dataclasses import dataclass
from typing import Annotated, final

from typer import Argument, Option

from rerm.cli.flags import (
    DataFlags,
    JobFlags,
    Learner,
    LearnerFlag,
    NormFlags,
    Radius,
    RowFlags,
    SetFlags,
    TrainingFlags,
)

DataFile = Annotated[str, Argument(metavar="DATA", help="A CSV, TSV, NPZ or LIBSVM file.")]
AllowPickle = Annotated[
    bool, Option("--allow-pickle", help="Load a pickle or joblib model, which runs its code.")
]
AllowUnchecked = Annotated[
    bool, Option("--allow-unchecked", help="Accept verdicts that carry no checkable proof.")
]


@dataclass(frozen=True, kw_only=True)
class _Common:
    as_json: Annotated[bool, Option("--json", help="Print one JSON object, not a table.")] = False
    norm: NormFlags
    sets: SetFlags
    reading: DataFlags


@dataclass(frozen=True, kw_only=True)
class _OnModel(_Common):
    model: Annotated[str, Argument(metavar="MODEL", help="A JSON, ONNX or LIBLINEAR file.")]
    data: DataFile
    allow_pickle: AllowPickle = False
    table: RowFlags
    job: JobFlags


@final
@dataclass(frozen=True, kw_only=True)
class TrainFlags(_Common):
    data: DataFile
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="Save the model here.")]
    witness: Annotated[
        str | None,
        Option(metavar="FILE", help="If no separator exists, write the evidence as CSV."),
    ] = None
    radius: Radius = None
    learner: LearnerFlag = Learner.ERM
    training: TrainingFlags
    job: JobFlags


@final
@dataclass(frozen=True, kw_only=True)
class CertifyFlags(_OnModel):
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="Save the certificate here.")
    ] = None
    min_robust_accuracy: Annotated[
        float | None,
        Option(metavar="SHARE", help="Exit with 1 if a smaller share of rows is proven robust."),
    ] = None
    allow_unchecked: AllowUnchecked = False
    tight: Annotated[
        bool,
        Option("--tight/--no-tight", help="Go on to the exact margin once a verdict is known."),
    ] = True
    radius: Radius = None


@final
@dataclass(frozen=True, kw_only=True)
class RadiusFlags(_OnModel):
    pass


@final
@dataclass(frozen=True, kw_only=True)
class ClaimsFlags(_OnModel):
    claims: Annotated[
        str,
        Argument(metavar="CLAIMS", help="CSV or NPZ: a verdict, attack or radius for each row."),
    ]
    float32: Annotated[
        bool, Option("--float32", help="The attacks were computed in single precision.")
    ] = False
    allow_unknown: Annotated[
        bool,
        Option("--allow-unknown", help="Pass if nothing is refuted, even with claims left open."),
    ] = False
    allow_unchecked: AllowUnchecked = False
    radius: Radius = None


@final
@dataclass(frozen=True, kw_only=True)
class VerifyFlags(_Common):
    certificate: Annotated[
        str, Argument(metavar="CERTIFICATE", help="A file from `rerm certify -o`.")
    ]
    model: Annotated[str | None, Option(metavar="FILE", help="It must be about this model.")] = None
    data: Annotated[str | None, Option(metavar="FILE", help="It must be about these rows.")] = None
    exact: Annotated[bool, Option("--exact", help="Also recheck in rational arithmetic.")] = False
    allow_unchecked: AllowUnchecked = False
    allow_pickle: AllowPickle = False
    radius: Radius = None
