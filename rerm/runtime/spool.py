"""Results that may be asked for later: in memory while they are few, then in a temporary file."""

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO, Any, final

from rerm.errors import ResourceError

_IN_MEMORY = 2**24  # bytes


@final
class Spool:
    """Pickled values in a temporary file. It has no name, so it ends with the process."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)
        self._lock = threading.Lock()
        self._last: tuple[int, Any] = (-1, None)

    def keep(self, value: object) -> Callable[[], Any]:
        """Return a function that gives the value back. Do not write to what it gives."""
        content = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        try:
            with self._lock:
                start = self._file.seek(0, os.SEEK_END)
                self._file.write(content)
                self._file.flush()
        except OSError as error:
            raise ResourceError(
                f"Cannot keep results in the temporary folder {tempfile.tempdir or ''}: "
                f"{error.strerror}. Make room there, or set TMPDIR to a folder that has room."
            ) from error
        return partial(self._fetch, start)

    def _fetch(self, start: int) -> Any:
        with self._lock:
            if self._last[0] != start:
                self._file.seek(start)
                self._last = start, pickle.load(self._file)
            return self._last[1]


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing tries once more to write what a full disk has refused
        file.close()
