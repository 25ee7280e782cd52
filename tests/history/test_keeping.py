"""Nothing is dropped or doubled, in either database."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.history import schema
from scheduler.history.reader import Reader
from scheduler.history.writer import Superseded
from scheduler.kube import samples
from scheduler.model import keys
from scheduler.model.history import DAY, HistoryAway, Reading
from scheduler.model.past_use import Meter
from scheduler.model.utilisation import Utilisation
from tests.builders import node, pod, thing
from tests.history.tape import HOUR, START, Tape, job, members
from tests.tools import free_port
from topology.errors import InputError

STEPS = st.tuples(
    st.integers(0, 2), st.sampled_from(["go on", "go on", "stop", "delete"]), st.sampled_from([3, 40, 900])
)
AFTER = st.sampled_from(["save", "kill", "kill, and pods come first", "nothing"])


def play(tape, script, with_kills):
    """Returns the GPU-seconds and the runs of each job, as counted here."""
    jobs, pods, since, counted = {}, {}, {}, {}
    for number, ((slot, step, seconds), after) in enumerate(script):
        if slot not in jobs:
            jobs[slot] = job(f"job{number}", 2)
            tape.add(jobs[slot])
            counted[f"job{number}"] = [0, 0]
        totals = counted[jobs[slot]["metadata"]["name"]]
        if slot not in pods:
            pods[slot] = members(jobs[slot], 2)
            tape.add(pods[slot])
        elif slot not in since and step == "go on":
            tape.bind(pods[slot], "a1 b1")
            since[slot], totals[1] = tape.now, totals[1] + 1
        else:
            totals[0] += 16 * (tape.now - since.pop(slot, tape.now))
            if step == "go on":
                tape.finish(pods.pop(slot))
                tape.condition(jobs.pop(slot), "Complete")
            else:
                tape.condition(pods[slot], "DisruptionTarget", reason="PreemptionByScheduler")
                tape.stop(pods.pop(slot))
            if step == "delete":
                tape.patch(jobs[slot], metadata={"deletionTimestamp": tape.time})
                tape.delete(jobs.pop(slot))
        if not with_kills or after == "save":
            tape.save()
        tape.now += seconds
        if with_kills and after.startswith("kill"):
            tape.kill(pods_first=after != "kill")
    for slot, began in since.items():
        counted[jobs[slot]["metadata"]["name"]][0] += 16 * (tape.now - began)
    return counted


@settings(max_examples=40)
@given(st.lists(st.tuples(STEPS, AFTER), min_size=8, max_size=40))
def test_a_recorder_that_is_killed_at_any_point_comes_to_the_same_history(tmp_path_factory, script):
    histories = []
    for with_kills in (False, True):
        with closing(Tape(tmp_path_factory.mktemp("tape") / "history.db")) as tape:
            counted, jobs = play(tape, script, with_kills), sorted(tape.history().jobs, key=lambda one: one.name)
            assert {one.name: [round(one.gpu_hours * HOUR), len(one.runs)] for one in jobs} == counted
            assert sum(tape.usage("day").values()) == pytest.approx(sum(one.gpu_hours for one in jobs), abs=0.01)
            histories.append(jobs)
    assert histories[0] == histories[1]


def test_a_list_after_a_gap_keeps_what_it_can_doubles_nothing_and_marks_the_gap(new_tape, database):
    tape = new_tape(database)
    tape.add(pods := [pod(name) for name in ("stays", "vanishes", "ends", "ended")])
    tape.bind(pods, "a1 a2 b1 b2")
    tape.wait(HOUR)
    tape.finish(pods[3:])
    tape.wait(HOUR)
    tape.kill()
    last_heard, tape.now = tape.journal.heard, tape.now + HOUR
    tape.delete(pods[1], watched=False)
    tape.finish(pods[2:3], watched=False)
    tape.add(late := pod("late"), watched=False)
    tape.bind([late], "a2", watched=False)
    tape.now += HOUR
    tape.relist()
    answer = tape.history()
    assert {one.name: (one.outcome, one.gpu_hours, len(one.runs)) for one in answer.jobs} == {
        "stays": ("running", 32, 1),
        "vanishes": ("unknown", 8, 1),
        "ends": ("succeeded", 24, 1),
        "ended": ("succeeded", 8, 1),
        "late": ("running", 8, 1),
    }
    assert (last_heard, len(answer.gaps), answer.gaps[0].until) == (START + HOUR, 1, tape.time)
    assert "the recorder missed 3.0 h in 1 gap" in answer.warnings[0]


def test_a_batch_that_fails_goes_with_the_next_and_one_that_landed_unknown_is_not_doubled(new_tape, database):
    tape = new_tape(database)
    tape.run("train", "a1", 1)
    tape.backlog.show(tape.now, hurry=True)
    for lands in (False, True):
        with pytest.raises(HistoryAway), tape.journal.saving() as batch:
            if lands:
                tape._writer.write(batch)
            raise HistoryAway
    assert (tape.job("train").outcome, tape.usage("job")) == ("succeeded", {("default/train",): 8})


def test_text_that_a_database_would_refuse_stops_nothing(new_tape, database):
    tape, user = new_tape(database), "'); \x00\x1b[2J" + "\N{SNOWMAN}" * 5000
    tape.run("train", "a1", 1, annotations={keys.USER: user})
    kept = tape.job("train").user
    assert kept.isprintable()
    assert [one.name for one in tape.history(user=kept).jobs] == ["train"]
    assert tape.history(user="\x00", queue="\x00", namespace="\x00").jobs == []


def test_usage_is_split_by_day_and_counts_what_still_runs(new_tape, database):
    tape = new_tape(database)
    tape.wait(23 * HOUR)
    tape.run("train", "a1 a2", 2, annotations={keys.USER: "one"})
    tape.add(pods := [pod("notebook", 1, labels={"hub.jupyter.org/username": "other"})])
    tape.bind(pods, "a1")
    tape.wait(DAY)
    days = "2027-01-16", "2027-01-17", "2027-01-18"
    assert tape.usage("day,user") == {
        (days[0], "one"): 16,
        (days[1], "one"): 16,
        (days[1], "other"): 23,
        (days[2], "other"): 1,
    }
    assert tape.usage("job", since=days[1], until=days[1]) == {("default/notebook",): 23, ("default/train",): 16}
    assert tape.usage("queue") == {("default",): 56}


def test_usage_from_before_the_recorder_began_is_still_there(tape):
    tape.run("train", "a1", 1)
    tape.wait(DAY)
    tape.run("train", "a1", 2, uid="again")
    counted = {START // DAY + day: {Meter("default", "default", "H100"): Utilisation(100 * HOUR)} for day in (-1, 0, 1)}
    assert list(tape.usage("day", counted).values()) == [100, 100, 16]


def test_pages_give_every_job_once(new_tape, database):
    tape = new_tape(database)
    for number in range(5):
        tape.run(f"job{number}", "a1", 1)
    first = tape.history(limit=3)
    rest = tape.history(limit=3, before=first.next)
    assert ([one.name[-1] for one in first.jobs + rest.jobs], rest.next) == (list("43210"), None)
    assert [one.name for one in tape.history(since="2027-01-16T01:30Z", until="2027-01-16 02:30").jobs] == [
        "job2",
        "job1",
    ]


def test_what_has_settled_is_forgotten_by_the_recorder_and_kept_by_the_database(new_tape, database):
    tape = new_tape(database)
    tape.add(serial := job("serial"))
    for _ in range(4):
        tape.add(pods := members(serial, 1))
        tape.bind(pods, "a1")
        tape.wait(HOUR)
        tape.stop(pods)
    tape.delete(serial)
    for _ in range(4):
        tape.wait(HOUR)
    assert [key for key in tape._writer.take_over("").tracked if key.startswith(("job", "pod", "link"))] == []
    assert (len(tape.job("serial").runs), tape.job("serial").gpu_hours) == (4, 32)


def test_retention_drops_only_what_ended_before_it(new_tape, database):
    tape = new_tape(database)
    tape.add(pods := [pod("long")])
    tape.bind(pods, "a2")
    tape.run("old", "a1", 1)
    tape.wait(DAY)
    tape.run("new", "a1", 1)
    tape.save()
    tape.prune(tape.now - DAY / 2)
    assert sorted(one.name for one in tape.history().jobs) == ["long", "new"]
    assert set(tape.usage("job")) == {("default/long",), ("default/new",)}


def test_a_second_recorder_takes_over_and_another_cluster_is_refused(new_tape, database):
    first, _ = new_tape(database), new_tape(database)
    with pytest.raises(Superseded):
        first.save()
    with pytest.raises(InputError, match="history of another cluster"):
        first._writer.take_over("elsewhere")


def test_the_migrations_make_the_present_schema(new_tape, database):
    with new_tape(database)._writer.database.transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        assert (compare_metadata(context, schema.metadata), context.get_current_revision()) == ([], schema.VERSION)


def test_a_file_is_private_and_one_from_a_later_release_is_left_alone(tape):
    assert Path(tape.database).stat().st_mode & 0o077 == 0
    with closing(sqlite3.connect(tape.database)) as connection, connection:
        connection.execute("UPDATE berth_version SET version_num = '99'")
    for use in (lambda: Reader(tape.database).read(Reading("jobs")), tape.kill):
        with pytest.raises(InputError, match="format version 99, and this release reads up to 1"):
            use()


@pytest.mark.parametrize(
    ("location", "said"),
    [
        ("{}/none.db", "there is no history at"),
        ("{}/other.json", "not a database"),
        ("{}/empty.db", "nothing has been recorded"),
        ("mysql://host/name", "not in 'mysql'"),
        ("postgresql://me:hunter2@host:port/name", "URL cannot be read"),
        ("postgres://me:hunter2@127.0.0.1:{port}/name?password=hunter2", "postgresql://me@127.0.0.1"),
    ],
)
def test_what_is_no_history_is_named_and_no_password_is(tmp_path, location, said):
    (tmp_path / "other.json").write_text(json.dumps(list(range(1000))))
    (tmp_path / "empty.db").touch()
    with pytest.raises(InputError, match=said) as refused:
        Reader(location.format(tmp_path, port=free_port())).read(Reading("jobs"))
    assert "hunter2" not in str(refused.value)
    assert not (tmp_path / "none.db").exists()


def test_a_pod_is_counted_though_its_claim_and_its_node_went_while_the_recorder_was_away(tape):
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}}
    claim = thing("resource.k8s.io/v1", "ResourceClaim", "two", {"devices": {"requests": [request]}})
    tape.add(bought := node("c1"), claim, pods := [pod("p", 0, resourceClaims=[{"resourceClaimName": "two"}])])
    tape.bind(pods, "c1")
    tape.now += HOUR
    tape.finish(pods)
    tape.delete(pods, claim, bought)
    tape.kill(pods_first=False)
    assert tape.job("p").gpu_hours_by_model == {samples.H100: 2}
