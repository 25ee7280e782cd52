"""A job that asks for notice is told when it will be stopped, and goes once it has saved."""

import pytest

from scheduler.model import keys
from scheduler.model.actions import Annotate
from scheduler.model.text import timestamp
from tests.builders import budget, gang, nodes, pod
from tests.engine.measured import Measured
from tests.engine.test_bookings import booking
from tests.engine.test_moves import MOVABLE, fragmented
from tests.engine.test_suspension import URGENT, exits, running
from tests.engine.timed import DAY, HOUR, Timed
from tests.job_controller import job
from tests.world import START, World

NOTICE = {keys.NOTICE: "5m"}


def told(world, prefix):
    return {one.stop_at for one in world.pods(prefix) if one.live}


def save(world, name, ago=0):
    world.annotate(name, {keys.LAST_CHECKPOINT: f"{world.now - ago:.3f}"})


def last_of(world, prefix):
    return world.pods(prefix)[-1].name


def under_notice(**settings):
    world = running(job("train", 2, notes=NOTICE), **settings)
    world.add(gang("urgent", 2, **URGENT))
    return world, world.now


def test_a_victim_is_told_and_is_stopped_as_soon_as_any_member_has_saved():
    world, began = under_notice()
    world.wait(100)
    assert (told(world, "train"), len(world.where("train"))) == ({began + 300}, 2)
    assert f"have until {timestamp(began + 300)} to save" in world.explain("urgent").reason
    victim = world.explain("train")
    assert (victim.state, victim.reason) == ("running", f"it has until {timestamp(began + 300)} to save its work")
    save(world, last_of(world, "train"))
    assert world.controller.is_suspended("train")
    exits(world)
    assert (world.where("urgent"), world.controller.failures["train"]) == (["a1", "a2"], 0)


@pytest.mark.parametrize(("queue", "seconds"), [({}, 300), ({"max_notice": 40}, 40)])
def test_one_that_does_not_answer_is_stopped_when_the_time_is_up(queue, seconds):
    world, _ = under_notice(queues={"default": queue})
    world.wait(seconds - 1)
    assert not world.controller.is_suspended("train")
    world.wait(1)
    assert world.controller.is_suspended("train")


def test_a_queue_can_allow_none_and_by_default_allows_ten_minutes():
    assert under_notice(queues={"default": {"max_notice": 0}})[0].controller.is_suspended("train")
    world = running(job("train", 2, notes={keys.NOTICE: "9h"}))
    world.add(gang("urgent", 2, **URGENT))
    assert told(world, "train") == {world.now + 600}


@pytest.mark.parametrize("ago", [HOUR, -DAY], ids=["old", "from the future"])
def test_a_checkpoint_that_is_not_of_now_is_no_answer(ago):
    world, _ = under_notice()
    save(world, last_of(world, "train"), ago)
    world.wait(10)
    assert not world.controller.is_suspended("train")


def test_it_may_be_asked_for_on_the_job_and_a_mistake_in_it_is_named():
    document = job("train", 2)
    document["metadata"]["annotations"] = NOTICE
    world = running(document)
    world.add(gang("urgent", 2, **URGENT), pod("vague", notes={keys.NOTICE: "5"}))
    assert told(world, "train") == {world.now + 300}
    assert "berth.dev/notice is '5'; it must be a duration with its unit" in world.said("vague")


@pytest.mark.parametrize("how", ["the newcomer is deleted", "it finds other room"])
def test_a_stop_that_is_called_off_withdraws_it(how):
    world, _ = under_notice()
    world.wait(30)
    world.delete("urgent-0", "urgent-1") if "deleted" in how else world.add(nodes("b1 b2"))
    world.wait(20)
    assert told(world, "train") == {None}
    world.wait(HOUR)
    assert (len(world.where("train")), world.reservations()) == (2, [])
    assert [text for _, text in world.events].count("it is not to be stopped after all") == 1


@pytest.mark.parametrize("saves", [False, True])
def test_a_new_leader_carries_it_on(saves):
    world, began = under_notice()
    world.wait(200)
    world.active = False
    world.restart()
    if saves:
        save(world, last_of(world, "train"))
    world.wait(10)
    world.revive()
    world.wait(5)
    assert world.controller.is_suspended("train") == saves
    world.wait(began + 300 - world.now)
    assert world.controller.is_suspended("train")


def test_a_new_leader_withdraws_one_that_nobody_needs():
    world, _ = under_notice()
    world.active = False
    world.restart()
    world.delete("urgent-0", "urgent-1")
    world.revive()
    world.wait(40)
    assert told(world, "train") == {None}


def test_writes_that_are_lost_are_repeated():
    world = running(job("train", 2, notes=NOTICE))
    for change, expected in (
        (lambda: world.add(gang("urgent", 2, **URGENT)), world.now + 300),
        (lambda: world.delete("urgent-0", "urgent-1"), None),
    ):
        world.loses = lambda signal: isinstance(signal, Annotate)
        change()
        world.wait(30)
        world.loses = lambda _: False
        world.wait(30)
        assert told(world, "train") == {expected}


def test_its_owner_cannot_put_the_stop_off():
    world, began = under_notice()
    for _ in range(5):
        world.wait(59)
        for one in world.pods("train"):
            world.annotate(one.name, {keys.STOP_AT: timestamp(world.now + DAY), keys.NOTICE: "1h"})
    world.wait(began + 300 - world.now)
    assert world.controller.is_suspended("train")


