"""The chart's two pods, each behind a proxy of its own, and the kubelet that restarts their containers."""

import json
import random
import signal
from contextlib import ExitStack, suppress

import httpx
import psutil

from loadtests.soak.proxy import Proxy
from tests.e2e.install import Replica


class ProxiedReplica(ExitStack):
    def __init__(self, release, name, seed, timeline):
        super().__init__()
        plane, self.name, self._timeline = release.plane, name, timeline
        with ExitStack() as stack:
            self.proxy = stack.enter_context(Proxy(plane, random.Random(f"{name} {seed}"), timeline, name))
            kubeconfig = plane.write_kubeconfig(name, plane.token_of(release.name), self.proxy.url)
            replica = stack.enter_context(Replica(release, name, kubeconfig=kubeconfig))
            self.push(stack.pop_all())
        self.berth, self.scheduler = replica.berth, replica.scheduler
        self.processes = [one for one in (self.berth.process, self.scheduler) if one]
        self.stopped = False
        timeline.trace(f"{name} logs to {', '.join(one.log.name for one in self.processes)}")

    def freeze(self, alone=False):
        self._timeline.trace(f"{self.name} is frozen{', Berth alone' if alone else ''}")
        for process in self.processes[: 1 if alone else None]:
            process.popen.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._timeline.trace(f"{self.name} is thawed")
        for process in self.processes:
            process.popen.send_signal(signal.SIGCONT)

    def stop(self, how):
        self._timeline.trace(f"{self.name} gets {how.name}")
        self.stopped = True
        for process in self.processes:
            process.popen.send_signal(how)

    def start(self):
        for process in self.processes:
            process.stop()
            process.start()
        self.stopped = False

    def restart_ended(self, complain):
        """kube-scheduler ends itself when it has lost its Lease. Berth has no reason to."""
        for process in () if self.stopped else self.processes:
            if (status := process.popen.poll()) is not None:
                if process is not self.scheduler:
                    complain(f"Berth in {self.name} ended with status {status}")
                self._timeline.trace(f"{self.name} restarts what logs to {process.log.name}")
                process.start()

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self.berth.http.get("/readyz").is_success

    def decides(self):
        with suppress(httpx.TransportError):
            return self.berth.metric("berth_leader") == 1

    def resident(self):
        """In MB, without the pages of files, which the kernel drops and reads again as it likes."""
        memory = psutil.Process(self.berth.process.popen.pid).memory_info()
        return round((memory.rss - memory.shared) / 1e6, 1)

    def logged(self):
        return [json.loads(line) for line in self.berth.log.splitlines() if line[:1] == "{"]
