"""The tree of queues, quota by GPU model, fair share with memory, minimum run time, urgency and live changes."""

import pytest

from scheduler.model import keys, past_use
from scheduler.model.amounts import CARD, Cards, amounts_of
from scheduler.model.past_use import Meter, PastUse
from scheduler.model.queues import SYSTEM_CRITICAL
from scheduler.model.settings import Settings
from scheduler.model.text import timestamp
from scheduler.model.utilisation import Utilisation, total_of
from tests.builders import gang, node, nodes, pod
from tests.world import START, World
from topology.errors import InputError

L4, H100 = "NVIDIA-L4", "NVIDIA-H100-80GB-HBM3"
DAY = 86400


def of(queue, **more):
    return {"labels": {keys.QUEUE: queue}} | more


def pods(queue, count, first=0, **more):
    return [pod(f"{queue}-{index}", **of(queue, **more)) for index in range(first, first + count)]


def settle(world, rounds=6):
    for _ in range(rounds):
        world.wait(3)
        world.delete(*(one.name for one in world.pods() if one.terminating))


def counts(world, *queues):
    return [len(world.where(f"{queue}-")) for queue in queues]


def fleet(size):
    return [node(f"a{index}") for index in range(size)]


ORGANISATION = {
    "research": {"guaranteed": 32, "limit": 40},
    "llm": {"parent": "research", "guaranteed": 16},
    "vision": {"parent": "research", "guaranteed": 16},
    "serving": {"guaranteed": 16},
}


def test_a_limit_holds_at_every_level():
    world = World(fleet(8), pods("llm", 3), pods("vision", 2), queues=ORGANISATION)
    world.add(pod("more", **of("llm")))
    assert "needs 8 GPUs; queue research uses 40 GPUs of its limit of 40 GPUs" in world.said("more")
    world.finish("vision-0")
    assert len(world.where("more")) == 1


def test_idle_guarantee_goes_to_the_nearest_relative_first_and_is_reclaimed_for_it():
    world = World(fleet(6), pods("serving", 6), queues=ORGANISATION)
    world.add(pods("llm", 6))
    settle(world, 12)
    assert counts(world, "llm", "serving") == [4, 2]
    world.add(pods("vision", 2))
    settle(world)
    assert counts(world, "llm", "vision", "serving") == [2, 2, 2]


def test_a_guarantee_is_reclaimed_from_a_sibling_where_their_parent_is_at_its_limit():
    world = World(fleet(8), pods("llm", 5), queues=ORGANISATION)
    world.add(pods("vision", 1))
    settle(world)
    assert counts(world, "llm", "vision") == [4, 1]


def test_a_parents_own_pods_have_what_its_children_leave():
    queues = {"top": {"guaranteed": 24}, "child": {"parent": "top", "guaranteed": 16}}
    world = World(fleet(3), pods("child", 3), queues=queues)
    world.add(pods("top", 2))
    settle(world)
    assert counts(world, "child", "top") == [2, 1]


def test_whoever_is_furthest_above_their_share_gives_first():
    queues = {"owner": {"guaranteed": 32}, "far": {}, "near": {}}
    world = World(fleet(8), pods("near", 2, priority=-5), pods("far", 6, priority=5), queues=queues)
    world.add(gang("g", 4, **of("owner")))
    settle(world)
    assert (len(world.where("g")), counts(world, "near", "far")) == (4, [2, 2])


def test_a_job_that_is_partly_borrowed_is_reclaimed_but_only_after_those_that_are_wholly():
    queues = {"red": {"guaranteed": 16}, "blue": {"guaranteed": 16}}
    world = World(fleet(4), gang("big", 3, **of("red")), pod("small", **of("red", priority=9)), queues=queues)
    world.add(pods("blue", 1))
    settle(world)
    assert world.removed == ["small"]
    world.add(pods("blue", 1, first=1))
    settle(world)
    assert (sorted(world.removed), counts(world, "blue")) == (["big-0", "big-1", "big-2", "small"], [2])


