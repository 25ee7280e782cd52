"""The recorder's side of the database.

Each batch is one transaction, with the rows and the place in each watch that they bring it to. Every row is written
whole, so a batch may be sent again when it is not known to have landed.
"""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, Table, bindparam, delete, select, update
from sqlalchemy.dialects import postgresql, sqlite

from scheduler.history import schema
from scheduler.history.connection import Database
from scheduler.history.migrations import upgrade
from scheduler.model.history import DAY, FOREVER, Gap, PastJob, PastNode
from scheduler.model.utilisation import Utilisation
from topology.errors import InputError

_ROWS_AT_ONCE = 2000


class Superseded(InputError):
    """Two recorders would each count every run."""


class Saved(NamedTuple):
    began: float | None
    heard: float | None
    tracked: dict[str, str]


@dataclass
class Batch:
    began: float | None
    heard: float | None
    tracked: dict[str, str | None] = field(default_factory=dict)
    """None removes one."""
    rows: dict[Table, list[dict[str, Any]]] = field(default_factory=dict)

    def _add(self, table: Table, **row: Any) -> None:
        self.rows.setdefault(table, []).append(row)

    def add_job(self, job: PastJob, used: Mapping[tuple[int, str], Utilisation], stopped_by: Sequence[str]) -> None:
        """Runs that it no longer has stay as they were written. `used` is GPU-seconds by day and model."""
        owner = {"namespace": job.namespace, "user": job.user, "queue": job.queue}
        self._add(
            schema.jobs,
            id=job.id,
            name=job.name,
            submitted=job.submitted,
            ended=FOREVER if job.ended is None else job.ended,
            stopped_by="".join(f" {name} " for name in stopped_by),
            details=as_json(replace(job, runs=[])),
            **owner,
        )
        for run in job.runs:
            self._add(schema.runs, job=job.id, number=run.number, details=as_json(run))
        for (day, model), (allocated, measured, busy, idle) in used.items():
            seconds = {"gpu_seconds": allocated, "measured": measured, "busy": busy, "idle": idle}
            self._add(schema.usage, job=job.id, day=day, model=model, **seconds, **owner)

    def add_node(self, node: PastNode) -> None:
        until = FOREVER if node.until is None else node.until
        self._add(schema.nodes, id=node.id, since=node.since, until=until, details=as_json(node))

    def add_gap(self, gap: Gap) -> None:
        self._add(schema.gaps, since=gap.since, until=gap.until)

    def add_shortfall(self, day: int, queue: str, cause: str, seconds: float) -> None:
        self._add(schema.shortfalls, day=day, queue=queue, cause=cause, seconds=seconds)


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


class Writer:
    def __init__(self, location: str) -> None:
        self.database, self._token = Database(location, writes=True), uuid.uuid4().hex

    def take_over(self, cluster: str) -> Saved:
        """From any other recorder, whose next batch is then refused. `cluster` is empty where that is not known."""
        if (file := self.database.file) and not file.exists():
            try:
                file.touch(0o600)  # It names every team's jobs.
            except OSError as error:
                raise InputError(f"cannot make {file}: {error.strerror}") from error
        with self.database.transaction() as connection:
            if self.database.version(connection) != schema.VERSION:
                upgrade(connection)
            before = connection.execute(select(schema.recorder).with_for_update()).first()
            known, began, heard = (before.cluster, before.began, before.heard) if before else ("", None, None)
            if cluster and known not in ("", cluster):
                raise InputError(f"{self.database.name} has the history of another cluster; give each its own")
            row = {"id": 1, "token": self._token, "cluster": cluster or known, "began": began, "heard": heard}
            _put(connection, schema.recorder, [row])
            return Saved(began, heard, {row.key: row.value for row in connection.execute(select(schema.tracked))})

    def write(self, batch: Batch) -> None:
        with self.database.transaction() as connection:
            own = update(schema.recorder).where(schema.recorder.c.token == self._token)
            if not connection.execute(own.values(began=batch.began, heard=batch.heard)).rowcount:
                raise Superseded(f"another recorder has taken over {self.database.name}; run only one")
            kept = [{"key": key, "value": value} for key, value in batch.tracked.items() if value is not None]
            for table, rows in (*batch.rows.items(), (schema.tracked, kept)):
                _put(connection, table, rows)
            if gone := [{"gone": key} for key, value in batch.tracked.items() if value is None]:
                connection.execute(delete(schema.tracked).where(schema.tracked.c.key == bindparam("gone")), gone)

    def prune(self, before: float) -> bool:
        """Drops some of what ended before then, and says whether there may be more."""
        jobs = schema.jobs.c
        with self.database.transaction() as connection:
            old = connection.scalars(select(jobs.id).where(jobs.ended < before).limit(_ROWS_AT_ONCE)).all()
            for column in (jobs.id, schema.runs.c.job, schema.usage.c.job):
                connection.execute(delete(column.table).where(column.in_(old)))
            for column in (schema.nodes.c.until, schema.gaps.c.until):
                connection.execute(delete(column.table).where(column < before))
            connection.execute(delete(schema.shortfalls).where(schema.shortfalls.c.day < before // DAY))
        return len(old) == _ROWS_AT_ONCE


def _put(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    if not rows:
        return
    insert = sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)
    others = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
    upsert = insert.on_conflict_do_update(index_elements=table.primary_key, set_=others)
    for first in range(0, len(rows), _ROWS_AT_ONCE):  # SQLAlchemy copies all that it is given, several times.
        connection.execute(upsert, rows[first : first + _ROWS_AT_ONCE])
