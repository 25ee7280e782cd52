import gzip

import numpy as np
import pytest

from scheduler.model.settings import Settings
from scheduler.placement.fleet import Fleet
from scheduler.sim.baselines import RULES
from scheduler.sim.policies import network_of
from scheduler.sim.replay import POLICIES, Scenario, replay
from scheduler.sim.trace import Job, read_trace
from tests.builders import decode, node, nodes
from topology.errors import InputError


def outcome(names, jobs, policy="berth", settings=None, **options):
    fleet = [decode(entry) for entry in nodes(names)]
    return replay(Scenario(fleet, [Job(*job) for job in jobs], Settings(**settings or {}), **options), policy)


@pytest.mark.parametrize("policy", POLICIES)
def test_measures_of_a_replay_worked_by_hand(policy):
    result = outcome("a1 a2", [(0, 100, 4), (0, 100, 64), (10, 50, 16), (200, 10, 1), (200, 5, 0)], policy)
    assert (result.jobs, result.not_run, result.fewest_domains, result.wait_seconds["multi-node"].p50) == (3, 2, 1, 90)
    assert (result.allocation, result.stranded_gpus) == pytest.approx(((400 + 800) / 3200, 2))


@pytest.mark.parametrize(("policy", "wait"), [("berth", 0), ("kueue", 100)])
@pytest.mark.parametrize("columns", [("gpus", "0.5"), ("num_gpu,gpu_milli", "1,500")])
def test_only_berth_lets_two_halves_share_a_gpu(tmp_path, policy, wait, columns):
    (tmp_path / "trace.csv").write_text(f"submit,duration,{columns[0]}\n" + f"0,100,{columns[1]}\n" * 16)
    result = outcome("a1", read_trace(tmp_path / "trace.csv").jobs, policy)
    assert (result.jobs, result.wait_seconds["part of a GPU"].p90) == (16, wait)


def test_a_preempted_job_starts_over():
    result = outcome("a1", [(0, 100, 8), (50, 10, 8, 5), (60, 1, 8, 9), (200, 1, 1)])
    assert (result.jobs, result.preemptions, result.wait_seconds["2+ GPUs, one node"].p99) == (4, 1, 0)
    assert result.allocation == pytest.approx((50 + 10 + 1 + 100) / 200)


@pytest.mark.parametrize(("mode", "moves", "wait"), [("move", 1, 0), ("report", 0, 9000)])
def test_a_moved_job_starts_over_after_its_restart(mode, moves, wait):
    jobs = [(0, 10_000, 1), (1, 999, 7), (2, 9998, 1), (1000, 50, 8), (20_000, 1, 1)]
    settings = {"queues": {"default": {"movable": True}}, "defragmentation": {"mode": mode, "cooldown": 1}}
    settings["defragmentation"]["max_work_lost"] = 1
    result = outcome("a1 a2", jobs, settings=settings)
    assert (result.moves, result.preemptions) == (moves, 0)
    assert result.wait_seconds["2+ GPUs, one node"].p99 == pytest.approx(0.99 * wait, abs=5)
    assert result.lost_to_moves * result.allocation * 16 * 20_000 == pytest.approx(moves * (1000 + 120), abs=5)


@pytest.mark.parametrize("policy", ["berth", "kueue"])
@pytest.mark.parametrize(("patience", "fewest", "wait"), [(0, 0, 0), (600, 1, 100)])
def test_a_patient_gang_waits_for_one_leaf(policy, patience, fewest, wait):
    jobs = [(0, 200, 8), (1, 50, 8), (2, 5000, 8), (100, 10, 16)]
    result = outcome("a1 a2 b1 b2", jobs, policy, {"queues": {"default": {"patience": patience}}})
    assert (result.fewest_domains, result.wait_seconds["multi-node"].p50) == (fewest, wait)


def test_a_spread_gang_runs_longer_only_if_asked():
    jobs = [(0, 100, 8), (0, 100, 16), (0, 1, 32)]
    waits = [
        outcome("a1 a2 b1 b2", jobs, "least-allocated", slowdown=share).wait_seconds["multi-node"].p99
        for share in (0, 0.5)
    ]
    assert waits == pytest.approx([99, 148.5])


def leaves_used(rule, spines, pods):
    fleet = Fleet(
        [
            decode(node(f"n{s}-{leaf}-{i}", leaf=f"l{leaf}", spine=f"s{s}"))
            for s, sizes in enumerate(spines)
            for leaf, size in enumerate(sizes)
            for i in range(size)
        ]
    )
    network, slots = network_of(fleet), np.ones(len(fleet), np.int64)
    rows = RULES[rule](network, slots * 8, slots, pods)
    assert len(set(rows)) == pods
    return sorted(np.unique(network.tiers[1][rows], return_counts=True)[1].tolist())


@pytest.mark.parametrize(
    ("rule", "spines", "pods", "shares"),
    [
        ("kueue", [[2, 2, 2, 2], [7, 7]], 8, [2, 2, 2, 2]),
        ("kueue", [[19, 10, 10]], 20, [1, 19]),
        ("kueue", [[10, 10]], 12, [2, 10]),
        ("kueue-balanced", [[10, 10]], 12, [6, 6]),
        ("kueue-balanced", [[2, 2, 2, 2], [7, 7]], 8, [4, 4]),
        ("kai", [[2, 2, 2, 2], [7, 7]], 8, [2, 2, 2, 2]),
        ("kai", [[3, 9], [5, 9]], 4, [4]),
    ],
)
def test_baselines_choose_as_their_originals_are_described_to(rule, spines, pods, shares):
    assert leaves_used(rule, spines, pods) == shares


