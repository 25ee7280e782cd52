"""What was done and seen, in one file, by the same clock as Berth's logs."""

import threading
from collections import Counter
from datetime import UTC, datetime


class Timeline:
    def __init__(self, file):
        self._file, self._lock = file, threading.Lock()
        self.counts = Counter()

    def trace(self, what):
        line = f"{datetime.now(UTC):%H:%M:%S.%f}"[:-3] + f" {what}"
        with self._lock:
            print(line, file=self._file, flush=True)
        return line

    def say(self, what):
        print(self.trace(what), flush=True)

    def count(self, what):
        with self._lock:
            self.counts[what] += 1
