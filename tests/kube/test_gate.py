"""The gate for writes, the Lease and the catching up behind it, against a stand-in on loopback."""

import asyncio
import json

import aiohttp
import pytest
from aiohttp import web

from scheduler.kube import dump, lease
from scheduler.kube.errors import ApiError, Withheld
from scheduler.kube.follower import Follower, Rewound
from scheduler.kube.gate import Gate
from scheduler.kube.kinds import PODS, Kind
from scheduler.kube.lease import Election, Leadership
from scheduler.kube.login import Login
from scheduler.kube.writer import Writer
from scheduler.model import keys, wire
from scheduler.model.actions import WITHHELD, Bind, Removal, Remove, Report
from scheduler.model.formats import BindingRecord
from scheduler.model.pod import Pod
from scheduler.model.settings import Leader, Settings
from tests.builders import decode, merged, pod
from tests.kube.test_troubled_server import JOB_SETS, Sink, answering

HANG = 60


def sent_through_a_gate(folder, act, on_request=lambda gate: None, status=200):
    """The requests that arrived, and what `act` returned or raised."""
    seen = []

    async def run():
        gate = Gate(lambda: 12.5)

        async def reply(request):
            seen.append((request.method, request.path_qs, json.loads(await request.read() or "null")))
            on_request(gate)
            return web.json_response({}, status=status)

        async with answering(folder, reply) as api:
            (result,) = await asyncio.gather(act(api.through(gate), gate), return_exceptions=True)
            return seen, result

    return asyncio.run(run())


def shut(gate):
    gate.behind.add("pods")


def test_a_bind_is_not_sent_if_the_gate_shuts_after_the_pods_own_is_lifted(tmp_path):
    gated = decode(pod("p", schedulingGates=[{"name": keys.GANG}]))
    bind = Bind(gated, "a1", BindingRecord(1, "berth", "default", 0))
    seen, result = sent_through_a_gate(tmp_path, lambda api, _: Writer(api, bool).bind(bind), shut)
    assert [request[:2] for request in seen] == [("PATCH", "/api/v1/namespaces/default/pods/p?timeout=12s")]
    assert result is WITHHELD


@pytest.mark.parametrize("body", [None, {}], ids=["no body", "a body"])
@pytest.mark.parametrize("method", ["POST", "DELETE"])
def test_nothing_is_sent_if_the_gate_shuts_during_the_wait_for_a_connection(tmp_path, monkeypatch, method, body):
    connect = aiohttp.TCPConnector.connect

    def act(api, gate):
        async def slow(*given, **named):
            shut(gate)
            return await connect(*given, **named)

        monkeypatch.setattr(aiohttp.TCPConnector, "connect", slow)
        return api.call(method, "/x", body)

    seen, result = sent_through_a_gate(tmp_path, act)
    assert (seen, type(result)) == ([], Withheld)


def test_nothing_is_sent_if_the_gate_shuts_between_a_requests_headers_and_its_body(tmp_path, monkeypatch):
    write_headers = aiohttp.http.StreamWriter.write_headers

    def act(api, gate):
        async def then_shut(*given):
            await write_headers(*given)
            shut(gate)

        monkeypatch.setattr(aiohttp.http.StreamWriter, "write_headers", then_shut)
        return api.call("POST", "/x", {})

    seen, result = sent_through_a_gate(tmp_path, act)
    assert (seen, type(result)) == ([], Withheld)


def test_a_write_is_not_repeated_with_new_credentials_once_the_gate_has_shut(tmp_path, monkeypatch):
    async def renewed(*_):
        return True

    monkeypatch.setattr(Login, "renewed_after", renewed)
    seen, result = sent_through_a_gate(tmp_path, lambda api, _: api.call("POST", "/x", {}), shut, status=401)
    assert (len(seen), type(result)) == (1, Withheld)


@pytest.mark.parametrize(("status", "settled"), [(403, True), (429, True), (504, False)])
def test_a_write_with_no_clear_answer_may_yet_land(tmp_path, status, settled):
    async def act(api, gate):
        with pytest.raises(ApiError):
            await api.call("POST", "/x", {})
        return gate.settled

    assert sent_through_a_gate(tmp_path, act, status=status)[1] is settled


STARTING = {
    "it is still starting": ([403, 403], "passing"),
    "it has its roles, and is not ready": ([403, 500], "passing"),
    "it has just become ready": ([403, 200, 200], "done"),
    "the right is missing": ([403, 200, 403], "denied"),
}