def test_a_bind_that_may_yet_fail_makes_no_borrower():
    queues = {"red": {"guaranteed": 8}, "blue": {"guaranteed": 8}}
    world = World(nodes("a1 a2"), pod("owed", on="a1", **of("red")), queues=queues)
    world.bind_error = lambda name: "refused"
    world.add(pod("extra", **of("red")))
    world.add(pod("claim", **of("blue")))
    assert world.removed == []
    world.bind_error = lambda name: ""
    settle(world)
    assert len(world.removed) == len(world.where("claim")) == 1


def test_reclaim_frees_a_domain_and_not_scattered_gpus():
    running = [
        pod(f"on-{name}", on=name, **of(queue)) for name, queue in {"a1": "x", "a2": "x", "b1": "x", "b2": "y"}.items()
    ]
    world = World(nodes("a1 a2 b1 b2"), running, queues={"own": {"guaranteed": 16}, "x": {}, "y": {"guaranteed": 8}})
    world.add(gang("g", 2, required="leaf", **of("own")))
    settle(world)
    assert (sorted(world.removed), world.where("g")) == (["on-a1", "on-a2"], ["a1", "a2"])


def test_system_critical_pods_are_never_victims():
    dns = pod("coredns", 0, on="a1", namespace="kube-system", priority=SYSTEM_CRITICAL, requests={"cpu": "190"})
    for priority in (0, SYSTEM_CRITICAL + 1000):
        world = World(node("a1"), dns, queues={"red": {"guaranteed": 8, "urgent": True}}, urgent_priority=10)
        world.add(pod("job", **of("red", priority=priority)))
        settle(world)
        assert world.removed == []


MIXED = [*nodes("h1 h2", product=H100), *nodes("l1 l2", product=L4)]


def test_a_guarantee_for_one_model_reclaims_no_other():
    queues = {"small": {"guaranteed": {"L4": 8}}, "big": {}, "full": {"guaranteed": {"L4": 8}}}
    busy = [gang("train", 2, on=["h1", "h2"], **of("big")), pod("kept", on="l1", **of("full"))]
    world = World(MIXED[:3], busy, pod("job", 1, **of("small")), queues=queues)
    settle(world)
    assert world.removed == []
    world.add(MIXED[3], pod("borrower", on="l2", **of("big")), settle=False)
    settle(world)
    assert (world.removed, world.where("job")) == (["borrower"], ["l2"])


@pytest.mark.parametrize("make", [lambda name, **more: pod(name, **more), lambda name, **more: gang(name, 1, **more)])
def test_a_job_goes_to_its_guaranteed_model_first_and_then_only_where_it_has_quota(make):
    world = World(MIXED, queues={"red": {"guaranteed": {"l4": 8}, "limit": {"L4": 8, "H100": 8}}})
    for name in ("first", "second", "third"):
        world.add(make(name, **of("red")))
    assert [world.where(name) for name in ("first", "second", "third")] == [["l1"], ["h1"], []]
    assert "of its limit of 8 " in world.said(world.pods("third")[0].name)
    world.finish(world.pods("second")[0].name)
    assert world.where("third") == ["h1"]


def test_room_on_a_model_without_quota_is_named_as_such():
    world = World(
        MIXED, gang("busy", 2, on=["l1", "l2"]), pod("job", **of("red")), queues={"red": {"limit": {"H100": 0}}}
    )
    assert world.explain("job").cause == "over-quota"
    assert "2 nodes of a model for which queue red has no quota left" in world.said("job")


def test_a10_is_not_a100_and_an_unknown_model_is_named():
    world = World(
        node("a1", product="NVIDIA-A100-SXM4-80GB"), pod("p", **of("red")), queues={"red": {"limit": {"A10": 0}}}
    )
    assert world.where("p") == ["a1"]
    assert world.place(1).warnings == [
        "queue red names the GPU model A10, which no node has; there are: NVIDIA-A100-SXM4-80GB"
    ]


