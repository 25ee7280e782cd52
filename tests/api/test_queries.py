import asyncio
import json
import re
import sys
import threading
from pathlib import Path

import grpc
import httpx
import pytest
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message_factory import GetMessageClass

import berth
from scheduler.api.grpc_service import SERVICE
from scheduler.api.guard import Guard
from scheduler.api.proto import placement_pb2 as pb
from scheduler.api.routes import query_app
from scheduler.queries.catalogue import QUERIES
from scheduler.queries.parts import GpuHours
from tests.builders import flatten, gang, node, pod
from tests.runtime.demo import demo_service
from tests.tools import BERTH, ROOT, Berth, program, run

JOB = ROOT / "deploy/examples/mpijob.yaml"
QUESTIONS = {
    "Place": (
        "place --pods 8 --gpus 8 --required leaf",
        "/v1/placements",
        {"pods": 8, "gpus_per_pod": 8, "required": "leaf"},
    ),
    "PlaceManifest": (f"place -f {JOB}", "/v1/placements/manifest", {"manifest": JOB.read_text()}),
    "Explain": ("explain research/vision", "/v1/explain/research/vision", {"namespace": "research", "name": "vision"}),
    "Capacity": ("capacity --gpus 4", "/v1/capacity?gpus_per_pod=4", {"gpus_per_pod": 4}),
    "Drain": ("drain --domain leaf=leaf-d", "/v1/drain", {"domain": "leaf=leaf-d"}),
    "Defrag": ("defrag", "/v1/defrag", {}),
    "Topology": ("topology", "/v1/topology", {}),
    "Gangs": (None, "/v1/gangs", {}),
    "Queue": ("queue -n research", "/v1/queue?namespace=research", {"namespace": "research"}),
    "Quota": ("quota", "/v1/quota", {}),
    "Usage": ("usage --by queue,model", "/v1/usage?by=queue,model", {"by": ["queue", "model"]}),
    "Idle": ("idle -n dev", "/v1/idle?namespace=dev", {"namespace": "dev"}),
    "History": (
        "history research/finetune",
        "/v1/history?namespace=research&name=finetune",
        {"namespace": "research", "name": "finetune"},
    ),
}
IN_PYTHON = {
    "Idle": lambda cluster: cluster.idle(namespace="dev"),
    "History": lambda cluster: cluster.history("research/finetune"),
    "Place": lambda cluster: cluster.place(8, 8, required="leaf"),
    "PlaceManifest": lambda cluster: cluster.place_manifest(JOB),
    "Explain": lambda cluster: cluster.explain("research/vision"),
    "Capacity": lambda cluster: cluster.capacity(4),
    "Drain": lambda cluster: cluster.drain(domain="leaf=leaf-d"),
    "Defrag": lambda cluster: cluster.defrag(),
    "Topology": lambda cluster: cluster.topology(),
    "Queue": lambda cluster: cluster.queue(namespace="research"),
    "Quota": lambda cluster: cluster.quota(),
    "Usage": lambda cluster: cluster.usage(by=["queue", "model"]),
}


def rpc(port, method, question, credentials=None, **options):
    described, address = SERVICE.methods_by_name[method], f"127.0.0.1:{port}"
    request, reply = GetMessageClass(described.input_type), GetMessageClass(described.output_type)
    with grpc.secure_channel(address, credentials) if credentials else grpc.insecure_channel(address) as channel:
        call = channel.unary_unary(f"/{SERVICE.full_name}/{method}", request.SerializeToString, reply.FromString)
        return call(ParseDict(question, request()), timeout=60, **options)


def timeless(answer):
    """Without the use, the jobs' ages and the durations in messages, which grow from one call to the next."""
    text = re.sub(r"\d[\d.,]* (s|min|h|d)\b", "a while", answer if isinstance(answer, str) else json.dumps(answer))
    growing = ("gpu_hours", "gpu_hours_lost", "decayed_usage", "elapsed_seconds", "until", "idle_seconds", "since")
    growing += tuple(GpuHours.model_fields)
    read = json.loads(text, object_pairs_hook=lambda pairs: {key: value for key, value in pairs if key not in growing})
    for job in read.get("jobs", ()):
        job.pop("age_seconds", None)
    return read


@pytest.mark.parametrize("method", QUERIES)
def test_http_grpc_python_and_the_cli_give_the_same_answer(demo, method):
    command, path, question = QUESTIONS[method]
    over_http = demo.http.post(path, json=question) if QUERIES[method].method == "POST" else demo.http.get(path)
    expected, over_grpc = over_http.raise_for_status().json(), rpc(demo.grpc_port, method, question)
    assert timeless(MessageToDict(over_grpc, preserving_proto_field_name=True)) == timeless(
        MessageToDict(ParseDict(expected, type(over_grpc)()), preserving_proto_field_name=True)
    )
    sources = {f"--server={demo.url}": berth.connect(demo.url)} if command else {}
    if command and method not in ("Usage", "History"):  # Each demo's past ends as it starts.
        sources["--demo"] = berth.demo()
    for flag, cluster in sources.items():
        assert timeless(run(BERTH, *command.split(), flag, "--json", check=False).stdout) == timeless(expected)
        assert timeless(IN_PYTHON[method](cluster).model_dump_json()) == timeless(expected)


