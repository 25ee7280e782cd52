"""A real PostgreSQL on loopback."""

import os
import signal
from contextlib import suppress
from itertools import count
from pathlib import Path

import psycopg

from tests.tools import Process, eventually, free_port, program, run

PASSWORD = "not-for-logs"
_NOT_AS_ROOT = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []


class Postgres(Process):
    def __init__(self, folder):
        server, data, self._port, self._names = Path(program("postgres")), folder / "postgres", free_port(), count()
        (folder / "password").write_text(PASSWORD)
        login = "--username=berth", f"--pwfile={folder}/password", "--auth=scram-sha-256"
        run(*_NOT_AS_ROOT, server.with_name("initdb"), data, *login, "--encoding=UTF8", "--no-locale", "--no-sync")
        options = f"--port={self._port}", "--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--fsync=off"
        super().__init__([*_NOT_AS_ROOT, server, "-D", data, *options], folder / "postgres.log")

    def _url(self, name):
        return f"postgresql://berth:{PASSWORD}@127.0.0.1:{self._port}/{name}"

    def start(self):
        def answers():
            with suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres")):
                return True

        super().start()
        eventually(answers, "PostgreSQL answers")

    def stop(self, how=signal.SIGQUIT):
        """At once, as in a crash. SIGKILL would leave its other processes behind."""
        return super().stop(how)

    def new_database(self):
        name = f"history{next(self._names)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)
