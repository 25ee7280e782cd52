"""Replies that a real API server cannot be made to give on cue, from a stand-in on loopback."""

import asyncio
import inspect
import json
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from scheduler.cli.neighbours import hami_features, native_gangs
from scheduler.kube.client import connect
from scheduler.kube.follower import Follower
from scheduler.kube.gate import Gate
from scheduler.kube.kinds import PODS, find_kind
from scheduler.kube.version import follow_version
from scheduler.kube.writer import Writer
from scheduler.model.actions import Refusal, Removal, Remove
from scheduler.model.formats import StopRecord
from scheduler.model.settings import Settings
from scheduler.model.versions import NEWEST_MINOR, UNREAD_VERSION
from tests.builders import decode, merged, pod

JOB_SETS = find_kind("JobSet", "jobset.x-k8s.io/v1alpha2")


@pytest.fixture
def pauses(monkeypatch):
    """The sleeps asked for, none of which is waited out."""
    asked, sleep = [], asyncio.sleep

    async def note(seconds):
        asked.append(seconds)
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", note)
    return asked


@asynccontextmanager
async def answering(folder, reply):
    async def handle(request):
        answer = reply(request)
        return await answer if inspect.isawaitable(answer) else answer

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    async with Server(app, host="127.0.0.1") as server:
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.port}"}}],
            "users": [],
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        async with connect(folder / "kubeconfig", None) as api:
            yield api


class Sink:
    def __init__(self):
        self.warnings, self.statuses = [], asyncio.Queue()
        self.known = [("Pod", "ghost")]

    def keys(self, kind):
        return [key for key in self.known if key[0] == kind]

    def remove(self, key):
        self.known.remove(key)

    def goes_back(self, value):
        return False

    def warn(self, message):
        self.warnings.append(message)

    def status(self, source, problem):
        self.statuses.put_nowait(problem)


async def follow(folder, kind, reply, statuses, sink=None):
    async with answering(folder, reply) as api:
        sink = sink or Sink()
        following = asyncio.create_task(Follower(api, kind, Settings(), sink, Gate(), acting=True).run())
        seen = [await asyncio.wait_for(sink.statuses.get(), 60) for _ in range(statuses)]
        following.cancel()
        return seen, sink.warnings


def failing(_):
    return web.json_response({"message": "conversion webhook is down"}, status=500)


def test_one_broken_definition_is_a_warning_and_does_not_stop_scheduling(tmp_path, pauses):
    statuses, warnings = asyncio.run(follow(tmp_path, JOB_SETS, failing, 1))
    assert statuses == [""]
    assert warnings[0].startswith("unable to watch jobsets.jobset.x-k8s.io")


def test_without_pods_berth_never_calls_itself_in_step(tmp_path, pauses):
    assert asyncio.run(follow(tmp_path, PODS, failing, 12)) == (["conversion webhook is down"] * 12, [])
    assert 4 <= max(pauses) <= 8


def test_a_list_drops_what_it_lacks_however_that_came_to_be_known(tmp_path, pauses):
    def empty(request):
        return web.Response() if "watch" in request.query else web.json_response({"metadata": {"resourceVersion": "1"}})

    sink = Sink()
    asyncio.run(follow(tmp_path, PODS, empty, 1, sink))
    assert sink.known == []


def test_a_connection_that_carried_a_watch_is_not_kept(tmp_path, pauses):
    watches = []

    def empty(request):
        if "watch" not in request.query:
            return web.json_response({"metadata": {"resourceVersion": "1"}})
        watches.append(request.protocol)
        return web.Response()

    async def run():
        async with answering(tmp_path, empty) as api:
            following = asyncio.create_task(Follower(api, PODS, Settings(), Sink(), Gate(), acting=True).run())
            async with asyncio.timeout(60):
                while len(watches) < 3:
                    await asyncio.sleep(0)
            following.cancel()

    asyncio.run(run())
    assert len(set(watches)) == len(watches) >= 3


def throttled():
    return web.json_response({"message": "slow down"}, status=429, headers={"Retry-After": "3"})


def test_a_watch_waits_as_long_as_it_is_told_to(tmp_path, pauses):
    asyncio.run(follow(tmp_path, PODS, lambda _: throttled(), 3))
    assert [pause for pause in pauses if pause][:2] == [3, 3]


def test_one_kind_that_can_be_listed_and_never_watched_is_given_up_on(tmp_path, pauses):
    def reply(request):
        return throttled() if "watch" in request.query else web.json_response({"metadata": {"resourceVersion": "1"}})

    _, warnings = asyncio.run(follow(tmp_path, JOB_SETS, reply, 9))
    assert warnings[0].startswith("unable to watch jobsets.jobset.x-k8s.io")


def conflict():
    return web.json_response({"message": "conflict"}, status=409)