@pytest.mark.parametrize(
    ("cards", "resource", "to_a_card"),
    [
        (Cards(H100), "nvidia.com/gpu", 1),
        (Cards(H100), "nvidia.com/mig-1g.10gb", 7),
        (Cards(H100), "nvidia.com/mig-1g.20gb", 4),
        (Cards(H100), "nvidia.com/mig-3g.40gb", 2),
        (Cards("NVIDIA-H200"), "nvidia.com/mig-3g.71gb", 2),
        (Cards("NVIDIA-A30", mebibytes=24576), "nvidia.com/mig-1g.6gb", 4),
        (Cards(f"{H100}-MIG-1g.10gb", sliced=True), "nvidia.com/gpu", 7),
        (Cards(f"{H100}-MIG-3g.40gb-SHARED", 2, sliced=True), "nvidia.com/gpu", 4),
        (Cards(f"{H100}-SHARED", 10, sliced=True), "nvidia.com/gpu", 10),
        (Cards(H100, 4), "nvidia.com/gpu.shared", 4),
        (Cards(H100, 4), "nvidia.com/gpu", 1),
        (Cards("AMD_Instinct_MI300X"), "amd.com/cpx_nps4", 8),
    ],
)
def test_a_slice_is_its_fraction_of_a_card(cards, resource, to_a_card):
    assert amounts_of(((resource, to_a_card),), cards)[cards.model] == CARD
    assert "MIG" not in cards.model and "SHARED" not in cards.model


def test_slices_count_under_their_model_and_are_billed():
    slices = [pod(f"s-{index}", 0, requests={"nvidia.com/mig-3g.40gb": "1"}, **of("red")) for index in range(16)]
    world = World(
        node("m1", 0, labels={"nvidia.com/gpu.product": H100}, size={"nvidia.com/mig-3g.40gb": "16"}),
        slices,
        queues={"red": {"limit": {"H100": 2}}},
    )
    world.wait(3600)
    assert len(world.where("s-")) == 4
    assert list(world.engine.past_use().days.values()) == [{Meter("red", "default", H100): Utilisation(2 * 3600)}]


def test_a_node_that_is_seen_after_its_pods_is_counted_under_its_model():
    world = World(pod("early", on="h1", **of("red")), queues={"red": {"limit": {"H100": 8}}})
    world.add(MIXED[:2], pod("next", **of("red")))
    assert world.where("next") == []


def test_quota_is_reserved_for_a_gang_inside_a_limit_and_short_work_backfills():
    world = World(fleet(4), pod("old", **of("red", activeDeadlineSeconds=3600)), queues={"red": {"limit": 16}})
    world.add(gang("g", 2, **of("red")))
    world.wait(700)
    assert f"quota is reserved for it; it should start by {timestamp(START + 3630)}" in world.said("g-0")
    world.add(pod("younger", **of("red")), pod("short", **of("red", activeDeadlineSeconds=60)))
    assert (world.where("younger"), len(world.where("short"))) == ([], 1)
    world.finish("short")
    assert "16 GPUs are reserved for default/g" in world.said("younger")
    world.finish("old")
    assert (len(world.where("g")), world.where("younger")) == (2, [])


def test_no_quota_is_reserved_for_a_gang_that_could_never_have_it():
    endless = pod("service", **of("red", restartPolicy="Always"))
    world = World(fleet(4), endless, queues={"red": {"limit": 16}})
    world.add(gang("g", 2, **of("red")), gang("huge", 3, **of("red")))
    world.wait(700)
    world.add(pod("younger", **of("red")))
    assert len(world.where("younger")) == 1


@pytest.mark.parametrize(("half_life", "idle_days", "winner"), [(7 * DAY, 0, "blue"), (0, 0, "red"), (3600, 30, "red")])
def test_past_use_orders_the_surplus_and_fades(half_life, idle_days, winner):
    world = World(fleet(1), pods("red", 1), queues={"red": {}, "blue": {}}, fair_share={"half_life": half_life})
    world.wait(DAY)
    world.finish("red-0")
    world.add(pod("busy"))
    world.wait(idle_days * DAY)
    world.add(pods("red", 1, first=1))
    world.wait(1)
    world.add(pods("blue", 1))
    world.finish("busy")
    assert [queue for queue in ("red", "blue") if world.where(queue)] == [winner]