EXPORTS = {
    "plain": "submit_time,duration,gpus\n0,90.5,8\n3600,5400,1\n",
    "other columns": "job_id,num_gpu,Submission Time,Duration (s)\nb,1,3600,5400\na,8.0,0,90.5\n",
    "semicolons and decimal commas": "submit;duration;GPUs\r\n0;90,5;8\r\n3 600;5400;1\r\n",
    "a title and tabs": "\ufeffJobs, March\n\nsubmit\tduration\tgpus\n\t\t\n0\t90.5\t8\n3600\t1:30:00\t1\n\n",
    "in a code fence": "```csv\nsubmit,duration,gpus\n0,90.5,8\n3\xa0600,5400,1\n```\n",
    "thousands points": "submit;duration;gpus;priority\n0;90,5;8;\N{MINUS SIGN}0\n3.600,0;5.400,00;1;0\n",
    "a total": "name,submit,duration,gpus\na,0,90.5,8\nb,3600,5400,1\nTotal,3600,5490.5,9\n",
    "dates": "submit,elapsed,gpus\n1970-01-01T01:00:00+01:00,90.5,8\n1970/01/01 01:00,0-01:30:00,1\n",
}


@pytest.mark.parametrize("text", EXPORTS.values(), ids=EXPORTS)
def test_a_trace_as_people_export_it(tmp_path, text):
    (tmp_path / "trace.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert [job._replace(line=0) for job in read_trace(tmp_path / "trace.csv.gz").jobs] == [
        Job(0, 90.5, 8),
        Job(3600, 5400, 1),
    ]


BAD_ROWS = {
    "01/02/2024,5,1": "line 2: the submit time is '01/02/2024'; write it in seconds",
    '0,"1,234",1': "thousands or a decimal",
    "46082.375,5,1": "look like spreadsheet dates",
    "#VALUE!,5,1": "the submit time is '#VALUE!'",
    "# only, a, comment": "has no jobs",
    "0,-5,1": "duration is '-5'",
    "0,5,1.5": "not a whole number",
    "0,5": "gpus is ''",
    "0,5,1,5": "more cells than the header",
    "": "has no jobs",
}


def test_thousandths_of_a_gpu_are_not_read_as_a_decimal(tmp_path):
    (tmp_path / "trace.csv").write_text("submit;duration;gpus;gpu_milli\n0;5;1;1.000\n")
    with pytest.raises(InputError, match="thousands or a decimal"):
        read_trace(tmp_path / "trace.csv")


def test_the_column_that_is_missing_is_named(tmp_path):
    (tmp_path / "trace.csv").write_text("submit,duration,cards\n0,5,1\n")
    with pytest.raises(InputError, match="no column for gpus;"):
        read_trace(tmp_path / "trace.csv")


@pytest.mark.parametrize("row", BAD_ROWS)
def test_a_bad_row_is_named(tmp_path, row):
    (tmp_path / "trace.csv").write_text(f"submit,duration,gpus\n{row}\n")
    with pytest.raises(InputError, match=BAD_ROWS[row]):
        read_trace(tmp_path / "trace.csv")


BEHIND_A_GANG = [(0, 1000, 8), (1, 100, 16), (700, 200, 8), (950, 5000, 8)]
"""On two nodes: one is busy, a gang wants both, and there follow a short job and a long one."""


@pytest.mark.parametrize(
    ("policy", "delays", "take_backs"),
    [("greedy", (0, 5949, 0, 0), 0), ("easy", (0, 999, 0, 150), 0), ("berth", (0, 999, 0, 150), 1)],
)
def test_delays_worked_by_hand(policy, delays, take_backs):
    result = outcome("a1 a2", BEHIND_A_GANG, policy)
    expected = {"mean": np.mean(delays), "by_gpu": np.average(delays, weights=(8, 16, 8, 8)), "longest": max(delays)}
    assert result.delay_seconds.model_dump() == pytest.approx(expected, abs=1)
    assert (result.take_backs, result.done_twice) == (take_backs, pytest.approx(take_backs * 400 / 51_600))


def test_a_job_that_saves_loses_only_its_restart():
    jobs = [Job(0, 1000, 8, saves=True), Job(500, 10, 8, 5)]
    result = replay(Scenario([decode(node("a1"))], jobs, Settings()), "berth")
    assert result.delay_seconds.longest == pytest.approx(10 + 120, abs=1)


def test_running_spread_out_counts_as_delay():
    jobs = [(0, 200, 8), (1, 50, 8), (2, 5000, 8), (100, 1000, 16)]
    assert outcome("a1 a2 b1 b2", jobs, "greedy", slowdown=0.1).delay_seconds.longest == pytest.approx(100)


@pytest.mark.parametrize(("when_idle", "hours_held", "stopped"), [("report", 10, 0), ("yield", 5, 1), ("stop", 1, 1)])
def test_a_job_that_idles_after_its_work_holds_its_gpus_until_it_gives_way(tmp_path, when_idle, hours_held, stopped):
    (file := tmp_path / "trace.csv").write_text("submit,duration,gpus,idle\n0,3600,8,10:00:00\n21600,60,8,\n")
    settings = Settings(queues={"default": {"when_idle": when_idle}})
    outcome = replay(Scenario([decode(node("a1"))], read_trace(file).jobs, settings), "berth")
    assert (outcome.idle_gpu_hours / 8, outcome.stopped_as_idle) == (pytest.approx(hours_held, abs=0.2), stopped)
    assert outcome.delay_seconds.longest == pytest.approx(3600 * max(hours_held - 5, 0), abs=600)
