import json
import shutil
import ssl

import grpc
import httpx
import pytest
import yaml

from tests.agent.node import UUIDS, gpu_node
from tests.api.test_queries import rpc
from tests.builders import gang, node, nodes, pod
from tests.e2e.control_plane import PODS
from tests.e2e.install import CHART, Release
from tests.tools import BERTH, Process, eventually, make_certificates, program, run

SET_UPS = {
    "scheduler": {"extraSchedulerNames": ["volcano"], "dashboard": {"enabled": True}, "matrices": {"a.txt": "GPU0\tX"}},
    "read-only": {"readOnly": True},
    "direct": {"directOnly": True},
    "extender": {"kubeScheduler": {"enabled": False}, "tls": {"secretName": "berth-tls"}},
}


@pytest.mark.parametrize("values", SET_UPS.values(), ids=SET_UPS)
def test_the_pod_is_admitted_at_the_restricted_level(plane, tmp_path, values):
    template = Release(plane, tmp_path, **values).pod

    def submit(spec):
        return plane.api.post(
            "/api/v1/namespaces/berth/pods?dryRun=All", json={"metadata": {"name": "p"}, "spec": spec}
        )

    assert submit(template["spec"]).status_code == 201
    assert "violates PodSecurity" in submit(template["spec"] | {"securityContext": {}}).text
    assert all(container["securityContext"]["readOnlyRootFilesystem"] for container in template["spec"]["containers"])


def test_an_upgrade_keeps_the_token_and_an_uninstall_leaves_nothing(plane, tmp_path):
    first = Release(plane, tmp_path, "berth-gone")
    assert Release(plane, tmp_path, "berth-gone", replicas=3).token == first.token
    first.uninstall()
    assert (
        "berth-gone"
        not in plane.kubectl(
            "get", "clusterroles,clusterrolebindings,flowschemas,deployments,secrets,services", "-A"
        ).stdout
    )


def test_as_an_extender_of_the_users_own_scheduler_over_mutual_tls(plane, tmp_path):
    release = Release(plane, tmp_path, "berth-extender", **SET_UPS["extender"])
    make_certificates(tmp_path)
    (tls := tmp_path / "berth/tls").mkdir()
    for name in ("ca.crt", "tls.crt", "tls.key"):
        shutil.copy(tmp_path / name, tls)
    trusting = ssl.create_default_context(cafile=tls / "ca.crt")
    plane.create(nodes("a1 b1 b2"))
    with release.berth(verify=trusting) as berth:
        url, config = f"https://127.0.0.1:{berth.ready().extender_port}", tmp_path / "their.yaml"
        with pytest.raises(httpx.TransportError):
            httpx.post(f"{url}/filter", verify=trusting)
        added = run(
            BERTH, "scheduler-config", "--shared", "--url", url, "--tls-dir", tls, "--kubeconfig", plane.kubeconfig
        ).stdout
        config.write_text(added + "leaderElection: {leaderElect: false}\n")
        assert (
            run(
                BERTH,
                "doctor",
                "--kubeconfig",
                release.kubeconfig,
                "--config",
                release.settings,
                "--scheduler-config",
                config,
            ).returncode
            == 0
        )
        with Process([program("kube-scheduler"), f"--config={config}", "--secure-port=0"], tmp_path / "their.log"):
            theirs = {"schedulerName": "default-scheduler"}
            plane.create(gang("g", 2, schedulingGates=[{"name": "berth.dev/gang"}], **theirs), pod("web", 0, **theirs))
            assert plane.bound("g", 2) == ["b1", "b2"]
            plane.bound("web", 1)

            # The built-in preemption is on here. Whichever acts first, the gang goes whole or not at all.
            plane.create(pod("high", priorityClassName="high", nodeSelector={"kubernetes.io/hostname": "b1"}, **theirs))
            eventually(lambda: {"g-0", "g-1"} <= set(plane.terminating()))

        asked = {"pod": gang("made-up", 1)[0], "node_names": ["a1"]}
        calling = {
            "credentials": grpc.ssl_channel_credentials((tls / "ca.crt").read_bytes()),
            "metadata": [("authorization", f"Bearer {release.token}")],
        }
        assert rpc(berth.grpc_port, "Filter", asked, **calling).node_names == []
        assert berth.http.get("/v1/explain/default/made-up").status_code == 404
        with pytest.raises(grpc.RpcError, match="only on a dump"):
            rpc(berth.grpc_port, "Bind", {}, **calling)


