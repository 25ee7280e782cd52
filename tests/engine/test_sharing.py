"""Pods get parts of single cards, on nodes that run HAMi's device plugin."""

import pytest

from scheduler.model import cards, keys
from scheduler.model.text import timestamp
from scheduler.queries.capacity import capacity
from scheduler.queries.models import CapacityQuery, NoQuery
from scheduler.queries.overview import topology
from tests import hami
from tests.builders import gang, node, pod
from tests.hami import MIB, fraction, part, placed, shared_node
from tests.job_controller import job
from tests.world import World, still


def node_answer(world, name="a1"):
    return next(one for one in topology(world.facts(), NoQuery()).nodes if one.name == name)


def given(world, name):
    return hami.devices(world.store[world._key(name)])


def container(name, cards, *amounts, **fields):
    asked = part(*amounts) | ({hami.GPU: str(cards)} if cards else {})
    return {"name": name, "image": "x", "resources": {"limits": asked, "requests": asked}} | fields


def test_eight_cards_are_eight_gpus_and_those_in_use_are_not_whole():
    world = still(shared_node("a1", sick=[7]), placed("theirs", "a1", [0, 1], 1000))
    assert (world.place(1, 5).fits, world.place(1, 6).fits) == (True, False)
    cards = node_answer(world).cards
    assert [(card.free_mebibytes, card.state) for card in cards[::7]] == [(MIB - 1000, ""), (0, "unhealthy")]


@pytest.mark.parametrize(
    "register",
    ["[{", "[]", hami.register("a1", 8, mode="mig"), hami.register("a1", 8, id="same"), "a,b:", "[" * 9999],
    ids=["cut off", "empty", "mig", "one card many times", "short", "nested"],
)
def test_a_node_whose_cards_cannot_be_counted_gets_a_warning_and_no_gpu_pod(register):
    world = World(shared_node("a1", notes={hami.REGISTER: register}), pod("p", 1), pod("plain", 0))
    assert (world.where("p"), node_answer(world).gpus) == (["a1"], 0)
    assert any("gets no GPU pods" in warning for warning in topology(world.facts(), NoQuery()).warnings)


def test_the_register_of_older_releases_is_read():
    old = "".join(f"a1-{at},10,{MIB},100,NVIDIA H100,0,true,{at},hami-core:" for at in range(2))
    assert len(node_answer(still(shared_node("a1", 2, notes={hami.REGISTER: old}))).cards) == 2


def test_more_gpus_than_the_node_has_are_not_believed():
    inflated = node("a1", 8, size={hami.GPU: "80"})
    assert not still(inflated).place(2, 8).fits


def test_nothing_is_bound_to_such_a_node_until_hami_is_switched_on():
    world = World(shared_node("a1"), pod("p", 1), hami=False)
    assert (world.where("p"), "HAMi is not switched on" in world.said("p")) == ([], True)


