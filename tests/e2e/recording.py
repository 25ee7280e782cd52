"""The recorder as the chart runs it, and a watch of its own to hold it to."""

import json
import re
import threading
from collections import defaultdict
from contextlib import suppress
from datetime import datetime

import httpx

from scheduler.client.archived import Archived
from scheduler.history.reader import Reader
from scheduler.model.history import HistoryAway
from scheduler.queries.past_jobs import HistoryQuery
from tests.e2e.control_plane import PODS
from tests.tools import BERTH, Process, eventually, free_port


class Recording(Process):
    """With the chart's arguments and its account, which may only list and watch. Later replicas ask it."""

    def __init__(self, release, database):
        plane, name = release.plane, f"{release.name}-recorder"
        pod = plane.api.get(f"/apis/apps/v1/namespaces/berth/deployments/{name}").json()["spec"]["template"]["spec"]
        self.database, self.port = database, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        arguments = [release.localised(argument) for argument in pod["containers"][0]["args"]]
        kubeconfig = plane.write_kubeconfig(name, plane.token_of(pod["serviceAccountName"]))
        own = f"--database={database}", f"--port={self.port}", f"--kubeconfig={kubeconfig}"
        settings = release.settings.read_text()
        release.settings.write_text(settings.replace(f"{name}.berth.svc:8080", f"127.0.0.1:{self.port}"))
        super().__init__([BERTH, *arguments, *own], release.folder / f"recorder-{self.port}.log")

    def history(self):
        with suppress(HistoryAway):
            return Archived(Reader(self.database)).ask("History", HistoryQuery())

    def jobs(self):
        return {job.name: job for job in answer.jobs} if (answer := self.history()) else {}

    def lag(self):
        return float(re.search(r"(?m)^berth_recorder_lag_seconds (.*)", httpx.get(f"{self.url}/metrics").text)[1])

    def began(self):
        eventually(self.history, "the recorder begins")
        return self

    def shows(self, name, outcome):
        return eventually(
            lambda: (job := self.jobs().get(name)) and job.outcome == outcome and job, f"{name} is {outcome}"
        )


class Witness:
    """Keeps the last version of every pod, and works out the runs only at the end."""

    def __init__(self, plane):
        self._plane, self._pods, self._stopping = plane, {}, threading.Event()
        self._bound = {}
        self._version = plane.api.get(PODS).json()["metadata"]["resourceVersion"]
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def _watch(self):
        last_round = False
        while not last_round:
            last_round, query = (
                self._stopping.is_set(),
                {"watch": 1, "timeoutSeconds": 1, "resourceVersion": self._version},
            )
            with suppress(httpx.TransportError), self._plane.api.stream("GET", PODS, params=query) as watch:
                for pod in (json.loads(line)["object"] for line in watch.iter_lines()):
                    self._pods[pod["metadata"]["uid"]], self._version = pod, pod["metadata"]["resourceVersion"]
                    if "nodeName" in pod["spec"]:
                        self._bound.setdefault(pod["metadata"]["uid"], _scheduled_at(pod))

    def runs(self):
        """By gang: each run's start, end, nodes and GPU-seconds. Its pods are made together, and bound in turn."""
        runs = defaultdict(list)
        for uid, started in self._bound.items():
            pod = self._pods[uid]
            own, size = runs[pod["metadata"]["labels"]["berth.dev/gang"]], int(pod["metadata"]["labels"]["size"])
            if not own or len(own[-1]) == size:
                own.append([])
            ended = pod["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"]
            seconds = (datetime.fromisoformat(ended) - datetime.fromisoformat(started)).total_seconds()
            own[-1].append((started, ended, pod["spec"]["nodeName"], 8 * seconds))
        return {name: [_summed(*zip(*pods, strict=True)) for pods in own] for name, own in runs.items()}


def _scheduled_at(pod):
    return next(one["lastTransitionTime"] for one in pod["status"]["conditions"] if one["type"] == "PodScheduled")


def _summed(starts, ends, nodes, seconds):
    return min(starts), max(ends), sorted(nodes), sum(seconds)
