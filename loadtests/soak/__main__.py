import argparse
import json
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import linear_regression

import psutil

from loadtests.soak.cluster import OUTSTANDING, QUEUES, Cluster
from tests.e2e.control_plane import ControlPlane
from tests.e2e.install import Release, Replica
from tests.e2e.workloads import prepare

SETTINGS = {"queues": QUEUES, "defragmentation": {"mode": "move", "cooldown": 30, "max_work_lost": 10}}
NODE_DIES_EVERY, LEADER_DIES_EVERY = 45, 120
DRAINING = 900
"""A Job that has lost many pods waits up to ten minutes before it replaces them."""
KILLING = 900
"""Leaders are killed for this long, and for half of a short run, so that memory can be watched afterwards."""
WARMING = 0.75
"""The share of the run after which memory must be level."""
MOST_GROWTH = 0.01
EXPECTED = ("bound", "pod bound", "preempted", "moved", "resumed", "node failed")


def kill_the_leader(plane, replicas):
    """As when its whole pod is lost. The other replica takes over once the Lease has run out."""
    holder = plane.api.get(replicas["pod-a"].release.lease).json()["spec"]["holderIdentity"]
    leader = replicas[holder.partition("_")[0]]
    for process in (leader.berth.process, leader.scheduler):
        process.stop(signal.SIGKILL)
    return leader


def resident(replicas):
    """In MB, without the pages of files, which the kernel drops and reads again as it likes."""
    memory = (psutil.Process(one.berth.process.popen.pid).memory_info() for one in replicas.values())
    return [round((one.rss - one.shared) / 1e6, 1) for one in memory]


def growth(readings):
    """By the trend, since connections that come and go move a single reading by as much as is allowed."""
    slope, start = linear_regression(range(len(readings)), readings)
    return slope * (len(readings) - 1) / start


def churn(cluster, replicas, seconds):
    """Returns each replica's memory, minute by minute."""
    began, readings, killed = time.monotonic(), {}, None
    for second in range(seconds):
        while time.monotonic() < began + second:
            cluster.step()
            time.sleep(0.2)
        cluster.step()
        for _ in range(min(OUTSTANDING - cluster.collect_jobs(), 3)):
            cluster.submit()
        if second % NODE_DIES_EVERY == NODE_DIES_EVERY - 1:
            cluster.kill_a_node()
        if second % LEADER_DIES_EVERY == 50 and second < min(KILLING, seconds / 2):
            killed = kill_the_leader(cluster.plane, replicas)
            cluster.counts["leaders killed"] += 1
        elif killed and second % LEADER_DIES_EVERY == 80:
            killed.berth.process.start()
            killed.scheduler.start()
            killed = None
        elif second % 60 == 40:
            readings[second] = resident(replicas)
            print(f"{second // 60:2} min: {dict(cluster.counts)}, MB resident {readings[second]}", flush=True)
    return readings


def drain(cluster):
    end = time.monotonic() + DRAINING
    while left := cluster.collect_jobs():
        if time.monotonic() > end:
            return cluster.observer.complain(f"{left} jobs never completed")
        cluster.step()
        time.sleep(0.5)


def soak(plane, folder, seconds, seed):
    prepare(plane)
    release, cluster = Release(plane, folder, settings=SETTINGS), Cluster(plane, seed)
    complain = cluster.observer.complain
    with Replica(release, "pod-a").leading() as first, Replica(release, "pod-b") as second:
        readings = churn(cluster, {"pod-a": first, "pod-b": second}, seconds)
        drain(cluster)
        lines = [json.loads(line) for line in (first.berth.log + second.berth.log).splitlines() if line[:1] == "{"]
    warm = [reading for at, reading in readings.items() if at >= WARMING * seconds]
    for own in zip(*warm, strict=True):
        if len(own) > 1 and growth(own) > MOST_GROWTH:
            complain(f"memory grew: {own} MB")
    for line in lines:
        if line["level"] == "error":
            complain(f"Berth logged {line}")
    said = Counter(line["message"] for line in lines if "gang" in line)
    for missing in (what for what in EXPECTED if not said[what]):
        complain(f"the run never came to {missing!r}, so it shows too little")
    print(f"{dict(cluster.counts)}\npods bound: {dict(cluster.observer.binds)}\ndecisions: {dict(said)}")
    return len(cluster.observer.violations)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--minutes", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--logs", type=Path, help="an empty folder in which to keep them")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as name, ControlPlane(options.logs or Path(name), audit=False) as plane:
        violations = soak(plane, plane.folder, 60 * options.minutes, options.seed)
    print(f"{violations} violations")
    sys.exit(bool(violations))
