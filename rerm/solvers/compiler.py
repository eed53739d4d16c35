"""The one place that imports Numba."""

import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

import numba

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def compiled(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Compile `function` at its first call, and keep the machine code on disk.

    Numba's cache outlives an upgrade, and its index is unpickled before it is checked, so an index
    that names a class which has since gone would crash the call. The files are named after the
    function, so its name gets a digest of its folder's sources, and no other version's are opened.
    The classes that a kernel takes, and the constants that it reads, must be from that folder.
    """
    sources = sorted(Path(inspect.getfile(function)).parent.glob("*.py"))
    digest = hashlib.sha256(b"".join(path.name.encode() + path.read_bytes() for path in sources))
    function.__qualname__ += f"_{digest.hexdigest()[:12]}"
    # Sums may be reordered, so that they vectorise. Full fastmath would assume that p is finite.
    decorate = numba.njit(
        cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}
    )
    return cast(Callable[_Arguments, _Result], decorate(function))