def test_positions_on_pods_follow_past_use_though_nothing_happens():
    options = {"queues": {"red": {}, "blue": {}}, "fair_share": {"half_life": 4 * 3600}, "max_earmarks": 0}
    world = World(fleet(2), pods("red", 2, first=1), **options)
    world.wait(DAY)
    world.finish("red-1", "red-2")
    world.add(pod("other"), pod("busy", **of("blue")))
    world.add(pods("red", 1), pods("blue", 1))
    for seconds, first in ((10, "blue-0"), (DAY, "red-0")):
        world.wait(seconds)
        assert [one.name for one in world.pods() if one.pending and "number 1 in" in one.reported[1]] == [first]


def test_past_use_takes_nothing_from_a_guarantee_and_is_weighed_at_each_level():
    queues = {"top": {}, "heavy": {"parent": "top"}, "fresh": {"parent": "top"}, "light": {}, "sure": {"guaranteed": 8}}
    world = World(fleet(4), pods("heavy", 1), pods("sure", 3), queues=queues)
    world.wait(DAY)
    world.finish(*(one.name for one in world.pods()))
    world.add(gang("busy", 1, count=4))
    for queue in ("heavy", "fresh", "light", "sure"):
        world.add(pods(queue, 1, first=9, preemptionPolicy="Never"))
    for rank in range(4):
        world.finish(f"busy-{rank}")
    started = [decision.gang for decision in world.decisions if decision.what == "pod bound"][-4:]
    assert started == [f"default/{queue}-9" for queue in ("sure", "light", "fresh", "heavy")]


def test_hours_are_kept_by_day_for_the_stated_time_and_decay_by_the_half_life():
    world = World(fleet(1), pods("red", 1), queues={"red": {}}, usage={"days": 3}, fair_share={"half_life": DAY})
    world.wait(40 * DAY)
    world.finish("red-0")
    past = world.engine.past_use()
    assert [total_of(day.values()).allocated / 3600 for _, day in sorted(past.days.items())] == [8 * 24, 8 * 24, 8 * 8]
    assert world.facts().snapshot.past_cards["red"] == pytest.approx(8)
    world.wait(DAY + 60)
    assert world.facts().snapshot.past_cards["red"] == pytest.approx(4, rel=0.01)
    world.restart()
    world.engine.restore_past_use(
        past_use.decode(past_use.encode(past)),
    )
    assert world.facts().snapshot.past_cards["red"] == pytest.approx(4, rel=0.01)


def test_the_record_is_bounded_by_merging_namespaces_and_then_dropping_days_the_oldest_first():
    days = {
        day: {Meter("red", f"team-{day}-{index}", H100): Utilisation(10) for index in range(50)} for day in range(20)
    }
    kept = {
        most: past_use.decode(past_use.encode(PastUse(1, {"red": 5}, days), most)).days for most in (10**6, 9000, 250)
    }
    assert kept[10**6] == days
    assert (kept[9000][19], kept[9000][0]) == (days[19], {Meter("red", past_use.MERGED, H100): Utilisation(500)})
    assert 0 < len(kept[250]) < 20 and 19 in kept[250]


def test_a_young_job_is_protected_until_its_inherited_minimum_run_time():
    queues = {"top": {"min_runtime": 1800}, "red": {"parent": "top"}, "own": {"guaranteed": 8}}
    for newcomer in (of("own"), of("red", priority=5), of("own", priority=100)):
        world = World(fleet(1), pods("red", 1), queues=queues, urgent_priority=100)
        world.add(pod("new", **newcomer))
        world.wait(1790)
        assert f"has its minimum run time until {timestamp(START + 1800)}" in world.said("new")
        assert world.removed == []
        world.wait(20)
        assert world.removed == ["red-0"]


