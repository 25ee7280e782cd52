"""What the agent finds on a node: a script for nvidia-smi, and a real gRPC server on a Unix socket for the kubelet."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import grpc

from tests.topology.matrices import PAIRS

UUIDS = [f"GPU-{letter * 8}" for letter in "dcba"]


def _field(number, payload):
    """Protobuf by hand, with the kubelet's field numbers, so that the agent's own .proto is not its own witness."""
    size = bytes([len(payload)]) if len(payload) < 128 else bytes([len(payload) & 127 | 128, len(payload) >> 7])
    return bytes([number << 3 | 2]) + size + payload


def _devices(resource, ids):
    return _field(1, resource.encode()) + b"".join(_field(2, device.encode()) for device in ids)


@contextmanager
def gpu_node():
    with tempfile.TemporaryDirectory() as name:  # A socket's path must be short.
        folder = Path(name)
        state = SimpleNamespace(used=[], healthy=list(UUIDS), polls=0)
        (folder / "matrix").write_text(PAIRS)
        (folder / "list").write_text("".join(f"{index}, {uuid}\n" for index, uuid in enumerate(UUIDS)))
        (folder / "smi").write_text(
            f'#!/bin/sh\nif [ "$1" = topo ]; then cat {folder}/matrix; else cat {folder}/list; fi\n'
        )
        (folder / "smi").chmod(0o755)
        state.arguments = ["agent", "--nvidia-smi", folder / "smi", "--socket", folder / "kubelet.sock"]

        def pods(request, context):
            state.polls += 1
            container = (
                _field(1, b"main")
                + _field(2, _devices("nvidia.com/gpu", state.used))
                + _field(2, _devices("rdma/hca", UUIDS))
            )
            return _field(1, _field(1, b"pod") + _field(2, b"default") + _field(3, container))

        def allocatable(request, context):
            return b"".join(_field(1, _devices("nvidia.com/gpu", [device])) for device in state.healthy)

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
