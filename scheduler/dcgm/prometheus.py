"""Asks Prometheus one instant query. It follows no redirect, so the login goes to the server that was named."""

import base64
import mmap
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Generic, Literal, TypeVar

import msgspec
import urllib3
from msgspec import Struct

from scheduler.model.text import as_text
from scheduler.model.use_options import GpuUseOptions
from topology.errors import ServerError

MOST_BYTES = 64 << 20
"""Several times what 40,000 GPUs need."""
Labels = TypeVar("Labels")


class PrometheusAway(ServerError):
    """It gave no answer that can be believed."""


class _Series(Struct, Generic[Labels], gc=False):
    metric: Labels
    value: tuple[float, float]


class _Vector(Struct, rename="camel"):
    result_type: Literal["vector"]
    result: list[msgspec.Raw]


class _Reply(Struct):
    status: Literal["success"]
    data: _Vector
    warnings: list[str] = []


class _Refusal(Struct):
    error: str


class Prometheus:
    def __init__(self, options: GpuUseOptions) -> None:
        self._options, self._name = options, f"Prometheus at {options.prometheus_url}"

    def query(self, expression: str, at: float, labels: type[Labels]) -> Iterator[tuple[Labels, float]]:
        """Each series is decoded apart, so that a long answer keeps no other thread waiting."""
        decoder = msgspec.json.Decoder(_Series[labels], strict=False)  # type: ignore[valid-type]
        try:
            reply = msgspec.json.decode(self._post(expression, at), type=_Reply)
            if reply.warnings:  # Thanos says so when it has left out a store.
                raise PrometheusAway(f"{self._name} may have left out data: {as_text(reply.warnings[0][:200])}")
            for series in map(decoder.decode, reply.data.result):
                yield series.metric, series.value[1]
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise PrometheusAway(f"{self._name} gave an answer that is not a query's: {error}") from None

    def _post(self, expression: str, at: float) -> memoryview:
        options = self._options
        fields = {"query": expression, "time": f"{at:.3f}", "timeout": f"{options.timeout:.3f}"}
        ca, cert, key = (file and str(file) for file in (options.ca_file, options.cert_file, options.key_file))
        try:
            with urllib3.PoolManager(ca_certs=ca, cert_file=cert, key_file=key, retries=False) as pool:
                response = pool.request(
                    "POST",
                    f"{options.prometheus_url}/api/v1/query",
                    fields=fields,
                    encode_multipart=False,
                    headers=self._headers(),
                    timeout=options.timeout,
                    preload_content=False,
                )
                with response:
                    body = self._read(response)
        except urllib3.exceptions.ReadTimeoutError:
            raise PrometheusAway(f"{self._name} gave no answer in {options.timeout:g} s") from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise PrometheusAway(f"cannot reach {self._name}: {error.__cause__ or error}") from None
        if response.status != 200:
            raise PrometheusAway(f"{self._name} answered {response.status}{_why(response.status, body)}")
        return body

    def _read(self, response: urllib3.BaseHTTPResponse) -> memoryview:
        """Into pages of its own. A buffer that grows on the heap leaves as much again behind it."""
        body, deadline = mmap.mmap(-1, MOST_BYTES), time.monotonic() + self._options.timeout
        while chunk := response.read1(1 << 16):
            if body.tell() + len(chunk) > MOST_BYTES:
                raise PrometheusAway(f"{self._name} sent over {MOST_BYTES >> 20} MiB; set gpu_use.labels")
            body.write(chunk)
            if time.monotonic() > deadline:
                raise PrometheusAway(f"{self._name} gave no whole answer in {self._options.timeout:g} s")
        return memoryview(body)[: body.tell()]

    def _headers(self) -> dict[str, str]:
        options, headers = self._options, {"Accept-Encoding": "gzip"}
        if options.token_file:
            headers["Authorization"] = f"Bearer {_secret_in(options.token_file)}"
        if options.password_file:
            login = f"{options.username}:{_secret_in(options.password_file)}"
            headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        return headers | options.headers


def _secret_in(file: Path) -> str:
    try:
        secret = file.read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        raise PrometheusAway(f"cannot read {file}: {error.strerror}") from None
    if not (secret and secret.isprintable()) or "\ufffd" in secret:
        raise PrometheusAway(f"{file} must hold one line of UTF-8 text")
    return secret


def _why(status: int, body: memoryview) -> str:
    if status in (401, 403):
        return "; check the login under gpu_use"
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return f": {as_text(msgspec.json.decode(body, type=_Refusal).error[:200])}"
    return "; check gpu_use.prometheus_url"
