"""Checks on the output paths, made before any long job."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from rerm.errors import InputError
from rerm.runtime.files import descriptor_of


def require_outputs(outputs: Mapping[str, str | None], inputs: Iterable[str | None]) -> None:
    """Refuse a path that cannot be written, or that an input or another output has."""
    taken = {path: "an input" for path in inputs if path is not None}
    for flag, path in outputs.items():
        if path is None:
            continue
        for other, role in taken.items():
            if _is_same(path, other):
                raise InputError(f"{flag} {path} would overwrite {role}. Choose another path.")
        _require_writable(flag, path)
        taken[path] = f"the output of {flag}"


def _is_same(path: str, other: str) -> bool:
    try:
        return os.path.samefile(path, other)
    except OSError:  # one of them does not exist yet
        return os.path.realpath(path) == os.path.realpath(other)


def _require_writable(flag: str, path: str) -> None:
    target = Path(os.path.realpath(path))
    try:
        if (descriptor := descriptor_of(path)) is not None:
            os.write(descriptor, b"")  # fails unless it is open for writing
            return
        if path.endswith(os.sep) or path == "-" or (target.exists() and not target.is_file()):
            raise InputError(f"{flag} {path} is not a regular file. Give the name of one.")
        # Outputs are drafted beside their target, so it is the folder that must be writable.
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise InputError(
            f"{flag} {path} cannot be written: {error.strerror}. "
            "Choose a folder that exists, and that you may write to."
        ) from error
