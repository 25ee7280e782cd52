"""The files in history-1/ are what the first recorder, and the Berth beside it, wrote."""

import sqlite3
from contextlib import closing
from pathlib import Path

from scheduler.history.reader import Reader
from scheduler.history.writer import Writer
from scheduler.model import formats
from scheduler.model.history import Reading
from scheduler.model.settings import Settings
from scheduler.queries.history import Archive, history
from scheduler.queries.past_jobs import HistoryQuery
from scheduler.recorder.journal import Journal
from scheduler.recorder.pods import berths_stop

STORED = Path(__file__).with_name("history-1")


def test_a_database_opens_whole_and_its_recorder_goes_on(tmp_path):
    file = str(tmp_path / "history.db")
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript((STORED / "history.sql").read_text())
    with closing((writer := Writer(file)).database):
        journal = Journal(writer.take_over("cluster"), Settings())
        journal.see_all("pods", [], now := journal.heard + 60)
        with journal.saving() as batch:
            writer.write(batch)
    urgent, train = history(Archive(Reader(file), now), HistoryQuery()).jobs
    assert (train.user, train.queue, train.gpu_hours, train.outcome) == ("someone", "team", 16, "waiting")
    assert [(wait.seconds, wait.cause) for wait in train.waits] == [(600, "full"), (3660, "suspended")]
    assert [(run.nodes, run.stopped_by) for run in train.runs] == [(["a1", "b1"], "default/urgent")]
    assert [(run.gpu_hours, run.outcome) for run in urgent.runs] == [(8, "unknown")]
    assert [node.name for node in Reader(file).read(Reading("nodes")).nodes] == ["a1", "b1"]
    assert ("team", "full") in [row[:2] for row in Reader(file).read(Reading("shortfalls")).shortfalls]


def test_a_stop_record():
    stop = berths_stop(formats.decode((STORED / "stop-record.json").read_text(), formats.StopRecord))
    assert (stop.at, stop.kind, stop.room_for) == (1800000000.5, "preempted", "urgent-pod")
