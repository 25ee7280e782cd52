"""Answers a Reading from the database, in one transaction."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

import msgspec
from sqlalchemy import ColumnCollection, ColumnElement, Connection, Table, func, select

from scheduler.history import schema
from scheduler.history.connection import Database
from scheduler.model.history import DAY, FOREVER, Found, Gap, HistoryAway, PastJob, PastNode, Reading, Run, by_day
from scheduler.model.utilisation import Utilisation, summed
from topology.errors import InputError

MOST_USAGE_ROWS = 200_000
_MOST_GAPS = 1000
_METER = ("day", "queue", "namespace", "model", "user")
"""In the order of the index, which then serves the grouping."""
_SECONDS = ("gpu_seconds", "measured", "busy", "idle")
"""In the order of a Utilisation."""


class Reader:
    def __init__(self, location: str) -> None:
        self._database = Database(location, writes=False)

    def read(self, reading: Reading) -> Found:
        database = self._database
        if database.file and not database.file.is_file():
            raise HistoryAway(f"there is no history at {database.name}; `berth record` keeps one")
        with database.transaction() as connection:
            found = self._coverage(connection, reading)
            match reading.what:
                case "jobs":
                    found.jobs = _jobs(connection, reading)
                case "usage":
                    found.usage = _usage(connection, reading, found.heard)
                case "shortfalls":
                    found.shortfalls = _shortfalls(connection, reading)
                case "nodes":
                    found.nodes = _nodes(connection, reading)
            return found

    def _coverage(self, connection: Connection, reading: Reading) -> Found:
        name, version = self._database.name, self._database.version(connection)
        if version not in ("", schema.VERSION):
            raise HistoryAway(f"{name} has format version {version}; `berth record` migrates it as it starts")
        recorder = connection.execute(select(schema.recorder)).first() if version else None
        if recorder is None or recorder.heard is None:
            raise HistoryAway(f"nothing has been recorded in {name} yet; `berth record` does that")
        gaps = schema.gaps.c
        within = select(schema.gaps).where(gaps.until > reading.since, gaps.since < reading.until)
        rows = connection.execute(within.order_by(gaps.since).limit(_MOST_GAPS))
        return Found(recorder.began, recorder.heard, [Gap(*row) for row in rows])


def _chosen(table: Table, reading: Reading) -> Iterator[ColumnElement[bool]]:
    for column, values in (("namespace", reading.namespaces), ("queue", reading.queues)):
        if values is not None:
            yield table.c[column].in_(values)
    if reading.user:
        yield table.c.user == reading.user


def _jobs(connection: Connection, reading: Reading) -> list[PastJob]:
    jobs, runs = schema.jobs.c, schema.runs.c
    conditions = [*_chosen(schema.jobs, reading), jobs.ended >= reading.since, jobs.submitted < reading.until]
    if reading.names is not None:
        conditions.append(jobs.name.in_(reading.names))
    if reading.stopped:
        conditions.append(jobs.stopped_by != "")
    if reading.stopped_by:
        conditions.append(jobs.stopped_by.contains(f" {reading.stopped_by} ", autoescape=True))
    if reading.before is not None:
        conditions.append(jobs.id < reading.before)
    newest = select(jobs.details).where(*conditions).order_by(jobs.id.desc()).limit(reading.limit)
    found = {job.id: job for text in connection.scalars(newest) for job in [msgspec.json.decode(text, type=PastJob)]}
    own = select(runs.job, runs.details).where(runs.job.in_(found)).order_by(runs.job, runs.number)
    for job, text in connection.execute(own):
        found[job].runs.append(msgspec.json.decode(text, type=Run))
    return list(found.values())


def _days(table: Table, reading: Reading) -> ColumnElement[bool]:
    return table.c.day.between(int(reading.since // DAY), int((reading.until - 1) // DAY))


def _usage(connection: Connection, reading: Reading, heard: float) -> list[tuple[list[str], Utilisation]]:
    parts = *_ended_use(connection, reading), *_running_use(connection, reading, heard)
    totals = summed((tuple(meter[name] for name in reading.by), seconds) for meter, seconds in parts)
    if len(totals) > MOST_USAGE_ROWS:
        raise InputError(f"that is over {MOST_USAGE_ROWS:,} rows; ask about a shorter time, a queue or a namespace")
    return [([_date(part) if isinstance(part, int) else part for part in key], used) for key, used in totals.items()]


def _ended_use(connection: Connection, reading: Reading) -> Iterator[tuple[Any, Utilisation]]:
    """With all that was measured, of running pods too."""
    usage, jobs = schema.usage.c, schema.jobs.c
    total = select(*_sums(usage)).where(_days(schema.usage, reading))
    total = total.where(*_chosen(schema.usage, reading))
    if "job" in reading.by:
        name = (jobs.namespace + "/" + jobs.name).label("job")
        own = [usage[column] for column in _METER if column in reading.by]
        total = total.add_columns(name, *own).join_from(schema.usage, schema.jobs, jobs.id == usage.job)
        total = total.group_by(jobs.namespace, jobs.name, *own).limit(MOST_USAGE_ROWS + 1)
    else:
        last = max((at for at, column in enumerate(_METER) if column in reading.by), default=0)
        meter = [usage[column] for column in _METER[: last + 1]]
        metered = total.add_columns(*meter).group_by(*meter).subquery()
        asked = [metered.c[column] for column in reading.by]
        total = select(*_sums(metered.c), *asked).group_by(*asked)
    rows = ((row._mapping, Utilisation(*row[: len(_SECONDS)])) for row in connection.execute(total))
    return (row for row in rows if any(row[1]))


def _sums(columns: ColumnCollection[str, Any]) -> list[Any]:
    return [func.sum(columns[name]).label(name) for name in _SECONDS]


def _running_use(connection: Connection, reading: Reading, heard: float) -> Iterator[tuple[Any, Utilisation]]:
    jobs = schema.jobs.c
    for text in connection.scalars(select(jobs.details).where(jobs.ended == FOREVER, *_chosen(schema.jobs, reading))):
        job = msgspec.json.decode(text, type=PastJob)
        meter = {"queue": job.queue, "namespace": job.namespace, "user": job.user, "job": f"{job.namespace}/{job.name}"}
        for holding in job.holdings:
            for day, seconds in by_day(max(holding.since, reading.since), min(heard, reading.until)):
                yield meter | {"day": day, "model": holding.model}, Utilisation(holding.gpus * seconds)


def _date(day: int) -> str:
    return (date(1970, 1, 1) + timedelta(day)).isoformat()


def _shortfalls(connection: Connection, reading: Reading) -> list[tuple[str, str, float]]:
    rows = schema.shortfalls.c
    total = select(rows.queue, rows.cause, func.sum(rows.seconds)).where(_days(schema.shortfalls, reading))
    return [tuple(row) for row in connection.execute(total.group_by(rows.queue, rows.cause))]


def _nodes(connection: Connection, reading: Reading) -> list[PastNode]:
    nodes = schema.nodes.c
    within = select(nodes.details).where(nodes.until > reading.since, nodes.since < reading.until).order_by(nodes.id)
    return [msgspec.json.decode(text, type=PastNode) for text in connection.scalars(within)]
