"""A world whose GPUs are read once a minute, as the monitor was seen to read a real Prometheus."""

from scheduler.model.gpu_use import FRESH_SECONDS, GpuUse, PodUse
from tests.engine.tenancy import Tenancy

HOUR, MINUTE = 3600, 60


class Measured(Tenancy):
    def __init__(self, *documents, **settings):
        self.idle, self.unmeasured, self.prometheus_is_up = set(), set(), True
        """The first two have beginnings of pods' names. The others are busy."""
        self.peaks, self.quiet_since, self.reading = {}, {}, GpuUse()
        super().__init__(*documents, gpu_use={"prometheus_url": "http://127.0.0.1:1"}, **settings)
        self._read_at = self.now

    def read(self):
        since, self._read_at = self._read_at, self.now
        pods = [pod for pod in self.pods() if pod.holds_gpus and not pod.name.startswith((*self.unmeasured,))]
        quiet = (pod.uid for pod in pods if pod.name.startswith((*self.idle,)))
        self.quiet_since = {uid: self.quiet_since.get(uid, self.now) for uid in quiet}
        uses = {pod.uid: self._use(pod) for pod in pods}
        if self.prometheus_is_up is not None:  # Otherwise the monitor hangs.
            reading = GpuUse(since, self.now, uses, self.now + FRESH_SECONDS)
            self.reading = reading if self.prometheus_is_up else GpuUse(trouble="Prometheus is down")
            self.engine.gpu_use_read(self.reading)
        self.settle()

    def _use(self, pod):
        activity = 0 if pod.uid in self.quiet_since else 0.9
        return PodUse(activity, activity, self.quiet_since.get(pod.uid), self.now, self.peaks.get(pod.name))

    def wait(self, seconds):
        end = self.now + seconds
        while self.now < end:
            super().wait(min(end, self._read_at + MINUTE) - self.now)
            if self.now >= self._read_at + MINUTE:
                self.read()

    def told(self, name, text):
        return sum(text in message for subject, message in self.events if subject.startswith(name))