def test_the_read_only_install_answers_and_writes_nothing(plane, tmp_path):
    release = Release(plane, tmp_path, "berth-observer", readOnly=True)
    plane.create(nodes("a1 a2"), pod("low", on="a1"), gang("fits", 1), gang("urgent", 2, priorityClassName="high"))
    with release.berth() as berth:
        assert berth.ready().http.get("/v1/explain/default/urgent").json()["cause"] == "full"
        assert [item["kind"] for item in berth.http.get("/v1/snapshot").json()["items"]].count("Pod") == 4
        plane.delete("low")
        eventually(lambda: berth.http.get("/v1/explain/default/urgent").json()["fits"])
        eventually(lambda: berth.metric('berth_gpus{state="free"}') == 16)  # Scrapes within a second share a reading.
        assert berth.metric("berth_read_only") == 1
        with pytest.raises(httpx.ConnectError):
            berth.verbs.post("/filter")
    assert [entry for entry in plane.writes() if entry["user"]["username"].endswith("berth-observer")] == []
    assert run(BERTH, "doctor", "--kubeconfig", release.kubeconfig, "--read-only").returncode == 0
    findings = json.loads(run(BERTH, "doctor", "--kubeconfig", release.kubeconfig, "--json", check=False).stdout)[
        "findings"
    ]
    assert [finding["fact"] for finding in findings if finding["severity"] == "error"] == [
        "may not get pods, patch pods/status, patch pods, create pods/binding, "
        "create pods/eviction, delete pods, create events"
    ]


def test_the_agent_publishes_only_on_change_and_may_change_nothing_else(plane, tmp_path):
    Release(plane, tmp_path, "berth-with", agent={"enabled": True, "namespace": "kube-system"})
    token = plane.kubectl("create", "token", "berth-with-agent", "-n", "kube-system").stdout.strip()
    kubeconfig = plane.write_kubeconfig("agent", token)
    plane.create(node("a1", 4, product="NVIDIA-H100-NVL"))

    def relabel():
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
        return plane.api.patch(
            "/api/v1/nodes/a1?dryRun=All", json={"metadata": {"labels": {"x": "y"}}}, headers=headers
        ).text

    def free():
        notes = plane.api.get("/api/v1/nodes/a1").json()["metadata"].get("annotations", {})
        return json.loads(notes.get("berth.dev/devices", "{}")).get("free")

    eventually(lambda: "may change only the annotation" in relabel())
    with gpu_node() as machine:
        command = [BERTH, *machine.arguments, "--node=a1", "--interval=0.05", "--kubeconfig", kubeconfig]
        with Process(command, tmp_path / "agent.log"):
            eventually(lambda: free() == [0, 1, 2, 3])
            machine.used = UUIDS[:2]
            eventually(lambda: free() == [2, 3])
            polls = machine.polls
            eventually(lambda: machine.polls > polls + 5)
    assert (
        sum(entry["userAgent"] == "berth" and entry["user"]["username"].endswith("-agent") for entry in plane.writes())
        == 2
    )
    answer = json.loads(run(BERTH, "place", "--pods=1", "--gpus=2", "--json", "--kubeconfig", plane.kubeconfig).stdout)
    assert answer["bottleneck"]["sources"] == ["agent"]


def test_the_chart_refuses_a_misspelt_value_and_renders_its_options():
    def render(*values):
        return run(
            program("helm"),
            "template",
            CHART,
            "--kube-version=v1.32.4-eks-5d632ec",
            *(f"--set={value}" for value in values),
            check=False,
        )

    assert "replicaz" in render("replicaz=3").stderr
    assert "needs tls.secretName" in render("kubeScheduler.enabled=false").stderr
    rendered = render("serviceMonitor.enabled=true", "prometheusRule.enabled=true").stdout
    kinds = {document["kind"] for document in yaml.safe_load_all(rendered) if document}
    assert {"ServiceMonitor", "PrometheusRule", "NetworkPolicy", "PodDisruptionBudget"} <= kinds
    assert 'kube-scheduler:v1.32.4"' in rendered


def test_the_lease_has_a_priority_level_apart_from_berths_other_calls(plane, tmp_path):
    release = Release(plane, tmp_path, directOnly=True)
    known = plane.api.get("/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations").json()["items"]
    names = {level["metadata"]["uid"]: level["metadata"]["name"] for level in known}
    headers = {"Authorization": f"Bearer {plane.token_of('berth')}"}
    calls = ("GET", release.lease), ("PUT", release.lease), ("GET", "/api/v1/nodes"), ("POST", f"{PODS}/p/binding")

    def levels():
        replies = (plane.api.request(*call, headers=headers) for call in calls)
        return [names[reply.headers["X-Kubernetes-PF-PriorityLevel-UID"]] for reply in replies]

    eventually(lambda: levels() == ["leader-election"] * 2 + ["workload-high"] * 2)
