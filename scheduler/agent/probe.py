"""Reads this node's GPUs: links and UUIDs from nvidia-smi, and which are free from the kubelet."""

import asyncio
import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import grpc

from scheduler.agent.proto import podresources_pb2 as pb
from scheduler.model.resources import NVIDIA_GPU
from topology.errors import InputError
from topology.smi import parse_matrix

_TIMEOUT = 20
_LISTER = "/v1.PodResourcesLister/"


async def _smi(command: str, *arguments: str) -> str:
    try:
        process = await asyncio.create_subprocess_exec(
            command, *arguments, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
        )
    except OSError as error:
        raise InputError(f"cannot run {command}: {error.strerror}") from error
    try:
        output, _ = await asyncio.wait_for(process.communicate(), _TIMEOUT)
    except TimeoutError:
        process.kill()
        raise InputError(f"{command} did not answer within {_TIMEOUT} s") from None
    if process.returncode:
        raise InputError(f"{command} failed: {output.decode(errors='replace').strip()[:300]}")
    return output.decode(errors="replace")


async def read_hardware(command: str) -> tuple[str, tuple[str, ...]]:
    """The link matrix without its legend, and each GPU's UUID by index."""
    text = await _smi(command, "topo", "-m")
    matrix = "\n".join(
        line.rstrip() for line in text.splitlines() if line.strip() and "=" not in line and "Legend" not in line
    )
    listed = await _smi(command, "--query-gpu=index,uuid", "--format=csv,noheader")
    uuids = {int(index): uuid for index, uuid in re.findall(r"(?m)^\s*(\d+),\s*(\S+)", listed)}
    if sorted(uuids) != list(range(parse_matrix(matrix).gpus)):
        raise InputError("nvidia-smi lists other GPUs than its matrix has")
    return matrix, tuple(uuids[index] for index in sorted(uuids))


async def read_device_files(command: str) -> dict[str, str]:
    """Each GPU's name under /dev, by UUID. The number in it is the driver's minor number, and need not be the index."""
    try:
        gpus = ElementTree.fromstring(await _smi(command, "-q", "-x")).findall("gpu")
    except ElementTree.ParseError as error:
        raise InputError(f"{command} -q -x did not print XML: {error}") from error
    return {gpu.findtext("uuid", ""): f"nvidia{gpu.findtext('minor_number')}" for gpu in gpus}


@dataclass(frozen=True)
class Devices:
    """By the device plugin's names for them."""

    healthy: set[str]
    taken: set[str]

    @property
    def named_by_file(self) -> bool:
        """As by GKE's plugin. NVIDIA's uses UUIDs."""
        return any(re.fullmatch(r"nvidia\d+", name) for name in self.healthy)

    def free(self, names: list[str]) -> tuple[int, ...] | None:
        """Indexes into the GPUs' names, or None where the plugin does not hand out whole GPUs."""
        if self.healthy.isdisjoint(names):
            return None
        return tuple(index for index, name in enumerate(names) if name in self.healthy - self.taken)


async def read_devices(socket: Path) -> Devices:
    """Raises InputError if the kubelet does not answer."""
    try:
        async with grpc.aio.insecure_channel(f"unix:{socket}") as channel:
            offer = channel.unary_unary(
                _LISTER + "GetAllocatableResources",
                pb.AllocatableResourcesRequest.SerializeToString,
                pb.AllocatableResourcesResponse.FromString,
            )
            use = channel.unary_unary(
                _LISTER + "List", pb.ListPodResourcesRequest.SerializeToString, pb.ListPodResourcesResponse.FromString
            )
            offered = await offer(pb.AllocatableResourcesRequest(), timeout=_TIMEOUT)
            pods = await use(pb.ListPodResourcesRequest(), timeout=_TIMEOUT)
    except grpc.aio.AioRpcError as error:
        raise InputError(f"the kubelet's socket {socket} does not answer: {error.code().name}") from error
    in_use = [devices for pod in pods.pod_resources for container in pod.containers for devices in container.devices]
    healthy, taken = (
        {device for devices in group if devices.resource_name == NVIDIA_GPU for device in devices.device_ids}
        for group in (offered.devices, in_use)
    )
    return Devices(healthy, taken)
