"""What the agent finds on a node: a script for nvidia-smi, and a real gRPC server on a Unix socket for the kubelet."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import grpc

from tests.topology.matrices import PAIRS

UUIDS = [f"GPU-{letter * 8}" for letter in "dcba"]
MINOR_NUMBERS = [2, 3, 0, 1]


def field(number, payload):
    """Protobuf by hand, with the kubelet's field numbers, so that the agent's own .proto is not its own witness."""
    size = bytes([len(payload)]) if len(payload) < 128 else bytes([len(payload) & 127 | 128, len(payload) >> 7])
    return bytes([number << 3 | 2]) + size + payload


def _devices(resource, ids):
    return field(1, resource.encode()) + b"".join(field(2, device.encode()) for device in ids)


def write_smi(file):
    listed = "".join(f"{index}, {uuid}\n" for index, uuid in enumerate(UUIDS))
    gpus = "".join(
        f"<gpu><uuid>{uuid}</uuid><minor_number>{minor}</minor_number></gpu>"
        for uuid, minor in zip(UUIDS, MINOR_NUMBERS, strict=True)
    )
    xml = f'<?xml version="1.0" ?><!DOCTYPE nvidia_smi_log SYSTEM "v12.dtd"><nvidia_smi_log>{gpus}</nvidia_smi_log>'
    file.write_text(f"#!/bin/sh\ncase $1 in topo) echo '{PAIRS}';; -q) echo '{xml}';; *) echo '{listed}';; esac\n")
    file.chmod(0o755)


@contextmanager
def gpu_node():
    with tempfile.TemporaryDirectory() as name:  # A socket's path must be short.
        folder = Path(name)
        state = SimpleNamespace(used=[], healthy=list(UUIDS), polls=0)
        write_smi(folder / "smi")
        state.arguments = ["agent", "--nvidia-smi", folder / "smi", "--socket", folder / "kubelet.sock"]

        def pods(request, context):
            state.polls += 1
            container = (
                field(1, b"main")
                + field(2, _devices("nvidia.com/gpu", state.used))
                + field(2, _devices("rdma/hca", UUIDS))
            )
            return field(1, field(1, b"pod") + field(2, b"default") + field(3, container))

        def allocatable(request, context):
            return b"".join(field(1, _devices("nvidia.com/gpu", [device])) for device in state.healthy)

        methods = {"List": pods, "GetAllocatableResources": allocatable}
        handlers = {method: grpc.unary_unary_rpc_method_handler(handle) for method, handle in methods.items()}
        with ThreadPoolExecutor(2) as pool:
            state.server = grpc.server(pool, [grpc.method_handlers_generic_handler("v1.PodResourcesLister", handlers)])
            state.server.add_insecure_port(f"unix:{folder}/kubelet.sock")
            state.server.start()
            try:
                yield state
            finally:
                state.server.stop(0).wait()
