"""VNN-LIB, the format in which neural network verifiers exchange properties.

`reader` turns a file into a formula, with `declarations` and `assertions`. `result` writes the
answer as VNN-COMP does.
"""

import os
from pathlib import Path
from typing import Any

from rerm.certify.properties.network import Network
from rerm.certify.properties.search import decide
from rerm.compatibility import public
from rerm.errors import FormatError, InputError
from rerm.formats.data.text import read_content
from rerm.formats.models.loading import from_object, load_model
from rerm.formats.vnnlib.result import PropertyResult, result_of
from rerm.models.linear import LinearModel
from rerm.runtime.clock import Clock

_EXTRA = "Verifying a VNN-LIB property needs pip install 'rerm[vnnlib]'."


@public
def verify_property(
    model: Any, path: str | os.PathLike[str], *, time_limit: float | None = None
) -> PropertyResult:
    """Decide whether some input of an affine network meets a VNN-LIB file's assertions.

    The assertions describe what must not happen, so "unsat" means that the network is safe.

    Parameters
    ----------
    model : path, LinearModel, (coef, intercept) or fitted scikit-learn model
        For an ONNX file, Y is the graph's output. Otherwise it is what the model's
        `decision_function` gives, or a regressor's `predict`.
    path : str or path
        A property in VNN-LIB 1.0 or 2.0. It may be gzipped, as may the ONNX file.
    time_limit : float, optional
        Seconds, after which the answer is "unknown".

    Returns
    -------
    PropertyResult

    Raises
    ------
    FormatError
        If a file is damaged, the network is not affine, the property is not linear, or their
        sizes, shapes or types differ.
    """
    with Clock(time_limit, None, "Cases") as clock:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"path must be the name of a file, not {type(path).__name__}.")
        try:
            from rerm.formats.vnnlib.reader import read_property
        except ImportError as error:
            raise FormatError(_EXTRA) from error
        network = model if isinstance(model, Network) else read_network(model)
        declarations, formula = read_property(os.fspath(path), network)
        return result_of(decide(formula, network, clock), declarations)


def read_network(model: Any, allow_pickle: bool = False) -> Network:
    if isinstance(model, str | os.PathLike):
        # An ONNX file starts with protobuf's tag for its first field.
        if (content := read_content(os.fspath(model))).startswith(b"\x08"):
            return _read_graph(content, Path(model))
        model = load_model(model, allow_pickle=allow_pickle)
    if not isinstance(linear := from_object(model), LinearModel):
        raise InputError(
            "The model has encoders, imputers, bins, curves or a formula, and properties are "
            "verified only for affine models. Use rerm.certify_model, or pass its final linear "
            "step or its (coef, intercept)."
        )
    if linear._voting is not None:
        raise InputError(
            "The model votes one against one, so it has no score for each class that could be the "
            "property's Y. Use rerm.certify_model."
        )
    if linear._has_other_scores:
        raise InputError(
            "The model gives other numbers than its linear scores, so these may not be the "
            "property's Y. It has a moved threshold, a calibration, a link or only probabilities, "
            "or was loaded from a graph that ends in a softmax, a sigmoid or a label. Pass the "
            "classifier inside it, the ONNX file's path, or the (coef, intercept) that give Y."
        )
    return Network.of_model(linear)


def _read_graph(content: bytes, path: Path) -> Network:
    try:
        from rerm.formats.models.onnx import network
    except ImportError as error:
        raise FormatError(_EXTRA) from error
    try:
        return network.read_network(content, path.parent)
    except InputError as error:
        raise FormatError(f"Cannot load {path}. {error}") from error.__cause__
