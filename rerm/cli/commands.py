"""What each command takes, as a dataclass whose docstring is the command's help."""

from dataclasses import dataclass
from typing import Annotated, final

from typer import Argument, Option

from rerm.cli import flags

DataFile = Annotated[
    str, Argument(metavar="DATA", help="A CSV, TSV, Excel, Parquet, ARFF, LIBSVM or NPZ file.")
]
AllowPickle = Annotated[
    bool, Option("--allow-pickle", help="Load a pickle or joblib model, which runs its code.")
]
AllowUnchecked = Annotated[
    bool, Option("--allow-unchecked", help="Accept verdicts that carry no checkable proof.")
]
CertificateFile = Annotated[
    str | None, Option("--output", "-o", metavar="FILE", help="Save the certificate here.")
]
ChangesFile = Annotated[
    str | None, Option(metavar="FILE", help="Write each cell that an attack changes as CSV.")
]
Decisions = Annotated[
    bool, Option("--decisions", help="Take the model's own decisions as the labels.")
]
CostFile = Annotated[
    str | None, Option(metavar="FILE", help="A Python file that defines `cost`. It is run.")
]


@dataclass(frozen=True, kw_only=True)
class CommonFlags:
    as_json: Annotated[bool, Option("--json", help="Print one JSON object, not a table.")] = False
    norm: flags.NormFlags
    sets: flags.SetFlags
    reading: flags.DataFlags


@dataclass(frozen=True, kw_only=True)
class ModelFlags(CommonFlags):
    model: Annotated[str, Argument(metavar="MODEL", help="A JSON, skops, ONNX or LIBLINEAR file.")]
    data: DataFile
    allow_pickle: AllowPickle = False
    rows: Annotated[
        str | None, Option(metavar="FILE", help="Write each row's result and attack as CSV.")
    ] = None
    no_attacks: Annotated[
        bool, Option("--no-attacks", help="Leave the attacks' columns out of --rows.")
    ] = False
    sparse_attacks: Annotated[
        bool,
        Option("--sparse-attacks", help="Write each attack in --rows as index:value pairs."),
    ] = False
    job: flags.JobFlags


@final
@dataclass(frozen=True, kw_only=True)
class TrainFlags(CommonFlags):
    """Train a linear classifier against a threat, and save it as JSON."""

    data: DataFile
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="Save the model here.")]
    witness: Annotated[
        str | None,
        Option(metavar="FILE", help="If no separator exists, write the evidence as CSV."),
    ] = None
    radius: flags.Radius = None
    learner: flags.LearnerFlag = flags.Learner.ERM
    training: flags.TrainingFlags
    job: flags.JobFlags


@final
@dataclass(frozen=True, kw_only=True)
class CertifyFlags(ModelFlags):
    """Prove for each row that the model is robust, or find an attack."""

    output: CertificateFile = None
    changes: ChangesFile = None
    report: Annotated[
        str | None, Option(metavar="FILE", help="Write one HTML page for a reviewer.")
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
    radius: flags.Radius = None


@dataclass(frozen=True, kw_only=True)
class RadiusFlags(ModelFlags):
    """Find each row's distance to the nearest misclassified point."""

    output: CertificateFile = None
    changes: ChangesFile = None
    decisions: Decisions = False


@final
@dataclass(frozen=True, kw_only=True)
class CheapestChangeFlags(RadiusFlags):
    """Find what it costs each row to be misclassified, by --cost or in the norm --p."""

    cost: CostFile = None


@final
@dataclass(frozen=True, kw_only=True)
class ClaimsFlags(ModelFlags):
    """Confirm or refute another tool's verdicts, attacks or radii."""

    claims: Annotated[
        str,
        Argument(metavar="CLAIMS", help="CSV or NPZ: a verdict, attack or radius for each row."),
    ]
    float32: Annotated[
        bool, Option("--float32", help="The attacks were computed in single precision.")
    ] = False
    tol: Annotated[
        float | None,
        Option(metavar="DISTANCE", help="Move each feature of an attack this far to fit the set."),
    ] = None
    allow_unknown: Annotated[
        bool,
        Option("--allow-unknown", help="Pass if nothing is refuted, even with claims left open."),
    ] = False
    allow_unchecked: AllowUnchecked = False
    radius: flags.Radius = None


@final
@dataclass(frozen=True, kw_only=True)
class VerifyFlags(CommonFlags):
    """Recheck every proof in a certificate, without a solver."""

    certificate: Annotated[
        str, Argument(metavar="CERTIFICATE", help="A file that was saved with -o.")
    ]
    model: Annotated[str | None, Option(metavar="FILE", help="It must be about this model.")] = None
    data: Annotated[str | None, Option(metavar="FILE", help="It must be about these rows.")] = None
    decisions: Decisions = False
    cost: CostFile = None
    exact: Annotated[bool, Option("--exact", help="Also recheck in rational arithmetic.")] = False
    allow_unchecked: AllowUnchecked = False
    allow_pickle: AllowPickle = False
    radius: flags.Radius = None


@final
@dataclass(frozen=True, kw_only=True)
class VnnlibFlags:
    """Answer a VNN-LIB property for an affine network: unsat, sat or unknown."""

    model: Annotated[str, Argument(metavar="MODEL", help="An ONNX file, or another linear model.")]
    property: Annotated[str, Argument(metavar="PROPERTY", help="A VNN-LIB file, maybe gzipped.")]
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="Write the result file here.")
    ] = None
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="Stop then, and answer timeout.")
    ] = None
    require_unsat: Annotated[
        bool, Option("--require-unsat", help="Exit with 1 unless the answer is unsat.")
    ] = False
    allow_pickle: AllowPickle = False
    as_json: Annotated[bool, Option("--json", help="Print one JSON object instead.")] = False


COMMANDS = {
    "train": TrainFlags,
    "certify": CertifyFlags,
    "radius": RadiusFlags,
    "cheapest-change": CheapestChangeFlags,
    "claims": ClaimsFlags,
    "verify": VerifyFlags,
    "vnnlib": VnnlibFlags,
}
