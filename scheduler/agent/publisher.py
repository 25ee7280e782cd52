"""Keeps the node's annotation in step with its GPUs, writing only on change."""

import asyncio
import logging
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from scheduler.agent.probe import read_device_files, read_devices, read_hardware
from scheduler.kube.client import MERGE_PATCH, Api, ApiError
from scheduler.model import formats, keys
from topology.errors import InputError

log = logging.getLogger("berth")

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_RECHECK_SECONDS = 300
"""How often nvidia-smi is run again, and the annotation read back in case someone removed it."""


@dataclass
class Agent:
    smi: str
    socket: Path
    _hardware: tuple[str, tuple[str, ...]] | None = None
    _files: dict[str, str] | None = None
    _problem: str = ""

    async def report(self) -> str:
        matrix, uuids = self._hardware = self._hardware or await read_hardware(self.smi)
        try:
            free = await self._free(uuids)
        except InputError as error:
            self._complain(error)
            free = None  # The links are worth publishing even so.
        return formats.encode(formats.DeviceReport(formats.VERSION, matrix, uuids, _BOOT_ID.read_text().strip(), free))

    async def _free(self, uuids: tuple[str, ...]) -> tuple[int, ...] | None:
        devices = await read_devices(self.socket)
        if not devices.named_by_file:
            return devices.free(list(uuids))
        files = self._files = self._files or await read_device_files(self.smi)
        return devices.free([files.get(uuid, "") for uuid in uuids])

    async def run(self, api: Api, node: str, interval: float, once: bool) -> None:
        path, published, recheck_at = f"/api/v1/nodes/{quote(node, safe='')}", None, 0.0
        while True:
            try:
                if time.monotonic() >= recheck_at:
                    published = (await api.get(path))["metadata"].get("annotations", {}).get(keys.DEVICES)
                    self._hardware, self._files, recheck_at = None, None, time.monotonic() + _RECHECK_SECONDS
                if (report := await self.report()) != published:
                    await api.call(
                        "PATCH", path, {"metadata": {"annotations": {keys.DEVICES: report}}}, content_type=MERGE_PATCH
                    )
                    published = report
                    log.info("published", extra={"fields": {"node": node}})
            except (ApiError, InputError) as error:
                if once:
                    raise InputError(str(error)) from error
                self._complain(error)
            if once:
                return
            await asyncio.sleep(interval)

    def _complain(self, error: Exception) -> None:
        if str(error) != self._problem:
            self._problem = str(error)
            log.warning(self._problem)
