"""Random trees of queues on a cluster of two GPU models, with victims that always come back."""

from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.model import keys
from scheduler.model.actions import Removal
from scheduler.model.text import timestamp
from tests.builders import gang, nodes
from tests.world import START, World

MODELS = {"H100": "h1 h2 h3 h4", "L4": "l1 l2"}
MIN_RUNTIME, BOOKED_AT = 200, 400


@st.composite
def trees(draw):
    """Each guarantee is drawn from what its parent has left, so the tree is valid and the cluster can honour it."""
    queues, left = {}, {"": {model: len(names.split()) for model, names in MODELS.items()}}
    for name in "abcde"[: draw(st.integers(2, 5))]:
        parent = draw(st.sampled_from(sorted(left)))
        left[name] = {model: draw(st.integers(0, most)) for model, most in left[parent].items()}
        left[parent] = {model: most - left[name][model] for model, most in left[parent].items()}
        guaranteed = {model: 8 * count for model, count in left[name].items()}
        spare = draw(st.sampled_from([None, None, 0, 8, 16]))
        limit = {} if spare is None else {model: amount + spare for model, amount in guaranteed.items()}
        queues[name] = {"parent": parent, "guaranteed": guaranteed, "limit": limit, "weight": draw(st.integers(1, 3))}
        queues[name] |= draw(st.sampled_from([{}, {}, {"min_runtime": MIN_RUNTIME}, {"min_runtime": 0}]))
    return queues


JOBS = st.lists(st.tuples(st.integers(0, 4), st.sampled_from([1, 1, 2, 3]), st.integers(0, 1)), min_size=4, max_size=10)


class Organisation(World):
    def __init__(self, queues, **more):
        self.queues, self.jobs = queues, {}
        super().__init__(
            [nodes(names, product=f"NVIDIA-{model}") for model, names in MODELS.items()], queues=queues, **more
        )

    def lineage(self, queue):
        return [queue, *self.lineage(self.queues[queue]["parent"])] if queue else []

    def gpus(self, queue, model, counted=lambda pod: pod.occupies):
        below = (pod for pod in self.pods() if counted(pod) and queue in self.lineage(pod.labels[keys.QUEUE]))
        return 8 * sum(pod.node in MODELS[model].split() for pod in below)

    def submit(self, queue, size, priority, **options):
        name = f"j{len(self.jobs)}x"
        self.jobs[name] = queue, size, priority
        self.add(gang(name, size, priority=priority, labels={keys.QUEUE: queue}, **options))
        return name

    def run(self, seconds):
        for _ in range(seconds // 20):
            self.wait(20)
            stopped = {pod.labels[keys.GANG] for pod in self.pods() if pod.terminating}
            self.delete(*(pod.name for pod in self.pods() if pod.terminating))
            for name in sorted(stopped):
                self.submit(*self.jobs[name])

    def _bind(self, action):
        super()._bind(action)
        for queue, options in self.queues.items():
            assert all(self.gpus(queue, model) <= most for model, most in options["limit"].items()), "above a limit"

    def _remove(self, action):
        pod, eviction = action.pod, self.engine._parts.evictions._sent[action]
        super()._remove(action)
        if action.how is not Removal.EVICTION or eviction.reason == "Booked":
            return
        lineage, newcomers = self.lineage(pod.labels[keys.QUEUE]), self.lineage(self.jobs[eviction.owner.name][0])
        least = next((self.queues[queue]["min_runtime"] for queue in lineage if "min_runtime" in self.queues[queue]), 0)
        assert self.now - pod.started >= least, "evicted inside its minimum run time"
        model = next(model for model, names in MODELS.items() if pod.node in names.split())
        for queue in set(lineage) - set(newcomers):
            owed = self.queues[queue]["guaranteed"][model]
            # Its gang may be partly within the guarantee, so it is the use with that gang which must be above.
            used = self.gpus(queue, model, lambda one: one.live or one.labels[keys.GANG] == pod.labels[keys.GANG])
            assert used > owed, "taken from a queue that borrows nothing"


def busy(queues, jobs, **more):
    world = Organisation(queues, **more)
    for index, size, priority in jobs:
        world.submit(sorted(queues)[index % len(queues)], size, priority)
        world.run(20)
    return world


@settings(max_examples=60)
@given(trees(), JOBS)
def test_limits_guarantees_and_run_times_hold_and_reclaim_comes_to_rest(queues, jobs):
    world = busy(queues, jobs)
    world.run(5 * MIN_RUNTIME)
    removed = len(world.removed)
    world.run(3 * MIN_RUNTIME)
    assert len(world.removed) == removed


@settings(max_examples=60)
@given(trees(), JOBS, st.data())
def test_a_queue_within_its_guarantee_gets_its_gang_in_a_bounded_time(queues, jobs, data):
    """The others' jobs are of one node each, so that none of them straddles a guarantee."""
    queue = max(queues)
    others = [(index, 1, priority) for index, _, priority in jobs if sorted(queues)[index % len(queues)] != queue]
    model = data.draw(st.sampled_from(sorted(MODELS)))
    world = busy(queues, others)
    if size := queues[queue]["guaranteed"][model] // 8:
        name = world.submit(queue, size, 0, nodeSelector={"nvidia.com/gpu.product": f"NVIDIA-{model}"})
        world.run(MIN_RUNTIME + 100)
        assert len(world.where(name)) == size, world.explain(name).reason


@settings(max_examples=40)
@given(trees(), JOBS)
def test_nothing_foreign_runs_in_a_booking(queues, jobs):
    times = {"from": timestamp(START + BOOKED_AT), "until": timestamp(START + 9999), "lead": 300}
    world = busy(queues, jobs, bookings=[{"name": "demo", "domain": "leaf=H", "queues": ["a"], **times}])
    world.run(BOOKED_AT)
    for _ in range(5):
        world.run(60)
        inside = [pod for pod in world.pods() if pod.live and pod.node.startswith("h")]
        assert [pod.name for pod in inside if "a" not in world.lineage(pod.labels[keys.QUEUE])] == []
