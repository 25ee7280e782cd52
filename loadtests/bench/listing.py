"""`berth queue --server` on a long line, against `berth --help`."""

import json
import sys
import tempfile
import time
from pathlib import Path

from loadtests.bench.common import milliseconds
from scheduler.kube import samples
from tests.builders import gang, pod
from tests.tools import BERTH, Berth, run

JOBS, NODES = 10_000, 500


def cluster(queues):
    yield from samples.fleet(NODES)
    yield from (pod(f"running-{number}", on=f"gpu-{number:05}", activeDeadlineSeconds=3600) for number in range(NODES))
    for number in range(JOBS):
        labels = {"berth.dev/queue": f"q{number % queues}"} if queues else {}
        yield from gang(f"job-{number}", 1 + number % 3, 2 ** (number % 4), labels=labels, activeDeadlineSeconds=3600)


def main():
    for queues in (0, 20):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "dump.json").write_text(json.dumps(list(cluster(queues))))
            (folder / "settings.yaml").write_text(json.dumps({"queues": {f"q{n}": {} for n in range(queues)}}))
            with Berth(folder, "--snapshot=dump.json", "--config=settings.yaml", cwd=folder) as berth:
                command = [BERTH, "queue", "--server", berth.ready().url]
                assert f"{JOBS:,} waiting" in run(*command).stdout
                times = {"--help": [], "queue": []}
                for _ in range(9):
                    time.sleep(1.1)  # So that none is answered from the last one's snapshot.
                    for what, words in (("--help", [BERTH, "--help"]), ("queue", command)):
                        times[what].append(milliseconds(lambda words=words: run(*words), 1))
        bare, listing = (sorted(each)[4] for each in times.values())
        took = f"{listing:.0f} ms; --help {bare:.0f} ms; {listing / bare:.1f} times"
        print(f"{JOBS:,} jobs in {queues or 'no'} queues: {took}")
    print(f"python -c 'import berth': {milliseconds(lambda: run(sys.executable, '-c', 'import berth')):.0f} ms")
