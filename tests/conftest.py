import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

# Every run tries the same examples, and none fails because the machine is busy.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _one_blas_thread():
    """The tests run in parallel, and their matrices are small."""
    with threadpool_limits(1):
        yield