def test_each_victim_goes_once_it_has_saved_and_one_that_takes_no_notice_goes_last():
    jobs = job("quick", 1, notes=NOTICE), job("slow", 1, notes=NOTICE), job("plain", 1)
    world = running(*jobs, names="a1 a2 a3")
    world.add(gang("urgent", 3, **URGENT))

    def suspended():
        return [name for name in ("quick", "slow", "plain") if world.controller.is_suspended(name)]

    save(world, last_of(world, "quick"))
    exits(world)
    world.wait(200)
    assert suspended() == ["quick"]
    save(world, last_of(world, "slow"))
    assert suspended() == ["quick", "slow", "plain"]
    exits(world)
    assert len(world.where("urgent")) == 3


def test_a_victim_that_ends_meanwhile_does_not_start_the_others_clocks_again():
    world = World(nodes("a1 a2"), pod("one", notes=NOTICE), pod("two", notes=NOTICE))
    world.add(gang("urgent", 2, **URGENT))
    world.wait(250)
    world.finish("one")
    world.wait(50)
    assert world.removed == ["two"]


def test_a_disruption_budget_that_comes_meanwhile_is_kept():
    world = running(job("train", 2, notes=NOTICE, labels={"app": "t"}))
    world.add(gang("urgent", 2, **URGENT))
    world.add(budget("keep", {"app": "t"}, 0))
    world.wait(400)
    assert (told(world, "train"), len(world.where("train"))) == ({None}, 2)


def test_the_notice_counts_toward_its_time_limit():
    world = running(job("train", 2, notes=NOTICE | {keys.TIME_LIMIT: "1h"}))
    world.add(gang("urgent", 2, **URGENT))
    world.wait(300)
    assert world.models["Job", "default", "train"].switch.record.time_left == pytest.approx(HOUR - 305, abs=2)


def test_it_counts_toward_the_time_for_which_a_borrower_can_delay_a_reclaim():
    queues = {"owner": {"guaranteed": 8, "namespaces": ["owner"]}}
    world = World(
        nodes("a1"), pod("low", notes=NOTICE, labels={"app": "l"}), budget("b", {"app": "l"}, 0), queues=queues
    )
    world.add(pod("claim", namespace="owner"))
    world.wait(599)
    assert (told(world, "low"), world.removed) == ({START + 600}, [])
    world.wait(2)
    assert world.removed == ["low"]


def test_a_move_gives_it_with_both_rooms_held():
    world = fragmented(notes=MOVABLE | NOTICE)
    world.add(pod("big"))
    world.wait(280)
    assert (world.where("small"), world.reservations()) == (["a1"], [("a1", "clearing"), ("a2", "destination")])
    exits(world)
    world.wait(30)
    exits(world)
    assert (world.where("big"), world.where("small")) == (["a1"], ["a2"])


def test_an_idle_job_gets_it_too():
    world = Measured(nodes("a1"), queues={"default": {"when_idle": "stop"}})
    world.idle.add("nb")
    world.controller.run(job("nb", 1, notes=NOTICE))
    while told(world, "nb") == {None}:
        world.wait(30)
    (stop_at,) = told(world, "nb")
    world.wait(stop_at - 1 - world.now)
    assert not world.controller.is_suspended("nb")
    world.wait(2)
    assert world.controller.is_suspended("nb")


@pytest.mark.parametrize("kind", ["time limit", "booking"])
def test_a_stop_whose_time_is_known_is_told_ahead_and_comes_on_time(kind):
    limit = {keys.TIME_LIMIT: "1h"} if kind == "time limit" else {}
    world = World(nodes("a1 a2"), bookings=[] if limit else [booking(1, lead=0)])
    world.controller.run(job("train", 2, notes=NOTICE | limit))
    world.wait(HOUR - 310)
    assert told(world, "train") == {None}
    world.wait(10)
    assert told(world, "train") == {START + HOUR}
    save(world, last_of(world, "train"))
    world.wait(299)
    assert not world.controller.is_suspended("train")
    world.wait(2)
    assert world.controller.is_suspended("train")


def test_a_booking_that_is_news_gives_the_whole_notice_and_one_that_is_dropped_withdraws_it():
    world = running(job("train", 2, notes=NOTICE))
    world.wait(HOUR - 60)
    world.reconfigure(bookings=[booking(1)])
    began = world.now
    world.wait(100)
    assert 300 <= min(told(world, "train")) - began <= 305
    world.reconfigure(bookings=[])
    world.wait(20)
    assert told(world, "train") == {None}


@pytest.mark.parametrize("promised", [True, False])
def test_a_borrower_is_told_early_enough_for_a_promised_start(promised):
    world = Timed(nodes("a1"))
    world.submit("old", 1, DAY if promised else 2 * HOUR, **{"limit": 2 * HOUR} if promised else {})
    world.add(nodes("a2"))
    world.submit("big", 2, HOUR)
    world.wait(700)
    world.submit("small", 1, 3 * HOUR, notes={keys.NOTICE: "10m"})
    assert world.where("small") == ["a2"]
    world.wait(3 * HOUR)
    late = world.starts["big"][0] - START - 2 * HOUR
    assert late <= 100 if promised else 600 <= late <= 700


@pytest.mark.parametrize("notes", [NOTICE, {keys.SAVES_ON_STOP: "true"}])
def test_a_job_that_saves_costs_only_its_restart(notes):
    world = World(nodes("a1 a2"), pod("saver", notes=notes))
    world.wait(DAY)
    world.add(pod("young"))
    world.wait(HOUR)
    (remedy,) = (one for one in world.place(1, priority=1000).remedies if one.action == "preempt")
    assert [(loss.name, loss.gpu_hours) for loss in remedy.losses] == [("default/saver", 0.3)]
