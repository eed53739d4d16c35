"""Reading a skops file, which builds only the types that its reader says it trusts."""

import io
import zipfile
from typing import Any

import numpy as np
import skops.io
from scipy.interpolate import BSpline
from sklearn import compose, feature_selection, metrics, model_selection

from rerm.data.messages import abbreviate
from rerm.errors import FormatError, InputError
from rerm.models.linear import MOST_BYTES

# Beyond skops' own defaults: what the steps and wrappers that rerm reads keep inside them.
_PUBLIC_PARTS = (
    *(object, np.dtype, np.number, BSpline, compose.make_column_selector),
    *(getattr(feature_selection, name) for name in ("chi2", "f_classif", "f_regression")),
    *(feature_selection.mutual_info_classif, feature_selection.mutual_info_regression),
    *(v for name, v in vars(metrics).items() if name.endswith(("_score", "_loss", "_error"))),
    *(v for name, v in vars(model_selection).items() if name.endswith(("Fold", "Split"))),
)
_TRUSTED = (
    *(f"{part.__module__}.{part.__name__}" for part in _PUBLIC_PARTS),
    "scipy._lib.array_api_compat.numpy._aliases.asarray",  # a BSpline holds it
    "scipy.interpolate._bsplines._BSpline",  # and this, from SciPy 1.18
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.metrics._scorer._CurveScorer",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.utils._metadata_requests.MetadataRequest",
    "sklearn.utils._metadata_requests.MethodMetadataRequest",
)


def read_skops(content: bytes) -> Any:
    try:
        _require_small_skops_file(content)
        found = skops.io.get_untrusted_types(data=content)
        if others := [name[:100] for name in found if name not in _TRUSTED]:
            raise FormatError(
                f"It holds types that are not trusted: {abbreviate(others)}. If you trust them, "
                "load it with skops.io.load(path, trusted=[...]), and pass the model itself."
            )
        return skops.io.loads(content, trusted=found)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # skops, zipfile, NumPy and each restored type have their own
        raise FormatError(
            f"It is not a whole, valid skops file: {error!r:.200}. Check that it was saved and "
            "copied in full, with this version of scikit-learn."
        ) from error


def _require_small_skops_file(content: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "schema.json" not in archive.namelist():
            raise FormatError(
                "It is a zip archive, but not a skops file. Check that this is the model's file, "
                "and not its data or a certificate."
            )
        if sum(entry.file_size for entry in archive.infolist()) > MOST_BYTES:
            raise FormatError(f"Unpacked, it is over the limit of {MOST_BYTES >> 20} MiB.")
