import pytest

from scheduler.model import keys
from scheduler.queries.accounts import quota
from scheduler.queries.entitlements import fair_shares
from scheduler.queries.models import QuotaQuery
from tests.builders import node, nodes, pod
from tests.world import shown, still

A100 = "NVIDIA-A100-SXM4-80GB"


def answer(queues, *using):
    fleet = [nodes("a1 a2 a3 a4"), *(node(name, product=A100) for name in ("b1", "b2"))]
    pods = [pod(f"on-{on}", on=on, labels={keys.QUEUE: queue}) for queue, on in using]
    return quota(still(fleet, pods, queues=queues).facts(), QuotaQuery())


def rows(*arguments):
    return {row.name: row for row in answer(*arguments).queues}


def test_a_model_that_a_queue_is_not_guaranteed_is_borrowed_from_the_one_that_is():
    queues = {"vision": {"guaranteed": {"H100": 32}}, "speech": {"guaranteed": {"A100": 16}}}
    found = answer(queues, ("vision", "a1"), ("vision", "b1"), ("vision", "b2"))
    vision = next(row for row in found.queues if row.name == "vision")
    assert vision.borrowed == {"H100": 0, A100.upper(): 16}
    assert [(one.queue, one.resource, one.amount) for one in vision.lenders] == [("speech", "A100", 16)]
    assert "Queue vision borrows 16 A100 from speech." in shown(found)
    assert "24 GPUs (8 H100, 16 NVIDIA-A100-SXM4-80GB)" in shown(found)


def test_what_nobody_is_guaranteed_goes_first_and_the_rest_is_lent_in_proportion():
    queues = {"taker": {"guaranteed": 8}, "large": {"guaranteed": 24}, "small": {"guaranteed": 8}}
    within_the_spare = [("taker", on) for on in ("a1", "a2")]
    assert rows(queues, *within_the_spare)["taker"].lenders == []
    lenders = rows(queues, *within_the_spare, ("taker", "a3"))["taker"].lenders
    assert [(one.queue, one.amount) for one in lenders] == [("large", 6), ("small", 2)]


def test_a_fair_share_is_no_less_than_the_guarantee():
    found = rows({"large": {"guaranteed": 36}, "small": {}}, ("large", "a1"), ("small", "a2"))
    assert (found["large"].fair_share, found["small"].fair_share) == (0.75, 0.25)


@pytest.mark.parametrize(
    ("guaranteed", "weights", "shares"),
    [((0, 0), (1, 3), (0.25, 0.75)), ((0.1, 0), (1, 1), (0.5, 0.5)), ((1.5, 0.5), (1, 9), (0.75, 0.25))],
)
def test_fair_shares_add_up_to_what_is_due(guaranteed, weights, shares):
    found = fair_shares(1, dict(enumerate(guaranteed)), dict(enumerate(weights)))
    assert (found[0], found[1]) == pytest.approx(shares)
