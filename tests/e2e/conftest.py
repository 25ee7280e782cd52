import http.client
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.claims import storage_class
from tests.e2e.control_plane import ControlPlane
from tests.e2e.install import Release, Replica
from tests.e2e.workloads import prepare
from tests.tools import eventually

QUICK = {"timing": {"bind_wait": 8, "bind_retry": 6, "report_interval": 1}}
PATHS = {
    "extender": {"settings": QUICK | {"take_over": False}},
    "direct": {"directOnly": True, "settings": QUICK | {"direct_scheduler_names": ["berth"]}},
}
"""Chart values. On the first, the real kube-scheduler judges every pod. On the second there is none."""
STORAGE_CLASSES = storage_class("local"), storage_class("fast", "csi.example.com")
"""Not made by each test: a claim does not wait for its pod if the volume controller has yet to see its class."""


@pytest.fixture(scope="session")
def _control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control-plane"), standing=STORAGE_CLASSES) as plane:
        prepare(plane)
        yield plane


@pytest.fixture
def plane(_control_plane):
    """An empty cluster with no scheduler."""
    yield _control_plane
    _control_plane.reset()


@pytest.fixture(scope="module", params=PATHS)
def path_values(request):
    return PATHS[request.param]


@pytest.fixture(scope="module")
def replica(_control_plane, tmp_path_factory, path_values):
    with ExitStack() as stack:
        release = Release(_control_plane, tmp_path_factory.mktemp("release"), **path_values)
        running = stack.enter_context(Replica(release)).leading()
        yield running
        assert running.berth.errors == []
        assert "not allowed" not in running.berth.log
        assert _control_plane.denied_by_the_chart() == []
        assert running.berth.process.stop(signal.SIGTERM) == 0


@pytest.fixture
def cluster(replica, plane):
    """An empty cluster that Berth and kube-scheduler serve, as the chart sets them up."""

    def known_nodes():
        return len(replica.berth.http.get("/v1/topology").json()["nodes"])

    def with_nodes(*documents):
        """Berth rightly uses nodes as they come, so a test of where a gang lands lets them all arrive first."""
        plane.create(*documents, threads=4)
        eventually(lambda: known_nodes() == sum("/nodes/" in path for path in plane.created))

    eventually(lambda: known_nodes() == 0)
    plane.with_nodes = with_nodes
    return plane


@pytest.fixture(scope="session", autouse=True)
def idle_connection(demo):
    """The status of a call on a connection left idle for 85 s. The wait runs beside the other tests."""
    ended = threading.Event()

    def reuse():
        with closing(http.client.HTTPConnection("127.0.0.1", demo.extender_port)) as connection:
            connection.request("POST", "/filter", "{}")
            connection.getresponse().read()
            ended.wait(85)
            connection.request("POST", "/filter", "{}")
            return connection.getresponse().status

    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(reuse)
        ended.set()
