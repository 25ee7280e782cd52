from random import Random

from scheduler.model.history import PastJob, Run
from scheduler.queries.failing_nodes import failing_nodes


def job(number, *runs):
    past = [Run(at, 0, 10, set(nodes.split()), outcome=outcome) for at, (nodes, outcome) in enumerate(runs)]
    return PastJob(number, "team", f"j{number}", "Job", 0, runs=past)


def month(broken=None):
    """One run in ten fails by itself, and most do on the broken node."""
    chance, jobs = Random(1), []
    for number in range(5000):
        nodes = [f"n{at}" for at in chance.sample(range(200), chance.choice([1, 1, 2, 4]))]
        fails = chance.random() < (0.7 if broken in nodes else 0.1)
        jobs.append(job(number, (" ".join(nodes), "failed" if fails else "succeeded")))
    return jobs


def test_a_broken_node_stands_out_and_chance_lists_none():
    assert failing_nodes(month(), 0, 20) == []
    (found,) = failing_nodes(month("n7"), 0, 20)
    assert (found.name, found.failed > found.runs / 2, round(found.share_elsewhere, 1)) == ("n7", True, 0.1)
    assert failing_nodes(month("n7"), 11, 20) == []


def test_it_takes_three_jobs_and_a_preemption_is_no_failure():
    healthy = [job(number, ("good", "succeeded")) for number in range(10, 30)]
    assert failing_nodes([*healthy, job(1, *[("bad", "failed")] * 9)], 0, 20) == []
    for outcome, listed in (("failed", ["bad"]), ("preempted", [])):
        jobs = [*healthy, *(job(number, ("bad", outcome)) for number in range(3))]
        assert [one.name for one in failing_nodes(jobs, 0, 20)] == listed
