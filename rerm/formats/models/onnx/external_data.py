"""Weights that a graph keeps in files beside it, as PyTorch's exporter does by default."""

from pathlib import Path
from typing import Any

import onnx

from rerm.errors import FormatError
from rerm.models.linear import MOST_BYTES


def load_external_data(tensors: list[Any], folder: Path) -> None:
    """Read into each tensor the values that it keeps in a file in `folder`."""
    total = 0
    for tensor in filter(onnx.external_data_helper.uses_external_data, tensors):
        fields = {entry.key: entry.value for entry in tensor.external_data}
        path = folder / fields.get("location", "")
        if not path.resolve().is_relative_to(folder.resolve()) or not path.is_file():
            raise FormatError(
                f"It keeps its weights in {fields.get('location')!r:.100}, which is not a file in "
                "its own folder. Copy that file there, under that name."
            )
        if (total := total + (int(fields.get("length", 0)) or path.stat().st_size)) > MOST_BYTES:
            raise FormatError(f"Its weights are over the limit of {MOST_BYTES >> 20} MiB.")
        onnx.external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
