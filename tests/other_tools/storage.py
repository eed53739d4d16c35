"""One tool's results, read from a file or made afresh."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest


@dataclass(frozen=True)
class Samples:
    """Named jobs for a tool. Each returns a dict of arrays, and of files' contents as bytes."""

    module: str
    package: str
    jobs: Mapping[str, Callable[[], dict]]

    @property
    def path(self):
        return Path(__file__).parent / "samples" / f"{self.module}.npz"

    def store(self):
        packages = (self.package, "scikit-learn", "numpy")
        arrays = {"versions": np.array([f"{name} {version(name)}" for name in packages])}
        for name in self.jobs:
            arrays |= {f"{name}/{field}": value for field, value in self._run(name).items()}
        np.savez_compressed(self.path, allow_pickle=False, **arrays)

    def stored(self, name):
        with np.load(self.path) as file:
            keys = [key for key in file if key.startswith(f"{name}/")]
            assert keys, f"{name!r} is not stored. Run `python -m tests.other_tools`."
            return _result({key.removeprefix(f"{name}/"): file[key] for key in keys})

    def live(self, name):
        pytest.importorskip(self.module, exc_type=ImportError)
        return _result(self._run(name))

    def fixture(self):
        """Return a fixture whose value is a function from a job's name to its result."""
        live = [pytest.param("live", marks=pytest.mark.live)] if find_spec(self.module) else []

        @pytest.fixture(params=["stored", *live])
        def results(request):
            return getattr(self, request.param)

        return results

    def _run(self, name):
        # As a string, bytes would lose their trailing zeros.
        return {
            field: np.void(value) if isinstance(value, bytes) else np.asarray(value)
            for field, value in self.jobs[name]().items()
        }


def _result(arrays):
    fields = {name: a.tobytes() if a.dtype.kind == "V" else a for name, a in arrays.items()}
    return SimpleNamespace(**fields)
