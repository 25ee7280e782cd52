"""A world in which Jobs run for a set time, and whose clock jumps from one event to the next."""

import math

from scheduler.model import keys
from tests.engine.tenancy import Tenancy
from tests.job_controller import job
from tests.world import World

HOUR, DAY = 3600, 86400
COMPLETE = {"conditions": [{"type": "Complete", "status": "True"}]}


class Timed(Tenancy):
    def __init__(self, *documents, **settings):
        self.needs, self.starts, self.ended = {}, {}, {}
        """By Job: its size and its seconds, the start of each of its runs, and when it completed."""
        super().__init__(*documents, **settings)

    def submit(self, name, pods, seconds, limit=None, notes=None, **options):
        self.needs[name], self.starts[name] = (pods, seconds), []
        notes = ({keys.TIME_LIMIT: f"{limit}s"} if limit else {}) | (notes or {})
        self.controller.run(job(name, pods, notes=notes, **options))
        self.wait(1)

    def running(self, name):
        return [pod for pod in self.pods() if pod.live and pod.owner and pod.owner.name == name]

    def _end_what_is_done(self):
        """Returns when the next will be."""
        soonest = math.inf
        for name, (size, seconds) in list(self.needs.items()):
            if len(pods := self.running(name)) < size:
                continue
            if (started := max(pod.started for pod in pods)) not in self.starts[name]:
                self.starts[name].append(started)
            if self.now < started + seconds:
                soonest = min(soonest, started + seconds)
                continue
            del self.needs[name]
            self.ended[name] = self.now
            self.patch(name, settle=False, status=COMPLETE)
            self.finish(*(pod.name for pod in pods))
            return self._end_what_is_done()
        return soonest

    def wait(self, seconds):
        end = self.now + seconds
        while True:
            if gone := [pod.name for pod in self.pods() if pod.terminating and pod.deletion_due <= self.now]:
                self.delete(*gone)
            due = [self._end_what_is_done(), *(pod.deletion_due for pod in self.pods() if pod.terminating)]
            if self.now >= end:
                return
            World.wait(self, max(min(end, self.engine.next_due, *due) - self.now, min(1, end - self.now)))
