import os

import pytest
from hypothesis import HealthCheck, settings

from tests.postgres import Postgres
from tests.tools import SHARED_DATA, Berth, Missing

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("deep", settings.get_profile("seeded"), derandomize=False, max_examples=3000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture(scope="session", autouse=True)
def _warm_kernels():
    """So that the processes which tests start find them in the cache."""
    from scheduler.placement.warm import warm_up

    warm_up()


@pytest.fixture(scope="session")
def shared_data():
    """Other people's data sets, which are not part of this repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the data sets are not at ../shared/data")
    return SHARED_DATA


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A missing program skips the test and says how to get it. In CI it fails it."""
    report = yield
    if call.excinfo and call.excinfo.errisinstance(Missing) and not os.environ.get("CI"):
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1], str(call.excinfo.value))
    return report


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A server on the demo cluster, for tests that change nothing."""
    with Berth(tmp_path_factory.mktemp("demo"), "--demo") as server:
        yield server.ready()


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """The location of a new one."""
    return (
        str(tmp_path / "history.db")
        if request.param == "sqlite"
        else request.getfixturevalue("postgres").new_database()
    )