def test_urgent_work_goes_first_and_preempts_across_queues_within_its_limit_and_is_not_reclaimed():
    queues = {"red": {"guaranteed": 24}, "serving": {"limit": 8, "urgent": True}}
    world = World(fleet(3), pods("red", 3), queues=queues, urgent_priority=100)
    world.add(pods("serving", 2, priority=100), pods("red", 1, first=3))
    settle(world, 20)
    assert (counts(world, "red", "serving"), len(world.removed)) == ([2, 1], 1)
    world.finish(next(one.name for one in world.pods("serving") if one.live))
    assert counts(world, "red", "serving") == [2, 1]


def test_queues_change_while_berth_runs_and_that_evicts_nobody():
    world = World(fleet(4), pods("red", 3), pods("blue", 1), queues={"red": {"limit": 16}})
    assert counts(world, "red", "blue") == [2, 0]
    assert world.said("blue-0") == "unknown queue 'blue'; its namespace may use default, red"
    world.reconfigure(queues={"red": {"limit": 24}, "blue": {}})
    assert counts(world, "red", "blue") == [3, 1]
    world.reconfigure(queues={"top": {"limit": 8}, "red": {"parent": "top"}})
    world.add(node("b1"), pods("red", 1, first=3))
    assert "queue top uses 24 GPUs of its limit of 8 GPUs" in world.said("red-3")
    world.wait(3600)
    assert (counts(world, "red", "blue"), world.removed) == ([3, 1], [])


@pytest.mark.parametrize(
    ("queues", "message"),
    [
        ({"a": {"parent": "b"}, "b": {"parent": "a"}}, "queues form a cycle: a -> b -> a"),
        ({"a": {"parent": "a"}}, "cycle: a -> a"),
        (
            {"research": {}, "a": {"parent": "reserch"}},
            "queue a has the unknown parent 'reserch'; did you mean research",
        ),
        (
            {
                "top": {"guaranteed": {"H100": 8}},
                **{name: {"parent": "top", "guaranteed": {"h100": 8}} for name in "ab"},
            },
            "children of queue top are guaranteed 16 H100 in all, above its guarantee of 8 H100",
        ),
        ({"top": {"guaranteed": 8}, "a": {"parent": "top", "guaranteed": {"L4": 9}}}, "guaranteed 9 GPUs in all"),
        ({"top": {"limit": 8}, "a": {"parent": "top", "guaranteed": 9}}, "above its limit of 8 GPUs"),
        ({"a": {"limit": {"gpus": 8}}}, "'gpus' is not gpu, cpu, memory or a GPU model"),
        ({"a": {"limit": {"memroy": 8}}}, "'memroy' is not"),
        ({"a": {"limit": {"nvidia.com/gpu": 8}}}, "'nvidia.com/gpu' is not"),
        ({"a": {"limit": {"h100": 8, "H100": 9}}}, "H100 is given twice"),
        ({f"q{depth}": {"parent": f"q{depth - 1}" if depth else ""} for depth in range(20)}, "more than 16 deep"),
    ],
)
def test_a_bad_tree_gets_a_message_that_names_it(queues, message):
    with pytest.raises(ValueError, match=message):
        Settings(queues=queues)


YEAR_ONE = {"name": "b", "domain": "leaf=A", "from": "0001-01-01T00:00:00Z", "until": "2030-01-01T00:00:00Z"}


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        *(
            ({"queues": {name: {}}}, "cannot be a queue's name")
            for name in ("", " ", "*", "a\nb", "x" * 300, "a itself")
        ),
        ({"bookings": [YEAR_ONE]}, "starts before 1970"),
    ],
)
def test_settings_that_only_look_good_are_refused(values, complaint):
    with pytest.raises(ValueError, match=complaint):
        Settings(**values)


def test_a_usage_record_with_a_day_that_no_calendar_has_is_damaged():
    with pytest.raises(InputError, match="days"):
        past_use.decode(
            past_use.encode(PastUse(START, {}, {3_000_000: {Meter("red", "default", H100): Utilisation(1)}}))
        )
