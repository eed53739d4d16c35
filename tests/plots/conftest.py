import pytest

from tests.figures import without_windows


@pytest.fixture(autouse=True)
def _figures():
    with without_windows():
        yield
