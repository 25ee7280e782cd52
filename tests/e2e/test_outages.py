import asyncio
import os
import shutil
import signal

import psutil

from scheduler.kube import watch
from scheduler.kube.client import connect
from scheduler.kube.follower import Follower
from scheduler.kube.gate import Gate
from scheduler.kube.kinds import PODS
from scheduler.model.settings import Settings
from tests.builders import gang, nodes, pod
from tests.e2e.control_plane import ControlPlane
from tests.e2e.install import Release, Replica
from tests.e2e.workloads import binds_denied
from tests.kube.test_troubled_server import Sink
from tests.tools import Berth, eventually


def test_a_change_of_leader_midway_through_a_gang(plane, tmp_path, path_values):
    plane.create(nodes("a1 a2"))
    release = Release(plane, tmp_path, **path_values)
    with Replica(release, "pod-a").leading() as first, Replica(release, "pod-b") as second:
        with binds_denied(plane, "request.name == 'g-1'"):
            plane.create(gang("g", 2))
            plane.bound("g", 1)
            plane.create(gang("one", 1))
            assert (second.berth.metric("berth_leader"), second.berth.http.get("/readyz").status_code) == (0, 200)
            assert "reserved" not in second.berth.log
            (first.scheduler or first.berth.process).stop(signal.SIGTERM)
            eventually(lambda: "standing by" in first.berth.log)
        assert plane.bound("g", 2) == ["a1", "a2"]
        plane.says("one-0", "needs 1 node")
        eventually(lambda: '"bound"' in second.berth.log)
        assert '"bound"' not in first.berth.log


def test_a_deletion_missed_while_the_api_server_was_away_leaves_no_ghost(tmp_path):
    with ControlPlane(tmp_path, controllers=False) as plane:
        plane.create(nodes("a1"), pod("ghost", on="a1"))
        with Berth(tmp_path, "--kubeconfig", plane.kubeconfig) as berth:

            def ask():
                return berth.http.post("/v1/placements", json={"pods": 1, "gpus_per_pod": 8}).json()

            berth.ready()
            plane.apiserver.stop()
            eventually(lambda: "cannot reach the API server" in berth.http.get("/readyz").text)
            assert (ask()["fits"], berth.metric("berth_leader")) == (False, 0)
            assert "not deciding" in ask()["warnings"][0]
            refusal = berth.verbs.post("/filter", json={"Pod": pod("new", 0), "NodeNames": ["a1"]}).json()
            assert "not deciding" in refusal["FailedAndUnresolvableNodes"]["a1"]

            berth.process.popen.send_signal(signal.SIGSTOP)
            plane.apiserver.start()
            plane.await_api()
            plane.delete("ghost")
            berth.process.popen.send_signal(signal.SIGCONT)
            eventually(lambda: ask()["fits"])
            assert "gone back" not in berth.log


def test_after_a_restore_of_etcd_the_present_state_wins(tmp_path):
    """First with versions that have gone back, and then with ones that have run on past those that Berth knew."""

    def with_etcd_stopped(source, target):
        plane.apiserver.stop()
        plane.etcd.stop(signal.SIGTERM)
        shutil.rmtree(tmp_path / target, ignore_errors=True)
        shutil.copytree(tmp_path / source, tmp_path / target)
        plane.etcd.start()
        plane.apiserver.start()
        plane.await_api()

    def write(count):
        for number in range(count):
            plane.patch("/api/v1/nodes/a1", {"metadata": {"annotations": {"count": str(number)}}})

    with ControlPlane(tmp_path, controllers=False) as plane:
        plane.create(nodes("a1 a2"), pod("blocker", on="a1"), gang("g", 2, schedulerName="berth-direct"))
        with_etcd_stopped("etcd", "backup")
        with Berth(tmp_path, "--kubeconfig", plane.kubeconfig) as berth:
            write(100)
            for writes_since, sign in ((0, "has gone back from"), (400, "is as it was before")):
                plane.says("g-0", "needs 2 nodes")
                plane.delete("blocker")
                assert plane.bound("g", 2) == ["a1", "a2"]
                eventually(lambda: berth.http.get("/v1/gangs").json()["gangs"][0]["state"] == "running")
                berth.process.popen.send_signal(signal.SIGSTOP)
                with_etcd_stopped("backup", "etcd")
                write(writes_since)
                berth.process.popen.send_signal(signal.SIGCONT)
                eventually(lambda sign=sign: sign in berth.log)
            plane.says("g-0", "needs 2 nodes")
            assert (plane.where("g"), '"level": "error"' in berth.log) == ([], False)


def test_a_frozen_leader_sends_nothing_more_and_the_next_binds(plane, tmp_path):
    plane.create(nodes("a1"))
    release = Release(plane, tmp_path, directOnly=True)
    with Replica(release).leading() as first, Replica(release) as second:
        with binds_denied(plane, "request.name == 'old-0'"):
            plane.create(gang("old", 1, schedulerName="berth-direct"))
            eventually(lambda: "bind failed" in first.berth.log)
            first.berth.process.popen.send_signal(signal.SIGSTOP)
            plane.create(gang("new", 1, schedulerName="berth-direct", priorityClassName="high"))
            assert plane.bound("new", 1) == ["a1"]
        second.leading()
        first.berth.process.popen.send_signal(signal.SIGCONT)
        eventually(lambda: "released" in first.berth.log or "standing by" in first.berth.log)
        assert first.berth.process.stop(signal.SIGTERM) == 0
        assert plane.where("old") == []


def test_a_large_kind_catches_up_by_its_watch(plane, monkeypatch):
    monkeypatch.setattr("scheduler.kube.follower._QUICKLY_LISTED", 0)
    monkeypatch.setattr(watch, "_PAGE", 1)
    plane.create(pod("p"), pod("q"))
    listed = []

    class Counting(Sink):
        def apply(self, value):
            listed.append(value.name)

    async def run():
        async with connect(plane.kubeconfig, None) as api, asyncio.timeout(60):
            gate, sink = Gate(), Counting()
            follower = Follower(api, PODS, Settings(), sink, gate, acting=True)
            running = asyncio.create_task(follower.run())
            await sink.statuses.get()
            follower.catch_up()
            plane.create(pod("missed"))
            assert not gate.is_open
            await sink.statuses.get()
            running.cancel()
            return gate.is_open

    assert (asyncio.run(run()), listed[:3]) == (True, ["p", "q", "missed"])


def test_a_watch_that_is_dropped_frees_its_socket_though_the_server_is_silent(plane):
    def sockets():
        connections = psutil.Process().net_connections()
        return {one.laddr for one in connections if one.raddr and plane.url.endswith(f":{one.raddr.port}")}

    async def left_open():
        before = sockets()
        async with connect(plane.kubeconfig, None) as api:
            async with api.stream(PODS.path(), {"watch": "true", "resourceVersion": "0"}, 60) as content:
                assert b'"ADDED"' in await content.readline()
                plane.apiserver.popen.send_signal(signal.SIGSTOP)
                os.waitid(os.P_PID, plane.apiserver.popen.pid, os.WSTOPPED)
                opened = sockets() - before
            await asyncio.sleep(0)
            return len(opened), opened & sockets()

    plane.create(pod("p"))
    try:
        assert asyncio.run(left_open()) == (1, set())
    finally:
        plane.apiserver.popen.send_signal(signal.SIGCONT)


def test_a_connection_idle_for_85_seconds_can_be_used_again(idle_connection):
    assert idle_connection.result() == 400