@pytest.mark.parametrize(("statuses", "outcome"), STARTING.values(), ids=STARTING)
def test_a_call_counts_as_forbidden_only_by_a_server_that_is_ready(tmp_path, statuses, outcome):
    replies = iter(statuses)

    async def run():
        async with answering(tmp_path, lambda _: web.json_response({}, status=next(replies))) as api:
            try:
                await api.through(Gate()).call("PATCH", "/x", {})
            except ApiError as error:
                return {(True, False): "passing", (False, True): "denied"}[error.passing, error.refusal().denied]
            return "done"

    assert (asyncio.run(run()), list(replies)) == (outcome, [])


@pytest.mark.parametrize(("how", "dry"), [(Removal.DRY_EVICTION, True), (Removal.EVICTION, False)])
def test_a_dry_eviction_says_so_where_admission_looks(tmp_path, how, dry):
    remove = Remove(decode(pod("p", on="a1")), how)
    ((_, path, body),), _ = sent_through_a_gate(tmp_path, lambda api, _: Writer(api, bool).remove(remove))
    assert ("dryRun=All" in path, bool(body["deleteOptions"]["dryRun"])) == (dry, dry)


@pytest.mark.parametrize(("before", "dated"), [(None, True), ("Placed", True), ("QuotaReached", False)])
def test_a_condition_is_dated_only_when_its_status_changes(tmp_path, before, dated):
    conditions = [{"type": keys.PLACED, "status": str(before == "Placed"), "reason": before}] if before else []
    report = Report(decode(merged(pod("p"), {"status": {"conditions": conditions}})), "Full", "new", "Unschedulable")
    ((_, _, body), _), _ = sent_through_a_gate(tmp_path, lambda api, _: Writer(api, bool)._report(report))
    assert ["lastTransitionTime" in one for one in body["status"]["conditions"]] == [dated, dated]


def test_an_object_that_berth_fails_to_read_is_skipped():
    broken, warnings = Kind("Pod", "", "pods", wire.Pod, lambda *_: 1 / 0), []
    raws = [(kind, wire.Pod(wire.Meta(name))) for kind, name in ((broken, "bad"), (PODS, "good"))]
    assert [one.name for one in dump.to_model(raws, Settings(), warnings.append)] == ["good"]
    assert "ZeroDivisionError" in warnings[0]


class Leases:
    """One Lease, on virtual time."""

    def __init__(self, monkeypatch):
        self.now, self.lease, self.settled = 1000.0, {"metadata": {}, "spec": {}}, True
        monkeypatch.setattr(lease, "uptime", lambda: self.now)

    async def get(self, path):
        return self.lease

    async def call(self, method, path, body):
        self.lease = body

    def replica(self, name, elect=False):
        given = self, Leader(lease="berth/berth", identity=name), lambda: None, lambda: self.settled
        one = Election(*given, lambda: True) if elect else Leadership(*given)
        one.own_address = lambda holder: f"where {holder} is"
        return one

    def renew(self, holder):
        self.lease = self.lease | {"spec": {"holderIdentity": holder, "renewTime": str(self.now)}}

    def read(self, *replicas, after=0.5):
        """Who then leads."""
        self.now += after
        for replica in replicas:
            asyncio.run(replica._read())
        return [replica.leading for replica in replicas]


def test_a_renewal_is_dated_by_the_last_reading_that_did_not_show_it(monkeypatch):
    leases = Leases(monkeypatch)
    one = leases.replica("a")
    leases.read(one)
    leases.renew("a")
    assert leases.read(one, after=14) == [False]
    leases.renew("a")
    assert (leases.read(one), one.term) == ([True], 1)
    assert leases.read(one, after=10) == [False]
    leases.renew("a")
    assert (leases.read(one), one.term) == ([True], 2)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_released_lease_is_used_once_the_last_leader_can_write_no_more(monkeypatch, frozen):
    leases = Leases(monkeypatch)
    old, new = leases.replica("a"), leases.replica("b")
    leases.read(old, new)
    leases.renew("a")
    assert leases.read(old, new) == [True, False]
    leases.renew("b")
    leases.settled = False
    assert (leases.read(new), old.leading) == ([False], True)
    if frozen:
        leases.read(new, after=14)
        leases.renew("b")
        assert (leases.read(new), old.leading) == ([True], False)
    else:
        assert leases.read(old, new) == [False, False]
        leases.settled = True
        assert leases.read(old, new) == [False, True]


