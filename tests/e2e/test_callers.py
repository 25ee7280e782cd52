"""People ask as themselves, of either replica. Whatever the team red must not learn has the word "secret" in it."""

import json
import os
import shutil
import signal
import socket
import ssl
from contextlib import ExitStack, contextmanager
from functools import partial

import grpc
import pytest
from google.protobuf.json_format import MessageToDict
from playwright.sync_api import expect, sync_playwright

import berth as python_api
from scheduler.api.answering import SERVICE, STANDBY
from scheduler.api.proto import placement_pb2 as pb
from scheduler.queries.catalogue import QUERIES
from scheduler.runtime.peers import _own_address, digest_of
from tests.api.test_queries import rpc
from tests.browser import QUIET
from tests.builders import gang, merged, node, pod, template, thing
from tests.e2e.control_plane import ControlPlane
from tests.e2e.install import CHART, Release, Replica, berths_own
from tests.e2e.recording import Recording
from tests.e2e.workloads import job, prepare
from tests.tools import BERTH, eventually, free_port, make_certificates, program, run

RED, THEIRS = {"namespace": "red"}, {"namespace": "secret-team"}
SETTINGS = {
    "max_earmarks": 1,
    "timing": {"report_interval": 1, "earmark_after": 0.1},
    "security": {"review_interval": 1},
    "gpu_use": {"prometheus_url": f"http://127.0.0.1:{free_port()}"},  # Nothing is there, so use is unknown.
}
ADDRESS = "berth.dev/leader-address"
TERM = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "x"}}}
BARS = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [TERM | {"namespaceSelector": {}}]}}
BARRED = {"labels": {"app": "x"}, "nodeSelector": {"kubernetes.io/hostname": "a1"}}
QUESTIONS = {
    "Place": {"pods": 2, "gpus_per_pod": 8, "priority": 5000},
    "PlaceManifest": {
        "manifest": json.dumps(thing("batch/v1", "Job", "j", {"template": template(0, **BARRED)}, **RED))
    },
    "Explain": {"namespace": "red", "name": "waits"},
    "Capacity": {},
    "Drain": {"domain": "leaf=A"},
    "Defrag": {},
    "Topology": {},
    "Gangs": {},
    "Queue": {},
    "Quota": {},
    "Usage": {"by": ["namespace"]},
    "History": {},
    "Idle": {},
}


def grant(plane, name, role, namespace, subject=None):
    """No controller sums `view` and `edit` up here, so these are the roles that they are made of."""
    binding = {
        "metadata": {"name": f"{name}-{role}"},
        "roleRef": {"kind": "ClusterRole", "name": f"system:aggregate-to-{role}"},
        "subjects": [subject or {"kind": "ServiceAccount", "name": name, "namespace": namespace}],
    }
    path = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/rolebindings"
    plane.api.post(path, json=binding).raise_for_status()
    return f"{path}/{name}-{role}"