def test_snapshots_are_the_same_over_each(demo):
    with grpc.insecure_channel(f"127.0.0.1:{demo.grpc_port}") as channel:
        call = channel.unary_stream(
            f"/{SERVICE.full_name}/Snapshot", pb.NoQuery.SerializeToString, pb.SnapshotChunk.FromString
        )
        streamed = b"".join(chunk.data for chunk in call(pb.NoQuery()))
    printed = run(BERTH, "snapshot", "--demo").stdout
    served = demo.http.get("/v1/snapshot").text
    assert json.loads(streamed)["items"] == json.loads(served)["items"] != []
    # Each demo's pods are dated from its own start.
    own, other = (json.loads(re.sub(r"\d{4}-\d\d-\d\dT[\d:]+Z", "", text))["items"] for text in (served, printed))
    assert own == other


def test_generated_code_is_not_stale(tmp_path):
    protos = [path.relative_to(ROOT) for path in (ROOT / "scheduler").rglob("*.proto")]
    run(
        sys.executable,
        "-m",
        "grpc_tools.protoc",
        "-I.",
        f"--python_out={tmp_path}",
        f"--pyi_out={tmp_path}",
        *protos,
        cwd=ROOT,
    )
    generated = {path.relative_to(tmp_path): path.read_text() for path in tmp_path.rglob("*_pb2*")}
    assert len(generated) == 4
    assert generated == {path: (ROOT / path).read_text() for path in generated}, "run `make proto`"


def test_grpcurl_finds_the_service_and_its_health_by_reflection(demo):
    def grpcurl(*arguments, data="{}"):
        return run(program("grpcurl"), "-plaintext", "-d", data, f"127.0.0.1:{demo.grpc_port}", *arguments).stdout

    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    assert (
        len(json.loads(grpcurl("berth.v1.Placement/Place", data='{"pods": 16, "gpus_per_pod": 8}'))["assignments"])
        == 16
    )


def test_the_verbs_work_over_grpc_on_a_dump(tmp_path):
    lone = pod("lone", 4)
    with Berth(tmp_path, "--demo") as server:
        asked = {"pod": lone, "node_names": ["a1", "c1", "e2"]}
        assert rpc(server.ready().grpc_port, "Filter", asked).node_names == ["c1", "e2"]
        assert max(rpc(server.grpc_port, "Prioritize", asked).priorities, key=lambda entry: entry.score).host == "e2"
        binding = {"pod_name": "lone", "pod_namespace": "default", "pod_uid": lone["metadata"]["uid"], "node": "e2"}
        assert rpc(server.grpc_port, "Bind", binding).error == ""
        assert server.http.get("/v1/explain/default/lone").json()["assignments"] == [{"rank": 0, "node": "e2"}]


REFUSED = {
    "unknown field 'gpus'; the valid ones are gpus_per_pod": {"pods": 1, "gpus": 8},
    "unknown level 'rack'; this cluster has node, nvlink, leaf, spine": {
        "pods": 1,
        "gpus_per_pod": 8,
        "required": "rack",
    },
    "less than or equal to 16384": {"pods": 10**9, "gpus_per_pod": 8},
    "does not divide": {"pods": 3, "gpus_per_pod": 8, "segment_size": 2, "segment_level": "leaf"},
    "not a quantity": {"pods": 1, "resources": {"memory": "4 gigs"}},
    "give either pods": {},
}


@pytest.mark.parametrize(("message", "body"), REFUSED.items(), ids=REFUSED)
def test_bad_questions_are_refused_by_name(demo, message, body):
    reply = demo.http.post("/v1/placements", json=body)
    assert (reply.status_code, message in reply.json()["detail"]) == (422, True), reply.text


def test_errors_have_their_own_codes(demo):
    assert demo.http.get("/v1/explain/no/such").status_code == 404
    assert demo.http.post("/v1/placements", content=b" " * (2 << 20)).status_code == 413
    assert demo.http.post("/v1/placements", content=b"[" * 100_000).status_code in (400, 422)
    for method, question, code in (
        ("Place", {"pods": -1}, "INVALID_ARGUMENT"),
        ("Explain", {"namespace": "no", "name": "such"}, "NOT_FOUND"),
    ):
        with pytest.raises(grpc.RpcError) as refusal:
            rpc(demo.grpc_port, method, question)
        assert refusal.value.code().name == code


