"""Telling model files apart, and handing each to its reader."""

import io
import os
from pathlib import Path
from typing import Any, TypeAlias

from rerm.errors import FormatError, InputError
from rerm.formats.content import detect_encoding, read_at_most
from rerm.formats.models.json_file import read_json
from rerm.formats.models.liblinear import read_liblinear
from rerm.models.additive import AdditiveForm
from rerm.models.additive_model import AdditiveModel, with_form
from rerm.models.fitted import read_fitted
from rerm.models.linear import MOST_BYTES, LinearModel

_Model: TypeAlias = LinearModel | AdditiveForm

# A pickle, and what joblib compresses one with: zlib, gzip, bzip2, xz, lzma and lz4.
_PICKLE_SIGNATURES = (
    *(b"\x80", b"x\x01", b"x^", b"x\x9c", b"x\xda", b"\x1f\x8b"),
    *(b"BZh", b"\xfd7zXZ", b"]\x00\x00", b'\x04"M\x18'),
)


def load_model(
    path: str | os.PathLike[str], *, allow_pickle: bool = False
) -> LinearModel | AdditiveModel:
    """Read a model from a file of at most 512 MiB. Its content tells its format.

    Parameters
    ----------
    path : str or path
        JSON from a model's `save`, an ONNX graph, or a LIBLINEAR, skops, pickle or joblib file.
    allow_pickle : bool
        Whether to load a pickle or joblib file. That runs any code in it, so it must be trusted.

    Returns
    -------
    LinearModel or AdditiveModel
        The first if all its steps are affine. Each records the original's arithmetic.

    Raises
    ------
    FormatError
        If the file is damaged, too large, too new, or holds no model that can be certified.
    """
    model = read_model_file(path, allow_pickle)[0]
    return with_form(model) if isinstance(model, AdditiveForm) else model


def read_model_file(path: str | os.PathLike[str], allow_pickle: bool) -> tuple[Any, bool]:
    """Return the model in a file, and whether LIBLINEAR wrote the file."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"path must be the name of a file, not {type(path).__name__}. A model that is already "
            "in memory can be passed as it is, as to rerm.certify_model."
        )
    try:
        with open(path, "rb") as file:
            content = read_at_most(file, MOST_BYTES, os.fstat(file.fileno()).st_size)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error
    if content is None:
        raise FormatError(
            f"{path} is over the limit of {MOST_BYTES >> 20} MiB for a model file. "
            "Pass its weights as LinearModel(coef, intercept, classes)."
        )
    try:
        return _read(content, Path(path), allow_pickle)
    except InputError as error:
        raise FormatError(f"Cannot load {path}. {error}") from error.__cause__


def _read(content: bytes, path: Path, allow_pickle: bool) -> tuple[_Model, bool]:
    suffix = path.suffix.lower()
    if content.startswith(_PICKLE_SIGNATURES):
        return _read_pickle(content, allow_pickle), False
    if content.startswith(b"\x08"):  # protobuf's tag for an ONNX file's first field
        return _read_onnx(content, path.parent), False
    if content.startswith(b"PK\x03\x04"):  # a zip archive
        return from_object(_read_skops(content)), False
    encoding = detect_encoding(content) or "utf-8"
    start = content[:4096].decode(encoding, errors="ignore").lstrip("\ufeff").lstrip()
    try:
        if start.startswith("{"):
            return read_json(content.decode(encoding)), False
        if start.startswith("solver_type"):
            return read_liblinear(content.decode(encoding)), True
    except UnicodeDecodeError as error:
        raise FormatError(
            f"Byte {error.start} is not valid {error.encoding}. Save it as UTF-8, in full."
        ) from None
    if not content.strip():
        raise FormatError("It is empty. Check that it was saved and copied in full.")
    if start.startswith("svm_type"):
        raise FormatError("It is a LIBSVM model, which is not read. Train with LIBLINEAR instead.")
    if suffix in (".pkl", ".pickle", ".joblib"):  # the oldest protocols have no signature
        return _read_pickle(content, allow_pickle), False
    if suffix == ".onnx":
        return _read_onnx(content, path.parent), False
    raise FormatError(
        f"It starts with {start[:20]!r}, so it is not JSON from a model's save, an ONNX graph, a "
        "LIBLINEAR model, a skops file or a pickle. Check that this is the model's file."
    )


def _read_onnx(content: bytes, folder: Path) -> _Model:
    try:
        from rerm.formats.models.onnx.reader import read_onnx
    except ImportError as error:
        raise FormatError(
            "Reading ONNX needs onnx and onnxruntime: pip install 'rerm[onnx]'."
        ) from error
    return read_onnx(content, folder)


def _read_pickle(content: bytes, allow_pickle: bool) -> _Model:
    if allow_pickle is not True:
        raise FormatError(
            "It looks like a pickle or joblib file, and loading one runs any code in it. If you "
            "trust it, pass allow_pickle=True (--allow-pickle on the command line)."
        )
    import joblib

    try:
        model = joblib.load(io.BytesIO(content))
    except MemoryError:
        raise
    except Exception as error:  # unpickling runs other people's code, which may raise anything
        raise FormatError(
            f"Unpickling it failed with {error!r:.200}. Check that it is whole, and that the "
            "packages that wrote it are installed."
        ) from error
    return from_object(model)


def _read_skops(content: bytes) -> Any:
    try:
        from rerm.formats.models.skops_file import read_skops
    except ImportError as error:
        raise FormatError(
            "It is a zip archive, as a skops file is. Reading one needs pip install 'rerm[skops]'."
        ) from error
    return read_skops(content)


def from_object(model: Any) -> _Model:
    """Read a classifier or a regressor, and note if the scores that are read are not its own."""
    if isinstance(model, tuple):
        if len(model) != 2:
            raise InputError(f"A model as a tuple is (coef, intercept), not {len(model)} items.")
        return LinearModel(*model)
    if isinstance(model, AdditiveModel):
        return model._form
    if isinstance(model, LinearModel):
        return model
    found = read_fitted(model, regressor=None)
    if isinstance(found, LinearModel) and found.classes is not None:
        # Reading has compared the scores with `_estimator`'s, which may only stand in for it.
        are_its_own = found._estimator is model and hasattr(model, "decision_function")
        vars(found).update(_has_other_scores=not are_its_own)
    return found
