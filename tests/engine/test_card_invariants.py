"""Random events on nodes whose cards are shared: none is ever over-committed, and no lock is left behind."""

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from scheduler.model.actions import Bind, Remove, Work
from tests import hami
from tests.builders import gang, node, pod
from tests.engine.machine import ANY, books, one_of, rebuilt
from tests.engine.soaking import run_machine
from tests.world import World

CARDS = {"a1": 2, "a2": 4, "b1": 1}
PARTS = st.sampled_from([{}, {}, {"memory": 10}, {"memory": 30_000}, {"memory": 50_000, "cores": 60}, {"percent": 25}])
WISHES = st.sampled_from([{}] * 4 + [{"nvidia.com/numa-bind": "true"}, {"nvidia.com/nouse-gpuuuid": "a1-0,a2-1"}])


class SharedCluster(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = World([hami.shared_node(*one, users=3) for one in CARDS.items()], node("c1", 2))
        self.serial = 0

    @rule(size=st.integers(1, 4), cards=st.sampled_from([1, 1, 2]), part=PARTS, wishes=WISHES, urgent=st.booleans())
    def submit(self, size, cards, part, wishes, urgent):
        self.serial += 1
        name, options = f"j{self.serial}x", {"requests": hami.part(**part), "notes": wishes, "priority": 9 * urgent}
        self.world.add(gang(name, size, cards, **options) if size > 1 else pod(name, cards, **options))

    @precondition(lambda self: self.world.pods())
    @rule(which=ANY, how=st.sampled_from(["delete", "finish", "terminate"]))
    def end(self, which, how):
        getattr(self.world, how)(one_of(self.world.pods(), which).name)

    @rule()
    def terminating_pods_go(self):
        self.world.delete(*(one.name for one in self.world.pods() if one.terminating))

    @rule(name=st.sampled_from(list(CARDS)), sick=st.sampled_from([(), (0,)]))
    def a_card_fails_or_recovers(self, name, sick):
        notes = {hami.REGISTER: hami.register(name, CARDS[name], users=3, sick=sick)}
        self.world.patch(name, metadata={"annotations": notes})

    @rule(slow=st.sampled_from([(), ("a1",), tuple(CARDS)]))
    def kubelets_dawdle(self, slow):
        self.world.admits = lambda name: name not in slow
        self.world.settle()

    @rule(kinds=st.sampled_from([(), (Bind,), (Work, Remove)]))
    def delay(self, kinds):
        self.world.delays = lambda action: isinstance(action, kinds)
        self.world.resume()

    @rule()
    def delay_or_resume_the_watch(self):
        self.world.watching = not self.world.watching
        self.world.add(node("idle1", 0))

    @rule(ending=st.sampled_from(["-1", "x", "none"]))
    def refuse_binds(self, ending):
        self.world.bind_error = lambda name: "refused" if name.endswith(ending) else ""

    @rule(binds=st.integers(0, 2))
    def crash_soon(self, binds):
        self.world.crash_after_lock, self.world.crash_after_binds = not binds, binds or None

    @rule()
    def restart(self):
        self.world.revive()

    @rule(seconds=st.sampled_from([1, 10, 70]))
    def wait(self, seconds):
        self.world.wait(seconds)

    @invariant()
    def no_card_is_overcommitted(self):
        assert self.world.overcommitted() == []

    @invariant()
    def the_store_equals_a_fresh_rebuild(self):
        if self.world.watching and not self.world.engine._parts.binder._in_flight:
            assert books(self.world.engine) == books(rebuilt(self.world))

    def teardown(self):
        world = self.world
        world.watching, world.crash_after_lock, world.crash_after_binds = True, False, None
        world.add(node("idle1", 0))
        self.refuse_binds("none")
        self.kubelets_dawdle(())
        self.delay(())
        if not world.active:
            world.revive()
        world.wait(30)
        assert ([world.lock(name) for name in CARDS], world.overcommitted()) == ([None] * len(CARDS), [])
        world.delete(*(one.name for one in world.pods()))
        assert (world.reservations(), world.ledger.usage.by_account) == ([], {})


def test_the_invariants_hold():
    run_machine(SharedCluster, 60)
