"""What differs between the environments in which the tests run."""

from importlib.util import find_spec

import pytest

from benchmarks.versions import logistic as logistic

# ECOS has no wheel for some machines, and `make test` does not build it.
needs_ecos = pytest.mark.skipif(not find_spec("ecos"), reason="ECOS is not installed")
