"""Credentials that expire, and proxies, against stand-ins on loopback."""

import asyncio
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer as Server

from scheduler.kube import login
from scheduler.kube.client import ApiError, connect


def write_kubeconfig(folder, port, user, current="ours"):
    config = {
        "current-context": current,
        "contexts": [{"name": name, "context": {"cluster": "c", "user": name}} for name in ("ours", "other")],
        "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
        "users": [{"name": "ours", "user": user}, {"name": "other", "user": {"token": "other"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))


def issue(folder, token):
    """What the plugin prints from now on. It claims to last for years, as a revoked one does."""
    status = {"token": token, "expirationTimestamp": "2999-01-01T00:00:00Z"}
    (folder / "issued").write_text(json.dumps({"apiVersion": "v1", "kind": "ExecCredential", "status": status}))


@asynccontextmanager
async def cluster(folder, user=None):
    state = SimpleNamespace(valid="first", runs=lambda: len((folder / "runs").read_text()))

    async def handle(request):
        if "Authorization" not in request.headers:
            return web.json_response({"message": "anonymous"}, status=403)
        if request.headers["Authorization"] != f"Bearer {state.valid}":
            return web.json_response({"message": "Unauthorized"}, status=401)
        return web.Response(body=await request.read() or b"{}", status=403 if request.path == "/secret" else 200)

    plugin = {"apiVersion": "v1", "command": "sh", "args": ["-c", 'echo >>"$0/runs"; cat "$0/issued"', str(folder)]}
    async with Server(handle, host="127.0.0.1") as server:
        write_kubeconfig(folder, server.port, user or {"exec": plugin})
        async with connect(folder / "kubeconfig", None) as state.api:
            state.port = server.port
            yield state


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(login, "monotonic", lambda: clock.now)
    return clock


async def status_of(call):
    try:
        await call
    except ApiError as error:
        return error.status
    return 200


def test_when_a_plugins_token_expires_it_is_run_once_and_no_call_fails(tmp_path, clock):
    async def scenario():
        issue(tmp_path, "first")
        async with cluster(tmp_path) as state:
            for runs, token in enumerate(("second", "third", "fourth"), 2):
                state.valid, clock.now = token, clock.now + 60
                issue(tmp_path, token)
                replies = await asyncio.gather(*(state.api.call("POST", "/", {"n": n}) for n in range(20)))
                assert ([json.loads(reply)["n"] for reply in replies], state.runs()) == (list(range(20)), runs)
            clock.now += 60
            assert (await status_of(state.api.get("/secret")), state.runs()) == (403, 4)

    asyncio.run(scenario())


@pytest.mark.parametrize(("at_first", "refusal"), [("expired", 401), (None, 403)], ids=["later", "from the start"])
def test_a_plugin_that_fails_is_tried_again_after_a_pause(tmp_path, clock, at_first, refusal):
    async def scenario():
        if at_first:
            issue(tmp_path, at_first)
        async with cluster(tmp_path) as state:
            (tmp_path / "issued").unlink(missing_ok=True)
            assert [await status_of(state.api.get("/")) for _ in range(5)] == [refusal] * 5
            assert state.runs() == 2
            issue(tmp_path, "first")
            clock.now += 5
            assert await state.api.get("/") == {}

    asyncio.run(scenario())


def test_a_rewritten_kubeconfig_gives_its_new_token_but_not_its_new_context(tmp_path, clock):
    async def scenario():
        async with cluster(tmp_path, {"token": "expired"}) as state:
            (tmp_path / "kubeconfig").write_text("{half written")
            assert await status_of(state.api.get("/")) == 401
            write_kubeconfig(tmp_path, state.port, {"token": "first"}, current="other")
            clock.now += 5
            assert await state.api.get("/") == {}

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("exempt", "proxied"),
    [("", True), ("127.0.1.0/24,.svc", True), (".svc, 127.0.0.0/24", False), ("127.0.0.1", False), ("*", False)],
)
def test_no_proxy_decides_whether_calls_go_through_the_proxy(tmp_path, monkeypatch, exempt, proxied):
    async def proxy(_):
        return web.json_response({"proxied": True})

    async def scenario():
        async with Server(proxy, host="127.0.0.1") as server:
            for name in ("http_proxy", "https_proxy"):
                monkeypatch.setenv(name, f"http://127.0.0.1:{server.port}")
            monkeypatch.delenv("no_proxy", raising=False)
            monkeypatch.setenv("NO_PROXY", exempt)
            async with cluster(tmp_path, {"token": "first"}) as state:
                return "proxied" in await state.api.get("/")

    assert asyncio.run(scenario()) == proxied


@pytest.mark.parametrize(
    ("server", "proxied"),
    [("[2001:db8::1]:443", False), ("[2001:db9::1]", True), ("192.0.2.200", False), ("api.example.com", True)],
)
def test_ranges_of_either_family_match_only_addresses(monkeypatch, server, proxied):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "nonsense/8,,192.0.2.1/24,2001:db8::/32")
    assert login.may_need_proxy(f"https://{server}") == proxied
