"""A stand-in for NVIDIA's device plugin. It speaks the kubelet's real protocol, and its GPUs are only names."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from tests.agent.node import UUIDS, field


def _allocate(request, context):
    """For the one container that a kubelet asks about at a time."""
    variable = field(1, b"NVIDIA_VISIBLE_DEVICES") + field(2, b",".join(sorted(re.findall(rb"GPU-\w{8}", request))))
    return field(1, field(1, variable))


@contextmanager
def device_plugin(folder):
    """Offers the GPUs to the kubelet whose device-plugins folder this is."""

    def list_and_watch(request, context):
        ended = threading.Event()
        if context.add_callback(ended.set):
            yield b"".join(field(1, field(1, uuid.encode()) + field(2, b"Healthy")) for uuid in UUIDS)
            ended.wait()

    handlers = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda request, context: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(_allocate),
    }
    with ThreadPoolExecutor(4) as pool:
        server = grpc.server(pool, [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", handlers)])
        server.add_insecure_port(f"unix:{folder}/gpu.sock")
        server.start()
        try:
            with grpc.insecure_channel(f"unix:{folder}/kubelet.sock") as channel:
                request = field(1, b"v1beta1") + field(2, b"gpu.sock") + field(3, b"nvidia.com/gpu")
                channel.unary_unary("/v1beta1.Registration/Register")(request, timeout=60, wait_for_ready=True)
            yield
        finally:
            server.stop(0).wait()
