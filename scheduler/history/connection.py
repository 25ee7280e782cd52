"""Opens the database that a file name or a URL stands for, and words its failures."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, NullPool, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from scheduler.history.schema import VERSION, VERSION_TABLE
from scheduler.model.history import HistoryAway
from topology.errors import InputError

_LIMIT_TIME = "SET LOCAL statement_timeout = '60s'"
_POSTGRESQL = {
    "connect_timeout": "3",
    "tcp_user_timeout": "15000",
    "keepalives_idle": "5",
    "keepalives_interval": "5",
    "application_name": "berth",
}


def _url(location: str) -> URL:
    if "://" not in location:
        return URL.create("sqlite", database=str(Path(location).expanduser()))
    try:
        url = make_url(location.strip())
    except (ArgumentError, ValueError):  # Their messages may quote the password.
        raise InputError("the database's URL cannot be read; write it as postgresql://USER@HOST:PORT/NAME") from None
    backend = url.get_backend_name().lower()
    if backend in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL, **url.query})
    if backend == "sqlite" and url.database:
        return URL.create("sqlite", database=url.database)
    raise InputError(f"history is kept in a SQLite file or in PostgreSQL, not in {backend[:40]!r}")


class Database:
    def __init__(self, location: str, *, writes: bool) -> None:
        url = _url(location)
        self.file = Path(url.database or "") if url.get_backend_name() == "sqlite" else None
        self.name = str(self.file or URL.create("postgresql", url.username, None, url.host, url.port, url.database))
        """Without any password."""
        # A reader keeps no connection between questions, and so follows a file that is replaced.
        self._engine = create_engine(url, hide_parameters=True, poolclass=None if writes else NullPool)
        if self.file:
            # Python's own driver would begin no transaction for a read, or for a change of the schema.
            begin = "BEGIN IMMEDIATE" if writes else "BEGIN"
            event.listen(self._engine, "begin", lambda connection: connection.exec_driver_sql(begin))
        elif not writes:
            self._engine.update_execution_options(isolation_level="REPEATABLE READ")
            event.listen(self._engine, "begin", lambda connection: connection.exec_driver_sql(_LIMIT_TIME))
        if self.file and writes:  # Readers then never hold up the recorder.
            event.listen(self._engine, "connect", lambda raw, _: raw.execute("PRAGMA journal_mode=WAL"))

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except DBAPIError as error:
            raise HistoryAway(f"{self.name}: {' '.join(str(error.orig).split())[:300]}") from None

    def version(self, connection: Connection) -> str:
        """Empty for a new database."""
        if not inspect(connection).has_table(VERSION_TABLE):
            return ""
        found = str(connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}")))
        if not found.isdecimal() or int(found) > int(VERSION):
            raise InputError(f"{self.name} has format version {found[:20]}, and this release reads up to {VERSION}")
        return found

    def close(self) -> None:
        self._engine.dispose()