def saying(status, message, cause=None):
    body = {"message": message} | ({"details": {"causes": [{"reason": cause}]}} if cause else {})
    return lambda: web.json_response(body, status=status)


TWO_BUDGETS = "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support."
WEBHOOK = 'admission webhook "vm" denied the request: it is migrating'
REMOVALS = {
    "throttled": (throttled, None, Refusal("slow down", 3, passing=True)),
    "unavailable": (saying(503, "later"), None, Refusal("later", passing=True, in_doubt=True)),
    "a budget": (saying(429, "no", "DisruptionBudget"), None, Refusal("no")),
    "two budgets": (saying(500, TWO_BUDGETS), None, Refusal(TWO_BUDGETS)),
    "a webhook's denial": (saying(429, WEBHOOK), None, Refusal(WEBHOOK)),
    "forbidden": (saying(403, "no"), None, Refusal("no", denied=True)),
    "gone already": (lambda: web.json_response({}, status=404), None, None),
    "a namesake has its place": (conflict, "another", None),
    "a conflict over the pod itself": (conflict, "victim", Refusal("conflict", passing=True)),
}


@pytest.mark.parametrize(("answer", "uid_now", "expected"), REMOVALS.values(), ids=REMOVALS)
def test_a_removal_counts_as_done_only_if_the_pod_has_gone(tmp_path, answer, uid_now, expected):
    victim = decode(merged(pod("p", on="a1"), {"metadata": {"uid": "victim"}}))

    def reply(request):
        return web.json_response({"metadata": {"uid": uid_now}}) if request.method == "GET" else answer()

    async def remove():
        async with answering(tmp_path, reply) as api:
            return await Writer(api, lambda _: True).remove(Remove(victim, Removal.EVICTION))

    assert asyncio.run(remove()) == expected


async def asking(folder, reply, question):
    async with answering(folder, reply) as api:
        return await question(api)


def test_a_version_counts_as_unread_until_it_is_known_and_again_after_an_upgrade(tmp_path, pauses):
    versions = iter([None, f"v1.{NEWEST_MINOR}.2-gke.1", f"v1.{NEWEST_MINOR + 1}.0", None])
    known, unread = {}, asyncio.Queue()
    sink = SimpleNamespace(apply=lambda one: known.update({one.key: one}), remove=lambda key: known.pop(key, None))

    def reply(_):
        unread.put_nowait(UNREAD_VERSION.key in known)
        version = next(versions, None)
        return web.json_response({"gitVersion": version}) if version else web.Response(text="<html>")

    async def before_each_reading(api):
        following = asyncio.create_task(follow_version(api, sink))
        seen = [await unread.get() for _ in range(4)]
        following.cancel()
        return seen

    assert asyncio.run(asking(tmp_path, reply, before_each_reading)) == [True, True, False, True]


@pytest.mark.parametrize(("status", "own", "warned"), [(200, False, True), (200, True, False), (404, False, False)])
def test_the_doctor_warns_of_native_gangs_beside_a_shared_kube_scheduler(tmp_path, status, own, warned):
    question = partial(native_gangs, settings=Settings(own_kube_scheduler=own))
    assert bool(asyncio.run(asking(tmp_path, lambda _: web.json_response({}, status=status), question))) == warned


def test_the_doctor_reads_hamis_settings_and_the_quotas_that_only_it_enforces(tmp_path):
    quota = {"metadata": {"namespace": "a", "name": "q"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "100"}}}
    settings = {"data": {"device-config.yaml": "nvidia: {memoryFactor: 1024}"}}

    def reply(request):
        found = settings if request.path.endswith("configmaps") else quota
        return web.json_response({"metadata": {"resourceVersion": "1"}, "items": [found]})

    factor, unenforced = asyncio.run(asking(tmp_path, reply, hami_features))
    assert ("memoryFactor is 1024" in factor.fact, unenforced.fact.endswith("a/q")) == (True, True)


@pytest.mark.parametrize(
    ("marking", "evicting", "still_wanted", "calls"),
    [
        (200, 201, True, "mark evict"),
        (403, 201, True, "mark evict"),
        (200, 429, True, "mark evict clear"),
        (200, 201, False, "mark clear"),
    ],
)
def test_a_stop_record_goes_first_holds_up_no_eviction_and_outlasts_none_in_vain(
    tmp_path, marking, evicting, still_wanted, calls
):
    remove, made = Remove(decode(pod("p", on="a1")), Removal.EVICTION, record=StopRecord(1, 0, "Preempted", "")), []

    def reply(request):
        if request.method == "GET":
            return web.json_response({})
        made.append("evict" if request.method == "POST" else "clear" if made else "mark")
        return web.json_response({}, status=evicting if request.method == "POST" else marking)

    refusal = asyncio.run(asking(tmp_path, reply, lambda api: Writer(api, lambda _: still_wanted).remove(remove)))
    assert (" ".join(made), refusal is None) == (calls, calls == "mark evict")
