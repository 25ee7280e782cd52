import signal

from tests.builders import gang, nodes, pod
from tests.e2e.control_plane import ControlPlane
from tests.e2e.install import Release, Replica
from tests.e2e.workloads import binds_denied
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

            # A restart empties the watch cache, so the version that Berth resumes from has then expired.
            berth.process.popen.send_signal(signal.SIGSTOP)
            plane.apiserver.start()
            plane.await_api()
            plane.delete("ghost")
            plane.apiserver.stop()
            plane.apiserver.start()
            plane.await_api()
            berth.process.popen.send_signal(signal.SIGCONT)
            eventually(lambda: ask()["fits"])
            assert "listing pods again" in berth.log


def test_a_connection_idle_for_85_seconds_can_be_used_again(idle_connection):
    assert idle_connection.result() == 400