@pytest.mark.parametrize(
    ("asked", "memory", "cores"),
    [
        ({}, MIB, 100),
        ({"memory": 3000}, 3000, 0),
        ({"memory": 3000, "cores": 30}, 3000, 30),
        ({"percent": 25}, MIB // 4, 0),
        ({"percent": 100}, MIB, 100),
        ({"percent": 25, "memory": 3000}, 3000, 0),
        ({"cores": 30}, MIB, 30),
        ({"memory": 3000, "cores": 250}, 3000, 100),
    ],
)
def test_a_container_gets_what_hami_would_give_it(asked, memory, cores):
    assert given(World(shared_node("a1", 1), fraction("p", **asked)), "p") == [[("a1-0", memory, cores)]]


@pytest.mark.parametrize(
    ("asked", "users", "fitting"),
    [({"memory": 30_000}, 10, 2), ({"memory": 1, "cores": 30}, 10, 3), ({"memory": 1}, 4, 4)],
    ids=["memory", "cores", "users"],
)
def test_a_card_fills_by_whichever_runs_out_first(asked, users, fitting):
    world = World(shared_node("a1", 1, users=users), [fraction(f"p{at}", **asked) for at in range(6)])
    assert (len(world.where("p")), world.overcommitted()) == (fitting, [])
    world.finish(next(one.name for one in world.pods() if one.live))
    assert len(world.where("p")) == fitting


def test_all_the_cores_need_an_unused_card_and_then_keep_everyone_out():
    world = World(shared_node("a1", 2), placed("small", "a1", [0], 10), fraction("greedy", 10, 100))
    world.add(fraction("greedy2", 10, 100), [fraction(f"p{at}", 10) for at in range(2)])
    assert [world.cards(name)[1] for name in ("greedy", "greedy2", "p0", "p1")] == [[1], [], [0], [0]]


def test_leftovers_of_two_cards_do_not_add_up():
    world = World(shared_node("a1", 2), placed("theirs", "a1", [0, 1], 50_000), fraction("p", 40_000))
    assert (world.where("p"), world.explain("p").cause) == ([], "fragmented")


def test_each_container_has_its_own_entry_and_an_init_container_reuses_the_room():
    containers = [container("idle", 0), container("one", 1, 50_000), container("two", 1, 30_000, 20)]
    world = World(shared_node("a1", 1), pod("p", 0, containers=containers, initContainers=[container("i", 1, 45_000)]))
    assert given(world, "p") == [[("a1-0", 45_000, 0)], [], [("a1-0", 50_000, 0)], [("a1-0", 30_000, 20)]]
    assert (world.overcommitted(), node_answer(world).cards[0].free_mebibytes) == ([], 0)


def test_containers_that_ask_for_whole_gpus_get_different_cards():
    world = World(shared_node("a1", 4), pod("p", 0, containers=[container("one", 1), container("two", 3)]))
    assert ([len(own) for own in given(world, "p")], world.cards("p")) == ([1, 3], ("a1", [0, 1, 2, 3]))


@pytest.mark.parametrize(
    ("notes", "cards"),
    [
        ({"nvidia.com/use-gpuuuid": "a1-2, a1-9"}, [2]),
        ({"nvidia.com/nouse-gpuuuid": "a1-0,a1-1,a1-2"}, [3]),
        ({"nvidia.com/use-gputype": "a100,h100", "nvidia.com/use-gpuuuid": "a1-1"}, [1]),
        ({"nvidia.com/use-gputype": "A100"}, []),
        ({"nvidia.com/nouse-gputype": "h100"}, []),
        ({"nvidia.com/vgpu-mode": "mig"}, []),
    ],
)
@pytest.mark.parametrize("memory", [None, 1000])
def test_annotations_narrow_the_cards(notes, cards, memory):
    world = World(shared_node("a1", 4), fraction("p", memory, notes=notes))
    assert world.cards("p")[1] == cards
    assert cards or next(iter(notes)) in world.said("p")


def test_numa_bind_and_cordoned_cards():
    world = World(shared_node("a1", 4, notes={"hami.io/device-cordon": "a1-0, a1-3"}))
    world.add(fraction("bound", 10, cards=2, notes={"nvidia.com/numa-bind": "true"}), fraction("free", 10, cards=2))
    assert (world.cards("bound")[1], world.cards("free")[1]) == ([], [1, 2])


@pytest.mark.parametrize(
    ("asking", "reason"),
    [
        (fraction("p", 90_000), "90,000 MiB of one card (nvidia.com/gpumem), and the largest has 80,000 MiB"),
        (fraction("p", percent=150), "gpumem-percentage is 150"),
        (fraction("p", 1000, cards=0), "add nvidia.com/gpu: 1"),
    ],
)
def test_a_share_that_no_card_can_give_is_named(asking, reason):
    assert reason in World(shared_node("a1"), asking).said("p")


def test_a_share_waits_with_a_reason_where_no_node_has_cards():
    assert "no node has cards to share" in World(node("a1"), fraction("p", 1000)).said("p")


@pytest.mark.parametrize("damaged", ["", "a1-0,NVIDIA,lots,0:;", "elsewhere,NVIDIA,10,0:;"])
def test_a_running_pod_whose_cards_are_unknown_closes_its_node(damaged):
    world = World(
        shared_node("a1"), placed("theirs", "a1", [0], 10, notes={hami.ALLOCATED: damaged}), fraction("p", 10)
    )
    assert f"{hami.ALLOCATED} is missing or damaged" in world.said("p")
    world.delete("theirs")
    assert world.where("p") == ["a1"]


def test_cards_that_hami_has_named_for_a_pod_not_yet_bound_are_taken():
    theirs = placed("theirs", "a1", [0], 70_000, schedulerName="hami-scheduler")
    del theirs["spec"]["nodeName"]
    theirs["status"] = {"phase": "Pending"}
    world = World(shared_node("a1", 2), theirs)
    world.set_lock("a1", f"{timestamp(world.now)},default,theirs")
    world.add(fraction("p", 20_000))
    world.patch("theirs", spec={"nodeName": "a1"})
    world.set_lock("a1", None)
    world.wait(1)
    assert world.cards("p") == ("a1", [1])


def test_cards_that_a_pod_names_for_itself_are_not_taken_without_the_nodes_lock():
    squatter = placed("squatter", "a1", [0], 70_000, schedulerName="nobody")
    del squatter["spec"]["nodeName"]
    squatter["status"] = {"phase": "Pending"}
    assert World(shared_node("a1", 1), squatter, fraction("p", 20_000)).cards("p") == ("a1", [0])


@pytest.mark.parametrize("forged", ["{uuid},NVIDIA,1,0:;", "", None], ids=["understated", "damaged", "removed"])
def test_a_bound_pod_is_charged_what_it_was_given_whatever_its_annotation_says_later(forged):
    world = World(shared_node("a1", 1), fraction("big", 70_000))
    uuid = world.pods("big")[0].assignment.slices[0][0].uuid
    world.annotate("big", {"hami.io/vgpu-devices-allocated": forged and forged.format(uuid=uuid)})
    world.add(fraction("too-big", 20_000), fraction("small", 5_000))
    assert [one.name for one in world.pods() if one.live] == ["big", "small"]
    world.restart()
    assert world.where("too-big") == []


def test_a_gang_of_fractions_starts_whole_or_not_at_all():
    world = World(shared_node("a1", 1), shared_node("b1", 1), gang("big", 5, 1, requests=part(30_000)))
    assert (world.where("big"), world.explain("big-0").cause) == ([], "never-fits")
    world.add(gang("g", 4, 1, requests=part(30_000)))
    assert (sorted(world.where("g")), world.overcommitted()) == (["a1", "a1", "b1", "b1"], [])


def test_room_that_is_held_on_cards_is_kept():
    world = World(shared_node("a1", 1), gang("g", 2, 1, requests=part(30_000)))
    world.delete("g-1")
    world.add(fraction("thief", 30_000), fraction("small", 20_000))
    assert (world.where("thief"), world.where("small")) == ([], ["a1"])


def test_only_the_pods_on_one_card_are_evicted_for_it():
    low = [placed(f"low{at}", "a1", [card], 30_000) for at, card in enumerate((0, 0, 1))]
    world = World(shared_node("a1", 2), low, gang("urgent", 1, 1, priority=1000))
    world.wait(5)
    assert world.removed == ["low2"]
    world.delete("low2")
    assert world.cards("urgent-0") == ("a1", [1])


def test_a_fraction_is_moved_to_free_a_whole_card():
    world = World(shared_node("a1", 1), defragmentation={"mode": "move", "max_work_lost": 10})
    world.controller.run(job("small", 1, 1, requests=part(20_000), notes={keys.MOVABLE: "true"}))
    world.add(shared_node("a2", 1), placed("fixed", "a2", [0], 20_000), pod("whole", 1))
    world.wait(5)
    world.delete(*(one.name for one in world.pods() if one.terminating))
    world.wait(5)
    assert (world.where("whole"), world.where("small"), world.controller.failures["small"]) == (["a1"], ["a2"], 0)


def test_quota_counts_a_share_as_its_part_of_a_card():
    quarters = [fraction(f"p{at}", MIB // 4, labels={keys.QUEUE: "team"}) for at in range(6)]
    world = World(shared_node("a1"), quarters, queues={"team": {"limit": {"H100": 1}}})
    assert (len(world.where("p")), world.explain("p5").cause) == (4, "over-quota")


def test_a_member_on_a_card_that_fails_is_stranded_and_its_neighbours_are_not():
    world = World(shared_node("a1", 2), gang("g", 2, 1, requests=part(50_000)))
    world.add(shared_node("a1", 2, sick=[0]))
    on_failed_node = [one.name for one in world.engine._parts.store.pods.values() if one.on_failed_node]
    assert [world.cards(name) for name in on_failed_node] == [("a1", [0])]


def test_fractions_go_to_a_card_in_use_and_leave_the_best_sets_whole():
    world = World(shared_node("a1", 8), shared_node("a2", 8), placed("theirs", "a2", [5], 10_000))
    for at in range(3):
        world.add(fraction(f"p{at}", 30_000))
    assert [world.cards(f"p{at}") for at in range(2)] == [("a2", [5])] * 2
    assert world.cards("p2")[0] == "a2"
    assert world.cards("p2")[1][0] in (4, 6, 7)


def test_whole_gpus_get_the_best_linked_set():
    """Its cards are bridged in pairs."""
    world = World(shared_node("a1", 8, product="NVIDIA-H100-NVL"), placed("theirs", "a1", [0], 10))
    for name, gpus in (("two", 2), ("one", 1), ("four", 4)):
        world.add(pod(name, gpus))
    assert [world.cards(name)[1] for name in ("two", "one", "four")] == [[2, 3], [1], [4, 5, 6, 7]]


def test_answers_count_shares_and_say_who_picks_the_cards():
    world = still(shared_node("a1", 2), placed("theirs", "a1", [0], 50_000))
    room = capacity(world.facts(), CapacityQuery(gpus_per_pod=1, gpu_memory=25_000))
    assert (room.slots, room.devices[0].free, room.devices[0].free_mebibytes) == (4, 1, 30_000)
    asked = {"resources": {hami.MEMORY: "25000"}}
    assert [world.place(pods, 1, **asked).fits for pods in (4, 5)] == [True, False]
    assert (world.place(1, 1).bottleneck.cards, still(node("a1")).place(1, 1).bottleneck.cards) == (
        "chosen",
        "predicted",
    )
    assert [use.cards for use in node_answer(world).uses] == [0.625]


def test_a_long_list_of_cards_is_parsed_once():
    avoided = ",".join(["a1-0", *(f"GPU-{number:032}" for number in range(5000))])
    before = cards._listed.cache_info().misses
    world = World(
        [shared_node(f"a{at}", 2) for at in range(1, 20)],
        fraction("p", 1000, notes={"nvidia.com/nouse-gpuuuid": avoided}),
    )
    assert world.cards("p") not in (("a1", [0]), (None, []))
    assert cards._listed.cache_info().misses - before <= 2


def test_what_a_pod_says_reaches_its_reason_as_plain_text_of_bounded_length():
    world = World(shared_node("a1", 2), fraction("p", 1000, notes={"nvidia.com/use-gputype": "X\x1b[2J\x07\u202e"}))
    world.add(gang("g", 1, required="x" * 200_000), pod("q", notes={"berth.dev/gang": "y" * 200_000}))
    said = [world.said("p"), world.said("g-0"), world.said("q"), *(world.explain(name).reason for name in "pgq")]
    assert all(text.isprintable() and 0 < len(text) < 2000 for text in said)
    assert "X\\x1b[2J\\x07\\u202e" in said[0]
