import pytest

from tests.builders import merged
from tests.e2e.conftest import PATHS
from tests.e2e.control_plane import ControlPlane
from tests.e2e.install import Release, Replica
from tests.e2e.workloads import prepare
from tests.neighbours.programs import bring_up_loopback, definitions
from tests.neighbours.stand_ins import Kubelets
from tests.tools import eventually


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    bring_up_loopback()
    with ControlPlane(tmp_path_factory.mktemp("plane"), standing=definitions()) as plane:
        prepare(plane)
        if definitions():
            plane.kubectl("wait", "--for=condition=Established", "--all", "--timeout=90s", "crds")
        yield plane


@pytest.fixture(scope="module")
def values():
    """Of the chart, beside those of the path."""
    return {}


@pytest.fixture(scope="module", params=PATHS)
def replica(request, control_plane, tmp_path_factory, values):
    release = Release(control_plane, tmp_path_factory.mktemp("release"), **merged(PATHS[request.param], values))
    with Replica(release) as running:
        yield running.leading()
        assert running.berth.errors == []
        assert "not allowed" not in running.berth.log
        assert control_plane.denied_by_the_chart() == []


@pytest.fixture
def cluster(control_plane, replica):
    """Empty, with stand-ins for the kubelets of whatever nodes come."""
    eventually(lambda: not replica.berth.http.get("/v1/topology").json()["nodes"], "the last test's nodes have gone")
    with Kubelets(control_plane) as control_plane.kubelets:
        yield control_plane
        control_plane.reset()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and (plane := item.funcargs.get("control_plane")):
        pods = plane.kubectl("get", "nodes,pods", "--output=wide", check=False).stdout
        report.sections.append(("cluster", pods + plane.kubectl("events", check=False).stdout[-4000:]))
        if replica := item.funcargs.get("replica"):
            report.sections.append(("Berth", replica.berth.log[-4000:]))
    return report
