"""The past in each question, under the caller's own rights."""

from dataclasses import replace

import pytest

from scheduler.api.queries import respond
from scheduler.history.reader import Reader
from scheduler.model import formats, keys
from scheduler.model.formats import StopRecord
from scheduler.model.gpu_use import GpuUse, PodUse
from scheduler.model.history import FOREVER
from scheduler.queries.models import ExplainQuery, QuotaQuery, UsageQuery
from scheduler.queries.past_jobs import HistoryQuery
from scheduler.queries.periods import period
from scheduler.queries.sight import EVERYTHING, Forbidden, Sight
from scheduler.queries.usage import usage
from tests.builders import node, nodes, pod
from tests.history.tape import HOUR, START, Tape, job, members
from tests.world import still
from topology.errors import InputError, NotFound

TENANT = Sight(frozenset({"default"}), nodes=False)


def ask(tape, name, question, *documents, sight=EVERYTHING, database=None):
    tape.save()
    facts = still(nodes("a1 a2 b1 b2"), *documents).facts()
    snapshot = replace(facts.snapshot, now=tape.now, settings=tape.settings)
    return respond(
        replace(facts, snapshot=snapshot, past=Reader(database or tape.database)).seen_by(sight), name, question
    )


def test_a_tenant_learns_nothing_of_a_team_that_has_since_gone(tape):
    tape.run("secret-job", "b1", 1, namespace="secret-team", annotations={keys.USER: "secret-user"})
    tape.add(theirs := job("secret-urgent", namespace="secret-team"), pods := [pod("own")])
    tape.bind(pods, "a1")
    tape.wait(HOUR)
    record = StopRecord(1, tape.now, "Preempted", "for secret-team/secret-urgent", "secret-urgent")
    tape.patch(pods, metadata={"annotations": {keys.STOP: formats.encode(record)}})
    tape.stop(pods)
    tape.delete(theirs)
    questions = [
        ("History", HistoryQuery()),
        ("Explain", ExplainQuery(namespace="default", name="own")),
        *(("Usage", UsageQuery(by=by)) for by in ("job", "user", "namespace")),
    ]
    for name, question in questions:
        assert "secret" in ask(tape, name, question).model_dump_json()
        assert "secret" not in ask(tape, name, question, sight=TENANT).model_dump_json()
    (own,) = ask(tape, "History", HistoryQuery(), sight=TENANT).jobs
    assert (own.runs[0].nodes, own.runs[0].stopped_by) == (["a1"], "another team's workload")
    for probe in ({"namespace": "secret-team"}, {"stopped_by": "secret-team/secret-urgent"}, {"nodes": True}):
        with pytest.raises(Forbidden):
            ask(tape, "History", HistoryQuery(**probe), sight=TENANT)


def test_explain_has_the_past_of_a_pods_job_and_of_a_job_that_has_gone(tape):
    tape.run("gone", "a1", 1)
    tape.add(train := job("train"), pods := members(train, 1))
    found = ask(tape, "Explain", ExplainQuery(namespace="default", name="train-0"), train, pods)
    assert [one.name for one in found.past] == ["train"]
    found = ask(tape, "Explain", ExplainQuery(namespace="default", name="gone"))
    assert (found.state, found.past[0].gpu_hours) == ("finished", 8)
    for name, question in (("Explain", ExplainQuery), ("History", HistoryQuery)):
        with pytest.raises(NotFound):
            ask(tape, name, question(namespace="default", name="never"))


def test_without_its_database_every_answer_but_history_is_still_given(new_tape, tmp_path):
    tape, away = new_tape(queues={"team": {"guaranteed": 8}}), {"database": str(tmp_path / "away.db")}
    explained = ask(tape, "Explain", ExplainQuery(namespace="default", name="p"), pod("p"), **away)
    assert "its past, as there is no history at" in explained.not_checked[-1]
    assert "time below guarantees" in ask(tape, "Quota", QuotaQuery(), **away).not_checked[-1]
    with pytest.raises(InputError, match=r"^the history cannot be read just now$"):
        ask(tape, "History", HistoryQuery(), sight=TENANT, **away)


def test_quota_says_for_how_long_a_team_waited_within_its_guarantee_and_why(new_tape):
    queues = {
        "team": {"guaranteed": {"H100": 16}, "namespaces": ["default"]},
        "full": {"guaranteed": 4, "namespaces": ["x"]},
    }
    tape = new_tape(queues=queues)
    tape.add(pods := [pod("first"), pod("second"), pod("third")], beyond := pod("beyond", namespace="x"))
    tape.bind(pods[:1], "a1")
    for reason, seconds in (("Full", 100), ("OnHold", 100), ("Fragmented", 50)):
        tape.condition([*pods[1:], beyond], keys.PLACED, "False", reason)
        for _ in range(seconds // 5):
            tape.now += 5
            tape.save()
    tape.bind(pods[1:2], "a2")
    tape.wait(5)
    found = {row.name: row.below_guarantee_seconds for row in ask(tape, "Quota", QuotaQuery()).queues}
    assert found == {"team": {"full": 100, "fragmented": 50}, "full": {}, "default": {}}


@pytest.mark.parametrize(
    ("since", "until", "expected"),
    [
        ("2 H", "", (START - 2 * HOUR, FOREVER)),
        ("2027/1/16", "2027.01.16", (START, START + 24 * HOUR)),
        ("2027-01-16 01:00", "2027-01-16t03:00+01:00", (START + HOUR, START + 2 * HOUR)),
        ("30m", "now", (START - 1800, START)),
    ],
)
def test_a_period_as_people_write_it(since, until, expected):
    assert period(since, until, START) == expected


@pytest.mark.parametrize(
    ("since", "until", "said"), [("01/02/2027", "", "a date such as"), ("1d", "2d", "is not after")]
)
def test_a_period_that_is_ambiguous_or_backward(since, until, said):
    with pytest.raises(InputError, match=said):
        period(since, until, START)


def test_what_was_busy_and_idle_is_kept_by_job_and_priced_by_model(database):
    tape = Tape(database, [*nodes("a1 a2"), node("b1", product="NVIDIA-L40S")], prices={"h100": 2})
    tape.add(train := job("train", 2), pods := members(train, 2), other := [pod("other")])
    tape.bind([*pods, *other], "a1 a2 b1")
    tape.patch([*pods, *other], status={"phase": "Running", "startTime": tape.time})
    first, second = (one["metadata"]["uid"] for one in pods)
    for uses in ({first: 0.5, second: 0}, {first: 0, second: 0}, {first: 0}):
        tape.wait(HOUR)
        since = tape.now - HOUR
        read = {uid: PodUse(share, share, None if share else since) for uid, share in uses.items()}
        tape.journal.count_use(GpuUse(since, tape.now, read))
        tape.save()
        tape.kill()
    answer = usage(tape.archive(), {}, 90, UsageQuery(by="job"))
    for row in (tape.job("train"), answer.rows[1]):
        hours = row.gpu_hours, row.measured_gpu_hours, row.busy_gpu_hours, row.idle_gpu_hours
        assert (hours, row.cost, row.idle_cost) == ((48, 40, 4, 16), 96, 32)
    assert (answer.rows[0].cost, answer.cost, answer.gpu_hours) == (None, 96, 72)
    assert answer.warnings[-1].startswith("costs leave out NVIDIA-L40S")
    tape.close()