def account(plane, name, *roles):
    plane.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, **RED}})
    for role in roles:
        grant(plane, name, role, "red")
    return plane.kubectl("create", "token", name, "-n", "red").stdout.strip()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """Its own, since it takes client certificates, and its namespaces cannot be removed."""
    make_certificates(folder := tmp_path_factory.mktemp("callers"))
    with ControlPlane(folder, flags=[f"--client-ca-file={folder}/ca.crt"]) as plane:
        prepare(plane)
        plane.create(
            [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": one}} for one in ("red", "secret-team")]
        )
        plane.create(node("a1"), node("secret-node-1", leaf="A"), node("secret-node-2", leaf="B"))
        plane.create(
            gang("runs", 1, 4, on=["a1"], **RED),
            pod("secret-beside", 1, on="a1", affinity=BARS, **THEIRS),
            gang("secret-wide", 2, on=["secret-node-1", "secret-node-2"], **THEIRS),
            gang("secret-first", 2, **THEIRS),
        )
        plane.editor, plane.viewer = account(plane, "editor", "view", "edit"), account(plane, "viewer", "view")
        yield plane


@contextmanager
def two_replicas(plane, folder, **values):
    """The leader, and then the standby."""
    release, secure = Release(plane, folder, settings=SETTINGS, history={"enabled": True}, **values), "tls" in values
    if secure:
        shutil.copytree(plane.folder, folder / "berth/tls", ignore=lambda _, names: set(names) - {"tls.crt", "tls.key"})
        release.berth = partial(release.berth, verify=ssl.create_default_context(cafile=plane.folder / "ca.crt"))
    with ExitStack() as stack:
        stack.enter_context(Recording(release, str(folder / "history.db"))).began()
        leader = stack.enter_context(Replica(release, "first")).leading()
        standby = stack.enter_context(Replica(release, "second"))
        trust = grpc.ssl_channel_credentials((plane.folder / "ca.crt").read_bytes()) if secure else None
        for server in (leader.berth, standby.berth):
            server.trust, server.release = trust, release
        eventually(lambda: not warned(standby.berth), "the standby has found the leader")
        yield leader.berth, standby.berth
        for server in (leader.berth, standby.berth):
            assert server.errors == []
            assert plane.editor not in server.log


def warned(server):
    return [text for text in server.http.get("/v1/quota").json()["warnings"] if text.startswith(STANDBY)]


def over_http(server, token, method, question):
    query = QUERIES[method]
    if query.method == "POST":
        return server.http.post(query.path, json=question, headers=bearer(token))
    return server.http.get(query.path.format(**question), params=question, headers=bearer(token))


def over_grpc(server, token, method, question):
    answer = rpc(server.grpc_port, method, question, server.trust, metadata=[("authorization", f"Bearer {token}")])
    return MessageToDict(answer, preserving_proto_field_name=True)


def held(answer):
    return [use["owner"] for one in answer["nodes"] for use in one.get("uses", ()) if use.get("held")]


class TestBesideKubeSchedulerWithTls:
    @pytest.fixture(scope="class")
    @staticmethod
    def replicas(plane, tmp_path_factory):
        with two_replicas(plane, tmp_path_factory.mktemp("tls"), tls={"secretName": "berth-tls"}) as both:
            first = "/v1/explain/secret-team/secret-first"
            eventually(
                lambda: "reserved for it" in both[0].http.get(first).json()["reason"], "the first has nodes reserved"
            )
            plane.create(merged(job("waits", 2), {"metadata": RED}))
            eventually(lambda: both[0].http.get("/v1/explain/red/waits").json().get("place_in_line") == 2)
            yield both

    def test_an_editor_learns_no_other_teams_name_from_any_route_or_method(self, plane, replicas):
        verb = {"pod": pod("made-up", 0, **BARRED, **RED), "node_names": ["a1"]}
        assert {*QUESTIONS, "Filter", "Prioritize", "Snapshot", "Bind"} == set(SERVICE.methods_by_name)
        routes = {path for path in replicas[0].http.get("/openapi.json").json()["paths"] if path.startswith("/v1")}
        assert routes == {"/v1/snapshot", *(query.path for query in QUERIES.values())}
        for server in replicas:
            told = set()
            for method, question in (QUESTIONS | {"Filter": verb, "Prioritize": verb}).items():
                if "secret" in json.dumps(over_grpc(server, server.release.token, method, question)):
                    told.add(method)
                assert "secret" not in json.dumps(over_grpc(server, plane.editor, method, question))
                if method in QUERIES:
                    assert "secret" not in over_http(server, plane.editor, method, question).raise_for_status().text
            assert told >= {
                "Place",
                "PlaceManifest",
                "Explain",
                "Drain",
                "Topology",
                "Gangs",
                "Queue",
                "Usage",
                "History",
            }

            saved = server.http.get("/v1/snapshot", headers=bearer(plane.editor)).raise_for_status().json()
            assert {one["metadata"].get("namespace") for one in saved["items"]} == {"red"}
            assert {one["kind"] for one in saved["items"]} == {"Pod", "Job"}
            assert "secret-wide" not in json.dumps(saved) and "secret-wide" in server.http.get("/v1/snapshot").text
            with grpc.secure_channel(f"127.0.0.1:{server.grpc_port}", server.trust) as channel:
                call = channel.unary_stream(f"/{SERVICE.full_name}/Snapshot", None, pb.SnapshotChunk.FromString)
                chunks = call(b"", metadata=[("authorization", f"Bearer {plane.editor}")])
                assert len(json.loads(b"".join(chunk.data for chunk in chunks))["items"]) == len(saved["items"])

            queue = over_http(server, plane.editor, "Queue", {}).json()
            assert [(one["name"], one["position"]) for one in queue["jobs"]] == [("waits", 2), ("runs", None)]
            assert queue["others"][0] == {"state": "waiting", "jobs": 1, "gpus": 16, "ahead": 1}
            asked = [THEIRS | {"name": name} for name in ("secret-wide", "absent")]
            refusals = [over_http(server, plane.editor, "Explain", one) for one in asked]
            assert {(one.status_code, one.text) for one in refusals} == {(403, refusals[0].text)}
            with pytest.raises(grpc.RpcError) as refusal:
                over_grpc(server, plane.editor, "Filter", verb | {"pod": pod("made-up", 0, **THEIRS)})
            assert refusal.value.code() == grpc.StatusCode.PERMISSION_DENIED

    def test_nor_from_the_page(self, plane, replicas):
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
            page, problems, replies = browser.new_page(ignore_https_errors=True), [], []
            page.on("pageerror", problems.append)
            page.on("requestfinished", lambda sent: "/v1/" in sent.url and replies.append(sent.url))
            page.goto(replicas[1].url)
            page.get_by_label("your Kubernetes token").fill(plane.editor)
            page.get_by_role("button", name="Use token").click()
            expect(page.locator(".others")).to_contain_text("1 waiting (16 GPUs), 2 running (17 GPUs); 1 ahead of you")
            page.get_by_role("link", name="red/waits").click()
            views = {
                "Queue": "number 2 in line",
                "Map": "on 3 nodes",
                "Moves": "may be moved",
                "Quota": "GPU-hours a day",
                "Problems": "Nodes in trouble",
                "Will it fit?": "Does not fit",
            }
            for view, text in views.items():
                if view != "Queue":
                    page.get_by_role("link", name=view, exact=True).click()
                if view == "Will it fit?":
                    page.get_by_label("Pods", exact=True).fill("2")
                    page.get_by_label("Priority").fill("5000")
                    page.get_by_role("button", name="Check").click()
                expect(page.locator("main")).to_contain_text(text)
                assert "secret" not in page.content()
            expect(page.locator("#answer")).to_contain_text("preempt 1 job on 16 GPUs (another team's workload)")
            page.get_by_role("button", name="Sign out").click()
            expect(page.get_by_label("your Kubernetes token")).to_be_visible()
            assert problems == []

    def test_metrics_name_only_the_namespaces_that_the_caller_may_list(self, plane, replicas):
        def series(token):
            lines = replicas[0].http.get("/metrics", headers={"Authorization": token and f"Bearer {token}"}).text
            assert "berth_leader 1.0" in lines and ("secret" in lines) == (token == replicas[0].release.token)
            return {line.split()[0][23:] for line in lines.splitlines() if line.startswith("berth_gpu_seconds_total")}

        summed, red = '{queue="default"}', '{namespace="red",queue="default"}'
        assert series(replicas[0].release.token) == {red, red.replace("red", "secret-team")}
        assert (series(""), series("wrong"), series(plane.editor)) == ({summed}, {summed}, {summed, red})

    def test_a_token_is_worth_what_kubernetes_now_says(self, plane, replicas):
        def status(token):
            return over_http(replicas[1], token, "Queue", {}).status_code

        newcomer = account(plane, "newcomer")
        assert (status("wrong"), status(newcomer)) == (401, 403)
        binding = grant(plane, "newcomer", "view", "red")
        eventually(lambda: status(newcomer) == 200)
        plane.api.delete(binding).raise_for_status()
        eventually(lambda: status(newcomer) == 403)
        admin = plane.headers["Authorization"].split()[1]
        assert "secret-node-1" in over_http(replicas[1], admin, "Topology", {}).text

    def test_the_standby_gives_what_only_the_leader_knows(self, plane, replicas):
        leader, standby = replicas
        expected = held(leader.http.get("/v1/topology").json())
        assert set(expected) == {"secret-team/secret-first"}
        assert held(standby.http.get("/v1/topology").json()) == expected
        assert held(over_grpc(standby, standby.release.token, "Topology", {})) == expected
        assert standby.http.get("/v1/explain/red/absent").status_code == 404
        forged = {"berth-signature": f"{digest_of(b'x')} {'0' * 32}"}
        assert leader.http.post("/peer", content=b"x", headers=forged).status_code == 403

    @pytest.mark.parametrize("credentials", ["token", "certificate"])
    def test_someone_with_view_alone_needs_no_flags(self, plane, replicas, tmp_path, credentials, monkeypatch):
        config = json.loads(plane.write_kubeconfig("viewer", plane.viewer).read_text())
        if credentials == "certificate":
            grant(plane, "person", "view", "red", {"kind": "User", "name": "berth"})
            pair = {"client-certificate": f"{plane.folder}/tls.crt", "client-key": f"{plane.folder}/tls.key"}
            config["users"][0]["user"], config["contexts"][0]["context"]["namespace"] = pair, "red"
        (tmp_path / "config").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        monkeypatch.setenv("SSL_CERT_FILE", str(plane.folder / "ca.crt"))
        monkeypatch.setenv("PATH", f"{os.path.dirname(BERTH)}:{os.environ['PATH']}")  # noqa: PTH120
        cluster, plugin = python_api.connect(), partial(run, program("kubectl"), "berth", check=False)
        eventually(lambda: cluster.explain("waits").place_in_line == 2)
        listed = plugin("queue")
        assert listed.returncode == 0 and "secret-" not in listed.stdout.replace("secret-node", "")
        assert [line.split()[:3] for line in listed.stdout.splitlines()[1:3]] == [
            ["2", "red/waits", "waiting"],
            ["-", "red/runs", "running"],
        ]
        assert "1 ahead of you" in listed.stdout
        assert cluster.explain("waits").cause == replicas[0].http.get("/v1/explain/red/waits").json()["cause"]
        assert [seat.node for seat in cluster.explain("red/runs").assignments] == ["a1"]
        assert [(one.used, one.waiting_jobs) for one in cluster.quota().queues] == [({"gpu": 4}, 1)]
        assert cluster.place(1, 8).cause == "unknown"
        with pytest.raises(python_api.InputError, match="--server URL and either --kube-token"):
            cluster.capacity()

        asked = plugin("place", "--pods=1", "--gpus=64", f"--server={replicas[1].url}", "--kube-token")
        expected = (1, "never-fits") if credentials == "token" else (2, "cannot check a client certificate")
        assert asked.returncode == expected[0] and expected[1] in asked.stdout + asked.stderr

    def test_and_reads_a_suspended_jobs_reason_from_its_event(self, plane, replicas):
        there = {"nodeSelector": {"kubernetes.io/hostname": "c1"}}
        plane.create(node("c1", 2), merged(job("low", 1, 2, priorityClassName="low", **there), {"metadata": RED}))
        pods = "/api/v1/namespaces/red/pods?labelSelector=job-name=low"
        eventually(lambda: any("nodeName" in one["spec"] for one in plane.api.get(pods).json()["items"]))
        plane.create(pod("secret-urgent", 2, **there, **THEIRS))
        eventually(lambda: plane.api.get("/apis/batch/v1/namespaces/red/jobs/low").json()["spec"]["suspend"])
        plane.api.delete(f"{pods}&gracePeriodSeconds=0").raise_for_status()
        cluster = python_api.connect(kubeconfig=plane.write_kubeconfig("viewer", plane.viewer))
        (row,) = eventually(lambda: [one for one in cluster.queue().jobs if one.name == "low" and one.position])
        assert row.reason.startswith("Job low was suspended") and row.cause == "full"
        assert "secret-urgent" not in row.reason
        assert "secret-urgent" not in over_http(replicas[1], plane.editor, "Queue", {}).text

    def test_the_right_to_list_nodes_shows_their_names_and_what_could_never_fit(self, plane, replicas):
        token = account(plane, "curious", "view")
        plane.kubectl("create", "clusterrole", "nodes", "--verb=list", "--resource=nodes")
        plane.kubectl("create", "clusterrolebinding", "nodes", "--clusterrole=nodes", "--serviceaccount=red:curious")
        shown = eventually(
            lambda: "secret-node" in (text := over_http(replicas[1], token, "Topology", {}).text) and text
        )
        assert "secret-team" not in shown
        cluster = python_api.connect(kubeconfig=plane.write_kubeconfig("curious", token))
        assert [cluster.place(pods, 8).cause for pods in (1, 9)] == ["unknown", "never-fits"]


def test_replicas_that_elect_their_own_leader_trust_no_forged_address_and_say_when_it_is_away(plane, tmp_path):
    with two_replicas(plane, tmp_path, directOnly=True) as (leader, standby), socket.socket() as forger:
        assert over_http(standby, plane.editor, "Usage", {}).json()["not_checked"] == []
        assert over_grpc(standby, plane.editor, "Usage", {}).get("not_checked") is None

        leader.process.popen.send_signal(signal.SIGSTOP)
        assert warned(standby) == [f"{STANDBY}: the leader cannot be reached"]
        assert "secret" not in over_http(standby, plane.editor, "Queue", {}).raise_for_status().text

        forger.bind(("127.0.0.1", port := free_port()))
        forger.listen()
        forger.setblocking(False)
        lease = standby.release.lease
        noted = json.loads(plane.api.get(lease).json()["metadata"]["annotations"][ADDRESS])
        # The new duration keeps the standby from taking over meanwhile.
        forged = {"annotations": {ADDRESS: json.dumps(noted | {"port": port})}}
        plane.patch(lease, {"metadata": forged, "spec": {"leaseDurationSeconds": 600}})
        eventually(lambda: warned(standby) == [f"{STANDBY}: the Lease has no address that its holder has signed"])
        with pytest.raises(BlockingIOError):
            forger.accept()

        plane.patch(lease, {"spec": {"holderIdentity": ""}})
        eventually(lambda: standby.metric("berth_leader") == 1 and not warned(standby))
        leader.process.popen.send_signal(signal.SIGCONT)
        eventually(lambda: leader.metric("berth_leader") == 0 and not warned(leader))


@pytest.mark.parametrize("every_address", ["::", "0.0.0.0"])
def test_a_replica_that_listens_everywhere_notes_the_address_that_leads_to_the_api_server(plane, every_address):
    assert _own_address(plane.url, every_address) == "127.0.0.1"


def test_the_read_only_install_takes_tokens_too_and_refuses_them_while_the_api_server_is_away(plane, tmp_path):
    with Release(plane, tmp_path, "berth-observer", readOnly=True, settings=SETTINGS).berth() as server:
        assert "red/runs" in (text := over_http(server.ready(), plane.viewer, "Gangs", {}).text)
        assert "secret" not in text
        plane.apiserver.stop()
        eventually(lambda: over_http(server, plane.viewer, "Gangs", {}).status_code == 503)
        assert "secret-wide" in server.http.get("/v1/gangs").text


def test_the_chart_lets_a_standby_reach_the_leader_and_prometheus_see_everything():
    values = ("serviceMonitor.enabled=true", "networkPolicy.from[0].podSelector.matchLabels.app=prometheus")
    rendered = run(program("helm"), "template", CHART, "--kube-version=v1.34.0", *(f"--set={one}" for one in values))
    made = berths_own(rendered.stdout)
    pod_spec, policy = made["Deployment"]["spec"]["template"]["spec"], made["NetworkPolicy"]["spec"]
    (secret,) = (volume["secret"]["secretName"] for volume in pod_spec["volumes"] if volume["name"] == "token")
    scrape = made["ServiceMonitor"]["spec"]["endpoints"][0]
    assert scrape["authorization"]["credentials"] == {"name": secret, "key": "token"}
    assert {"from": [{"podSelector": policy["podSelector"]}], "ports": [{"port": 8080}]} in policy["ingress"]
