"""The recorder, on a real control plane and real databases."""

import json
import random
import resource
import signal
from contextlib import contextmanager

import httpx
import pytest

from tests.builders import gang, merged, nodes, pod, thing
from tests.e2e.conftest import PATHS
from tests.e2e.install import Release, Replica
from tests.e2e.recording import Recording, Witness
from tests.e2e.workloads import job
from tests.neighbours.stand_ins import Kubelets
from tests.postgres import PASSWORD
from tests.tools import BERTH, eventually, in_background, run

JOBS = "/apis/batch/v1/namespaces/default/jobs"
CLAIM = "/api/v1/namespaces/berth/persistentvolumeclaims/berth-history"


@pytest.fixture
def release(plane, tmp_path):
    yield Release(plane, tmp_path, **PATHS["direct"], history={"enabled": True})
    plane.api.delete(CLAIM)  # Or later installs would go on recording.


@contextmanager
def killed_at_random(process, chance):
    kills = []

    def kill(stopping):
        while not stopping.wait(chance.uniform(1.5, 5)):
            kills.append(process.stop())
            stopping.wait(chance.uniform(0, 1.5))
            process.start()

    with in_background(kill):
        yield kills


def sized_job(name, size, **options):
    return merged(job(name, size, **options), {"spec": {"template": {"metadata": {"labels": {"size": str(size)}}}}})


def test_with_the_recorder_and_berth_killed_the_history_is_what_another_watch_saw(plane, release, database):
    chance, stopped_for = random.Random(3), {}

    def running(name, size):
        def all_run():
            staying = (one for one in plane.pods(f"{name}-").values() if "deletionTimestamp" not in one["metadata"])
            pods = [one for one in staying if one["status"]["phase"] == "Running"]
            return len(pods) == size and pods

        return eventually(all_run, f"{name} runs")

    def finish(name, size):
        for one in running(name, size):
            kubelets.report(one, "Succeeded")

    def kill_berth_perhaps():
        if chance.random() < 0.5:
            replica.berth.process.stop()
            replica.revive()

    plane.create(nodes("a1 a2 b1"))
    with Replica(release) as replica, Recording(release, database) as recorder, Kubelets(plane) as kubelets:
        recorder.began()
        with Witness(plane) as witness, killed_at_random(recorder, random.Random(1)) as kills:
            plane.create(sized_job("long", 2))
            while len(kills) < 5 or len(stopped_for) < 3:
                urgent, bare = f"urgent{len(stopped_for)}", f"bare{len(stopped_for)}"
                plane.create(gang(bare, 1, labels={"size": "1"}))
                running("long", 2), running(bare, 1)
                plane.create(sized_job(urgent, 3, priorityClassName="high"))
                stopped_for[bare] = f"default/{urgent}"
                kill_berth_perhaps()
                finish(urgent, 3)
                eventually(lambda name=urgent: plane.api.get(f"{JOBS}/{name}").json()["status"].get("completionTime"))
                plane.api.delete(f"{JOBS}/{urgent}?propagationPolicy=Background")
                running("long", 2)
                kill_berth_perhaps()
            finish("long", 2)
        recorder.shows("long", "succeeded")
        answer, jobs = recorder.history(), recorder.jobs()

    assert len(answer.jobs) == len(jobs)
    assert {
        name: [(one.started, one.ended, one.nodes, round(3600 * one.gpu_hours)) for one in found.runs]
        for name, found in jobs.items()
    } == witness.runs()
    assert [one.stopped_by for one in jobs["long"].runs] == [*stopped_for.values(), ""]
    assert {name: jobs[name].runs[0].stopped_by for name in stopped_for} == stopped_for
    assert {name[:4]: found.outcome for name, found in jobs.items()} == {
        "long": "succeeded",
        "urge": "succeeded",
        "bare": "preempted",
    }
    assert (answer.gaps, plane.denied_by_the_chart()) == ([], [])
    assert [line for line in recorder.log.read_text().splitlines() if '"recording"' not in line] == []


def test_changes_that_the_api_server_no_longer_has_are_a_gap(plane, release, tmp_path):
    plane.create(nodes("a1 a2"), pod("stays", on="a1"), pod("vanishes", on="a2"))
    with Recording(release, str(tmp_path / "history.db")) as recorder:
        recorder.shows("vanishes", "running")
        assert recorder.stop(signal.SIGTERM) == 0
        plane.delete("vanishes")
        plane.apiserver.stop()  # It keeps past changes only in memory.
        plane.apiserver.start()
        plane.await_api()
        recorder.start()
        recorder.shows("vanishes", "unknown")
        answer = recorder.history()
    assert ([len(found.runs) for found in answer.jobs], len(answer.gaps)) == ([1, 1], 1)


@contextmanager
def away(postgres):
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()


@contextmanager
def unable_to_write(recorder):
    """No file may grow past a size that the log is far below, and the database has passed."""
    before = resource.prlimit(recorder.popen.pid, resource.RLIMIT_FSIZE, (16384, resource.RLIM_INFINITY))
    yield
    resource.prlimit(recorder.popen.pid, resource.RLIMIT_FSIZE, before)


def test_a_database_that_takes_no_writes_is_reported_loses_nothing_and_stops_no_scheduling(
    request, plane, release, database
):
    plane.create(nodes("a1"))
    with Recording(release, database) as recorder:
        with Replica(release) as replica:
            recorder.began()
            with away(request.getfixturevalue("postgres")) if "://" in database else unable_to_write(recorder):
                eventually(lambda: "cannot write the history" in recorder.log.read_text())
                plane.create(gang("meanwhile", 1))
                plane.bound("meanwhile", 1)
                assert replica.berth.http.get("/v1/explain/default/meanwhile").json()["state"] == "running"
                said = replica.berth.http.get("/v1/history").text
                assert "the recorder cannot write the history" in said or "the recorder is not answering" in said
                plane.delete("meanwhile-0")
                metrics = httpx.get(f"{recorder.url}/metrics").text
                assert "berth_recorder_write_failures_total 0.0" not in metrics
            assert len(recorder.shows("meanwhile", "deleted").runs) == 1
            asking = f"--server={replica.berth.url}", f"--token-file={release.folder}/berth/token/token", "--json"
            eventually(lambda: not run(BERTH, "history", *asking, check=False).returncode)
            assert json.loads(run(BERTH, "report", *asking).stdout)["jobs"] == 1
        assert httpx.post(f"{recorder.url}/read", json={"what": "jobs"}).status_code == 401
    assert PASSWORD not in recorder.log.read_text() + replica.berth.log + said


def test_the_chart_runs_it_only_where_its_history_has_somewhere_to_stay(plane, tmp_path):
    def has(kind):
        return plane.api.get(kind).is_success

    recorder = "/apis/apps/v1/namespaces/berth/deployments/berth-recorder"
    assert "no default storage class" in Release(plane, tmp_path).helm("get", "notes", "berth").stdout
    assert (has(recorder), has(CLAIM)) == (False, False)
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    plane.create(
        thing("storage.k8s.io/v1", "StorageClass", "usual", None, annotations=default)
        | {"provisioner": "example.com/disk"}
    )
    Release(plane, tmp_path, readOnly=True)
    assert (has(recorder), has(CLAIM)) == (True, True)
    Release(plane, tmp_path, history={"enabled": False})
    assert (has(recorder), has(CLAIM)) == (False, True)
    plane.api.delete(CLAIM)
