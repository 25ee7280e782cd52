"""Decodes a dump in a forked process, while this one takes in what has been decoded. Each is about half of a load."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from itertools import islice
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

from msgspec.structs import astuple

from scheduler.kube.dump import Dump, Warn, Watch, to_model
from scheduler.model.objects import ClusterObject
from scheduler.model.pod import Shape, shared
from scheduler.model.settings import Settings
from topology.errors import InputError

_BATCH = 500
Watching = Callable[[], AbstractContextManager[Watch | None]]


class _End(NamedTuple):
    taken: float | None


def _shared_shape(*fields: Any) -> Shape:
    return shared(Shape(*fields))


class Reader:
    """It begins at once. Make it before this process has started a thread or an event loop."""

    def __init__(self, dump: Dump, settings: Settings, watching: Watching) -> None:
        dump.spool()
        self.dump, (self._receiving, sending) = dump, multiprocessing.Pipe(duplex=False)
        self._process = multiprocessing.get_context("fork").Process(
            target=self._read, args=(settings, watching, sending, os.getpid()), daemon=True
        )
        with sending:
            self._process.start()

    def _read(self, settings: Settings, watching: Watching, sending: Connection, parent: int) -> None:
        self._receiving.close()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears it too, and ends this process.
        ForkingPickler.register(Shape, lambda shape: (_shared_shape, astuple(shape)))
        with ThreadPoolExecutor(1) as backlog:  # The parent may be busy, and a pipe holds little.

            def send(message: object) -> None:
                backlog.submit(sending.send_bytes, ForkingPickler.dumps(message))

            try:
                with watching() as watch:
                    values = to_model(self.dump.objects(send, watch), settings, send)
                    while os.getppid() == parent and (batch := list(islice(values, _BATCH))):
                        send(batch)
                send(_End(self.dump.taken))
            except Exception as error:
                send(error)

    def values(self, warn: Warn) -> Iterator[ClusterObject]:
        with self._receiving:
            while not isinstance(message := self._receive(), _End):
                if isinstance(message, Exception):
                    raise message
                if isinstance(message, str):
                    warn(message)
                else:
                    yield from message
        self.dump.taken = message.taken
        self._process.join()

    def _receive(self) -> Any:
        try:
            return self._receiving.recv()
        except (EOFError, OSError) as error:
            raise InputError("the process that read the dump was killed, perhaps for want of memory") from error
