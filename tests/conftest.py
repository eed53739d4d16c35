import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="session")
def _one_blas_thread():
    """The tests run in parallel, and their matrices are small."""
    with threadpool_limits(1):
        yield
