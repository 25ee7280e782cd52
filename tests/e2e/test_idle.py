"""Idle jobs on a real control plane, with a real Prometheus that scrapes as the exporter's ServiceMonitor has it."""

import json
import signal
import time
from contextlib import ExitStack

import pytest

from scheduler.kube.common import seconds
from tests.builders import nodes, pod, template, thing
from tests.dcgm.exporter import Gpu, Prometheus, exporter, of_pod
from tests.e2e.conftest import QUICK
from tests.e2e.install import Release, Replica
from tests.e2e.recording import Recording
from tests.e2e.test_history import CLAIM, JOBS
from tests.e2e.workloads import job
from tests.neighbours.stand_ins import Kubelets
from tests.tools import BERTH, eventually, run

IDLE_AFTER = 8


class Site(ExitStack):
    """Every pod has a whole node. Those whose names begin as in `busy` work, and those in `dark` have no labels."""

    def __init__(self, plane, folder):
        super().__init__()
        self.plane, self.busy, self.dark = plane, ("busy",), ("dark",)
        self.prometheus = self.enter_context(Prometheus(folder, self.enter_context(exporter(self._gpus))))
        settings = QUICK | {"direct_scheduler_names": ["berth"], "queues": {"default": {"when_idle": "yield"}}}
        settings |= {"prices": {"H100": 3600}}
        settings["gpu_use"] = {"prometheus_url": self.prometheus.url, "idle_after": IDLE_AFTER, "timeout": 3}
        self.release = Release(plane, folder, directOnly=True, settings=settings, history={"enabled": True})
        self.callback(plane.api.delete, CLAIM)
        self.recorder = self.enter_context(Recording(self.release, str(folder / "history.db"))).began()
        self.berth = self.enter_context(Replica(self.release)).leading().berth
        self.enter_context(Kubelets(plane))

    def _gpus(self):
        for name, one in self.plane.pods().items():
            if one["status"]["phase"] == "Running":
                labels = {} if name.startswith(self.dark) else of_pod(name)
                yield from (
                    Gpu(one["spec"]["nodeName"], at, 0.9 * name.startswith(self.busy), labels) for at in range(8)
                )

    def idle(self):
        return {row["name"]: row for row in self.berth.http.get("/v1/idle").json()["jobs"]}

    def warns(self, text):
        eventually(lambda: text in " ".join(self.berth.http.get("/v1/idle").json()["warnings"]), text)
        assert self.idle() == {}


@pytest.fixture
def site(plane, tmp_path):
    with Site(plane, tmp_path) as running:
        yield running
        assert ('"level": "error"' in running.berth.log, plane.denied_by_the_chart()) == (False, [])


def test_only_the_idle_give_way_and_they_stay_away(plane, site):
    notebook = template(labels={"notebook-name": "notebook"}, restartPolicy="Always", priorityClassName="high")
    selector = {"matchLabels": {"notebook-name": "notebook"}}
    plane.create(nodes("a1 a2 a3 a4"), pod("busy"), pod("dark"), job("forgotten", 1, priorityClassName="high"))
    plane.create(thing("apps/v1", "StatefulSet", "notebook", {"selector": selector, "template": notebook}))
    eventually(lambda: site.idle().keys() == {"forgotten", "notebook-0"})
    asked = run(BERTH, "idle", "--kubeconfig", plane.kubeconfig, "--config", site.release.settings, "--json")
    assert {row["name"] for row in json.loads(asked.stdout)["jobs"]} == {"forgotten", "notebook-0"}
    plane.has_event("notebook-0", "unless it uses them by")
    assert len(plane.where("")) == 4

    site.busy += ("humble",)
    plane.create(job("humble", 2, priorityClassName="low"))
    plane.bound("humble", 2)
    plane.says("notebook-0", "berth release")
    plane.api.delete(f"{JOBS}/humble?propagationPolicy=Background")
    eventually(lambda: not plane.pods("humble"))
    forgotten = plane.api.get(f"{JOBS}/forgotten").json()
    assert (forgotten["spec"]["suspend"], forgotten["status"].get("failed"), len(plane.where(""))) == (True, None, 2)
    assert site.berth.metric('berth_queue_preemptions_total{cause="idle",queue="default"}') == 2

    (stop,) = eventually(lambda: site.recorder.jobs()["forgotten"].runs[0].stops)
    assert (stop.kind, stop.stopped_by) == ("idle", "default/humble")
    past = {one["name"]: one for one in site.berth.http.get("/v1/history").json()["jobs"]}
    assert 0 < past["forgotten"]["idle_cost"] <= past["forgotten"]["cost"]
    assert past["busy"]["busy_gpu_hours"] == pytest.approx(0.9 * past["busy"]["measured_gpu_hours"], rel=0.01)
    assert (past["busy"]["idle_gpu_hours"], past["dark"]["measured_gpu_hours"]) == (0, 0)

    run(BERTH, "release", "default/notebook-0", "--kubeconfig", plane.kubeconfig)
    plane.bound("notebook", 1)
    assert site.idle().get("notebook-0", {"idle_seconds": 0})["idle_seconds"] <= age_of(plane, "notebook-0")


def age_of(plane, name):
    return time.time() - seconds(plane.pods(name)[name]["metadata"]["creationTimestamp"])


def test_nobody_gives_way_while_prometheus_is_slow_or_down(plane, site):
    plane.create(nodes("a1"), pod("forgotten"))
    plane.has_event("forgotten", "unless it uses them by")
    eventually(site.idle)
    site.prometheus.popen.send_signal(signal.SIGSTOP)
    plane.create(pod("busy"))
    site.warns("gave no answer in 3 s")
    site.prometheus.stop()
    site.warns("Connection refused")
    eventually(lambda: site.berth.metric("berth_gpu_use_unknown") == 1)
    assert plane.where("forgotten") == ["a1"]
    site.prometheus.start()
    plane.bound("busy", 1)
