"""The one place that imports Numba."""

import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import is_jitted

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    """Compile `function` at its first call. Its sums may be reordered, so that they vectorise."""
    # Full fastmath would assume that every number is finite.
    return _cached(function, fastmath={"reassoc", "contract"})


def compiled_as_written(function: _Function) -> _Function:
    """Compile `function` with its arithmetic in the order written, as an error analysis needs."""
    return _cached(function, fastmath=False)


def _cached(function: _Function, fastmath: set[str] | bool) -> _Function:
    """Keep the machine code on disk, under a name that no other version of it has.

    Numba's cache outlives an upgrade, and its index is unpickled before it is checked, so an index
    that names a class which has since gone would crash the call. The files are named after the
    function, so its name gets a digest of the sources in its folder, and in the folders of the
    kernels that its module imports. The classes that it takes, and the constants that it reads,
    must be from those folders.
    """
    kernels = [value.py_func for value in function.__globals__.values() if is_jitted(value)]
    folders = sorted({Path(inspect.getfile(kernel)).parent for kernel in (function, *kernels)})
    sources = [path for folder in folders for path in sorted(folder.glob("*.py"))]
    digest = hashlib.sha256(b"".join(path.name.encode() + path.read_bytes() for path in sources))
    function.__qualname__ += f"_{digest.hexdigest()[:12]}"
    decorate = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=fastmath)
    return cast(_Function, decorate(function))
