import pytest

from scheduler.model.resources import parse_amount
from tests.builders import decode, pod
from topology.errors import InputError


@pytest.mark.parametrize(
    ("resource", "quantity", "amount"),
    [
        ("cpu", "250m", 250),
        ("cpu", 1.5, 1500),
        ("cpu", "100u", 1),
        ("memory", "1Gi", 2**30),
        ("memory", "12e6", 12_000_000),
        ("memory", "1.5k", 1500),
        ("memory", "1E", 2**53),
    ],
)
def test_quantities(resource, quantity, amount):
    assert parse_amount(resource, quantity) == amount


@pytest.mark.parametrize("quantity", ["", "-1", "1GB", "1e999", "nan", "1 1"])
def test_bad_quantities(quantity):
    with pytest.raises(InputError, match="not a quantity"):
        parse_amount("memory", quantity)


def asks(cpu, **more):
    return {"name": "c", "resources": {"requests": {"cpu": cpu}}, **more}


SIDECAR = {"restartPolicy": "Always"}
CPUS = {
    "containers add up": ({"containers": [asks(1), asks(2)]}, 3),
    "the largest init container counts if larger": ({"containers": [asks(1)], "initContainers": [asks(5), asks(4)]}, 5),
    "sidecars run beside the containers": ({"containers": [asks(1)], "initContainers": [asks(2, **SIDECAR)]}, 3),
    "and beside later init containers": ({"containers": [asks(1)], "initContainers": [asks(2, **SIDECAR), asks(4)]}, 6),
    "but not earlier ones": ({"containers": [asks(1)], "initContainers": [asks(4), asks(2, **SIDECAR)]}, 4),
    "a limit stands for a missing request": ({"containers": [{"resources": {"limits": {"cpu": 7}}}]}, 7),
    "pod-level requests replace the sum": ({"containers": [asks(1)], "resources": {"requests": {"cpu": 9}}}, 9),
    "a pod-level limit does not": ({"containers": [asks(1)], "resources": {"limits": {"cpu": 9}}}, 1),
    "overhead comes on top": (
        {"containers": [asks(1)], "resources": {"requests": {"cpu": 2}}, "overhead": {"cpu": 1}},
        3,
    ),
}


@pytest.mark.parametrize(("spec", "cpus"), CPUS.values(), ids=CPUS)
def test_requests_are_counted_as_the_kubelet_does(spec, cpus):
    assert dict(decode(pod("p", **spec)).shape.requests) == {"cpu": cpus * 1000, "pods": 1}


def test_a_pod_being_shrunk_keeps_its_old_size_until_the_node_agrees():
    status = {"containerStatuses": [{"name": "c", "allocatedResources": {"cpu": "4"}}]}
    assert dict(decode(pod("p", containers=[asks(1)]) | {"status": status}).shape.requests)["cpu"] == 4000


def resized(cpu, allocated, applied, pending="", **spec):
    sizes = [{"name": "c", "allocatedResources": {"cpu": allocated}, "resources": {"requests": {"cpu": applied}}}]
    conditions = [{"type": "PodResizePending", "status": "True", "reason": pending}] if pending else []
    status = {"initContainerStatuses" if spec else "containerStatuses": sizes, "conditions": conditions}
    return pod("p", containers=[asks(cpu, name="main" if spec else "c")], **spec) | {"status": status}


RESIZES = {
    "growth that is put off is counted": (resized(8, 1, 1, "Deferred"), 8),
    "growth that is refused is not": (resized(100, 1, 1, "Infeasible"), 1),
    "shrinking counts once the container has shrunk": (resized(1, 1, 4), 4),
    "a sidecar is resized too": (resized(1, 5, 5, initContainers=[asks(2, **SIDECAR)]), 6),
    "and so is an init container": (resized(1, 5, 5, initContainers=[asks(2)]), 5),
}


@pytest.mark.parametrize(("document", "cpus"), RESIZES.values(), ids=RESIZES)
def test_a_resize_in_place(document, cpus):
    assert dict(decode(document).shape.requests)["cpu"] == cpus * 1000


@pytest.mark.parametrize("text", ["2026-03-01T01:00:00+01:00", "2026-03-01 00:00:00", "1772323200"])
def test_checkpoint_times(text):
    assert decode(pod("p", notes={"berth.dev/last-checkpoint": text})).checkpoint == 1772323200


@pytest.mark.parametrize(
    ("wanted", "running", "resize", "cores"), [(2, 8, "", 8), (8, 2, "Deferred", 8), (100, 2, "Infeasible", 2)]
)
def test_a_resize_of_the_whole_pod(wanted, running, resize, cores):
    document = pod("p", 0, on="a1", resources={"requests": {"cpu": wanted}})
    document["status"] |= {"resources": {"requests": {"cpu": running}}, "allocatedResources": {"cpu": running}}
    document["status"]["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": resize}]
    assert decode(document).size.cpu == 1000 * cores
