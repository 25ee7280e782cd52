"""Runs the three listeners and the service on one event loop, until SIGTERM."""

import asyncio
import base64
import logging
import re
import signal
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import grpc
import uvicorn
from fastapi import FastAPI

from scheduler.api.extender import extender_app
from scheduler.api.grpc_service import grpc_server
from scheduler.api.guard import Guard
from scheduler.api.handlers import Extender
from scheduler.api.process import return_free_memory, tune_process
from scheduler.api.routes import query_app
from scheduler.api.security import listening_socket
from scheduler.model.security import Security
from scheduler.runtime.service import Service
from topology.errors import InputError

log = logging.getLogger("berth")

KEEP_ALIVE_SECONDS = 120
"""Go keeps idle connections for 90 s, and would send a bind down one that was closed sooner."""


@dataclass(frozen=True)
class Ports:
    host: str
    queries: int
    extender: int
    grpc: int


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Binds must finish before any listener closes, so `serve` handles the signals.


def _listen(
    app: FastAPI, host: str, port: int, security: Security, mutual: bool = False
) -> tuple[_Server, socket.socket]:
    config = uvicorn.Config(
        app,
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=2,
        ssl_certfile=security.tls_cert_file,
        ssl_keyfile=security.tls_key_file,
        ssl_ca_certs=str(security.extender_client_ca_file) if mutual else None,
        ssl_cert_reqs=ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE,
    )
    try:
        config.load()
    except OSError as error:
        raise InputError(f"cannot load the TLS files: {error}") from error
    try:
        return _Server(config), listening_socket(host, port)
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from error


def _certificate(security: Security) -> bytes:
    """The one that the query port presents, in DER."""
    chain = security.tls_cert_file.read_bytes() if security.tls_cert_file else b""
    first = re.search(rb"-----BEGIN [A-Z0-9 ]*CERTIFICATE-----([^-]*)", chain)
    return base64.b64decode(first[1]) if first else b""


def _open_grpc(server: grpc.aio.Server, ports: Ports, security: Security) -> None:
    address = f"[{ports.host}]:{ports.grpc}" if ":" in ports.host else f"{ports.host}:{ports.grpc}"
    try:
        if security.tls_cert_file and security.tls_key_file:
            pair = security.tls_key_file.read_bytes(), security.tls_cert_file.read_bytes()
            server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        else:
            server.add_insecure_port(address)
    except RuntimeError as error:
        raise InputError(f"cannot listen on {address} for gRPC; is the port in use?") from error


async def serve(service: Service, ports: Ports) -> None:
    security, extender = service.settings.security, Extender(service)
    guard = Guard(security.token_file, service.backend.callers)
    listeners = [_listen(query_app(service, guard), ports.host, ports.queries, security)]
    if peers := service.backend.peers:
        host, port, *_ = listeners[0][1].getsockname()
        await peers.listening(host, port, _certificate(security))
    if not service.read_only:
        mutual = security.extender_client_ca_file is not None
        verbs_security = security if mutual else Security()
        listeners.append(
            _listen(extender_app(extender), security.extender_host, ports.extender, verbs_security, mutual)
        )
    rpc = grpc_server(service, extender, guard)
    _open_grpc(rpc, ports, security)
    tune_process()

    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    await rpc.start()
    serving = [asyncio.create_task(server.serve([listener])) for server, listener in listeners]
    running, stopped = asyncio.create_task(service.run()), asyncio.create_task(stopping.wait())
    trimming = asyncio.create_task(return_free_memory())
    log.info("listening", extra={"fields": {"host": ports.host, "port": ports.queries, "grpc_port": ports.grpc}})
    await asyncio.wait([running, stopped, *serving], return_when=asyncio.FIRST_COMPLETED)

    await service.stop()
    for server, _ in listeners:
        server.should_exit = True
    await asyncio.gather(rpc.stop(1), *serving)
    stopped.cancel()
    trimming.cancel()
    running.cancel()
    with suppress(asyncio.CancelledError):
        await running
