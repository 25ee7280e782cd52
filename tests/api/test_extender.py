import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.builders import gang, node, nodes, pod
from tests.tools import Berth, eventually


@pytest.fixture(scope="module")
def berth(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extender")
    (folder / "dump.json").write_text(json.dumps([*nodes("a1 a2 b1 c1 c2 c3 d1 d2 d3 d4"), pod("busy", 4, on="b1")]))
    with Berth(folder, "--snapshot", folder / "dump.json") as server:
        yield server.ready()


def call(berth, verb, **body):
    return berth.verbs.post(f"/{verb}", json=body).raise_for_status().json()


def binding(document, on):
    meta = document["metadata"]
    return {"PodName": meta["name"], "PodNamespace": "default", "PodUID": meta["uid"], "Node": on}


def test_a_lone_pod_goes_through_all_three_verbs(berth):
    lone, names = pod("lone", 4), ["d1", "b1", "absent"]
    filtered = call(berth, "filter", Pod=lone, Nodes=None, NodeNames=names)
    assert (filtered["NodeNames"], list(filtered["FailedAndUnresolvableNodes"]), filtered["Error"]) == (
        ["d1", "b1"],
        ["absent"],
        "",
    )
    assert call(berth, "prioritize", Pod=lone, NodeNames=names[:2]) == [
        {"Host": "d1", "Score": 8},
        {"Host": "b1", "Score": 10},
    ]
    assert call(berth, "bind", **binding(lone, "b1")) == call(berth, "bind", **binding(lone, "b1")) == {"Error": ""}
    assert call(berth, "filter", Pod=pod("next", 1), NodeNames=["b1", "d1"])["FailedNodes"] == {"b1": "berth: no room"}


def test_the_nodes_form_and_old_lower_case_keys(berth):
    offered = [node("d1"), node("small1", 1)]
    filtered = call(berth, "filter", pod=pod("p", 2), nodes={"items": offered}, nodenames=None)
    assert (filtered["Nodes"], filtered["NodeNames"], list(filtered["FailedNodes"])) == (
        {"items": offered[:1]},
        None,
        ["small1"],
    )
    assert call(berth, "prioritize", pod=pod("p", 2), nodes={"items": offered})[0] == {"Host": "d1", "Score": 10}


def test_a_dropped_connection_withdraws_a_member_from_bind(berth):
    members, everywhere = gang("g", 2), ["a1", "a2", "c1", "c2", "d1"]
    assert call(berth, "filter", Pod=members[0], NodeNames=everywhere)["NodeNames"] == []
    assert [call(berth, "filter", Pod=member, NodeNames=everywhere)["NodeNames"] for member in members[::-1]] == [
        ["a2"],
        ["a1"],
    ]

    def state():
        return berth.http.get("/v1/explain/default/g").json()["state"]

    with socket.create_connection(("127.0.0.1", berth.extender_port)) as connection:
        body = json.dumps(binding(members[0], "a1"))
        connection.sendall(f"POST /bind HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        eventually(lambda: state() == "binding")
    eventually(lambda: state() == "reserved")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(call, berth, "bind", **binding(members[1], "a2"))
        eventually(lambda: state() == "binding")
        assert not waiting.done()
        call(berth, "filter", Pod=members[0], NodeNames=everywhere)
        assert call(berth, "bind", **binding(members[0], "a1")) == waiting.result() == {"Error": ""}
    assert state() == "running"


@pytest.mark.parametrize(
    "victims",
    [
        {"NodeNameToMetaVictims": {"d4": {"Pods": [{"UID": "u"}], "NumPDBViolations": 1}}},
        {"NodeNameToVictims": {"d4": {"Pods": [{"metadata": {"uid": "u"}}], "NumPDBViolations": 1}}},
    ],
)
def test_preempt_in_both_forms(berth, victims):
    assert call(berth, "preempt", Pod=pod("p"), **victims) == {
        "NodeNameToMetaVictims": {"d4": {"Pods": [{"UID": "u"}], "NumPDBViolations": 1}}
    }
    assert call(berth, "preempt", Pod=gang("h", 3)[0], **victims) == {"NodeNameToMetaVictims": {}}


MALFORMED = {
    "truncated": "{",
    "Expected `object`": "[]",
    "has no Pod": '{"NodeNames": []}',
    "has no NodeNames": json.dumps({"Pod": pod("p")}),
    "NodeNames: Expected `str`": json.dumps({"Pod": pod("p"), "NodeNames": [1]}),
    "not a quantity": json.dumps({"Pod": pod("p", requests={"cpu": "lots"}), "NodeNames": []}),
    "recursion": '{"a":' * 100_000,
}


@pytest.mark.parametrize(("message", "body"), MALFORMED.items(), ids=MALFORMED)
def test_a_malformed_request_gets_a_readable_error(berth, message, body):
    reply = berth.verbs.post("/filter", content=body)
    assert reply.status_code == 400
    assert message in reply.json()["Error"]


def test_a_body_past_the_limit_is_refused_before_it_is_sent(berth):
    with socket.create_connection(("127.0.0.1", berth.extender_port)) as connection:
        connection.sendall(b"POST /filter HTTP/1.1\r\nHost: x\r\nContent-Length: 999999999\r\n\r\n")
        assert b" 413 " in connection.recv(1000)


def test_the_verbs_are_not_on_the_query_port(berth):
    assert berth.http.post("/bind", json={}).status_code == 404