def test_a_lease_that_vanishes_is_not_taken_while_its_holder_may_be_sure_of_it(monkeypatch):
    leases = Leases(monkeypatch)
    old, new = leases.replica("a", elect=True), leases.replica("b", elect=True)
    assert leases.read(old, new) == [True, False]
    leases.lease = {}
    assert (leases.read(new), leases.read(new, after=15), old.leading) == ([False], [True], False)


class Server:
    """It has many objects, and its watches say what the test tells them to."""

    def __init__(self):
        self.version, self.lists, self.watches = 10, 0, asyncio.Queue()
        self.items = []

    async def __call__(self, request):
        if "watch" not in request.query:
            self.lists += "continue" in request.query
            more = {} if "continue" in request.query else {"continue": "more", "remainingItemCount": 100_000}
            items = [] if more else self.items
            return web.json_response({"metadata": {"resourceVersion": str(self.version), **more}, "items": items})
        response, lines = web.StreamResponse(), asyncio.Queue()
        await response.prepare(request)
        self.watches.put_nowait(lines.put_nowait)
        while line := await lines.get():
            await response.write(json.dumps(line).encode() + b"\n")
        return response


def bookmark(version):
    return {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": str(version)}}}


def following(folder, scenario, kind=PODS):
    async def run():
        server, gate = Server(), Gate()
        async with answering(folder, server) as api, asyncio.timeout(HANG):
            follower = Follower(api, kind, Settings(), Sink(), gate, acting=True)
            running = asyncio.create_task(follower.run())
            try:
                await scenario(server, gate, follower, await server.watches.get(), running)
            finally:
                running.cancel()

    asyncio.run(run())


@pytest.mark.parametrize(("reached", "lists"), [(20, 1), (19, 2)], ids=["it gets there", "it ends short"])
def test_a_new_leader_writes_only_once_its_watch_has_reached_a_fresh_version(tmp_path, reached, lists):
    async def scenario(server, gate, follower, *_):
        server.version = 20
        follower.catch_up()
        say = await server.watches.get()
        assert not gate.is_open
        say(bookmark(reached))
        say(None)
        await server.watches.get()
        assert (gate.is_open, server.lists) == (True, lists)

    following(tmp_path, scenario)


def test_a_new_leader_reads_only_what_has_changed_and_after_a_gap_everything(tmp_path, monkeypatch):
    read = []
    monkeypatch.setattr(Sink, "apply", lambda _, value: read.append(value), raising=False)

    def at(name, version):
        return merged(pod(name), {"metadata": {"uid": name, "resourceVersion": str(version)}})

    async def names_read(server, say, last=None):
        read.clear()
        say(last)
        say = await server.watches.get()
        return [value.name for value in read if isinstance(value, Pod)], say

    async def scenario(server, _, follower, say, __):
        gap = {"type": "ERROR", "object": {"code": 410}}
        server.items = [at("still", 8), at("bound", 9)]
        await names_read(server, say, gap)
        server.version, server.items = 20, [at("still", 8), at("bound", 15), at("new", 16)]
        follower.catch_up()
        names, say = await names_read(server, await server.watches.get())
        assert names == ["bound", "new"]
        assert (await names_read(server, say, gap))[0] == ["still", "bound", "new"]

    following(tmp_path, scenario)


@pytest.mark.parametrize("kind", [PODS, JOB_SETS], ids=["pods", "job sets"])
def test_after_a_gap_the_gate_is_shut_until_writes_are_answered_and_the_kind_is_listed(tmp_path, kind):
    async def scenario(server, gate, _, say, __):
        gate.call_began()
        say({"type": "ERROR", "object": {"code": 500}})
        while gate.is_open:
            await asyncio.sleep(0.01)
        assert server.lists == 1
        gate.call_ended(in_doubt=False)
        await server.watches.get()
        assert (gate.is_open, server.lists) == (True, 2)

    following(tmp_path, scenario, kind)


def test_a_watch_from_a_version_that_is_yet_to_come_is_not_trusted(tmp_path):
    async def scenario(server, gate, _, say, running):
        server.version = 5
        say(None)
        with pytest.raises(Rewound, match="from 10 to 5"):
            await running
        assert not gate.is_open

    following(tmp_path, scenario)