def refusal(port, method, data):
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel, pytest.raises(grpc.RpcError) as refused:
        list(channel.unary_stream(f"/{SERVICE.full_name}/{method}")(data, timeout=60))
    return refused.value.code().name, refused.value.details()


@pytest.mark.parametrize("method", SERVICE.methods_by_name)
def test_bytes_that_are_not_protobuf_are_an_invalid_argument(demo, method):
    code, details = refusal(demo.grpc_port, method, b"\xff\xff\xff")
    assert (code, "parsing message" in details) == ("INVALID_ARGUMENT", True)


ABSURD = {
    "requests": pod("p", requests={"cpu": 1e30}),
    "overhead": pod("p", overhead={"cpu": 10**30}),
    "activeDeadlineSeconds": pod("p", activeDeadlineSeconds=10**300),
    "terminationGracePeriodSeconds": pod("p", terminationGracePeriodSeconds=10**30),
    "priority": pod("p", priority=1 << 40),
}


@pytest.mark.parametrize(("field", "document"), ABSURD.items(), ids=ABSURD)
def test_a_number_that_kubernetes_could_not_hold_is_refused_everywhere(demo, field, document):
    replies = [
        demo.http.post("/v1/placements/manifest", json={"manifest": json.dumps(document)}),
        demo.verbs.post("/filter", json={"Pod": document, "NodeNames": ["a1"]}),
    ]
    assert [(reply.status_code, field in reply.text) for reply in replies] == [(422, True), (400, True)]
    for method, question in (("Filter", {"pod": document}), ("PlaceManifest", {"manifest": json.dumps(document)})):
        request = ParseDict(question, GetMessageClass(SERVICE.methods_by_name[method].input_type)())
        code, details = refusal(demo.grpc_port, method, request.SerializeToString())
        assert (code, field in details) == ("INVALID_ARGUMENT", True)


@pytest.mark.parametrize(
    "manifest", ["a: !!bool maybe", "a: !!int ''", '{"kind": "\\udc00"}', "kind: \udc00"], ids=ascii
)
def test_a_manifest_that_is_not_yaml_is_refused(demo, manifest):
    assert demo.http.post("/v1/placements/manifest", content=json.dumps({"manifest": manifest})).status_code == 422


def test_one_absurd_pod_does_not_stop_the_answers_over_grpc(tmp_path):
    huge = {"nvidia.com/gpu": "4Gi"}
    objects = [
        node("a1"),
        node("a2", size=huge, labels={"nvidia.com/gpu.count": ""}),
        gang("g", 2, requests=huge),
        pod("bound", on="a2", requests=huge),
    ]
    (tmp_path / "dump.json").write_text(json.dumps(flatten(objects)))
    with Berth(tmp_path, "--snapshot", tmp_path / "dump.json") as server:
        gangs = rpc(server.ready().grpc_port, "Gangs", {})
        assert max(entry.gpus for entry in gangs.gangs) == 2**31 - 1
        assert "berth.v1.Gang.gpus is capped at 32 bits" in gangs.warnings[-1]
        assert max(node.gpus for node in rpc(server.grpc_port, "Topology", {}).nodes) == 2**31 - 1
        assert rpc(server.grpc_port, "Capacity", {"gpus_per_pod": 8}).devices[0].total == 2**31 - 1
        assert rpc(server.grpc_port, "Drain", {"nodes": ["a2"]}).pods[0].gpus == 2**31 - 1


def test_queries_get_503_until_the_kernels_are_warm_and_429_past_the_limit():
    async def scenario():
        service, release = demo_service(max_concurrent_queries=1), threading.Event()
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(query_app(service, Guard(None))), base_url="http://berth"
        ) as client:
            statuses = [(await client.get(path)).status_code for path in ("/healthz", "/readyz", "/v1/gangs")]
            service.status("kernels", "")
            slow = asyncio.create_task(service.ask(lambda facts: release.wait()))
            await asyncio.sleep(0)
            statuses.append((await client.get("/v1/gangs")).status_code)
            release.set()
            await slow
            statuses.append((await client.get("/v1/gangs")).status_code)
        await service.stop()
        return statuses

    assert asyncio.run(scenario()) == [200, 503, 503, 429, 200]


def test_schemathesis_finds_no_server_error(demo, tmp_path):
    checks = "not_a_server_error,response_schema_conformance,status_code_conformance"
    options = [
        "--checks",
        checks,
        "--seed=1",
        "--max-examples=40",
        "--phases=examples,coverage,fuzzing",
        "--suppress-health-check=all",
    ]
    assert (
        " passed"
        in run(Path(BERTH).with_name("schemathesis"), "run", f"{demo.url}/openapi.json", *options, cwd=tmp_path).stdout
    )
    assert demo.errors == []
