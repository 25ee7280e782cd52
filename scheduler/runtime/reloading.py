"""Follows the settings file. Queues and bookings change at once; a bad file leaves the last good settings in force."""

import asyncio
import logging
import socket
from pathlib import Path

from scheduler.model.actions import Announcement, Subject
from scheduler.model.settings import LIVE, Settings
from scheduler.runtime.config import load_settings
from scheduler.runtime.service import Service
from topology.errors import InputError

log = logging.getLogger("berth")

_POLL_SECONDS = 1.0
_SOURCE = "settings"


def _content(file: Path) -> bytes | None:
    """A mounted ConfigMap changes by a swap of links, which watching the file itself would miss."""
    try:
        return file.read_bytes()
    except OSError:
        return None


async def follow_settings(service: Service, file: Path) -> None:
    """A change counts once it has been read twice, since an editor may be halfway through writing."""
    seen = await asyncio.to_thread(_content, file)
    loaded = None if seen and seen.strip() else seen  # It is read once more, in case it changed during the start.
    while True:
        before, seen = seen, await asyncio.to_thread(_content, file)
        if seen == before and seen != loaded:
            loaded = seen
            try:
                if seen is not None and not seen.strip():
                    raise InputError(f"{file} is empty, as a failed write leaves it; write {{}} for the defaults")
                _apply(service, await asyncio.to_thread(load_settings, file))
            except InputError as error:
                _refuse(service, f"the last good settings stay in force: {error}")
            except Exception:  # Whatever a file holds, it must not end the process.
                log.exception("reading the settings failed")
                _refuse(service, "the last good settings stay in force: Berth failed on the new; see its log")
        await asyncio.sleep(_POLL_SECONDS)


def _apply(service: Service, read: Settings) -> None:
    current = service.settings
    changed = [name for name in Settings.model_fields if getattr(read, name) != getattr(current, name)]
    service.metrics.settings_refused.set(0)
    later = ", ".join(name for name in changed if name not in LIVE)
    service.trouble(_SOURCE, later and f"these settings have changed, and take effect at the next start: {later}")
    if now := [name for name in changed if name in LIVE]:
        service.reconfigure(current.with_live_part_of(read))
        log.info("settings reloaded", extra={"fields": {"changed": now}})


def _refuse(service: Service, message: str) -> None:
    settings = service.settings
    service.metrics.settings_refused.set(1)
    service.trouble(_SOURCE, message)
    namespace = (settings.usage.config_map or settings.leader.lease).rpartition("/")[0] or "default"
    service.backend.post(Announcement(Subject("Pod", namespace, socket.gethostname().lower()), "BadSettings", message))
