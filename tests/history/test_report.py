"""What happened, beside the replay."""

import pytest

from scheduler.kube import samples
from scheduler.model import keys
from scheduler.model.settings import Settings
from scheduler.sim.report import Period, compare
from scheduler.sim.report_page import as_html
from tests.builders import node, nodes, pod
from tests.history.tape import HOUR, START, job, members
from topology.errors import InputError


def report_of(tape, saves=False, since=START, **settings):
    fleet = tape.history(nodes=True).nodes
    period = Period(tape.history().jobs, fleet, since, tape.now, tape.now)
    return compare(period, Settings(**settings), saves, lambda _: lambda: None)


def test_a_gang_that_started_in_part_and_spread(tape):
    tape.add(train := job("train", 2), pods := members(train, 2))
    tape.bind(pods[:1], "a1")
    tape.wait(2 * HOUR)
    tape.bind(pods[1:], "b1")
    tape.wait(2 * HOUR)
    tape.finish(pods)
    found = report_of(tape)
    sides = [
        (one.delay_seconds.mean, one.partial_gpu_hours, one.spread_gangs, one.allocation)
        for one in (found.happened, found.berth)
    ]
    assert sides == [(2 * HOUR, 16, 1, 48 / 128), (pytest.approx(0, abs=1), 0, 0, pytest.approx(32 / 128, abs=0.001))]
    assert ("sooner" in found.verdict, found.worse) == (True, [])


def side_by_side(tape, **options):
    tape.add(pods := [pod(name, **options) for name in ("one", "two")])
    tape.bind(pods, "a1 a2")
    tape.wait(HOUR)
    tape.finish(pods)


def test_it_says_so_where_berth_would_have_done_worse(tape):
    side_by_side(tape)
    found = report_of(tape, queues={"team": {"limit": 8, "namespaces": ["default"]}})
    assert "finished the average job later" in found.verdict
    assert found.worse[0] == "the mean delay, 30 min against 0 s"
    assert found.worse[0][1:] in as_html(found)


def test_a_job_is_replayed_on_the_model_that_it_used_and_only_on_nodes_that_took_pods(new_tape):
    tape = new_tape(fleet=[node("a1"), node("a2", product=samples.L40S), node("b1", spec={"unschedulable": True})])
    tape.add(pods := [pod("one"), pod("two")])
    for one in pods:
        tape.bind([one], "a1")
        tape.wait(HOUR)
        tape.finish([one])
    found = report_of(tape)
    assert (found.gpus, round(found.berth.delay_seconds.longest)) == (16, HOUR)
    assert "at about the same time" in found.verdict


@pytest.mark.parametrize(("saves", "lost", "delay"), [(False, 8, 1.5), (True, 0, 0.5)])
def test_a_preempted_run_is_lost_unless_jobs_save(tape, saves, lost, delay):
    tape.add(train := job("train"), first := members(train, 1))
    tape.bind(first, "a1")
    tape.wait(HOUR)
    tape.condition(first, "DisruptionTarget", reason="PreemptionByScheduler")
    tape.stop(first)
    tape.add(second := members(train, 1))
    tape.wait(HOUR / 2)
    tape.bind(second, "a1")
    tape.wait(HOUR)
    found = report_of(tape, saves).happened
    assert (found.lost_gpu_hours, found.delay_seconds.mean) == (lost, delay * HOUR)


def test_neither_time_on_hold_nor_room_taken_before_the_period_is_put_to_berths_credit(new_tape):
    tape = new_tape(fleet=nodes("a1"))
    tape.add(earlier := [pod("earlier")])
    tape.bind(earlier, "a1")
    tape.wait(HOUR)
    tape.add(held := [pod("held")])
    tape.condition(held, keys.PLACED, "False", "OnHold")
    tape.wait(HOUR)
    tape.condition(held, keys.PLACED, "False", "Full")
    tape.wait(HOUR)
    tape.finish(earlier)
    tape.bind(held, "a1")
    tape.wait(HOUR)
    found = report_of(tape, since=START + HOUR)
    assert (found.jobs, found.happened.delay_seconds.mean, round(found.berth.delay_seconds.mean)) == (1, HOUR, HOUR)


def test_what_is_left_out_is_said_and_a_teams_name_stays_text(tape):
    tape.add(pod("never"))
    tape.run("big", "a1 a2", 1)
    side_by_side(tape, gpus=1, labels={keys.QUEUE: "<script>"})
    found = report_of(tape, queues={"default": {"limit": 8}})
    assert [text[:28] for text in found.warnings] == [
        "1 job never started, so thei",
        "Berth could not run 1 job on",
        "the settings have no queue <",
    ]
    assert "<script>" not in as_html(found)


def test_with_no_job_to_compare(tape):
    with pytest.raises(InputError, match="record for longer"):
        report_of(tape)


@pytest.mark.parametrize(("subdomain", "gangs"), [("", 0), ("ranks", 1)])
def test_pods_that_do_not_need_each_other_are_no_gang_to_be_spread_or_in_part(tape, subdomain, gangs):
    indexed = {"batch.kubernetes.io/job-completion-index": "0"}
    tape.add(ranks := job("ranks", 2), pods := members(ranks, 2, labels={}, notes=indexed, subdomain=subdomain))
    for one, name in zip(pods, ("a1", "b1"), strict=True):
        tape.bind([one], name)
        tape.wait(HOUR)
    found = report_of(tape)
    assert (found.gangs, found.happened.spread_gangs, found.happened.partial_gpu_hours) == (gangs, gangs, 8 * gangs)
