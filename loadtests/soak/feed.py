"""Pods and Jobs, straight from the API server."""

import json
import queue
import threading
import time
from contextlib import suppress

import httpx

from tests.e2e.control_plane import PODS

JOBS = "/apis/batch/v1/namespaces/default/jobs"


class Feed:
    """When a watch breaks, all is listed again. The kubelets free no room meanwhile, so no overfilling is missed."""

    def __init__(self, plane, observer):
        self._plane, self._observer = plane, observer
        self.list_again()

    def list_again(self):
        # Watches of before hold the old queue, so nothing of theirs is seen after the list.
        self._events = queue.SimpleQueue()
        lists = {path: self._plane.api.get(path).raise_for_status().json() for path in (PODS, JOBS)}
        self._observer.see_lists(lists[PODS]["items"], lists[JOBS]["items"], time.monotonic())
        for path, listed in lists.items():
            arguments = path, listed["metadata"]["resourceVersion"], self._events
            threading.Thread(target=self._watch, args=arguments, daemon=True).start()

    def _watch(self, path, version, events):
        query = {"watch": "true", "resourceVersion": version}
        with (
            suppress(httpx.HTTPError, RuntimeError),
            self._plane.api.stream("GET", path, params=query, timeout=None) as stream,
        ):
            for event in map(json.loads, stream.raise_for_status().iter_lines()):
                if event["type"] == "ERROR" or events is not self._events:
                    break
                events.put((path, event["type"], event["object"], time.monotonic()))
        events.put(None)

    def catch_up(self):
        while not self._events.empty():
            if (event := self._events.get()) is None:
                return self.list_again()
            path, *change = event
            (self._observer.see_pod if path == PODS else self._observer.see_job)(*change)
