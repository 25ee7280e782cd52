"""What an event costs while many gangs wait for room that it does not free."""

from loadtests.bench.common import engine_with, milliseconds
from scheduler.kube import samples
from scheduler.model import keys
from tests.builders import SPINE, flatten, gang, pod

NODES = 2000


def behind_a_full_spine(distinct):
    """3,000 pods wait for the first spine, and pods end in the last."""
    running = [samples.pod(f"v-{index}", on=f"gpu-{index:05}") for index in range(NODES)]
    waiting = [
        pod(f"w-{index}", requests={"cpu": f"{1000 + (index if distinct else 0)}m"}, nodeSelector={SPINE: "spine-0"})
        for index in range(3000)
    ]
    return event_cost([*samples.fleet(NODES), *running, *waiting], running)


def beside_gangs(spares):
    """500 gangs fill the cluster, and small pods end among them."""
    notes = {keys.SPARES: str(spares)}
    gangs = [gang(f"g{index}", 4, required="leaf", notes=notes) for index in range(500)]
    small = [samples.pod(f"v-{index}", 0, on=f"gpu-{index:05}") for index in range(NODES)]
    members = [
        member | {"spec": member["spec"] | {"nodeName": f"gpu-{index:05}"}}
        for index, member in enumerate(flatten(gangs))
    ]
    return event_cost([*samples.fleet(NODES), *members, *small], small)


def event_cost(documents, running):
    engine, ending = engine_with(documents), reversed(running)

    def event():
        engine.remove(("Pod", next(ending)["metadata"]["uid"]))
        engine.advance()

    return milliseconds(event, 41)


def main():
    for label, measure in (("pods that all differ", behind_a_full_spine), ("gangs that lack a spare", beside_gangs)):
        plain, hard = measure(0), measure(1)
        print(f"an event with {label}: {hard:.2f} ms, against {plain:.2f} ms, {hard / plain:.1f} times", flush=True)
