"""Questions about a million jobs, and the recorder beside the direct path on a real control plane."""

import os
import random
import re
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from loadtests.bench.cluster import on_cluster
from loadtests.bench.common import summary
from loadtests.objects import realistic
from scheduler.history.writer import Batch, Writer
from scheduler.kube import samples
from scheduler.model.history import DAY, PastJob, Run, Wait, by_day
from scheduler.model.utilisation import UNUSED, Utilisation
from tests.builders import pod
from tests.e2e.install import Release
from tests.e2e.recording import Recording
from tests.tools import BERTH, run

JOBS, TURNS = 1_000_000, 15
_MEASURED = Utilisation(8, 7.9, 5.1, 0.7)


def fill(location, jobs, days):
    """Of 40 teams and 400 users, all within those days."""
    writer, chance, now = Writer(location), random.Random(0), time.time()
    writer.take_over("")
    for first in range(0, jobs, 20_000):
        batch = Batch(now - days * DAY, now)
        for number in range(first, min(first + 20_000, jobs)):
            submitted, user = now - (days - (days - 1) * number / jobs) * DAY, chance.randrange(400)
            started, team, model = submitted + chance.expovariate(1 / 600), f"team-{user % 40}", chance.choice("AB")
            ended = started + min(chance.expovariate(1 / 7200), DAY / 2)
            wait, seconds = (
                Wait(submitted, started, "full", "needs 1 node; the cluster has 0 free"),
                8 * (ended - started),
            )
            own = Run(1, started, ended, {f"gpu-{number % 5000:05}"}, {"leaf": 1, "node": 1}, 8, 1, seconds, wait=wait)
            whose = f"user-{user}", team, "berth"
            job = PastJob(number + 1, team, f"job-{number}", "Job", submitted, *whose, 0, 8, 1, ended, "succeeded")
            job.runs, job.gpu_seconds = [own], {model: seconds}
            batch.add_job(job, {(day, model): UNUSED.plus(_MEASURED, part) for day, part in by_day(started, ended)}, [])
            last = job
        writer.write(batch)
    writer.database.close()
    return f"{last.namespace}/{last.name}"


def questions(location):
    name, source = fill(location, JOBS, 30), f"--database={location}"
    commands = {
        "berth --help": ["--help"],
        "one job's history": ["history", name, source],
        "a month's usage by queue": ["usage", "--since=30d", source],
        "a month's usage by user and model": ["usage", "--since=30d", "--by=user,model", source],
        "the newest 1,000 jobs": ["history", source],
    }
    seconds = {what: [] for what in commands}
    for _ in range(TURNS):
        for what, arguments in commands.items():
            began = time.perf_counter()
            run(BERTH, *arguments)
            seconds[what].append(time.perf_counter() - began)
    for what, own in seconds.items():
        ratio = statistics.median(own) / statistics.median(seconds["berth --help"])
        print(f"{JOBS:,} jobs, {what}: {summary(own, 2)} s, {ratio:.1f} times --help", flush=True)


async def keeping_up(trial):
    """Half the nodes are full of jobs of one GPU. Then gangs come, and then as many jobs of one pod."""
    driver, running = trial.driver, range(4 * trial.nodes)
    load = [realistic(samples.pod(f"load-{at}", 1, on=f"gpu-{at // 8:05}", namespace="kube-public")) for at in running]
    await driver.create(load, "/api/v1/namespaces/kube-public/pods")
    release = Release(trial.plane, trial.folder, history={"enabled": True})
    with Recording(release, str(trial.folder / "history.db")) as recorder:
        process = psutil.Process(recorder.began().popen.pid)

        def alone(name, size, labels):
            return [pod(f"{name}-{rank}", 1, labels=labels, schedulerName="berth-direct") for rank in range(size)]

        with trial.installed("direct") as gangs:
            for what, members in (("gangs", gangs), ("jobs of one pod", alone)):
                cpu, pods, lags = sum(process.cpu_times()[:2]), 0, []
                for _ in range(5):
                    await trial.time_cases(what, members)
                    pods += driver.pods + 64
                    lags.append(recorder.lag())
                rates = [rate for (_, who), own in trial.rates.items() if who == what for rate in own]
                each = 1000 * (sum(process.cpu_times()[:2]) - cpu) / pods
                print(
                    f"{what}: bound at {summary(rates)} pods/s; the recorder took {each:.2f} ms of CPU for each "
                    f"pod's life, and was at most {max(lags):.1f} s behind"
                )
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024
        print(f"{trial.nodes:,} nodes and {len(running):,} running jobs: at most {peak / 1e6:.0f} MB resident")


def main():
    """With BERTH_BENCH_DATABASE set to an empty database's URL, the questions are asked of that."""
    with tempfile.TemporaryDirectory() as folder:
        questions(os.environ.get("BERTH_BENCH_DATABASE") or f"{folder}/history.db")
        print(f"the file takes {sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e6:,.0f} MB")
    on_cluster(5000, keeping_up)
