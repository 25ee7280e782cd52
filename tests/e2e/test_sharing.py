"""HAMi's handshake on the real API server, with the chart's rights. The plugin and the kubelet are stand-ins."""

import signal
from contextlib import contextmanager

import pytest

from tests import hami
from tests.builders import gang, pod
from tests.e2e.control_plane import PODS
from tests.e2e.install import Release, Replica
from tests.hami import fraction, part, shared_node
from tests.tools import eventually, in_background


@contextmanager
def plugin(plane):
    """Yields why each pod's admission failed, which is empty for one that got its cards."""
    verdicts = {}

    def serve(ended):
        while not ended.wait(0.05):
            for name, asking in plane.pods().items():
                if (node := asking["spec"].get("nodeName")) and name not in verdicts:
                    verdict = hami.allocate(plane.api.get(f"/api/v1/nodes/{node}").json(), asking)
                    notes = {hami.PHASE: "failed" if verdict else "success", hami.TO_ALLOCATE: ";"}
                    plane.patch(f"{PODS}/{name}", {"metadata": {"annotations": notes}})
                    plane.patch(f"/api/v1/nodes/{node}", {"metadata": {"annotations": {hami.LOCK: None}}})
                    verdicts[name] = verdict

    with in_background(serve):
        yield verdicts


def listed_nodes(plane):
    return {one["metadata"]["name"]: one for one in plane.api.get("/api/v1/nodes").json()["items"]}


def locked(plane):
    return [name for name, one in listed_nodes(plane).items() if hami.LOCK in one["metadata"]["annotations"]]


def check_all_admitted(plane, verdicts, count):
    eventually(lambda: len(verdicts) == count, f"{count} pods are admitted")
    assert (set(verdicts.values()), locked(plane)) == ({""}, [])
    for name, one in listed_nodes(plane).items():
        assert not hami.overcommitted(one, [it for it in plane.pods().values() if it["spec"].get("nodeName") == name])


@pytest.fixture
def release(plane, tmp_path, path_values):
    plane.create(shared_node("a1", 4), shared_node("a2", 4))
    return Release(plane, tmp_path, hami={"enabled": True}, **path_values)


def test_every_pod_is_admitted_with_the_cards_that_berth_named(plane, release):
    with Replica(release) as replica, plugin(plane) as verdicts:
        replica.leading()
        plane.create(gang("g", 6, 1, requests=part(40_000, 50)), pod("whole", 2))
        plane.create([fraction(f"p{at}", percent=25) for at in range(8)], fraction("huge", 90_000))
        check_all_admitted(plane, verdicts, 15)
        plane.says("huge", "the largest has 80,000 MiB")
        assert replica.berth.errors == []


def test_berth_is_killed_between_lock_and_bind_and_between_two_members(plane, release):
    with Replica(release) as replica:
        replica.leading()
        plane.create(gang("g", 12, 1, requests=part(40_000)))
        eventually(lambda: len(plane.where("g")) == 2 == len(locked(plane)), "one member is bound to each node")
        replica.berth.process.stop(signal.SIGKILL)
    with plugin(plane) as verdicts:
        eventually(lambda: len(verdicts) == 2)
        # What a leader leaves that dies after taking the lock.
        unbound = next(name for name, one in plane.pods().items() if "nodeName" not in one["spec"])
        lock = f"{plane.pods()[unbound]['metadata']['creationTimestamp']},default,{unbound}"
        for name in ("a1", "a2"):
            plane.patch(f"/api/v1/nodes/{name}", {"metadata": {"annotations": {hami.LOCK: lock}}})
        plane.api.delete("/apis/coordination.k8s.io/v1/namespaces/berth/leases/berth")
        with Replica(release):
            check_all_admitted(plane, verdicts, 12)
