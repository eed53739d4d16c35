import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from tests.versions import needs_ecos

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


def pytest_configure(config):
    config.addinivalue_line("markers", "solver_routes: no set is separable, in this process")
    config.addinivalue_line("markers", "live: runs another tool, and not on what it once wrote")


def pytest_collection_modifyitems(items):
    for item in items:
        if hasattr(item, "callspec") and str(item.callspec.params.get("solver")) == "ecos":
            item.add_marker(needs_ecos)


@pytest.fixture(autouse=True)
def _solver_routes(request):
    """Send separable sets where their unsettled rows go. Naming a solver would change more."""
    with pytest.MonkeyPatch.context() as patch:
        if request.node.get_closest_marker("solver_routes"):
            patch.setattr("rerm.oracles.routing.separable_route", lambda *_: None)
        yield


@pytest.fixture(params=["separable", pytest.param("solver", marks=pytest.mark.solver_routes)])
def either_route(request):
    """Run a test twice, and say whether separable sets take their own route this time."""
    return request.param == "separable"
