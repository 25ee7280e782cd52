"""The verbs over HTTP, beside empty routes given the same bodies, and beside queries at their limit.

With BERTH_BASELINE set to another release's `berth` program, the two also take turns on a cluster with no shared cards.
"""

import http.client
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle
from pathlib import Path

import httpx
import numpy as np

from loadtests.objects import realistic, write_dump
from scheduler.kube import samples
from scheduler.model.settings import Settings
from tests import hami
from tests.tools import ROOT, Berth, Process, eventually, free_port


def timed(connection, path, body):
    """Milliseconds, without the client's own JSON work."""
    began = time.perf_counter()
    connection.request("POST", path, body, {"Content-Type": "application/json"})
    reply = connection.getresponse()
    reply.read()
    assert reply.status == 200
    return 1000 * (time.perf_counter() - began)


def compare(label, ours, empty, path, body, repeats):
    berth, bare = np.median([(timed(ours, path, body), timed(empty, path, body)) for _ in range(repeats)], axis=0)
    print(f"{label}: {berth:.2f} ms against {bare:.2f} ms, {berth / bare:.2f} times", flush=True)


def tail(ours, body, seconds=8):
    times, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        times.append(timed(ours, "/filter", body))
        time.sleep(0.002)
    return np.percentile(times, 99)


def ask_for(port, seconds):
    """Keeps as many queries under way as are allowed: fits, and noes with all their remedies."""

    def ask(_):
        questions = cycle([{"pods": 512, "gpus_per_pod": 8}, {"pods": 16, "gpus_per_pod": 8, "required": "leaf"}])
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            while time.monotonic() < end:
                connection.request("POST", "/v1/placements", json.dumps(next(questions)))
                connection.getresponse().read()

    end, limit = time.monotonic() + seconds, Settings().max_concurrent_queries
    with ThreadPoolExecutor(limit) as pool:
        list(pool.map(ask, range(limit)))


def measure(folder, nodes, empty):
    with Berth(folder, "--snapshot", write_dump(folder / "dump.json", nodes)) as berth:
        names = [node["name"] for node in berth.ready().http.get("/v1/topology").json()["nodes"]]
        member = realistic(samples.pod("member", gang="g", size=1))
        planned = berth.verbs.post("/filter", json={"Pod": member, "NodeNames": names}).json()["NodeNames"]
        nominated = json.dumps({"Pod": member, "NodeNames": planned}).encode()
        lone = json.dumps({"Pod": realistic(samples.pod("lone", 2)), "NodeNames": names}).encode()
        with closing(http.client.HTTPConnection("127.0.0.1", berth.extender_port)) as ours:
            compare(f"{nodes:,} nodes, filter for a planned member", ours, empty, "/filter", nominated, 3000)
            for verb in ("filter", "prioritize"):
                compare(f"{nodes:,} nodes, {verb} for a lone pod with every name", ours, empty, f"/{verb}", lone, 300)
            rivals = {
                "a CPU-bound process": "import time\nend = time.time() + 20\nwhile time.time() < end: pass",
                "queries at their limit": f"from loadtests.bench.verbs import ask_for; ask_for({berth.port}, 20)",
            }
            tails = []
            for code in rivals.values():
                with Process([sys.executable, "-c", code], folder / "rival.log", cwd=ROOT):
                    time.sleep(2)
                    tails.append(tail(ours, nominated))
            beside = ", ".join(f"{took:.2f} ms beside {rival}" for rival, took in zip(rivals, tails, strict=True))
            print(f"{nodes:,} nodes, filter p99: {beside}, {tails[1] / tails[0]:.1f} times", flush=True)


def fractions(folder, nodes=5000):
    """On nodes that all share their cards, of which half are partly used."""
    fleet = [hami.with_cards(node) for node in samples.fleet(nodes)]
    names = [node["metadata"]["name"] for node in fleet]
    used = [
        hami.placed(f"used-{at}", name, range(at % 7 + 1), 9000 * (at % 8 + 1)) for at, name in enumerate(names[::2])
    ]
    (folder / "dump.json").write_text(json.dumps(fleet + used))
    pods = hami.fraction("part", 20_000), hami.fraction("whole")
    bodies = [json.dumps({"Pod": realistic(pod), "NodeNames": names}).encode() for pod in pods]
    with (
        Berth(folder, "--snapshot", folder / "dump.json") as berth,
        closing(http.client.HTTPConnection("127.0.0.1", berth.ready().extender_port)) as ours,
    ):
        for path in ("/filter", "/prioritize"):
            part, whole = np.median([[timed(ours, path, body) for body in bodies] for _ in range(200)], axis=0)
            print(f"{nodes:,} HAMi nodes, {path}: {part:.2f} ms for a fraction, {whole:.2f} ms for a whole GPU")


def against_baseline(folder, baseline, nodes=5000):
    dump = write_dump(folder / "dump.json", nodes)
    with Berth(folder, "--snapshot", dump) as ours, Berth(folder, "--snapshot", dump, command=[baseline]) as theirs:
        names = [node["name"] for node in ours.ready().http.get("/v1/topology").json()["nodes"]]
        body = json.dumps({"Pod": realistic(samples.pod("lone", 2)), "NodeNames": names}).encode()
        with (
            closing(http.client.HTTPConnection("127.0.0.1", ours.extender_port)) as first,
            closing(http.client.HTTPConnection("127.0.0.1", theirs.ready().extender_port)) as second,
        ):
            for path in ("/filter", "/prioritize"):
                compare(f"{nodes:,} plain nodes, {path} against the baseline", first, second, path, body, 500)


def main():
    port = free_port()
    with (
        tempfile.TemporaryDirectory() as name,
        Process([sys.executable, "-m", "loadtests.bench.empty", port], Path(name) / "empty.log", cwd=ROOT),
        closing(http.client.HTTPConnection("127.0.0.1", port)) as empty,
    ):
        eventually(lambda: httpx.get(f"http://127.0.0.1:{port}/") is not None)
        for nodes in (500, 5000):
            measure(Path(name), nodes, empty)
        fractions(Path(name))
        if baseline := os.environ.get("BERTH_BASELINE"):
            against_baseline(Path(name), baseline)
