"""HAMi's device plugin on a mock NVML, under a real kubelet. Each container says which cards it was given."""

import json
from contextlib import contextmanager
from ipaddress import ip_network

import pytest

from tests import hami
from tests.builders import pod
from tests.neighbours.jobs import waits
from tests.neighbours.programs import Neighbour, folder_of
from tests.nodes import images
from tests.nodes.node import Node
from tests.tools import eventually, run

NETWORK, NODE = ip_network("192.0.2.0/24"), "gpu1"
_SAYS = "echo $NVIDIA_VISIBLE_DEVICES $CUDA_DEVICE_MEMORY_LIMIT_0 $CUDA_DEVICE_SM_LIMIT >/dev/termination-log"
_CONFIG = {
    "resourceCountName": hami.GPU,
    "resourceMemoryName": hami.MEMORY,
    "resourceMemoryPercentageName": hami.PERCENT,
    "resourceCoreName": hami.CORES,
    "deviceSplitCount": 10,
    "deviceMemoryScaling": 1,
    "deviceCoreScaling": 1,
    "libCudaLogLevel": "1",
}


@pytest.fixture(scope="module")
def values():
    return {"hami": {"enabled": True}}


@pytest.fixture(scope="module")
def machine(control_plane):
    """Its pods use the host's network, so no bridge is made, and there is still only loopback."""
    run("ip", "address", "add", f"{NETWORK[1]}/32", "dev", "lo")
    with Node(NODE, control_plane, NETWORK, NETWORK) as node:
        node.load([images.busybox()])
        yield node
    control_plane.api.delete(f"/api/v1/nodes/{NODE}")


def offered(plane):
    return plane.api.get(f"/api/v1/nodes/{NODE}").json()["status"]["allocatable"].get(hami.GPU)


@pytest.fixture
def plugin(control_plane, machine, replica):
    @contextmanager
    def started(follows_kubelet=False):
        one, folder = Neighbour(control_plane, "hami-plugin"), folder_of("hami-plugin")
        own = {"name": NODE, "operatingmode": "hami-core", "enablegetpreferredallocation": follows_kubelet}
        one.file("config.json", {"nodeconfig": [own]})
        variables = {
            "NODE_NAME": NODE,
            "HOOK_PATH": one.home,
            "LD_LIBRARY_PATH": folder,
            "MOCK_NVML_CONFIG": next(folder.glob("mock-nvml*.yaml")),
        }
        flags = f"--config-file={one.file('devices.yaml', {'nvidia': _CONFIG})}", "--device-discovery-strategy=nvml"
        with one.run(*flags, mounts={"/config": one.home, "/var/lib/kubelet": machine.kubelet_folder}, **variables):
            eventually(lambda: one.popen.poll() is not None or offered(control_plane) == "80", "the plugin offers GPUs")
            assert one.popen.poll() is None, one.log.read_text()[-3000:]
            yield one
        eventually(lambda: offered(control_plane) == "0", "the kubelet misses the plugin")

    yield started
    control_plane.reset()


def container(name, memory=None, cores=None, cards=1):
    asked = hami.part(memory, cores) | {hami.GPU: str(cards), "cpu": "10m", "memory": "16Mi"}
    return {
        "name": name,
        "image": images.BUSYBOX,
        "command": ["/bin/busybox", "sh", "-c", _SAYS],
        "env": [{"name": "CUDA_DISABLE_CONTROL", "value": "true"}],  # The library that would enforce it is not here.
        "resources": {"limits": asked},
    }


def asking(name, *containers, **options):
    return pod(name, containers=list(containers), hostNetwork=True, **options)


def assert_given_what_was_booked(plane, *names):
    for name in names:
        done = eventually(
            lambda name=name: (one := plane.pods(name)[name])["status"]["phase"] in ("Succeeded", "Failed") and one
        )
        assert done["status"]["phase"] == "Succeeded", json.dumps(done["status"])
        statuses = {
            one["name"]: one
            for key in ("initContainerStatuses", "containerStatuses")
            for one in done["status"].get(key, [])
        }
        for one, cards in zip(hami.containers(done), hami.devices(done), strict=True):
            used, *limits = statuses[one["name"]]["state"]["terminated"]["message"].split()
            assert (sorted(used.split(",")), limits) == (
                sorted(uuid for uuid, _, _ in cards),
                [f"{cards[0][1]}m", str(cards[0][2])],
            )
        assert done["metadata"]["labels"]["hami.io/vgpu-node"] == NODE, "HAMi's monitor would not find it"


def test_containers_get_the_cards_and_limits_that_berth_chose(control_plane, plugin):
    member = {"labels": {"berth.dev/gang": "g"}, "notes": {"berth.dev/gang-size": "2"}}
    pods = [
        asking("two", container("a", 20_000, 25), container("b", 70_000, 50)),
        *(asking(f"at-once-{index}", container("main", 10_000)) for index in range(3)),
        *(asking(f"g-{index}", container("main", cards=2), **member) for index in range(2)),
    ]
    with plugin():
        control_plane.create(pods, threads=4)
        assert_given_what_was_booked(control_plane, *(one["metadata"]["name"] for one in pods))


def test_an_init_containers_card_is_the_one_that_the_kubelet_passes_on(control_plane, plugin):
    running = container("small", 30_000), container("large", 60_000)
    with plugin(follows_kubelet=True):
        control_plane.create(asking("p", *running, initContainers=[container("load", 50_000)]))
        assert_given_what_was_booked(control_plane, "p")


def test_pods_wait_while_the_plugin_is_down(control_plane, plugin):
    names = [f"p-{index}" for index in range(3)]
    with plugin():
        pass
    control_plane.create([asking(name, container("main", 10_000)) for name in names])
    waits(control_plane, "p-", "where HAMi's device plugin is down")
    assert control_plane.where("p-") == []
    with plugin():
        assert_given_what_was_booked(control_plane, *names)
