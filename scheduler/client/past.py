"""Where a Berth reads history: from the database, or from the recorder that has it."""

import shutil
import ssl
import time
import weakref
from pathlib import Path
from tempfile import mkdtemp
from threading import Lock

import msgspec

from scheduler.client.remote import Remote
from scheduler.kube.files import read_text
from scheduler.model.history import READ_PATH, Found, HistoryAway, Past, Reading
from scheduler.model.security import Security
from scheduler.model.settings import Settings
from topology.errors import ServerError

_TIMEOUT = 10
_REST = 5
"""Times as long as the failure took."""


class _FromRecorder:
    """It has Berth's own token, and Berth's own certificate, which need not name it."""

    def __init__(self, url: str, security: Security) -> None:
        self._url, self._security = url, security

    def read(self, reading: Reading) -> Found:
        token_file, certificate = self._security.token_file, self._security.tls_cert_file
        remote = Remote(self._url, read_text(token_file) if token_file else "", _TIMEOUT, _trusting(certificate))
        try:
            return msgspec.json.decode(remote.call(READ_PATH, msgspec.json.encode(reading)), type=Found)
        except (ServerError, msgspec.DecodeError) as error:
            raise HistoryAway(f"the recorder is not answering: {error}") from error


def _trusting(certificate: Path | None) -> ssl.SSLContext | None:
    if certificate is None:
        return None
    context = ssl.create_default_context(cafile=certificate)
    context.check_hostname = False
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


class _Resting:
    """After a slow failure it is left alone for a while, so that answers which can do without it stay quick."""

    def __init__(self, past: Past) -> None:
        self._past, self._failure, self._until = past, "", 0.0

    def read(self, reading: Reading) -> Found:
        if (began := time.monotonic()) < self._until:
            raise HistoryAway(self._failure)
        try:
            return self._past.read(reading)
        except HistoryAway as error:
            now = time.monotonic()
            self._failure, self._until = str(error), now + _REST * (now - began)
            raise


class DemoPast:
    """It is made when it is first asked for."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._past: Past | None = None

    def read(self, reading: Reading) -> Found:
        from scheduler.history.reader import Reader
        from scheduler.recorder.demo import record_demo

        with self._lock:
            if self._past is None:
                folder = mkdtemp(prefix="berth-demo-")
                weakref.finalize(self, shutil.rmtree, folder)
                record_demo(f"{folder}/history.db", time.time())
                self._past = Reader(f"{folder}/history.db")
        found = self._past.read(reading)
        found.heard = time.time()  # None of its jobs still runs.
        return found


def past_of(settings: Settings) -> Past | None:
    history = settings.history
    if history.recorder:
        return _Resting(_FromRecorder(history.recorder, settings.security))
    if not history.database:
        return None
    from scheduler.history.reader import Reader  # SQLAlchemy is loaded only where it is used.

    return _Resting(Reader(history.database))
